//! What careen does on a host, for the careen that has reached it over SSH.

mod leave;
mod network;
mod programs;
mod service;

use std::collections::BTreeMap;
use std::io::Write;
use std::net::IpAddr;
use std::path::{Path, PathBuf};

use careen_api::KubernetesVersion;
use careen_api::agent::{AGENT_CONFIG, AgentFile};
use careen_api::kubeadm::{ClusterConfiguration, Duration};
use careen_backups::{Schedule, timer};
use careen_cluster::child;
use careen_core::files::{if_found, write_atomically};
use careen_core::{Reporter, Result};
use careen_kubeadm::certs::rotation::{self, NodeChange};
use careen_kubeadm::encryption::Keyring;
use careen_kubeadm::{backup, certs, systemd};
use serde::{Deserialize, Serialize};

pub(crate) use self::programs::Programs;
pub use self::service::serve;
use crate::layout::{APPLIED, INCOMING, MACHINES, MEMBER, PROGRAM, SECRET, SESSION_VARIABLE};
use crate::state::{Member, to_text};

const RENEWAL_AHEAD: Duration = Duration::from_hours(90 * 24);

/// Both ends are the same build. Each may be killed at any point, and asked again.
#[derive(Serialize, Deserialize)]
pub(crate) enum Request {
    Configure {
        settings: Box<Settings>,
        digest: String,
    },
    /// Answers which of these files, each with its SHA-256, the release that runs has too.
    Compare(BTreeMap<PathBuf, String>),
    /// Answers whether `ctr` can load the release's images.
    Install(Programs),
    /// Has the release's programs take over. The kubelet is stopped.
    Activate {
        release: String,
        version: KubernetesVersion,
    },
    RemoveEtcdMember(IpAddr),
    Leave {
        saves_etcd: bool,
    },
    Restore {
        from: PathBuf,
        passphrase: String,
        address: IpAddr,
    },
    RotateCa {
        change: Box<NodeChange>,
        cluster: Box<ClusterConfiguration>,
    },
    InstallKeyring(Keyring),
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Settings {
    pub member: Member,
    pub secret: Option<String>,
    /// A `MachineList`.
    pub machines: Option<String>,
    pub renews_certificates: bool,
    pub backups: Option<Schedule>,
}

/// Has this process end with the session that started it, if one did: sshd leaves it running when the caller is killed
/// or cut off, and the next command would meet it at work.
pub fn end_with_session() {
    let Some(path) = std::env::var_os(SESSION_VARIABLE).filter(|path| !path.is_empty()) else { return };
    std::thread::spawn(move || {
        drop(std::fs::File::open(path).and_then(|session| session.lock_shared()));
        std::process::exit(1);
    });
}

/// Does what the request on standard input says.
pub async fn answer(reporter: &Reporter) -> Result<()> {
    match child::request()? {
        Request::Configure { settings, digest } => configure(&settings, &digest).await,
        Request::Compare(digests) => reply(&programs::unchanged(digests)),
        Request::Install(programs) => reply(&programs::install(&programs, reporter).await?),
        Request::Activate { release, version } => programs::activate(&release, &version).await,
        Request::RemoveEtcdMember(address) => careen_kubeadm::remove_member_at(address).await,
        Request::Leave { saves_etcd } => Box::pin(leave::run(saves_etcd, reporter)).await,
        Request::Restore { from, passphrase, address } => {
            Box::pin(backup::restore(&from, Some(&passphrase), Some(address), reporter)).await?;
            Ok(fs_err::remove_dir_all(INCOMING)?)
        }
        Request::RotateCa { change, cluster } => {
            Box::pin(rotation::apply(&change, &cluster, reporter)).await?;
            follow_authority(&change).await
        }
        Request::InstallKeyring(keyring) => Box::pin(keyring.install(reporter)).await,
    }
}

fn reply(answer: &impl Serialize) -> Result<()> {
    Ok(writeln!(std::io::stdout(), "\n{}", serde_json::to_string(answer)?)?)
}

async fn configure(settings: &Settings, digest: &str) -> Result<()> {
    let Settings { member, secret, machines, renews_certificates, backups } = settings;
    if_found(fs_err::remove_file(APPLIED))?;
    write_atomically(Path::new(MEMBER), to_text(member)?, 0o600)?;
    programs::link_careen()?;
    for (path, content) in [(SECRET, secret), (MACHINES, machines)] {
        content.iter().try_for_each(|content| write_atomically(Path::new(path), content, 0o600))?;
    }
    if let Some(pod_network) = &member.network {
        network::apply(member.address, pod_network).await?;
    }
    if member.network.is_some() || !member.api_servers.is_empty() {
        service::ensure().await?;
    }
    if *renews_certificates && !certs::timer::is_enabled() {
        certs::timer::enable(RENEWAL_AHEAD).await?;
    }
    match backups {
        Some(schedule) => timer::install_with(schedule, PROGRAM).await?,
        None => timer::uninstall().await?,
    }
    write_atomically(Path::new(APPLIED), digest, 0o600)
}

/// The agent pins the CA for the day that its kubelet's certificate has expired, and the verifier reads it at its start.
async fn follow_authority(change: &NodeChange) -> Result<()> {
    if !Path::new(AGENT_CONFIG).exists() {
        return Ok(());
    }
    let (mut file, _) = AgentFile::read(Path::new(AGENT_CONFIG), &careen_kubeadm::config::kubelet_version)?;
    if let Some(attestation) = file.agent.attestation.as_mut().filter(|it| !it.ca_cert_hashes.is_empty()) {
        attestation.ca_cert_hashes = vec![change.signer_pin()?];
        write_atomically(Path::new(AGENT_CONFIG), file.to_yaml()?, 0o600)?;
    }
    if systemd::path_of("careen-verifier.service").exists() {
        systemd::ctl(&["try-restart", "careen-verifier"]).await?;
    }
    Ok(())
}

//! The verifier as a service, of systemd or of careen's supervisor.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::Path;
use std::time::Duration;

use careen_api::agent::{AgentConfiguration, AgentFile};
use careen_api::kubeadm::{Documents, InitConfiguration};
use careen_core::{Check, Context, Failure, Result, Wait};
use careen_kubeadm::crashes::quote;
use careen_kubeadm::node::write_owned;
use careen_kubeadm::services::Manager;
use careen_kubeadm::systemd;
use careen_supervisor::{VERIFIER as NAME, VERIFIER_CONFIG as CONFIG};
use tokio::net::TcpStream;

const LIMIT: Duration = Duration::from_secs(90);

/// Returns once it listens. One that has these settings already is left running.
pub(super) async fn ensure(file: &AgentFile) -> Result<()> {
    let settings = file.agent.attestation.as_ref().context("the file has no attestation")?;
    let mut address = settings.verifier.socket().map_err(Failure::bad_input)?.context("the verifier has no address")?;
    if address.ip().is_unspecified() {
        address = SocketAddr::new(Ipv4Addr::LOCALHOST.into(), address.port());
    }
    let mut own = AgentFile {
        documents: Documents { init: Some(InitConfiguration::default()), ..Documents::default() },
        ..file.clone()
    };
    own.agent = AgentConfiguration { attestation: own.agent.attestation, ..AgentConfiguration::default() };
    let (text, manager) = (own.to_yaml()?, Manager::find().context("nothing on this host runs services")?);
    if fs_err::read_to_string(CONFIG).is_ok_and(|old| old == text) && TcpStream::connect(address).await.is_ok() {
        return Ok(());
    }
    write_owned(Path::new(CONFIG), &text)?;
    if matches!(manager, Manager::Systemd) {
        let unit = format!(
            "[Unit]\nDescription=careen's verifier of joining machines\nAfter=kubelet.service\nStartLimitIntervalSec=0\n\n\
             [Service]\nEnvironmentFile=-/etc/careen/environment\nExecStart={} verifier --config {CONFIG}\nRestart=always\nRestartSec=2\n\
             NoNewPrivileges=yes\nProtectSystem=strict\n\n[Install]\nWantedBy=multi-user.target\n",
            systemd::own_program()?
        );
        systemd::install(&format!("{NAME}.service"), &unit).await?;
        systemd::enable(NAME).await?;
    }
    manager.restart(NAME).await?;
    let listens = async || match manager.breakdown(NAME).await? {
        Some(exit) => Err(Failure::new(format!("the verifier keeps stopping ({exit})"))),
        None => Ok(Check::retrying(TcpStream::connect(address).await.map(drop))),
    };
    match Wait::new("the verifier", LIMIT).poll(listens).await {
        Err(failure) => Err(failure.because(quote("the verifier", &manager.log(NAME).await))),
        listening => listening,
    }
}

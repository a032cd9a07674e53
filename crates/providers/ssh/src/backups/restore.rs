//! Brings a whole cluster back from one backup: one control plane from the archive, and the other hosts by joining it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::rc::Rc;

use careen_api::cluster::{ClusterFile, ClusterSpec, JoinMethod, Role};
use careen_backups::{Store, catalogue, keys};
use careen_cluster::{ClusterFolder, Restore, UpOptions, child, nodes};
use careen_core::{Context, Failure, Reporter, Result};
use careen_kubeadm::backup::Summary;
use careen_pki::Certificate;
use itertools::Itertools;
use k8s_openapi::api::core::v1::Node;
use kube::{Api, ResourceExt};

use super::{keep_key, list, settings};
use crate::access::reach_api;
use crate::host::Request;
use crate::hosts::{Hosts, ssh_of};
use crate::layout::STATE;
use crate::members::{Members, wipe};
use crate::placement::{Placed, Standing, with_names};
use crate::rotation;
use crate::session::Session;
use crate::state::{Entry, State, parse};
use crate::transfer::{Supplies, send};
use crate::up::{Up, check_hosts, wanted};

/// A backup on this machine that has been read to its end.
struct Archive {
    path: PathBuf,
    passphrase: String,
    summary: Summary,
    state: State,
}

pub(crate) async fn restore(
    folder: &ClusterFolder,
    file: &ClusterFile,
    restore: &Restore,
    options: &UpOptions,
    reporter: &Reporter,
) -> Result<()> {
    let (name, scratch) = (folder.name(), tempfile::tempdir()?);
    let mut hosts = Hosts::lock(name, file, reporter).await?;
    let path = fetch(name, file, &hosts, restore.backup.as_deref(), scratch.path(), reporter).await?;
    let own_key = hosts.state.as_ref().and_then(|state| state.backup_key.clone());
    let (summary, passphrase) = keys::open(&path, keys::candidates(name, restore, own_key, &options.home)?)?;
    let state = summary.files.get(Path::new(STATE)).context("the backup is not of a cluster over SSH")?;
    let archive = Archive { state: parse(str::from_utf8(state)?)?, path, passphrase, summary };
    let Archive { summary: Summary { node_name: lead, created, .. }, state: saved, .. } = &archive;
    if saved.name() != name || hosts.state.as_ref().is_some_and(|now| now.id != saved.id) {
        let problem = format!("the backup is of another cluster, {} with the id {}", saved.name(), saved.id);
        return Err(
            Failure::bad_input(problem).hint("restore it under its own name, on hosts that have no other cluster")
        );
    }

    let own =
        hosts.all().into_iter().filter(|host| host.survey.owner().is_some_and(|(_, id)| id == saved.id)).collect_vec();
    let kept = kept_workers(&archive, file, &hosts)?;
    let mut state = saved.clone();
    state.hosts.retain(|node, _| kept.contains_key(node));
    state.generation = state.generation.max(hosts.state.as_ref().map_or(0, |now| now.generation));
    (hosts.state, hosts.members) = (Some(state.clone()), kept);
    let (sessions, mut placed) = check_hosts(name, file, &hosts)?;
    let (session, address) =
        choose_lead(lead, file, &mut placed).map(|at| (sessions[at].clone(), placed[at].address))?;
    let entry = saved.hosts.get(lead).context("the backup's state lacks its own node")?;
    state
        .hosts
        .insert(lead.clone(), Entry { address: session.address().into(), node_address: address, ..entry.clone() });
    state.record.nodes.retain(|node| state.hosts.contains_key(&node.name));
    state.record.applied.retain(|node, _| state.hosts.contains_key(node));
    state.record.finished = true;

    let to_reset = own.into_iter().filter(|host| !hosts.members.values().any(|it| Rc::ptr_eq(it, host))).collect_vec();
    let resets = to_reset.iter().map(|host| format!("\n  reset {}", host.address())).join("");
    let losses =
        format!("This will:\n  take the cluster {name} back to {created:.0}, and lose every later change{resets}");
    let mut sessions_now = std::mem::take(&mut hosts.members);
    sessions_now.insert(lead.clone(), session.clone());
    let file = with_hosts_of(&with_names(file, &placed), &state);
    let members = Members::new(state, sessions_now, Supplies::new(&options.components));
    let up = Up { members, file, wanted: wanted(&sessions, &placed), former: Vec::new(), adopts: false };
    let spec = up.members.state.borrow().record.spec()?;
    let applied = saved.record.applied()?.remove(lead).unwrap_or_default();
    let kubelet = applied.kubelet.unwrap_or_else(|| spec.kubernetes_version.clone());
    up.members.supplies.components(&session, &kubelet, reporter).await?;
    options.consent.obtain(&losses, reporter)?;

    let _lock = folder.lock(reporter).await?;
    keep_key(&up.members, &up.file, &options.home, reporter)?;
    wipe(to_reset, &up.members.supplies, true, reporter).await?;
    let step = reporter.start("restore", format!("Restoring {lead}"));
    // It is no control plane yet, and must make no backup.
    up.members.state.borrow_mut().record.finished = false;
    let configured = up.members.configure(&spec, &step).await;
    up.members.state.borrow_mut().record.finished = true;
    configured?;
    for (version, activates) in [Some(kubelet), applied.control_plane].iter().flatten().zip([true, false]) {
        up.members.supplies.send_release(&session, (version, Role::ControlPlane), activates, &step).await?;
    }
    let from = Path::new(&send(&session, vec![(archive.path.clone(), "backup".into())]).await?).join("backup");
    session.ask(&Request::Restore { from, passphrase: archive.passphrase.clone(), address }, &step).await?;
    // The archive has brought its own state and settings.
    session.installed.borrow_mut().applied.clear();
    session.installed.borrow_mut().kubelet = Some(true);
    up.members.update(|_| ()).await?;
    if spec.join_method == JoinMethod::Attested {
        child::run(session.careen(&["agent"]), None, &step).await?;
    }
    step.finish();

    let client = reach_api(folder, &up.members).await?;
    for node in Api::<Node>::all(client.clone()).list_metadata(&Default::default()).await? {
        if up.members.find(&node.name_any()).is_none() {
            nodes::delete(&client, &node.name_any()).await?;
        }
    }
    rotation::finish(&up.members, folder, reporter).await?;
    up.converge(folder, options, reporter).await.map(drop)
}

/// Gives a file on this machine.
async fn fetch(
    name: &str,
    file: &ClusterFile,
    hosts: &Hosts,
    wanted: Option<&Path>,
    scratch: &Path,
    reporter: &Reporter,
) -> Result<PathBuf> {
    if let Some(path) = wanted.filter(|path| path.is_file()) {
        return Ok(path.to_owned());
    }
    let own_id = hosts.state.as_ref().map(|state| state.id.as_str());
    let chosen = catalogue::choose(list(name, file, hosts, reporter).await?, wanted, own_id)?;
    let (backups, path) = (&settings(file, hosts)?, scratch.join("backup"));
    reporter.note(format!("Fetching {} from {}", chosen.name, chosen.place));
    match hosts.all().iter().find(|host| host.address() == chosen.place) {
        Some(host) => {
            let copy = fs_err::File::create(&path)?.into_file().into();
            host.finish(host.start(r#"cat "$1/$2""#, &[&backups.to, &chosen.name], Stdio::null(), copy)?).await?;
        }
        None => Store::open(backups).await?.fetch(&chosen.name, &path).await?,
    }
    Ok(path)
}

/// Those that the backup knows as they are now. They reconnect by themselves, and their pods run on.
fn kept_workers(
    Archive { summary, state, .. }: &Archive,
    file: &ClusterFile,
    hosts: &Hosts,
) -> Result<BTreeMap<String, Rc<Session>>> {
    let ca = summary.files.get(&state.record.spec()?.cluster.certificates_dir.join("ca.crt"));
    let authorities = Certificate::bundle_from_pem(str::from_utf8(ca.context("the backup has no CA")?)?)?;
    let applied = state.record.applied()?;
    let listed = ssh_of(file)?.hosts.iter().zip(&hosts.listed).filter(|(host, _)| host.role == Role::Worker);
    let as_saved = |host: &Rc<Session>| {
        let (survey, member) = (&host.survey, host.survey.member.as_ref()?);
        let (entry, kubelet) = (state.hosts.get(&member.node)?, applied.get(&member.node)?.kubelet.as_ref()?);
        let is_same = member.id == state.id
            && (entry.role, entry.node_address) == (Role::Worker, member.address)
            && entry.pod_range == member.network.as_ref().map(|network| network.range)
            && survey.authorities == authorities
            && (survey.installed.current.is_empty() || survey.installed.current.starts_with(&format!("{kubelet}-")));
        (is_same && state.rotation.is_none()).then(|| (member.node.clone(), host.clone()))
    };
    Ok(listed.filter_map(|(_, session)| as_saved(session.as_ref().ok()?)).collect())
}

/// The backup's certificates are for its own node, so the host that it is restored on takes that name.
fn choose_lead(lead: &str, file: &ClusterFile, placed: &mut [Placed]) -> Result<usize> {
    let hosts = &ssh_of(file)?.hosts;
    let named = placed.iter().position(|it| it.node == lead);
    let unnamed = || hosts.iter().position(|host| host.role == Role::ControlPlane && host.name.is_none());
    let at = named
        .or_else(unnamed)
        .filter(|at| hosts[*at].role == Role::ControlPlane && placed[*at].standing != Standing::Member);
    let at = at.ok_or_else(|| {
        Failure::bad_input(format!("the backup is of {lead}, and no control plane of the file can have that name"))
            .hint("give one that `name`, or choose another backup")
    })?;
    lead.clone_into(&mut placed[at].node);
    Ok(at)
}

/// The backup's version and settings, on the hosts that there are now.
fn with_hosts_of(given: &ClusterFile, saved: &State) -> ClusterFile {
    let file = saved.record.roll.as_ref().map_or(&saved.record.file, |roll| &roll.file).clone();
    let ClusterSpec { control_plane, workers, nodes, backups, provider, .. } = given.spec.clone();
    ClusterFile { spec: ClusterSpec { control_plane, workers, nodes, backups, provider, ..file.spec }, ..file }
}

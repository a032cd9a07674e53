//! Scheduled backups on a cluster's hosts: starting them, and finding them again.

mod restore;

use careen_api::cluster::{Backups, ClusterFile, Role};
use careen_backups::{Schedule, Store, catalogue, keys};
use careen_cluster::{Home, StoredBackup};
use careen_core::{Failure, Reporter, Result};
use careen_kube::Client;
use careen_pki::CertificateKey;

pub(crate) use self::restore::restore;
use crate::hosts::Hosts;
use crate::members::Members;
use crate::state::State;

const LIST: &str =
    r#"cd "$1" 2>/dev/null || exit 0; for name in *.age; do [ ! -f "$name" ] || echo "$(wc -c <"$name") $name"; done"#;

pub(crate) fn schedule(state: &State) -> Option<Schedule> {
    let (cluster, id, file) = (state.name().to_owned(), state.id.clone(), &state.record.file);
    Some(Schedule { cluster, id, backups: file.backups()?, passphrase: state.backup_key.clone()? })
}

/// Refuses a place that this careen cannot use.
pub(crate) fn check(file: &ClusterFile) -> Result<()> {
    file.backups().as_ref().map_or(Ok(()), Store::check)
}

/// Gives a cluster that is to have backups its key, and this machine a copy.
pub(crate) fn keep_key(members: &Members, file: &ClusterFile, home: &Home, reporter: &Reporter) -> Result<()> {
    let mut state = members.state.borrow_mut();
    if file.backups().is_some() && state.backup_key.is_none() {
        state.backup_key = Some(CertificateKey::generate()?.to_string());
    }
    let cluster = (file.name.as_deref().unwrap_or_default(), state.id.as_str());
    state.backup_key.iter().try_for_each(|key| keys::keep(cluster, key, home, reporter))
}

/// Has each control plane take its turn now, if anything speaks for it, so that a place that does not work shows at once.
pub(crate) async fn make_first(
    members: &Members,
    client: &Client,
    has_changed: bool,
    reporter: &Reporter,
) -> Result<()> {
    if members.state.borrow().record.file.backups().is_none() {
        return Ok(());
    }
    let log = careen_cluster::backups::read(client).await?;
    if !has_changed && log.last_good.is_some() && log.failure.is_none() {
        return Ok(());
    }
    let step = reporter.start("backup", "Making a backup");
    for (node, host) in members.with_role(Role::ControlPlane) {
        if let Err(failure) = host.run("systemctl start careen-backup.service", &[]).await {
            let why = careen_cluster::backups::read(client).await?.failure.unwrap_or_else(|| failure.to_string());
            return Err(Failure::new(format!("the cluster is usable, but {node} cannot make backups")).because(why));
        }
    }
    step.finish();
    Ok(())
}

fn settings(file: &ClusterFile, hosts: &Hosts) -> Result<Backups> {
    catalogue::settings(file, hosts.state.as_ref().map(|state| &state.record.file))
}

/// Those of every cluster of this name, oldest first. A host that does not answer costs only its own.
pub(crate) async fn list(
    name: &str,
    file: &ClusterFile,
    hosts: &Hosts,
    reporter: &Reporter,
) -> Result<Vec<StoredBackup>> {
    let backups = settings(file, hosts)?;
    if backups.folder().is_none() {
        return Store::open(&backups).await?.list_of_cluster(&backups, name).await;
    }
    hosts.unreachable().into_iter().for_each(|why| reporter.warn(format!("its backups are left out: {why}")));
    let mut found = Vec::new();
    for host in hosts.all() {
        let lines = String::from_utf8_lossy(&host.run(LIST, &[&backups.to]).await?).into_owned();
        let files = lines.lines().filter_map(|line| line.split_once(' '));
        found.extend(files.map(|(size, name)| (name.to_owned(), size.parse().unwrap_or(0), host.address().to_owned())));
    }
    Ok(catalogue::of_cluster(name, found))
}

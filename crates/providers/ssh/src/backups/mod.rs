//! Scheduled backups: their key, their names, and finding them again.

mod restore;
mod schedule;
mod store;

use std::path::PathBuf;

use careen_api::cluster::{ClusterFile, Role};
use careen_cluster::{Home, StoredBackup};
use careen_core::files::{create_private_folder, write_atomically};
use careen_core::{Failure, Reporter, Result};
use careen_kube::Client;
use careen_pki::CertificateKey;
use itertools::Itertools;
use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;

pub(crate) use self::restore::restore;
pub(crate) use self::schedule::{Schedule, install_timer, run_if_due};
use self::store::Store;
use crate::hosts::Hosts;
use crate::members::Members;

const TIME: &str = "%Y%m%dT%H%M%SZ";
const LIST: &str =
    r#"cd "$1" 2>/dev/null || exit 0; for name in *.age; do [ ! -f "$name" ] || echo "$(wc -c <"$name") $name"; done"#;

/// With the cluster's id in it, a new cluster of the same name never expires the backups of one that was lost.
#[derive(Clone, Debug, PartialEq, Eq)]
struct Name {
    cluster: String,
    id: String,
    created: Timestamp,
    node: String,
}

impl Name {
    fn parse(text: &str) -> Option<Self> {
        let (cluster, id, time, node) = text.strip_suffix(".age")?.split('_').collect_tuple()?;
        let created = DateTime::strptime(TIME, time).ok()?.to_zoned(TimeZone::UTC).ok()?.timestamp();
        Some(Self { cluster: cluster.into(), id: id.into(), created, node: node.into() })
    }
}

impl std::fmt::Display for Name {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(out, "{}_{}_{}_{}.age", self.cluster, self.id, self.created.strftime(TIME), self.node)
    }
}

/// Refuses a place that this careen cannot use.
pub(crate) fn check(file: &ClusterFile) -> Result<()> {
    file.spec.backups.as_ref().map_or(Ok(()), Store::check)
}

/// Outside the cluster's folder, since backups outlast the cluster.
fn keys_folder(home: &Home) -> PathBuf {
    home.path().join("backup-keys")
}

/// Gives a cluster that is to have backups its key, and this machine a copy.
pub(crate) fn keep_key(members: &Members, file: &ClusterFile, home: &Home, reporter: &Reporter) -> Result<()> {
    let mut state = members.state.borrow_mut();
    if file.spec.backups.is_some() && state.backup_key.is_none() {
        state.backup_key = Some(CertificateKey::generate()?.to_string());
    }
    let path = keys_folder(home).join(format!("{}_{}", file.name.as_deref().unwrap_or_default(), state.id));
    let Some(key) = state.backup_key.as_ref().map(|key| format!("{key}\n")) else { return Ok(()) };
    if !std::fs::read_to_string(&path).is_ok_and(|kept| kept == key) {
        create_private_folder(&keys_folder(home))?;
        write_atomically(&path, key, 0o600)?;
        reporter.note(format!("Backups cannot be read without {}. Keep a copy of it somewhere safe", path.display()));
    }
    Ok(())
}

/// Has each control plane take its turn now, if anything speaks for it, so that a place that does not work shows at once.
pub(crate) async fn make_first(
    members: &Members,
    client: &Client,
    has_changed: bool,
    reporter: &Reporter,
) -> Result<()> {
    if Schedule::of(&members.state.borrow()).is_none() {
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

/// Those of every cluster of this name, oldest first. A host that does not answer costs only its own.
pub(crate) async fn list(
    name: &str,
    file: &ClusterFile,
    hosts: &Hosts,
    reporter: &Reporter,
) -> Result<Vec<StoredBackup>> {
    let stored = hosts.state.as_ref().and_then(|state| state.record.file.spec.backups.as_ref());
    let backups = file.spec.backups.as_ref().or(stored).ok_or_else(|| {
        Failure::bad_input(format!("the cluster {name} has no scheduled backups")).hint("set spec.backups in its file")
    })?;
    let mut found = Vec::new();
    if backups.folder().is_some() {
        hosts.unreachable().into_iter().for_each(|why| reporter.warn(format!("its backups are left out: {why}")));
        for host in hosts.all() {
            let lines = String::from_utf8_lossy(&host.run(LIST, &[&backups.to]).await?).into_owned();
            let files = lines.lines().filter_map(|line| line.split_once(' '));
            found.extend(
                files.map(|(size, name)| (name.to_owned(), size.parse().unwrap_or(0), host.address().to_owned())),
            );
        }
    } else {
        let objects = Store::open(backups).await?.list().await?;
        found.extend(objects.into_iter().map(|(name, size)| (name, size, backups.to.clone())));
    }
    let own = |(text, bytes, place): (String, u64, String)| {
        let created = Name::parse(&text).filter(|parsed| parsed.cluster == name)?.created;
        Some(StoredBackup { created, name: text, bytes, place })
    };
    Ok(found.into_iter().filter_map(own).sorted().unique_by(|backup| backup.name.clone()).collect())
}

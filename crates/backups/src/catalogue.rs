//! Backups' names, and choosing among them.

use std::path::Path;

use careen_api::cluster::{Backups, ClusterFile};
use careen_cluster::StoredBackup;
use careen_core::{Failure, Result};
use itertools::Itertools;
use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;

const TIME: &str = "%Y%m%dT%H%M%SZ";

/// With the cluster's id in it, a new cluster of the same name never expires the backups of one that was lost.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Name {
    pub cluster: String,
    pub id: String,
    pub created: Timestamp,
    pub node: String,
}

impl Name {
    pub(crate) fn parse(text: &str) -> Option<Self> {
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

/// Where to look: as the given file says, or else as the cluster's last one did.
pub fn settings(given: &ClusterFile, stored: Option<&ClusterFile>) -> Result<Backups> {
    given
        .backups()
        .or_else(|| stored?.backups())
        .ok_or_else(|| Failure::bad_input("the cluster has no scheduled backups").hint("set spec.backups in its file"))
}

/// Of these files, each a name with its size and its place, the backups of every cluster of this name. Oldest first.
pub fn of_cluster(cluster: &str, files: impl IntoIterator<Item = (String, u64, String)>) -> Vec<StoredBackup> {
    let own = |(name, bytes, place): (String, u64, String)| {
        let created = Name::parse(&name).filter(|parsed| parsed.cluster == cluster)?.created;
        Some(StoredBackup { created, name, bytes, place })
    };
    files.into_iter().filter_map(own).sorted().unique_by(|backup| backup.name.clone()).collect()
}

/// The one that is named, or else the newest. If the cluster with `own_id` has any, only its own count.
pub fn choose(mut all: Vec<StoredBackup>, wanted: Option<&Path>, own_id: Option<&str>) -> Result<StoredBackup> {
    let id_of = |backup: &StoredBackup| Name::parse(&backup.name).map(|name| name.id);
    let is_own = |backup: &StoredBackup| id_of(backup).as_deref() == own_id;
    match wanted {
        Some(wanted) => all.retain(|backup| Path::new(&backup.name) == wanted),
        None if all.iter().any(is_own) => all.retain(is_own),
        None => {}
    }
    let hint = "`careen backup list` shows them; name one of those, or a file on this machine";
    if !all.iter().map(id_of).all_equal() {
        return Err(Failure::bad_input("several clusters of this name have left backups").hint(hint));
    }
    all.pop().ok_or_else(|| Failure::bad_input("there is no such backup").hint(hint))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_newest_is_the_cluster_s_own_and_never_a_guess_between_clusters() {
        let names = ["a_1_19700101T020000Z_n.age", "a_1_19700101T010000Z_n.age", "a_2_19700101T030000Z_n.age", "b.age"];
        let all = of_cluster("a", names.map(|name| (name.to_owned(), 1, String::new())));
        let chosen = |wanted: Option<&str>, id| choose(all.clone(), wanted.map(Path::new), id).ok().map(|it| it.name);
        assert_eq!(chosen(None, Some("1")).unwrap(), names[0]);
        assert_eq!(chosen(Some(names[2]), Some("1")).unwrap(), names[2]);
        assert_eq!([chosen(None, None), chosen(None, Some("3")), chosen(Some(names[3]), None)], [None, None, None]);
    }
}

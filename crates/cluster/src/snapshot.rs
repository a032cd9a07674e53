//! Saved clusters, under `CAREEN_HOME/snapshots`.
//!
//! A snapshot's folder has `snapshot.json`, and the copy of a cluster's folder that this names. Writing that
//! file is the one step that makes or replaces a snapshot. All else in the folder is left from an interrupted command.

use std::path::Path;

use careen_core::files::{Lock, if_found};
use careen_core::{Failure, Reporter, Result};
use serde::{Deserialize, Serialize};

use crate::store::RECORD;
use crate::{ClusterFolder, Home, Record, Snapshot};

const FOLDER: &str = "snapshots";
const DESCRIPTION: &str = "snapshot.json";

/// A row of `snapshot list`.
#[derive(Debug, Serialize)]
#[serde(tag = "state", rename_all = "camelCase")]
pub enum SnapshotStatus {
    Ready(Snapshot),
    /// It is being saved or deleted, or that was interrupted.
    Unfinished {
        name: String,
    },
    Unreadable {
        name: String,
        problem: String,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SnapshotFolder(ClusterFolder);

/// What a new cluster is cloned from.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Origin {
    pub folder: SnapshotFolder,
    pub snapshot: Snapshot,
    /// Of the cluster that was saved.
    pub record: Record,
}

impl Home {
    /// The place of a snapshot, which need not exist.
    pub fn snapshot(&self, name: &str) -> Result<SnapshotFolder> {
        self.member(FOLDER, name).map(SnapshotFolder)
    }

    /// Call this before gaining root.
    pub fn create_for_snapshots(&self) -> Result<()> {
        self.create_private(FOLDER)
    }

    pub fn snapshots(&self) -> Result<Vec<SnapshotStatus>> {
        let status = |folder: ClusterFolder| {
            let name = folder.name().to_owned();
            match SnapshotFolder(folder).current() {
                Ok(Some(snapshot)) => SnapshotStatus::Ready(snapshot),
                Ok(None) => SnapshotStatus::Unfinished { name },
                Err(failure) => SnapshotStatus::Unreadable { name, problem: failure.to_string() },
            }
        };
        Ok(self.members(FOLDER)?.into_iter().map(status).collect())
    }

    /// A snapshot that can be cloned.
    pub fn origin(&self, name: &str) -> Result<Origin> {
        let if_none = format!("make it with `careen snapshot save CLUSTER {name}`");
        let folder = SnapshotFolder(self.existing_member(FOLDER, name, if_none)?);
        let unfinished = || {
            Failure::bad_input(format!("the snapshot {name} is not finished"))
                .hint(format!("save it again, or remove it with `careen snapshot delete {name}`"))
        };
        let snapshot = folder.current()?.ok_or_else(unfinished)?;
        let record =
            folder.content(&snapshot)?.read_unhinted(RECORD).map_err(|failure| folder.with_own_hint(failure))?;
        Ok(Origin { record: record.ok_or_else(unfinished)?, folder, snapshot })
    }
}

impl Origin {
    /// The saved cluster.
    pub fn content(&self) -> Result<ClusterFolder> {
        self.folder.content(&self.snapshot)
    }
}

impl ClusterFolder {
    /// The cluster's own, or else that of the snapshot that it is to be a clone of.
    pub fn known_record(&self, origin: Option<&Origin>) -> Result<Option<Record>> {
        Ok(self.record()?.filter(|record| record.finished).or_else(|| Some(origin?.record.clone())))
    }
}

impl Snapshot {
    /// A new save of the cluster, whose record that is.
    pub fn of(cluster: &ClusterFolder, record: &Record, name: &str) -> Result<Self> {
        Ok(Self {
            name: name.to_owned(),
            id: format!("{:016x}", fastrand::u64(..)),
            created: jiff::Timestamp::now(),
            cluster: cluster.name().to_owned(),
            kubernetes_version: record.spec()?.kubernetes_version.to_string(),
            nodes: record.nodes.len(),
        })
    }
}

impl SnapshotFolder {
    pub fn name(&self) -> &str {
        self.0.name()
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    pub fn exists(&self) -> bool {
        self.0.exists()
    }

    /// Creates the folder if need be, and keeps other commands away from the snapshot.
    pub async fn lock(&self, reporter: &Reporter) -> Result<Lock> {
        self.0.lock(reporter).await
    }

    /// The snapshot, if it is whole. This reads one small file, and needs no root.
    pub fn current(&self) -> Result<Option<Snapshot>> {
        let stored: Option<Snapshot> =
            self.0.read_unhinted(DESCRIPTION).map_err(|failure| self.with_own_hint(failure))?;
        Ok(stored.map(|snapshot| Snapshot { name: self.name().to_owned(), ..snapshot }))
    }

    /// The saved cluster.
    pub fn content(&self, snapshot: &Snapshot) -> Result<ClusterFolder> {
        ClusterFolder::within(self.path(), &snapshot.id)
    }

    /// The snapshot's content must be whole, and on the disk.
    pub fn publish(&self, snapshot: &Snapshot) -> Result<()> {
        self.0.write(DESCRIPTION, snapshot)
    }

    pub fn withdraw(&self) -> Result<()> {
        if_found(fs_err::remove_file(self.path().join(DESCRIPTION)))?;
        Ok(())
    }

    /// Every saved cluster in it: the current one, and any that an interrupted command has left.
    pub fn contents(&self) -> Result<Vec<ClusterFolder>> {
        ClusterFolder::all_within(self.path())
    }

    /// Refuses a name that is taken.
    pub fn require_free(&self, replace: bool) -> Result<()> {
        if self.current()?.is_none() || replace {
            return Ok(());
        }
        Err(Failure::bad_input(format!("the snapshot {} exists", self.name()))
            .hint("pass --replace to replace it, or choose another name"))
    }

    /// Removes all that is no part of the current snapshot, and the folder too if there is none.
    pub fn tidy(&self) -> Result<()> {
        let Some(current) = self.current()? else { return Ok(fs_err::remove_dir_all(self.path())?) };
        for entry in fs_err::read_dir(self.path())? {
            let entry = entry?;
            if entry.file_type()?.is_dir() && entry.file_name() != *current.id {
                fs_err::remove_dir_all(entry.path())?;
            }
        }
        Ok(())
    }

    fn with_own_hint(&self, failure: Failure) -> Failure {
        failure.hint(format!("`careen snapshot delete {}` removes the snapshot", self.name()))
    }
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;

    use serde_json::json;

    use super::*;

    fn saved(id: &str) -> Snapshot {
        let (name, cluster, kubernetes_version) = ("base".into(), "dev".into(), "v1.34.3".into());
        Snapshot { name, id: id.into(), created: Timestamp::UNIX_EPOCH, cluster, kubernetes_version, nodes: 1 }
    }

    fn home(root: &Path) -> Home {
        serde_json::from_value(json!({"path": root})).unwrap()
    }

    #[test]
    fn a_save_counts_only_once_it_is_published() {
        let root = tempfile::tempdir().unwrap();
        let home = home(root.path());
        let folder = home.snapshot("base").unwrap();
        let begin = |id| fs_err::create_dir_all(folder.content(&saved(id)).unwrap().path()).unwrap();
        begin("first");
        assert_eq!(json!(home.snapshots().unwrap()), json!([{"state": "unfinished", "name": "base"}]));
        assert_eq!(home.origin("base").unwrap_err().chain, ["the snapshot base is not finished"]);

        folder.publish(&saved("first")).unwrap();
        begin("killed");
        folder.tidy().unwrap();
        assert_eq!(folder.current().unwrap(), Some(saved("first")));
        assert!(folder.path().join("first").exists() && !folder.path().join("killed").exists());

        folder.withdraw().unwrap();
        folder.tidy().unwrap();
        assert_eq!(home.origin("base").unwrap_err().chain, ["there is no snapshot named base"]);
    }

    #[test]
    fn a_snapshot_that_cannot_be_read_is_listed_with_the_reason() {
        let root = tempfile::tempdir().unwrap();
        let home = home(root.path());
        for (name, content, reason, advice) in [
            ("cut", "{", "is damaged", "careen snapshot delete cut"),
            ("newer", r#"{"format": 2}"#, "has format 2", "newer careen"),
        ] {
            let file = home.snapshot(name).unwrap().path().join(DESCRIPTION);
            careen_core::files::write_atomically(&file, content, 0o644).unwrap();
            let listed = json!(home.snapshots().unwrap().last());
            assert!(listed["problem"].as_str().unwrap().contains(reason), "{listed}");
            assert!(home.origin(name).unwrap_err().hint.unwrap().contains(advice));
        }
        assert!(home.snapshot("../clusters").is_err());
    }
}

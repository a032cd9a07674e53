//! What careen remembers about each cluster, under `CAREEN_HOME`.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use careen_api::cluster::{ClusterFile, FullSpec, NodeSpec, Resolved, expand, validate_name};
use careen_core::files::{
    Lock, create_private_folder, if_found, read_versioned, sync_folder, versioned, write_atomically,
};
use careen_core::{Context, Failure, Reporter, Result};
use itertools::Itertools;
use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::Applied;

/// The version of every JSON file in a cluster's folder.
const FORMAT: u64 = 1;
const CLUSTERS: &str = "clusters";
pub(crate) const RECORD: &str = "cluster.json";
const KUBECONFIG: &str = "kubeconfig";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Home {
    path: PathBuf,
}

impl Home {
    pub fn from_env() -> Result<Self> {
        let variable = |name| std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
        let path = variable("CAREEN_HOME")
            .or_else(|| variable("XDG_STATE_HOME").filter(|path| path.is_absolute()).map(|state| state.join("careen")))
            .or_else(|| std::env::home_dir().map(|home| home.join(".local/state/careen")))
            .ok_or_else(|| Failure::bad_input("there is no folder to keep clusters in").hint("set CAREEN_HOME"))?;
        Self::at(&path)
    }

    pub fn at(path: &Path) -> Result<Self> {
        Ok(Self { path: std::path::absolute(path)? })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Call this before gaining root: everything below takes this folder's owner.
    pub fn create(&self) -> Result<()> {
        self.create_private(CLUSTERS)
    }

    pub(crate) fn create_private(&self, kind: &str) -> Result<()> {
        fs_err::create_dir_all(&self.path)?;
        create_private(&self.path.join(kind))
    }

    /// The place of a cluster, which need not exist.
    pub fn cluster(&self, name: &str) -> Result<ClusterFolder> {
        self.member(CLUSTERS, name)
    }

    pub(crate) fn member(&self, kind: &str, name: &str) -> Result<ClusterFolder> {
        ClusterFolder::within(&self.path.join(kind), name)
    }

    pub fn existing_cluster(&self, name: &str) -> Result<ClusterFolder> {
        self.existing_member(CLUSTERS, name, format!("create it with `careen up {name}`"))
    }

    /// `if_none` is the hint for when there are no others to name.
    pub(crate) fn existing_member(&self, kind: &str, name: &str, if_none: String) -> Result<ClusterFolder> {
        let folder = self.member(kind, name)?;
        if folder.exists() {
            return Ok(folder);
        }
        let names = self.members(kind)?.iter().map(ClusterFolder::name).join(", ");
        let hint = if names.is_empty() { if_none } else { format!("the {kind} are: {names}") };
        Err(Failure::bad_input(format!("there is no {} named {name}", kind.trim_end_matches('s'))).hint(hint))
    }

    pub fn clusters(&self) -> Result<Vec<ClusterFolder>> {
        self.members(CLUSTERS)
    }

    pub(crate) fn members(&self, kind: &str) -> Result<Vec<ClusterFolder>> {
        ClusterFolder::all_within(&self.path.join(kind))
    }
}

/// A cluster's own folder. Only its owner and root can enter it, so the files in it need no
/// narrower mode, and its owner can read those that root wrote.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ClusterFolder {
    name: String,
    path: PathBuf,
}

impl ClusterFolder {
    pub(crate) fn within(parent: &Path, name: &str) -> Result<Self> {
        validate_name(name).map_err(|problems| Failure::from(problems).blame_input())?;
        Ok(Self { name: name.to_owned(), path: parent.join(name) })
    }

    pub(crate) fn all_within(parent: &Path) -> Result<Vec<Self>> {
        let mut members = Vec::new();
        for entry in if_found(fs_err::read_dir(parent))?.into_iter().flatten() {
            members.extend(Self::within(parent, &entry?.file_name().to_string_lossy()).ok().filter(Self::exists));
        }
        members.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(members)
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn exists(&self) -> bool {
        self.path.is_dir()
    }

    pub fn create(&self) -> Result<()> {
        create_private(&self.path)
    }

    /// Creates the folder if need be, and keeps other commands away from the cluster.
    pub async fn lock(&self, reporter: &Reporter) -> Result<Lock> {
        loop {
            self.create()?;
            let waiting = || reporter.note(format!("Waiting for another careen command on {}", self.name));
            let lock = Lock::acquire(&self.path, waiting).await?;
            // The command that held the lock may have been `down`.
            if lock.still_covers(&self.path) {
                return Ok(lock);
            }
        }
    }

    /// Removes the folder of a cluster that got no further than that, and tells whether it did. This takes no root.
    pub async fn remove_unless(&self, has_begun: fn(&Self) -> bool, reporter: &Reporter) -> Result<bool> {
        if has_begun(self) {
            return Ok(false);
        }
        let _lock = self.lock(reporter).await?;
        if has_begun(self) {
            return Ok(false);
        }
        crate::kubeconfig::withdraw(self, reporter).await;
        Ok(fs_err::remove_dir_all(self.path()).map(|()| true)?)
    }

    pub fn record(&self) -> Result<Option<Record>> {
        self.read(RECORD)
    }

    /// Such a careen may have made things that this one cannot find.
    pub fn is_of_newer_careen(&self) -> bool {
        let record = read_versioned::<serde_json::Value>(&self.path.join(RECORD), u64::MAX);
        record.is_ok_and(|record| record.is_some_and(|record| record["format"].as_u64() > Some(FORMAT)))
    }

    /// The record of a cluster that has been usable.
    pub fn finished_record(&self) -> Result<Record> {
        self.record()?.filter(|record| record.finished).ok_or_else(|| {
            Failure::new(format!("the cluster {} was never finished", self.name))
                .hint(format!("run `careen up` for it again, or remove it with `careen down {}`", self.name))
        })
    }

    pub fn save(&self, record: &Record) -> Result<()> {
        self.write(RECORD, record)
    }

    /// After this, whatever else is in the folder counts as the remains of an unfinished cluster.
    pub fn forget(&self) -> Result<()> {
        if_found(fs_err::remove_file(self.path.join(RECORD)))?;
        Ok(())
    }

    /// The administrator's kubeconfig.
    pub fn kubeconfig(&self) -> Result<String> {
        if_found(fs_err::read_to_string(self.path.join(KUBECONFIG)))?.ok_or_else(|| {
            Failure::new(format!("the cluster {} has no API server yet", self.name))
                .hint("run `careen up` for it again")
        })
    }

    pub fn save_kubeconfig(&self, kubeconfig: &str) -> Result<()> {
        self.write_text(KUBECONFIG, kubeconfig)
    }

    pub fn read<T: DeserializeOwned>(&self, file: &str) -> Result<Option<T>> {
        let hint = || format!("`careen down {}` removes the cluster", self.name);
        self.read_unhinted(file).map_err(|failure| failure.hint(hint()))
    }

    pub(crate) fn read_unhinted<T: DeserializeOwned>(&self, file: &str) -> Result<Option<T>> {
        read_versioned(&self.path.join(file), FORMAT)
    }

    pub fn write<T: Serialize>(&self, file: &str, content: &T) -> Result<()> {
        self.write_text(file, &versioned(FORMAT, content)?)
    }

    fn write_text(&self, file: &str, text: &str) -> Result<()> {
        let path = self.path.join(file);
        if std::fs::read(&path).is_ok_and(|old| old == text.as_bytes()) {
            return Ok(());
        }
        write_atomically(&path, text, 0o644)?;
        inherit_owner(&path)
    }
}

fn create_private(path: &Path) -> Result<()> {
    let is_new = !path.exists();
    create_private_folder(path)?;
    inherit_owner(path)?;
    Ok(path.parent().filter(|_| is_new).map_or(Ok(()), sync_folder)?)
}

/// Keeps what root makes in a user's folder theirs.
fn inherit_owner(path: &Path) -> Result<()> {
    if let Some(parent) = path.parent().filter(|_| rustix::process::geteuid().is_root()) {
        let owner = fs_err::metadata(parent)?;
        fs_err::os::unix::fs::lchown(path, Some(owner.uid()), Some(owner.gid()))?;
    }
    Ok(())
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    pub created: Timestamp,
    /// It has been usable once. Until then nobody has had its kubeconfig, so it holds nothing of theirs.
    pub finished: bool,
    /// The last file that the cluster fully matched, or the one that it is being made from.
    pub file: ClusterFile,
    #[serde(rename = "facts")]
    pub resolved: Resolved,
    /// The nodes that have joined, as they were last set up.
    pub nodes: Vec<NodeSpec>,
    /// By the node's name. Read it through [`Self::applied`].
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub applied: BTreeMap<String, Applied>,
    /// What it was cloned from.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub snapshot: Option<Snapshot>,
    /// One that has not finished.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub roll: Option<Roll>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Snapshot {
    pub name: String,
    /// Different at each save.
    pub id: String,
    pub created: Timestamp,
    /// The cluster that it was saved from.
    pub cluster: String,
    pub kubernetes_version: String,
    pub nodes: usize,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Roll {
    /// What the cluster is on its way to.
    pub file: ClusterFile,
}

impl Record {
    pub fn spec(&self) -> Result<FullSpec> {
        expand(&self.file, &self.resolved).context("the cluster's stored file is not valid")
    }

    /// For every node that has joined. Where a record does not say, a node matches the file, unless a roll has stopped.
    pub fn applied(&self) -> Result<BTreeMap<String, Applied>> {
        let spec = self.spec()?;
        let infer = |node: &NodeSpec| {
            let mut applied = Applied::matching(&spec, node.role);
            if let Some(roll) = &self.roll {
                applied.settings = None;
                applied.kubelet.take_if(|own| roll.file.version().is_some_and(|next| next != *own));
            }
            applied
        };
        let of = |node: &NodeSpec| self.applied.get(&node.name).cloned().unwrap_or_else(|| infer(node));
        Ok(self.nodes.iter().map(|node| (node.name.clone(), of(node))).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn folder(root: &Path) -> ClusterFolder {
        let home = Home { path: root.to_owned() };
        home.create().unwrap();
        home.cluster("dev").unwrap()
    }

    #[test]
    fn a_name_cannot_leave_the_home_folder() {
        let home = Home { path: "/home/user/state".into() };
        for name in ["../other", "a/b", "", ".", "UPPER"] {
            assert!(home.cluster(name).is_err(), "{name:?}");
        }
    }

    #[test]
    fn a_newer_format_is_refused_by_name() {
        let root = tempfile::tempdir().unwrap();
        let folder = folder(root.path());
        write_atomically(&folder.path.join(RECORD), r#"{"format": 2}"#, 0o644).unwrap();
        assert!(folder.record().unwrap_err().to_string().contains("has format 2"));
    }

    #[tokio::test]
    async fn a_command_that_waited_for_down_locks_a_new_folder() {
        let root = tempfile::tempdir().unwrap();
        let folder = folder(root.path());
        let reporter = Reporter::silent();
        let first = folder.lock(&reporter).await.unwrap();
        let down = async {
            tokio::task::yield_now().await;
            fs_err::remove_dir(folder.path()).unwrap();
            drop(first);
        };
        let (second, ()) = futures::join!(folder.lock(&reporter), down);
        assert!(second.unwrap().still_covers(folder.path()));
    }
}

//! Where things are in a local cluster's folder.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Paths(PathBuf);

impl Paths {
    pub(crate) fn new(cluster: &Path) -> Self {
        Self(cluster.to_owned())
    }

    /// Locks, logs and the control socket. The cluster's owner can read these.
    pub(crate) fn run(&self) -> PathBuf {
        self.0.join("run")
    }

    pub(crate) fn daemon_lock(&self) -> PathBuf {
        self.run().join("keeper.lock")
    }

    pub(crate) fn daemon_log(&self) -> PathBuf {
        self.run().join("keeper.log")
    }

    /// Held by whoever has paused the nodes.
    pub(crate) fn pause_lock(&self) -> PathBuf {
        self.run().join("pause.lock")
    }

    pub(crate) fn node_lock(&self, node: &str) -> PathBuf {
        self.run().join(format!("node-{node}.lock"))
    }

    /// The nodes' disks and what they are made from. Only root can enter, since images hold
    /// set-user-id programs.
    pub(crate) fn disks(&self) -> PathBuf {
        self.0.join("disks")
    }

    /// The file system of [`Self::disks`], where that needs one of its own.
    pub(crate) fn disk_image(&self) -> PathBuf {
        self.0.join("disks.ext4")
    }

    /// The programs of every node: the lower layer of its `/usr` and `/opt`.
    pub(crate) fn programs(&self) -> PathBuf {
        self.disks().join("programs")
    }

    /// A containerd root with the system's images unpacked, which each new node starts from.
    pub(crate) fn image_store(&self) -> PathBuf {
        self.disks().join("image-store")
    }

    pub(crate) fn disk(&self, node: &str) -> PathBuf {
        self.disks().join(format!("node-{node}"))
    }

    /// The place on the host of a path inside a node, outside its `/usr`, `/opt` and `/run`.
    pub(crate) fn on_node(&self, node: &str, path: impl AsRef<Path>) -> PathBuf {
        under(&self.disk(node).join("root"), path)
    }
}

/// `path`, which may be absolute, taken as relative to `root`.
pub(crate) fn under(root: &Path, path: impl AsRef<Path>) -> PathBuf {
    let path = path.as_ref();
    root.join(path.strip_prefix("/").unwrap_or(path))
}

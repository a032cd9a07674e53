//! The file of an `up` that has not succeeded yet, so that a plain `up NAME` goes on with it.
//!
//! It is kept outside the cluster's folder, because `up` can fail before there is one.

use std::path::PathBuf;

use careen_api::addon::Addon;
use careen_api::cluster::ClusterFile;
use careen_core::Result;
use careen_core::files::{if_found, read_versioned, versioned, write_atomically};
use serde::{Deserialize, Serialize};

use crate::{ClusterFolder, Home};

const FORMAT: u64 = 1;
const FOLDER: &str = "pending";

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Pending {
    file: ClusterFile,
    /// The file's own are not serialised with it.
    addons: Vec<Addon>,
    pub snapshot: Option<String>,
    /// In place of a file that could not be used, where it is. By now it may have been mended.
    pub unread: Option<PathBuf>,
}

impl Pending {
    pub fn new(file: &ClusterFile, snapshot: Option<String>) -> Self {
        Self { file: file.clone(), addons: file.addons.clone(), snapshot, unread: None }
    }

    pub fn unread(path: PathBuf, snapshot: Option<String>) -> Self {
        Self { unread: Some(path), snapshot, ..Self::default() }
    }

    pub fn file(&self) -> ClusterFile {
        ClusterFile { addons: self.addons.clone(), ..self.file.clone() }
    }
}

impl Home {
    fn pending_path(&self, cluster: &ClusterFolder) -> PathBuf {
        self.path().join(FOLDER).join(format!("{}.json", cluster.name()))
    }

    pub fn pending(&self, cluster: &ClusterFolder) -> Result<Option<Pending>> {
        read_versioned(&self.pending_path(cluster), FORMAT).map_err(|failure| failure.hint("name the file with -f"))
    }

    pub fn set_pending(&self, cluster: &ClusterFolder, pending: Option<&Pending>) -> Result<()> {
        let path = self.pending_path(cluster);
        let Some(pending) = pending else { return Ok(if_found(fs_err::remove_file(path)).map(drop)?) };
        // Only its owner can enter it, so its owner can read what root wrote there.
        self.create_private(FOLDER)?;
        write_atomically(&path, versioned(FORMAT, pending)?, 0o644)
    }
}

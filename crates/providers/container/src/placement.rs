//! Which engine has a cluster, or a saved one. It is written before the engine is asked for anything, and goes last.

use std::path::{Path, PathBuf};

use careen_api::cluster::Port;
use careen_cluster::{ClusterFolder, Home};
use careen_core::files::{Lock, read_versioned, versioned, write_atomically};
use careen_core::{Context, Result};
use serde::{Deserialize, Serialize};

use crate::Engine;

const FILE: &str = "runner.json";
/// Where containers have the volume. Clusters link to the cache's files, which takes a single mount.
pub(crate) const VOLUME_MOUNT: &str = "/careen";

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Placement {
    pub(crate) engine: Engine,
    /// Keeps apart the users and machines that share an engine.
    pub(crate) owner: String,
    /// The declared ports, with the numbers that were picked.
    #[serde(default)]
    pub(crate) ports: Vec<Port>,
}

#[derive(Serialize, Deserialize)]
struct Identity {
    owner: String,
}

pub fn is_placed(folder: &ClusterFolder) -> bool {
    folder.path().join(FILE).exists()
}

pub fn engine_of(folder: &ClusterFolder) -> Result<Option<Engine>> {
    Ok(Placement::find(folder)?.map(|placement| placement.engine))
}

impl Placement {
    pub(crate) async fn new(home: &Home, engine: Engine) -> Result<Self> {
        let (_lock, path) = (Lock::acquire(home.path(), || ()).await?, home.path().join(FILE));
        let Identity { owner } = match read_versioned(&path, 1)? {
            Some(identity) => identity,
            None => {
                let identity = Identity { owner: format!("{:08x}", fastrand::u32(..)) };
                write_atomically(&path, versioned(1, &identity)?, 0o644).map(|()| identity)?
            }
        };
        Ok(Self { engine, owner, ports: Vec::new() })
    }

    pub(crate) fn find(folder: &ClusterFolder) -> Result<Option<Self>> {
        read_versioned(&folder.path().join(FILE), 1)
    }

    pub(crate) fn of(folder: &ClusterFolder) -> Result<Self> {
        Self::find(folder)?.with_context(|| format!("the cluster {} has no container", folder.name()))
    }

    pub(crate) fn save(&self, folder: &ClusterFolder) -> Result<()> {
        folder.write(FILE, self)
    }

    /// The `CAREEN_HOME` of the careen inside.
    pub(crate) fn inner_home(&self) -> PathBuf {
        Path::new(VOLUME_MOUNT).join("homes").join(&self.owner)
    }
}

//! What the careen in a container is asked, beside its public commands.
//!
//! `up` and `start` replace the container of another build. The other requests may reach an older careen, so they stay.

use std::path::PathBuf;
use std::time::Duration;

use careen_api::KubernetesVersion;
use careen_api::cluster::{ClusterFile, Port};
use careen_cluster::Record;
use serde::{Deserialize, Serialize};
use serde_json::Value;

#[derive(Serialize, Deserialize)]
pub(crate) enum Request {
    /// Answered with an [`Outcome`].
    Up(Box<Order>),
    /// Answered with a [`Steps`].
    Plan(Box<Order>),
    /// Answered with a [`Description`], as are the next two.
    Start(Surroundings),
    AwaitPodNetwork(Box<Order>),
    Describe,
    /// Answered with a `.tar.gz`.
    Dump,
    Freeze,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Surroundings {
    pub(crate) offline: bool,
    pub(crate) timeout: Duration,
    /// The CAs that the user's machine trusts, as PEM.
    pub(crate) authorities: String,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Order {
    pub(crate) file: ClusterFile,
    pub(crate) version: KubernetesVersion,
    pub(crate) snapshot: Option<String>,
    pub(crate) deletes_volumes: bool,
    pub(crate) is_throwaway: bool,
    pub(crate) surroundings: Surroundings,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Outcome {
    /// Nothing was done. Send these, and ask again.
    Lacks {
        components: bool,
        files: Vec<PathBuf>,
    },
    Done {
        has_changed: bool,
        cluster: Box<Description>,
    },
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Steps {
    pub(crate) lines: Vec<String>,
    pub(crate) actions: Value,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Description {
    pub(crate) record: Option<Record>,
    pub(crate) kubeconfig: Option<String>,
    pub(crate) ports: Vec<Port>,
}

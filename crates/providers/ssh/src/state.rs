//! What a cluster keeps on its hosts: its state on each control plane, and on every host whose it is.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};

use careen_api::cluster::{Inheritance, Role};
use careen_cluster::Record;
use careen_core::Result;
use careen_core::files::{parse_versioned, versioned};
use ipnet::IpNet;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::rotation::Rotation;

/// Of every JSON file of this provider's on a host.
const FORMAT: u64 = 1;

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct State {
    /// Tells clusters of one name apart.
    pub id: String,
    /// Of several copies, that with the highest holds.
    pub generation: i64,
    pub record: Record,
    /// By their Nodes' names. A host is here from before it is touched until after it is wiped.
    pub hosts: BTreeMap<String, Entry>,
    /// Set in a cluster that kubeadm made.
    pub inheritance: Option<Inheritance>,
    /// The passphrase of its backups.
    pub backup_key: Option<String>,
    /// One that has not finished.
    pub rotation: Option<Rotation>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Entry {
    /// For ssh.
    pub address: String,
    pub role: Role,
    pub node_address: IpAddr,
    pub api_port: u16,
    /// With the built-in pod network.
    pub pod_range: Option<IpNet>,
    /// What it attests with.
    pub secret: String,
}

impl State {
    pub(crate) fn new() -> Self {
        Self { id: format!("{:08x}", fastrand::u32(..)), ..Self::default() }
    }

    pub(crate) fn name(&self) -> &str {
        self.record.file.name.as_deref().unwrap_or_default()
    }

    pub(crate) fn control_planes(&self) -> impl Iterator<Item = (&String, &Entry)> {
        self.hosts.iter().filter(|(_, entry)| entry.role == Role::ControlPlane)
    }

    pub(crate) fn has_joined(&self, node: &str) -> bool {
        self.record.nodes.iter().any(|joined| joined.name == node)
    }

    pub(crate) fn says_the_same_as(&self, other: &Self) -> bool {
        let content = |state: &Self| to_text(&Self { generation: 0, ..state.clone() }).ok();
        content(self) == content(other)
    }
}

impl Entry {
    pub(crate) fn api_server(&self) -> SocketAddr {
        SocketAddr::new(self.node_address, self.api_port)
    }
}

/// It holds no secret.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Member {
    pub cluster: String,
    pub id: String,
    pub node: String,
    pub address: IpAddr,
    /// Empty if the cluster has an endpoint of its own.
    pub api_servers: Vec<SocketAddr>,
    pub network: Option<Network>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Network {
    /// The whole cluster's.
    pub subnet: IpNet,
    /// This host's.
    pub range: IpNet,
    /// Each other host's address and range.
    pub peers: Vec<(IpAddr, IpNet)>,
}

pub(crate) fn to_text(content: &impl Serialize) -> Result<String> {
    versioned(FORMAT, content)
}

pub(crate) fn parse<T: DeserializeOwned>(text: &str) -> Result<T> {
    parse_versioned(text, FORMAT)
}

//! Where a cluster runs. All that can be said of a provider without I/O is here; the rest is in its own crate.

mod aws;
pub(super) mod local;

use std::path::PathBuf;

use ipnet::IpNet;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use smart_default::SmartDefault;

pub use self::aws::{AwsSpec, MOST_ZONES};
pub use self::local::{ApiServer, LoadBalancer, LocalSpec, Mount, Port, Protocol, Registry};
use super::implied::Row;
use super::{ClusterFile, NODE_SUBNET, NODE_SUBNET_V6, Resolved};
use crate::is_unset;
use crate::kubeadm::Duration;
use crate::patches::Patch;

#[derive(Clone, Debug, SmartDefault, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(from = "Fields", into = "Fields")]
pub enum Provider {
    #[default]
    Local(LocalSpec),
    Aws(Box<AwsSpec>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Abilities {
    /// Its machines are processes of this one, which only root can make.
    pub needs_root: bool,
    /// Its machines have no fixed names, and one with other settings is replaced rather than changed.
    pub replaces_machines: bool,
    pub has_snapshots: bool,
}

// As files and records have it.
#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Fields {
    pub(super) local: LocalSpec,
    /// In place of local.
    #[serde(skip_serializing_if = "is_unset")]
    aws: Option<Box<AwsSpec>>,
}

impl From<Fields> for Provider {
    fn from(Fields { local, aws }: Fields) -> Self {
        aws.map_or(Self::Local(local), Self::Aws)
    }
}

impl From<Provider> for Fields {
    fn from(provider: Provider) -> Self {
        match provider {
            Provider::Local(local) => Self { local, ..Self::default() },
            Provider::Aws(aws) => Self { aws: Some(aws), ..Self::default() },
        }
    }
}

impl Provider {
    pub fn local(&self) -> Option<&LocalSpec> {
        if let Self::Local(local) = self { Some(local) } else { None }
    }

    pub fn local_mut(&mut self) -> Option<&mut LocalSpec> {
        if let Self::Local(local) = self { Some(local) } else { None }
    }

    pub fn aws(&self) -> Option<&AwsSpec> {
        if let Self::Aws(aws) = self { Some(aws) } else { None }
    }

    pub fn abilities(&self) -> Abilities {
        match self {
            Self::Local(_) => Abilities { needs_root: true, replaces_machines: false, has_snapshots: true },
            Self::Aws(_) => Abilities { needs_root: false, replaces_machines: true, has_snapshots: false },
        }
    }

    /// Two files of one name mean the same cluster if they have the same location.
    pub fn location(&self) -> String {
        match self {
            Self::Local(_) => "on this machine".into(),
            Self::Aws(aws) => format!("in {}, with its state in {}", aws.region, aws.state.trim_end_matches('/')),
        }
    }

    /// The ports of this machine that lead to nodes.
    pub fn ports(&self) -> &[Port] {
        self.local().map_or(&[], |local| &local.ports)
    }

    /// Where on this machine the API server is reached, if it is.
    pub fn api_server(&self) -> Option<&ApiServer> {
        self.local().map(|local| &local.api_server)
    }

    pub fn has_builtin_load_balancer(&self) -> bool {
        self.local().is_some_and(|local| local.load_balancer == LoadBalancer::Builtin)
    }

    /// The archives that every node gets.
    pub fn images(&self) -> &[PathBuf] {
        match self {
            Self::Local(local) => &local.images,
            Self::Aws(aws) => &aws.images,
        }
    }

    /// The files of this machine that a cluster has a copy of.
    pub fn copied_files(&self) -> impl Iterator<Item = &PathBuf> {
        let registries = self.local().into_iter().flat_map(|local| &local.registries);
        self.images().iter().chain(registries.flat_map(|it| it.ca_file.iter().chain(&it.password_file)))
    }

    /// If whatever should remove the cluster is lost too, the janitor can.
    pub fn make_throwaway(&mut self) {
        if let Self::Aws(aws) = self {
            aws.lifetime.get_or_insert(Duration::from_hours(24));
        }
    }

    /// What a file must have for a new cluster, and need not for one that exists.
    pub fn check_when_new(&self) -> Result<(), String> {
        self.aws().map_or(Ok(()), |aws| aws.api.clients_when_new().map(drop))
    }

    pub(super) fn field(&self) -> &'static str {
        match self {
            Self::Local(_) => "provider.local",
            Self::Aws(_) => "provider.aws",
        }
    }

    /// The nodes' network, if the file decides it.
    pub(super) fn node_subnets(&self) -> Vec<IpNet> {
        match self {
            Self::Local(_) => vec![NODE_SUBNET.into(), NODE_SUBNET_V6.into()],
            Self::Aws(aws) => Vec::from_iter(aws.vpc.new_range().map(IpNet::V4)),
        }
    }

    /// Empty if it is known only once the cluster exists.
    pub(super) fn control_plane_endpoint(&self, file: &ClusterFile) -> String {
        match self {
            Self::Local(_) => local::endpoint(file).to_string(),
            Self::Aws(_) => String::new(),
        }
    }

    pub(super) fn implied_values(&self, file: &ClusterFile, resolved: &Resolved) -> Vec<Row> {
        match self {
            Self::Local(own) => local::values(own, file, resolved),
            Self::Aws(_) => aws::values(),
        }
    }

    /// Each with its reason. These go before the user's patches, which can therefore undo them.
    pub(super) fn implied_patches(&self, file: &ClusterFile) -> Vec<(Patch, &'static str)> {
        match self {
            Self::Local(_) => local::patches(file),
            Self::Aws(_) => Vec::new(),
        }
    }
}

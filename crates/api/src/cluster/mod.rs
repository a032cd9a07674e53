//! The `Cluster` file, and its expansion into everything that a provider and the phases need.

mod expand;
mod explain;
mod file;
mod implied;
mod imply;
mod kind;
mod nodes;
mod overrides;
mod paths;
mod provider;
mod read;
mod spec;
mod validate;

use std::net::Ipv4Addr;

use ipnet::Ipv4Net;

pub use self::expand::{FullSpec, Resolved, expand};
pub use self::explain::{Origin, ValueOrigin};
pub use self::file::{ClusterFile, UserDocuments, VersionOf, json_schema};
pub use self::nodes::{NodeSpec, Role};
pub use self::overrides::Overrides;
pub use self::provider::{
    Abilities, ApiServer, AwsSpec, LocalSpec, MOST_ZONES, Mount, Port, Protocol, Provider, Registry,
};
pub use self::spec::{ClusterSpec, ControlPlane, JoinMethod, Network, NodeSettings, PodNetwork, WorkerGroup};
pub use self::validate::validate_name;
use crate::check::Kind;

pub const API_VERSION: &str = Kind::Cluster.api_version();

/// The private network of a local cluster's nodes. Every cluster has its own, with the same addresses.
pub const NODE_SUBNET: Ipv4Net = Ipv4Net::new_assert(Ipv4Addr::new(10, 213, 0, 0), 24);
/// The nodes' router, and their one address for the API servers.
pub const GATEWAY: Ipv4Addr = Ipv4Addr::new(10, 213, 0, 1);

const API_SERVER_PORT: u16 = 6443;
const POD_SUBNET: Ipv4Net = Ipv4Net::new_assert(Ipv4Addr::new(10, 244, 0, 0), 16);
const SERVICE_SUBNET: Ipv4Net = Ipv4Net::new_assert(Ipv4Addr::new(10, 96, 0, 0), 16);

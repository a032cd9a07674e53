//! `spec.network`, and the addresses of a local cluster. The comments on the fields are the descriptions in the JSON schema.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::str::FromStr;

use derive_more::{Deref, Display};
use ipnet::{IpNet, Ipv4Net, Ipv6Net};
use itertools::Itertools;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::{DeserializeFromStr, SerializeDisplay};

use super::ClusterFile;
use crate::check::{Kind, names};
use crate::is_unset;

/// The private network of a local cluster's nodes. Every cluster has its own, with the same addresses.
pub const NODE_SUBNET: Ipv4Net = Ipv4Net::new_assert(Ipv4Addr::new(10, 213, 0, 0), 24);
/// The nodes' router, and their one address for the API servers.
pub const GATEWAY: Ipv4Addr = Ipv4Addr::new(10, 213, 0, 1);
/// Beside [`NODE_SUBNET`], in a cluster with IPv6.
pub const NODE_SUBNET_V6: Ipv6Net = unique_local(0x213, 64);
pub const GATEWAY_V6: Ipv6Addr = Ipv6Addr::from_bits(NODE_SUBNET_V6.addr().to_bits() + 1);

/// For IPv4 and for IPv6, as in kind.
const POD_SUBNETS: (Ipv4Net, Ipv6Net) =
    (Ipv4Net::new_assert(Ipv4Addr::new(10, 244, 0, 0), 16), unique_local(0x244, 56));
const SERVICE_SUBNETS: (Ipv4Net, Ipv6Net) =
    (Ipv4Net::new_assert(Ipv4Addr::new(10, 96, 0, 0), 16), unique_local(0x96, 112));

const fn unique_local(number: u16, prefix_len: u8) -> Ipv6Net {
    Ipv6Net::new_assert(Ipv6Addr::new(0xfd00, 0x10, number, 0, 0, 0, 0, 0), prefix_len)
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Network {
    #[serde(skip_serializing_if = "is_unset")]
    pub ip_family: IpFamily,
    pub pod_network: PodNetwork,
    /// 10.244.0.0/16 and fd00:10:244::/56 unless given; with a comma between two. Each node takes a /24 and a /64.
    #[serde(skip_serializing_if = "is_unset")]
    #[schemars(with = "Option<String>", extend("format" = "cidrs"))]
    pub pod_subnet: Option<Subnets>,
    /// 10.96.0.0/16 and fd00:10:96::/112 unless given. The first is the primary family.
    #[serde(skip_serializing_if = "is_unset")]
    #[schemars(with = "Option<String>", extend("format" = "cidrs"))]
    pub service_subnet: Option<Subnets>,
}

/// The addresses of pods, Services and Nodes.
#[derive(Clone, Copy, Debug, Default, Display, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum IpFamily {
    #[default]
    IPv4,
    IPv6,
    DualStack,
}

/// `None` is for those who bring a CNI.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum PodNetwork {
    #[default]
    Builtin,
    None,
}

/// One range for each family, written as kubeadm does.
#[derive(Clone, Debug, Default, Deref, Display, PartialEq, Eq, SerializeDisplay, DeserializeFromStr)]
#[display("{}", _0.iter().join(","))]
pub struct Subnets(pub Vec<IpNet>);

impl FromStr for Subnets {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        text.split(',').map(|range| names::range(range.trim())).try_collect().map(Self)
    }
}

impl Subnets {
    pub fn has_ipv6(&self) -> bool {
        self.iter().any(|range| range.addr().is_ipv6())
    }

    pub fn is_ipv6_first(&self) -> bool {
        self.first().is_some_and(|range| range.addr().is_ipv6())
    }

    /// The gateway's address in the primary family.
    pub fn gateway(&self) -> IpAddr {
        if self.is_ipv6_first() { GATEWAY_V6.into() } else { GATEWAY.into() }
    }

    pub(super) fn family(&self) -> Option<IpFamily> {
        match self[..] {
            [IpNet::V4(_)] => Some(IpFamily::IPv4),
            [IpNet::V6(_)] => Some(IpFamily::IPv6),
            [IpNet::V4(_), IpNet::V6(_)] | [IpNet::V6(_), IpNet::V4(_)] => Some(IpFamily::DualStack),
            _ => None,
        }
    }
}

/// The length of the prefix that the built-in network gives each node.
pub fn node_share(pod_subnet: IpNet) -> u8 {
    if pod_subnet.addr().is_ipv4() { 24 } else { 64 }
}

impl ClusterFile {
    pub(super) fn default_pod_subnets(&self) -> Subnets {
        self.in_family_order(POD_SUBNETS)
    }

    pub(super) fn default_service_subnets(&self) -> Subnets {
        self.in_family_order(SERVICE_SUBNETS)
    }

    fn in_family_order(&self, (v4, v6): (Ipv4Net, Ipv6Net)) -> Subnets {
        let (network, deep) = (&self.spec.network, &self.documents.get(Kind::ClusterConfiguration)["networking"]);
        let stated = |short: &Option<Subnets>, field| short.clone().or_else(|| deep[field].as_str()?.parse().ok());
        let leading = stated(&network.service_subnet, "serviceSubnet").or(stated(&network.pod_subnet, "podSubnet"));
        Subnets(match network.ip_family {
            IpFamily::IPv4 => vec![v4.into()],
            IpFamily::IPv6 => vec![v6.into()],
            IpFamily::DualStack if leading.is_some_and(|it| it.is_ipv6_first()) => vec![v6.into(), v4.into()],
            IpFamily::DualStack => vec![v4.into(), v6.into()],
        })
    }
}

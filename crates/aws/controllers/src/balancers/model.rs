//! A load balancer and what goes with it, in the same terms whether it is wanted or found.

use std::collections::{BTreeMap, BTreeSet};

pub(super) type Pairs = BTreeMap<String, String>;

/// `NAMESPACE/NAME`, on all that is made for a Service.
pub(super) const SERVICE_TAG: &str = "kubernetes.io/service-name";
/// The keys of the additional tags, joined by `=`, so that those of others are told from those that were taken away.
pub(super) const ADDED_TAGS: &str = "careen.dev/additional-tags";
/// A digest of the settings that only a new load balancer can have.
pub(super) const FIXED_SETTINGS: &str = "careen.dev/fixed-settings";

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Health {
    pub(super) protocol: String,
    /// A number, or `traffic-port`.
    pub(super) port: String,
    /// Not for TCP.
    pub(super) path: Option<String>,
    pub(super) interval: i32,
    pub(super) timeout: i32,
    pub(super) healthy: i32,
    pub(super) unhealthy: i32,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct TargetGroup {
    pub(super) name: String,
    pub(super) protocol: String,
    pub(super) port: i32,
    pub(super) health: Health,
    pub(super) attributes: Pairs,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Listener {
    pub(super) port: i32,
    pub(super) protocol: String,
    /// A certificate's ARN, and a policy.
    pub(super) tls: Option<(String, String)>,
}

/// An inbound rule of a security group.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Rule {
    pub(super) protocol: String,
    pub(super) ports: (i32, i32),
    /// A range of addresses, or a group's id.
    pub(super) source: String,
}

/// With their descriptions, which EC2 does not count when it compares two.
pub(super) type Rules = BTreeMap<Rule, String>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Balancer {
    pub(super) is_internal: bool,
    pub(super) is_dual_stack: bool,
    pub(super) attributes: Pairs,
    pub(super) tags: Pairs,
}

pub(super) struct FoundBalancer {
    pub(super) arn: String,
    pub(super) host_name: String,
    pub(super) settings: Balancer,
    pub(super) subnets: BTreeSet<String>,
    pub(super) groups: BTreeSet<String>,
    pub(super) listeners: Vec<FoundListener>,
}

pub(super) struct FoundListener {
    pub(super) arn: String,
    pub(super) settings: Listener,
    pub(super) target_group: String,
}

pub(super) struct FoundTargetGroup {
    pub(super) arn: String,
    pub(super) settings: TargetGroup,
    pub(super) tags: Pairs,
    pub(super) targets: BTreeSet<String>,
}

pub(super) struct FoundGroup {
    pub(super) id: String,
    pub(super) tags: Pairs,
    pub(super) rules: Rules,
}

#[derive(Default)]
pub(super) struct Found {
    pub(super) balancer: Option<FoundBalancer>,
    pub(super) target_groups: Vec<FoundTargetGroup>,
    /// The security groups that were made for the Service.
    pub(super) own_groups: Vec<FoundGroup>,
    /// The cluster's that were made for no Service.
    pub(super) node_groups: Vec<FoundGroup>,
}

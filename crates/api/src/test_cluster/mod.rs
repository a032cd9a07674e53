//! The resources behind test clusters in a management cluster: `ClusterTemplate`, `ClusterPool`, `TestCluster`, and
//! the operator's own `ClusterInstance`.

mod definitions;
mod external;
mod settings;
mod spec;
mod status;
mod template;

pub use self::{
    definitions::{admission_policy, resource_definitions},
    external::{External, KubeconfigSource, SecretKey},
    settings::{Hosted, Logs, Resources, TestClusters, Toleration},
    spec::{Claim, ClusterPoolSpec, InstanceSpec, Job, Overrides, TestClusterSpec, Variable},
    status::{ClusterPoolStatus, InstancePhase, InstanceStatus, Phase, Setback, TestClusterStatus, TestResult},
    template::{Blueprint, ClusterTemplateSpec, NamedAddon, Recipe},
};

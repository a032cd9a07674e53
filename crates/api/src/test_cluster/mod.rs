//! The resources behind test clusters in a management cluster: `ClusterTemplate`, `ClusterPool`, `TestCluster`, and
//! the operator's own `ClusterInstance`.

mod definitions;
mod external;
mod settings;
mod spec;
mod status;
mod template;

pub use self::definitions::{admission_policy, resource_definitions};
pub use self::external::{External, KubeconfigSource, SecretKey};
pub use self::settings::{Hosted, Logs, Resources, TestClusters, Toleration};
pub use self::spec::{Claim, ClusterPoolSpec, InstanceSpec, Job, Overrides, TestClusterSpec, Variable};
pub use self::status::{
    ClusterPoolStatus, InstancePhase, InstanceStatus, Phase, Setback, TestClusterStatus, TestResult,
};
pub use self::template::{Blueprint, ClusterTemplateSpec, NamedAddon, Recipe};

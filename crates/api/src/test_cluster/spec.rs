//! What people ask for. The comments on the fields are the descriptions in the CRDs.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::ClusterTemplateSpec;
use crate::is_unset;
use crate::kubeadm::Duration;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct TestClusterSpec {
    /// A ClusterTemplate in this namespace, or a built-in one. Without a pool, the default is "default".
    #[schemars(length(min = 1, max = 63), pattern(NAME))]
    pub template: Option<String>,
    /// A ClusterPool in this namespace to take the cluster from.
    #[schemars(length(min = 1, max = 63), pattern(NAME))]
    pub pool: Option<String>,
    pub overrides: Overrides,
    /// Runs once, with KUBECONFIG set. The cluster is deleted when it ends.
    pub job: Option<Job>,
    /// Such as 30m, counted from when the cluster is ready. The operator has a default and a maximum.
    pub lifetime: Option<Duration>,
}

const NAME: &str = "^[a-z0-9]([-a-z0-9]*[a-z0-9])?$";

impl TestClusterSpec {
    pub fn template(&self) -> &str {
        self.template.as_deref().unwrap_or("default")
    }
}

#[serde_with::apply(_ => #[serde(skip_serializing_if = "is_unset")])]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Overrides {
    #[schemars(range(max = 1000))]
    pub workers: Option<u32>,
    #[schemars(range(min = 1, max = 9))]
    pub control_planes: Option<u32>,
    /// Such as "1.34.3", "1.36" or "stable".
    #[schemars(length(max = 63), pattern(r"^(v?[0-9]+\.[0-9]+[-+.a-zA-Z0-9]*|(stable|latest)(-1(\.[0-9]+)?)?)$"))]
    pub kubernetes_version: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Job {
    #[schemars(length(min = 1))]
    pub image: String,
    /// In place of the image's entrypoint and arguments. Nothing in it is expanded.
    #[serde(default)]
    pub command: Vec<String>,
    #[serde(default)]
    pub env: Vec<Variable>,
    /// As a container's.
    #[serde(default)]
    pub resources: Value,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Variable {
    #[schemars(length(min = 1))]
    pub name: String,
    pub value: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ClusterPoolSpec {
    /// A ClusterTemplate in this namespace, or a built-in one.
    #[schemars(length(min = 1, max = 63), pattern(NAME))]
    pub template: String,
    #[serde(default)]
    pub overrides: Overrides,
    /// How many spare clusters are kept ready.
    #[schemars(range(max = 1000))]
    pub size: u32,
    /// The most clusters at once, spare and claimed together. Default: no limit.
    #[schemars(range(max = 1000))]
    pub max_size: Option<u32>,
    /// How many are created at a time. Default: 3.
    #[schemars(range(min = 1, max = 1000))]
    pub max_concurrent: Option<u32>,
}

/// One real cluster. It holds its template as that was, so later edits change nothing about it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct InstanceSpec {
    pub template: ClusterTemplateSpec,
    #[serde(default)]
    pub overrides: Overrides,
    /// The TestCluster that has it. This never changes.
    #[serde(default, skip_serializing_if = "is_unset")]
    pub claim: Option<Claim>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Claim {
    pub name: String,
    pub uid: String,
}

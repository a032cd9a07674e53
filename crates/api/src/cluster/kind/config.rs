//! The fields of kind's `Cluster`, v1alpha4. As in Go, an empty string or a zero is a field that was not set.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Deserialize;

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Config {
    pub(super) name: String,
    pub(super) nodes: Vec<Node>,
    pub(super) networking: Networking,
    pub(super) feature_gates: BTreeMap<String, bool>,
    pub(super) runtime_config: BTreeMap<String, String>,
    pub(super) kubeadm_config_patches: Vec<String>,
    #[serde(rename = "kubeadmConfigPatchesJSON6902")]
    pub(super) kubeadm_json_patches: Vec<JsonPatch>,
    pub(super) containerd_config_patches: Vec<String>,
    #[serde(rename = "containerdConfigPatchesJSON6902")]
    pub(super) containerd_json_patches: Vec<String>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Node {
    pub(super) role: Role,
    pub(super) image: String,
    pub(super) labels: BTreeMap<String, String>,
    pub(super) extra_mounts: Vec<Mount>,
    pub(super) extra_port_mappings: Vec<PortMapping>,
    pub(super) kubeadm_config_patches: Vec<String>,
    #[serde(rename = "kubeadmConfigPatchesJSON6902")]
    pub(super) kubeadm_json_patches: Vec<JsonPatch>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub(super) struct JsonPatch {
    pub(super) group: String,
    pub(super) version: String,
    pub(super) kind: String,
    pub(super) patch: String,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Role {
    #[default]
    ControlPlane,
    Worker,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct Mount {
    pub(super) host_path: PathBuf,
    pub(super) container_path: PathBuf,
    #[serde(default)]
    pub(super) read_only: bool,
    #[serde(default)]
    pub(super) selinux_relabel: bool,
    pub(super) propagation: Option<Propagation>,
}

#[derive(Deserialize, JsonSchema)]
pub(super) enum Propagation {
    None,
    HostToContainer,
    Bidirectional,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct PortMapping {
    #[schemars(range(min = 1))]
    pub(super) container_port: u16,
    /// Zero and -1 ask for any free port.
    #[serde(default)]
    #[schemars(range(min = -1, max = 65535))]
    pub(super) host_port: i32,
    pub(super) listen_address: Option<IpAddr>,
    #[serde(default)]
    pub(super) protocol: String,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Networking {
    pub(super) ip_family: String,
    pub(super) api_server_address: Option<IpAddr>,
    #[schemars(range(min = -1, max = 65535))]
    pub(super) api_server_port: i32,
    pub(super) pod_subnet: String,
    pub(super) service_subnet: String,
    #[serde(rename = "disableDefaultCNI")]
    pub(super) disable_default_cni: bool,
    pub(super) kube_proxy_mode: String,
    pub(super) dns_search: Option<Vec<String>>,
}

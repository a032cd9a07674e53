//! `InitConfiguration`, `JoinConfiguration` and `ResetConfiguration`: what belongs to one host.

use std::net::IpAddr;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use smart_default::SmartDefault;

use super::{Arg, CERTIFICATES_DIR, Duration, Taint};
use crate::is_unset;

#[derive(Clone, Debug, SmartDefault, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(remote = "Self", default, rename_all = "camelCase")]
pub struct InitConfiguration {
    #[default(vec![BootstrapToken::default()])]
    pub bootstrap_tokens: Vec<BootstrapToken>,
    #[serde(skip_serializing_if = "is_unset")]
    pub dry_run: bool,
    pub node_registration: NodeRegistration,
    #[serde(rename = "localAPIEndpoint")]
    pub local_api_endpoint: ApiEndpoint,
    #[serde(skip_serializing_if = "is_unset")]
    pub certificate_key: String,
    #[serde(skip_serializing_if = "is_unset")]
    pub skip_phases: Vec<String>,
    #[serde(skip_serializing_if = "is_unset")]
    pub patches: Option<Patches>,
    pub timeouts: Timeouts,
}

#[derive(Clone, Debug, SmartDefault, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(remote = "Self", default, rename_all = "camelCase")]
pub struct JoinConfiguration {
    #[serde(skip_serializing_if = "is_unset")]
    pub dry_run: bool,
    pub node_registration: NodeRegistration,
    #[default(PathBuf::from(CERTIFICATES_DIR).join("ca.crt"))]
    pub ca_cert_path: PathBuf,
    pub discovery: Discovery,
    #[serde(skip_serializing_if = "is_unset")]
    pub control_plane: Option<JoinControlPlane>,
    #[serde(skip_serializing_if = "is_unset")]
    pub skip_phases: Vec<String>,
    #[serde(skip_serializing_if = "is_unset")]
    pub patches: Option<Patches>,
    pub timeouts: Timeouts,
}

#[serde_with::apply(_ => #[serde(skip_serializing_if = "is_unset")])]
#[derive(Clone, Debug, SmartDefault, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(remote = "Self", default, rename_all = "camelCase")]
pub struct ResetConfiguration {
    pub cleanup_tmp_dir: bool,
    #[default(CERTIFICATES_DIR.into())]
    #[serde_with(skip_apply)]
    pub certificates_dir: PathBuf,
    pub cri_socket: String,
    pub dry_run: bool,
    pub force: bool,
    pub ignore_preflight_errors: Vec<String>,
    pub skip_phases: Vec<String>,
    pub unmount_flags: Vec<String>,
    #[serde_with(skip_apply)]
    pub timeouts: Timeouts,
}

#[derive(Clone, Debug, SmartDefault, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct BootstrapToken {
    /// Empty until one is generated.
    #[serde(skip_serializing_if = "is_unset")]
    pub token: String,
    #[serde(skip_serializing_if = "is_unset")]
    pub description: String,
    /// Zero is for ever. `expires`, when set, takes its place.
    #[default(Duration::from_hours(24))]
    pub ttl: Duration,
    /// An RFC 3339 time.
    #[serde(skip_serializing_if = "is_unset")]
    pub expires: Option<String>,
    #[default(vec!["signing".into(), "authentication".into()])]
    pub usages: Vec<String>,
    #[default(vec!["system:bootstrappers:kubeadm:default-node-token".into()])]
    pub groups: Vec<String>,
}

#[derive(Clone, Debug, SmartDefault, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct NodeRegistration {
    /// Empty for the host's name.
    #[serde(skip_serializing_if = "is_unset")]
    pub name: String,
    /// Empty for whichever runtime the host has.
    #[serde(skip_serializing_if = "is_unset")]
    pub cri_socket: String,
    /// `None` leaves a control plane its usual taint; an empty list takes it away.
    pub taints: Option<Vec<Taint>>,
    #[serde(skip_serializing_if = "is_unset")]
    pub kubelet_extra_args: Vec<Arg>,
    #[serde(skip_serializing_if = "is_unset")]
    pub ignore_preflight_errors: Vec<String>,
    pub image_pull_policy: PullPolicy,
    #[default(true)]
    pub image_pull_serial: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum PullPolicy {
    Always,
    #[default]
    IfNotPresent,
    Never,
}

#[derive(Clone, Debug, SmartDefault, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ApiEndpoint {
    /// `None` for the address of the host's default route.
    #[serde(skip_serializing_if = "is_unset")]
    pub advertise_address: Option<IpAddr>,
    #[default(6443)]
    pub bind_port: u16,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Patches {
    pub directory: PathBuf,
}

/// Exactly one of `bootstrap_token` and `file` is set in a valid configuration.
#[serde_with::apply(_ => #[serde(skip_serializing_if = "is_unset")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Discovery {
    pub bootstrap_token: Option<BootstrapTokenDiscovery>,
    pub file: Option<FileDiscovery>,
    pub tls_bootstrap_token: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct BootstrapTokenDiscovery {
    pub token: String,
    #[serde(skip_serializing_if = "is_unset")]
    pub api_server_endpoint: String,
    #[serde(skip_serializing_if = "is_unset")]
    pub ca_cert_hashes: Vec<String>,
    #[serde(rename = "unsafeSkipCAVerification", skip_serializing_if = "is_unset")]
    pub unsafe_skip_ca_verification: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct FileDiscovery {
    /// A path or an HTTPS URL.
    pub kube_config_path: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct JoinControlPlane {
    #[serde(rename = "localAPIEndpoint")]
    pub local_api_endpoint: ApiEndpoint,
    #[serde(skip_serializing_if = "is_unset")]
    pub certificate_key: String,
}

#[derive(Clone, Debug, SmartDefault, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Timeouts {
    #[default(Duration::from_minutes(4))]
    pub control_plane_component_health_check: Duration,
    #[default(Duration::from_minutes(4))]
    pub kubelet_health_check: Duration,
    #[serde(rename = "kubernetesAPICall")]
    #[default(Duration::from_minutes(1))]
    pub kubernetes_api_call: Duration,
    #[serde(rename = "etcdAPICall")]
    #[default(Duration::from_minutes(2))]
    pub etcd_api_call: Duration,
    #[default(Duration::from_minutes(5))]
    pub tls_bootstrap: Duration,
    #[default(Duration::from_minutes(5))]
    pub discovery: Duration,
    #[default(Duration::from_minutes(5))]
    pub upgrade_manifests: Duration,
}

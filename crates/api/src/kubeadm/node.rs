//! `InitConfiguration`, `JoinConfiguration` and `ResetConfiguration`: what belongs to one host.

use std::{net::IpAddr, path::PathBuf};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Arg, CERTIFICATES_DIR, Duration, Taint};
use crate::is_unset;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(remote = "Self", default, rename_all = "camelCase")]
pub struct InitConfiguration {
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

impl Default for InitConfiguration {
    fn default() -> Self {
        Self {
            bootstrap_tokens: vec![BootstrapToken::default()],
            dry_run: false,
            node_registration: NodeRegistration::default(),
            local_api_endpoint: ApiEndpoint::default(),
            certificate_key: String::new(),
            skip_phases: Vec::new(),
            patches: None,
            timeouts: Timeouts::default(),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(remote = "Self", default, rename_all = "camelCase")]
pub struct JoinConfiguration {
    #[serde(skip_serializing_if = "is_unset")]
    pub dry_run: bool,
    pub node_registration: NodeRegistration,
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

impl Default for JoinConfiguration {
    fn default() -> Self {
        Self {
            dry_run: false,
            node_registration: NodeRegistration::default(),
            ca_cert_path: PathBuf::from(CERTIFICATES_DIR).join("ca.crt"),
            discovery: Discovery::default(),
            control_plane: None,
            skip_phases: Vec::new(),
            patches: None,
            timeouts: Timeouts::default(),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(remote = "Self", default, rename_all = "camelCase")]
pub struct ResetConfiguration {
    #[serde(skip_serializing_if = "is_unset")]
    pub cleanup_tmp_dir: bool,
    pub certificates_dir: PathBuf,
    #[serde(skip_serializing_if = "is_unset")]
    pub cri_socket: String,
    #[serde(skip_serializing_if = "is_unset")]
    pub dry_run: bool,
    #[serde(skip_serializing_if = "is_unset")]
    pub force: bool,
    #[serde(skip_serializing_if = "is_unset")]
    pub ignore_preflight_errors: Vec<String>,
    #[serde(skip_serializing_if = "is_unset")]
    pub skip_phases: Vec<String>,
    #[serde(skip_serializing_if = "is_unset")]
    pub unmount_flags: Vec<String>,
    pub timeouts: Timeouts,
}

impl Default for ResetConfiguration {
    fn default() -> Self {
        Self {
            cleanup_tmp_dir: false,
            certificates_dir: CERTIFICATES_DIR.into(),
            cri_socket: String::new(),
            dry_run: false,
            force: false,
            ignore_preflight_errors: Vec::new(),
            skip_phases: Vec::new(),
            unmount_flags: Vec::new(),
            timeouts: Timeouts::default(),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct BootstrapToken {
    /// Empty until one is generated.
    #[serde(skip_serializing_if = "is_unset")]
    pub token: String,
    #[serde(skip_serializing_if = "is_unset")]
    pub description: String,
    /// Zero is for ever. `expires`, when set, takes its place.
    pub ttl: Duration,
    /// An RFC 3339 time.
    #[serde(skip_serializing_if = "is_unset")]
    pub expires: Option<String>,
    pub usages: Vec<String>,
    pub groups: Vec<String>,
}

impl Default for BootstrapToken {
    fn default() -> Self {
        Self {
            token: String::new(),
            description: String::new(),
            ttl: Duration::from_hours(24),
            expires: None,
            usages: vec!["signing".into(), "authentication".into()],
            groups: vec!["system:bootstrappers:kubeadm:default-node-token".into()],
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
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
    pub image_pull_serial: bool,
}

impl Default for NodeRegistration {
    fn default() -> Self {
        Self {
            name: String::new(),
            cri_socket: String::new(),
            taints: None,
            kubelet_extra_args: Vec::new(),
            ignore_preflight_errors: Vec::new(),
            image_pull_policy: PullPolicy::default(),
            image_pull_serial: true,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum PullPolicy {
    Always,
    #[default]
    IfNotPresent,
    Never,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ApiEndpoint {
    /// `None` for the address of the host's default route.
    #[serde(skip_serializing_if = "is_unset")]
    pub advertise_address: Option<IpAddr>,
    pub bind_port: u16,
}

impl Default for ApiEndpoint {
    fn default() -> Self {
        Self { advertise_address: None, bind_port: 6443 }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Patches {
    pub directory: PathBuf,
}

/// Exactly one of `bootstrap_token` and `file` is set in a valid configuration.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Discovery {
    #[serde(skip_serializing_if = "is_unset")]
    pub bootstrap_token: Option<BootstrapTokenDiscovery>,
    #[serde(skip_serializing_if = "is_unset")]
    pub file: Option<FileDiscovery>,
    #[serde(skip_serializing_if = "is_unset")]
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

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Timeouts {
    pub control_plane_component_health_check: Duration,
    pub kubelet_health_check: Duration,
    #[serde(rename = "kubernetesAPICall")]
    pub kubernetes_api_call: Duration,
    #[serde(rename = "etcdAPICall")]
    pub etcd_api_call: Duration,
    pub tls_bootstrap: Duration,
    pub discovery: Duration,
    pub upgrade_manifests: Duration,
}

impl Default for Timeouts {
    fn default() -> Self {
        Self {
            control_plane_component_health_check: Duration::from_minutes(4),
            kubelet_health_check: Duration::from_minutes(4),
            kubernetes_api_call: Duration::from_minutes(1),
            etcd_api_call: Duration::from_minutes(2),
            tls_bootstrap: Duration::from_minutes(5),
            discovery: Duration::from_minutes(5),
            upgrade_manifests: Duration::from_minutes(5),
        }
    }
}

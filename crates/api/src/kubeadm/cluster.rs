//! `ClusterConfiguration`: what every control plane of a cluster shares.

use std::collections::BTreeMap;
use std::path::PathBuf;

use ipnet::IpNet;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use smart_default::SmartDefault;
use strum::VariantArray;

use super::{Arg, CERTIFICATES_DIR, Duration};
use crate::{Gate, HostKubelet, KubernetesVersion, Release, is_unset};

#[derive(Clone, Debug, SmartDefault, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(remote = "Self", default, rename_all = "camelCase")]
pub struct ClusterConfiguration {
    #[default(Etcd { local: Some(LocalEtcd::default()), external: None })]
    pub etcd: Etcd,
    pub networking: Networking,
    pub kubernetes_version: KubernetesVersion,
    /// `host` or `host:port`.
    #[serde(skip_serializing_if = "is_unset")]
    pub control_plane_endpoint: String,
    pub api_server: ApiServer,
    pub controller_manager: ControlPlaneComponent,
    pub scheduler: ControlPlaneComponent,
    pub dns: Dns,
    pub proxy: Proxy,
    #[default(CERTIFICATES_DIR.into())]
    pub certificates_dir: PathBuf,
    #[default("registry.k8s.io")]
    pub image_repository: String,
    #[serde(skip_serializing_if = "is_unset")]
    pub feature_gates: BTreeMap<String, bool>,
    #[default("kubernetes")]
    pub cluster_name: String,
    pub encryption_algorithm: EncryptionAlgorithm,
    #[default(Duration::from_hours(365 * 24))]
    pub certificate_validity_period: Duration,
    #[default(Duration::from_hours(3650 * 24))]
    pub ca_certificate_validity_period: Duration,
}

impl ClusterConfiguration {
    /// The defaults, with the version that suits the host.
    pub fn on_host(kubelet: HostKubelet<'_>) -> Self {
        Self { kubernetes_version: KubernetesVersion::on_host("", kubelet).unwrap_or_default(), ..Self::default() }
    }

    pub fn release(&self) -> &'static Release {
        Release::of(&self.kubernetes_version)
    }

    /// Takes out the gates that its version no longer has, since that version's kubeadm would refuse them. New keys keep
    /// their algorithm.
    pub fn retire_gates(&mut self) -> Vec<Gate> {
        let (release, algorithm) = (self.release(), self.key_algorithm());
        let is_retired =
            |gate: &Gate| release.stage(*gate).is_none() && self.feature_gates.remove(gate.name()).is_some();
        let retired: Vec<_> = Gate::VARIANTS.iter().copied().filter(is_retired).collect();
        if retired.contains(&Gate::PublicKeysEcdsa) {
            self.encryption_algorithm = algorithm;
        }
        retired
    }

    /// The algorithm for new keys. The deprecated `PublicKeysECDSA` gate, if set, holds over the field.
    pub fn key_algorithm(&self) -> EncryptionAlgorithm {
        match self.feature_gates.get(Gate::PublicKeysEcdsa.name()) {
            Some(true) => EncryptionAlgorithm::EcdsaP256,
            Some(false) => EncryptionAlgorithm::Rsa2048,
            None => self.encryption_algorithm,
        }
    }

    /// The size of each node's share of a pod range. `None` if the flag that sets it is malformed.
    pub(crate) fn node_prefix_len(&self, pods: IpNet) -> Option<u8> {
        let (flag, default) = match pods {
            IpNet::V4(_) => ("node-cidr-mask-size-ipv4", 24),
            IpNet::V6(_) => ("node-cidr-mask-size-ipv6", 64),
        };
        let args = &self.controller_manager.extra_args;
        let given = args.iter().rfind(|arg| arg.name == flag || arg.name == "node-cidr-mask-size");
        given.map_or(Some(default), |arg| arg.value.parse().ok().filter(|len| *len <= pods.max_prefix_len()))
    }
}

impl Gate {
    pub fn is_on(self, cluster: &ClusterConfiguration) -> bool {
        cluster.release().is_on(self, cluster.feature_gates.get(self.name()).copied())
    }
}

/// Exactly one of the two is set in a valid configuration.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Etcd {
    #[serde(skip_serializing_if = "is_unset")]
    pub local: Option<LocalEtcd>,
    #[serde(skip_serializing_if = "is_unset")]
    pub external: Option<ExternalEtcd>,
}

#[serde_with::apply(_ => #[serde(skip_serializing_if = "is_unset")])]
#[derive(Clone, Debug, SmartDefault, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct LocalEtcd {
    pub image_repository: String,
    pub image_tag: String,
    #[default("/var/lib/etcd")]
    #[serde_with(skip_apply)]
    pub data_dir: PathBuf,
    pub extra_args: Vec<Arg>,
    pub extra_envs: Vec<EnvVar>,
    #[serde(rename = "serverCertSANs")]
    pub server_cert_sans: Vec<String>,
    #[serde(rename = "peerCertSANs")]
    pub peer_cert_sans: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ExternalEtcd {
    pub endpoints: Vec<String>,
    /// Where `/version` is asked, if etcd serves HTTP apart from gRPC. Default: `endpoints`.
    #[serde(skip_serializing_if = "is_unset")]
    pub http_endpoints: Vec<String>,
    pub ca_file: String,
    pub cert_file: String,
    pub key_file: String,
}

/// A subnet field holds one range, or two with a comma between them for dual stack.
#[derive(Clone, Debug, SmartDefault, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Networking {
    #[default("10.96.0.0/12")]
    pub service_subnet: String,
    #[serde(skip_serializing_if = "is_unset")]
    pub pod_subnet: String,
    #[default("cluster.local")]
    pub dns_domain: String,
}

impl Networking {
    pub fn service_subnets(&self) -> Vec<IpNet> {
        subnets(&self.service_subnet)
    }

    pub fn pod_subnets(&self) -> Vec<IpNet> {
        subnets(&self.pod_subnet)
    }
}

/// Validation has already refused whatever this leaves out.
fn subnets(list: &str) -> Vec<IpNet> {
    list.split(',').filter_map(|range| range.trim().parse::<IpNet>().ok()).map(|range| range.trunc()).collect()
}

#[serde_with::apply(_ => #[serde(skip_serializing_if = "is_unset")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ApiServer {
    pub extra_args: Vec<Arg>,
    pub extra_volumes: Vec<HostPathMount>,
    pub extra_envs: Vec<EnvVar>,
    #[serde(rename = "certSANs")]
    pub cert_sans: Vec<String>,
}

#[serde_with::apply(_ => #[serde(skip_serializing_if = "is_unset")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ControlPlaneComponent {
    pub extra_args: Vec<Arg>,
    pub extra_volumes: Vec<HostPathMount>,
    pub extra_envs: Vec<EnvVar>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct HostPathMount {
    pub name: String,
    pub host_path: String,
    pub mount_path: String,
    #[serde(skip_serializing_if = "is_unset")]
    pub read_only: bool,
    #[serde(skip_serializing_if = "is_unset")]
    pub path_type: String,
}

/// As in a container of a pod.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct EnvVar {
    pub name: String,
    #[serde(skip_serializing_if = "is_unset")]
    pub value: String,
    #[serde(skip_serializing_if = "is_unset")]
    pub value_from: Option<Value>,
}

#[serde_with::apply(_ => #[serde(skip_serializing_if = "is_unset")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Dns {
    pub image_repository: String,
    pub image_tag: String,
    pub disabled: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Proxy {
    #[serde(skip_serializing_if = "is_unset")]
    pub disabled: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum EncryptionAlgorithm {
    #[default]
    #[serde(rename = "RSA-2048")]
    Rsa2048,
    #[serde(rename = "RSA-3072")]
    Rsa3072,
    #[serde(rename = "RSA-4096")]
    Rsa4096,
    #[serde(rename = "ECDSA-P256")]
    EcdsaP256,
    #[serde(rename = "ECDSA-P384")]
    EcdsaP384,
}

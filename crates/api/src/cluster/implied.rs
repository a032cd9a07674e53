//! What the short fields imply. A row is used only where the user has neither set nor unset the value.

use serde_json::{Value, json};

use super::{ClusterFile, ENCRYPTION_CONFIG, JoinMethod, Resolved};
use crate::check::Kind::{self, ClusterConfiguration as Cluster, KubeletConfiguration as Kubelet};

/// The field that implies a row. `None` if, in this file, it does not.
type Cause = Option<&'static str>;

/// A document, a path, a value, a cause and a reason.
///
/// The step after `extraArgs` or `kubeletExtraArgs` is the name of a flag, and a last step of `-` adds to a list.
/// A row whose value is null is left out. Of two rows for one path, the first holds.
pub(super) type Row = (Kind, &'static str, Value, Cause, &'static str);

pub(super) fn has_own_etcd(file: &ClusterFile) -> bool {
    file.documents.get(Cluster)["etcd"]["external"].is_null()
}

/// The order of the rows is the order of a cluster's flags, and another would restart its components.
#[rustfmt::skip]
pub(super) fn values(file: &ClusterFile, resolved: &Resolved) -> Vec<Row> {
    let spec = &file.spec;
    let provider = Some(spec.provider.field());
    let attested = (spec.join == JoinMethod::Attested).then_some("join");
    let certificates = file.documents.get(Cluster)["certificatesDir"].as_str().unwrap_or("/etc/kubernetes/pki");
    let mut rows = vec![
        (Cluster, "clusterName", json!(file.name), Some("metadata.name"), "the same name"),
        (Cluster, "kubernetesVersion", json!(spec.kubernetes_version), Some("kubernetesVersion"), "the same version"),
        (Cluster, "networking/podSubnet", json!(spec.network.pod_subnet), Some("network.podSubnet"), "the same range"),
        (Cluster, "networking/serviceSubnet", json!(spec.network.service_subnet), Some("network.serviceSubnet"), "the same range"),
        (Cluster, "kubernetesVersion", json!(resolved.kubernetes_version), provider, "the Kubernetes that was fetched"),
        (Cluster, "networking/podSubnet", json!(file.default_pod_subnets()), provider, "a /24 for each node"),
        (Cluster, "networking/serviceSubnet", json!(file.default_service_subnets()), provider, "the same range as in kind"),
        (Cluster, "encryptionAlgorithm", json!("ECDSA-P256"), provider, "these keys are quick to make"),
        (Cluster, "etcd/local/imageTag", json!(resolved.etcd_tag), provider.filter(|_| has_own_etcd(file)), "the etcd that was fetched"),
        (Cluster, "featureGates/RootlessControlPlane", json!(true), Some("kind: Cluster"), "each component runs as its own user"),
        (Cluster, "dns/imageTag", json!(resolved.coredns_tag), provider, "the CoreDNS that was fetched"),
    ];
    rows.extend(spec.provider.implied_values(file, resolved));
    let encrypted = provider.filter(|_| spec.provider.local().is_none() && !resolved.has_plain_secrets);
    rows.extend([
        (Cluster, "apiServer/extraArgs/kubelet-certificate-authority", json!(format!("{certificates}/ca.crt")), attested, "kubelets have certificates from the cluster's CA"),
        (Kubelet, "serverTLSBootstrap", json!(true), attested, "the verifier approves a machine's own addresses"),
        (Cluster, "apiServer/extraArgs/encryption-provider-config", json!(format!("{certificates}/{ENCRYPTION_CONFIG}")), encrypted, "Secrets are encrypted in etcd"),
    ]);
    rows
}

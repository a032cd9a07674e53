//! The rules that depend on the Kubernetes version: what it does not have yet, or has no longer.

use serde_json::Value;
use strum::VariantArray;

use super::{Arg, ClusterConfiguration, Documents, EnvVar};
use crate::check::{Findings, Kind};
use crate::{Gate, Program, Release, Stage};

/// Without a `ClusterConfiguration`, the version is not known.
pub(super) fn documents(documents: &mut Documents, findings: &mut Findings) {
    let Some(cluster) = &mut documents.cluster else { return };
    let release = cluster.release();
    findings.about(Kind::ClusterConfiguration);
    gates(cluster, findings);
    flags(
        release,
        Program::ControllerManager,
        &cluster.controller_manager.extra_args,
        "controllerManager.extraArgs",
        findings,
    );
    if let Some(etcd) = &cluster.etcd.local {
        flags(release, Program::Etcd, &etcd.extra_args, "etcd.local.extraArgs", findings);
        references(release, &etcd.extra_envs, "etcd.local", findings);
    }
    references(release, &cluster.api_server.extra_envs, "apiServer", findings);
    references(release, &cluster.controller_manager.extra_envs, "controllerManager", findings);
    references(release, &cluster.scheduler.extra_envs, "scheduler", findings);

    let of_init = documents.init.iter().map(|init| (Kind::InitConfiguration, &init.node_registration));
    let of_join = documents.join.iter().map(|join| (Kind::JoinConfiguration, &join.node_registration));
    for (kind, node) in of_init.chain(of_join) {
        flags(
            release,
            Program::Kubelet,
            &node.kubelet_extra_args,
            "nodeRegistration.kubeletExtraArgs",
            findings.about(kind),
        );
    }
    for (field, _) in documents.kubelet.iter().filter_map(Value::as_object).flatten() {
        if let Some(later) = release.kubelet_field_comes_in(field) {
            let message = format!("needs Kubernetes {later}; the kubelet of {release} does not have it");
            findings.about(Kind::KubeletConfiguration).unexpected(field, message);
        }
    }
    if release.deprecates_ipvs && documents.kube_proxy.as_ref().is_some_and(|proxy| proxy["mode"] == "ipvs") {
        let message = format!("ipvs is deprecated in Kubernetes {release}; nftables takes its place");
        findings.about(Kind::KubeProxyConfiguration).warn("mode", message);
    }
}

fn gates(cluster: &mut ClusterConfiguration, findings: &mut Findings) {
    let release = cluster.release();
    for gate in cluster.retire_gates() {
        let instead = if gate == Gate::PublicKeysEcdsa { "set encryptionAlgorithm instead" } else { "remove it" };
        findings
            .unexpected(format!("featureGates.{}", gate.name()), format!("is gone in Kubernetes {release}; {instead}"));
    }
    for gate in Gate::VARIANTS.iter().copied().filter(|gate| release.stage(*gate) == Some(Stage::Locked)) {
        if cluster.feature_gates.get(gate.name()) == Some(&false) {
            findings.warn(format!("featureGates.{}", gate.name()), format!("is always on in Kubernetes {release}"));
        }
    }
}

/// Only warnings: a kubelet or an etcd may be older than the control plane.
fn flags(release: &Release, program: Program, args: &[Arg], path: &str, findings: &mut Findings) {
    for (index, Arg { name, .. }) in args.iter().enumerate() {
        if let Some(since) = release.flag_went_in(program, name) {
            let message = format!("from Kubernetes {since}, the component does not start with --{name}");
            findings.warn(format!("{path}[{index}]"), message);
        }
    }
}

fn references(release: &Release, variables: &[EnvVar], path: &str, findings: &mut Findings) {
    let refers = |from: &Value| ["secretKeyRef", "configMapKeyRef"].iter().any(|field| from.get(field).is_some());
    for (index, variable) in variables.iter().enumerate() {
        if release.isolates_static_pods && variable.value_from.as_ref().is_some_and(refers) {
            let message = format!("in Kubernetes {release} a static pod cannot refer to a Secret or a ConfigMap");
            findings.error(format!("{path}.extraEnvs[{index}].valueFrom"), message);
        }
    }
}

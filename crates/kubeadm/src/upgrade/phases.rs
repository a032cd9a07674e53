//! The phases of `upgrade apply` and `upgrade node`.

use super::Scope;
use crate::phases::{Phase, Workflow};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Task {
    Preflight,
    ControlPlane,
    UploadClusterConfig,
    UploadKubeletConfig,
    KubeletConfig,
    BootstrapToken,
    CoreDns,
    KubeProxy,
    PostUpgrade,
}

pub(super) fn workflow(scope: Scope) -> Workflow<Task> {
    let for_cluster = |phase| (scope == Scope::Cluster).then_some(phase);
    let phases = [
        Some(Phase::new("preflight", "Check the versions and the cluster, and pull images", Task::Preflight)),
        Some(Phase::new("control-plane", "Replace the static pods that change, or roll them back", Task::ControlPlane)),
        for_cluster(Phase::group("upload-config", "Store the configuration in the cluster").with([
            Phase::new("kubeadm", "The ClusterConfiguration", Task::UploadClusterConfig),
            Phase::new("kubelet", "The KubeletConfiguration", Task::UploadKubeletConfig),
        ])),
        Some(Phase::new(
            "kubelet-config",
            "Configure the kubelet, and restart it if that changes",
            Task::KubeletConfig,
        )),
        for_cluster(Phase::new("bootstrap-token", "Update the rules for joining nodes", Task::BootstrapToken)),
        Some(Phase::group("addon", "On the last control plane, upgrade the essential add-ons").with([
            Phase::new("coredns", "CoreDNS", Task::CoreDns),
            Phase::new("kube-proxy", "kube-proxy", Task::KubeProxy),
        ])),
        Some(Phase::new("post-upgrade", "Check that the cluster is usable", Task::PostUpgrade)),
    ];
    Workflow(phases.into_iter().flatten().collect())
}

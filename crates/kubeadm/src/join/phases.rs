//! The phases of `join`.

use careen_api::patches::Target;

use crate::layout::Component;
use crate::phases::{Phase, Workflow};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Task {
    Preflight,
    StartKubelet,
    WaitForKubelet,
    /// A worker passes over these.
    ControlPlane(ControlPlaneTask),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum ControlPlaneTask {
    DownloadCertificates,
    Certificates,
    Kubeconfigs,
    Manifests,
    CheckEtcd,
    /// A kubelet that talks to its own API server cannot register until etcd has joined, so then that comes early.
    JoinEtcd {
        early: bool,
    },
    Mark,
    Wait,
}

impl Task {
    pub(super) fn patch_targets(self) -> Vec<Target> {
        match self {
            Self::StartKubelet => vec![Target::KubeletConfiguration],
            Self::ControlPlane(ControlPlaneTask::Manifests) => {
                Component::KUBERNETES.map(Component::patch_target).into()
            }
            Self::ControlPlane(ControlPlaneTask::JoinEtcd { .. }) => vec![Target::Etcd],
            _ => Vec::new(),
        }
    }
}

pub(super) fn workflow() -> Workflow<Task> {
    use ControlPlaneTask::*;
    let plane = |name, about, task| Phase::new(name, about, Task::ControlPlane(task));
    Workflow(vec![
        Phase::new("preflight", "Check the host and find the cluster", Task::Preflight),
        Phase::group("control-plane-prepare", "Write a control plane's files").with([
            plane("download-certs", "Fetch the CAs that upload-certs shared", DownloadCertificates),
            plane("certs", "Make this node's keys and certificates", Certificates),
            plane("kubeconfig", "Write kubeconfigs", Kubeconfigs),
            plane("control-plane", "Write the static pods", Manifests),
        ]),
        plane("check-etcd", "Check that etcd can take a member", CheckEtcd).hidden(),
        Phase::new("kubelet-start", "Certify, configure and start the kubelet", Task::StartKubelet),
        plane("etcd-join", "Add an etcd member", JoinEtcd { early: true }),
        Phase::new("kubelet-wait-bootstrap", "Wait for the kubelet to register", Task::WaitForKubelet).hidden(),
        Phase::group("control-plane-join", "Become a control plane").with([
            plane("etcd", "Add an etcd member, where ControlPlaneKubeletLocalMode is off", JoinEtcd { early: false }),
            plane("mark-control-plane", "Label and taint the Node", Mark),
        ]),
        plane("wait-control-plane", "Wait for the control plane", Wait),
    ])
}

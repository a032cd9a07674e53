//! Where kubeadm keeps things on a host, and the ports that its components use.

use std::path::{Path, PathBuf};

use careen_api::patches::Target;
pub(crate) use careen_supervisor::{KUBELET_CONFIG, KUBELET_FLAGS};
use serde::{Deserialize, Serialize};

pub(crate) const KUBERNETES: &str = "/etc/kubernetes";
pub(crate) const MANIFESTS: &str = "/etc/kubernetes/manifests";
pub(crate) const TEMPORARY: &str = "/etc/kubernetes/tmp";

pub(crate) const KUBELET_ROOT: &str = "/var/lib/kubelet";
pub(crate) const KUBELET_INSTANCE_CONFIG: &str = "/var/lib/kubelet/instance-config.yaml";
pub(crate) const KUBELET_PKI: &str = "/var/lib/kubelet/pki";
/// In there, the link to the newest client certificate and key.
pub(crate) const KUBELET_CERTIFICATE: &str = "kubelet-client-current.pem";
pub(crate) const FLEX_VOLUME_PLUGINS: &str = "/usr/libexec/kubernetes/kubelet-plugins/volume/exec";

pub(crate) const ETCD_CLIENT_PORT: u16 = 2379;
pub(crate) const ETCD_PEER_PORT: u16 = 2380;
pub(crate) const ETCD_METRICS_PORT: u16 = 2381;
pub(crate) const KUBELET_HEALTH_PORT: u16 = 10248;
pub(crate) const KUBELET_PORT: u16 = 10250;
pub(crate) const CONTROLLER_MANAGER_PORT: u16 = 10257;
pub(crate) const SCHEDULER_PORT: u16 = 10259;

/// `path` on the host whose file system is at `root`. A relative path stays relative to the working folder.
pub(crate) fn under(root: &Path, path: impl AsRef<Path>) -> PathBuf {
    let path = path.as_ref();
    path.strip_prefix("/").map_or_else(|_| path.to_owned(), |below_root| root.join(below_root))
}

/// A static pod of the control plane. Each needs those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Component {
    Etcd,
    ApiServer,
    ControllerManager,
    Scheduler,
}

impl Component {
    pub(crate) const ALL: [Self; 4] = [Self::Etcd, Self::ApiServer, Self::ControllerManager, Self::Scheduler];
    pub(crate) const KUBERNETES: [Self; 3] = [Self::ApiServer, Self::ControllerManager, Self::Scheduler];
    /// Of each, only the one that holds a lease works.
    pub(crate) const LEADERS: [Self; 2] = [Self::ControllerManager, Self::Scheduler];

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Etcd => "etcd",
            Self::ApiServer => "kube-apiserver",
            Self::ControllerManager => "kube-controller-manager",
            Self::Scheduler => "kube-scheduler",
        }
    }

    pub(crate) fn patch_target(self) -> Target {
        match self {
            Self::Etcd => Target::Etcd,
            Self::ApiServer => Target::KubeApiServer,
            Self::ControllerManager => Target::KubeControllerManager,
            Self::Scheduler => Target::KubeScheduler,
        }
    }

    pub(crate) fn manifest(self) -> PathBuf {
        Path::new(MANIFESTS).join(format!("{}.yaml", self.name()))
    }
}

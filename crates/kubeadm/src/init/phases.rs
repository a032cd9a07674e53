//! The phases of `init`.

use careen_api::patches::Target;

use crate::layout::Component;
use crate::phases::{Phase, Workflow};
use crate::plan::certificates::{Ca, KeyPair, Leaf};
use crate::plan::kubeconfigs::User;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Task {
    Preflight,
    AnnounceCertificates,
    KeyPair(KeyPair),
    AnnounceKubeconfigs,
    Kubeconfig(User),
    AnnounceManifests,
    Manifest(Component),
    StartKubelet,
    WaitForControlPlane,
    ControllerAccounts,
    UploadClusterConfig,
    UploadKubeletConfig,
    UploadCertificates,
    MarkControlPlane,
    BootstrapTokens,
    UseKubeletStore,
    CoreDns,
    KubeProxy,
    ShowJoinCommand,
}

impl Task {
    pub(super) fn patch_target(self) -> Option<Target> {
        match self {
            Self::Manifest(component) => Some(component.patch_target()),
            Self::StartKubelet => Some(Target::KubeletConfiguration),
            Self::CoreDns => Some(Target::CoreDnsDeployment),
            Self::KubeProxy => Some(Target::KubeProxyDaemonSet),
            _ => None,
        }
    }

    /// The others run on a machine without a default route too.
    pub(super) fn needs_address(self, has_endpoint: bool) -> bool {
        match self {
            Self::Kubeconfig(User::Admin | User::SuperAdmin) | Self::BootstrapTokens | Self::ShowJoinCommand => {
                !has_endpoint
            }
            Self::Preflight
            | Self::KeyPair(KeyPair::Leaf(Leaf::ApiServer | Leaf::EtcdServer | Leaf::EtcdPeer))
            | Self::Kubeconfig(_)
            | Self::Manifest(Component::Etcd | Component::ApiServer)
            | Self::WaitForControlPlane
            | Self::KubeProxy => true,
            _ => false,
        }
    }

    /// The others run on a host with several runtimes too.
    pub(super) fn needs_runtime(self) -> bool {
        matches!(self, Self::Preflight | Self::StartKubelet | Self::WaitForControlPlane | Self::UploadKubeletConfig)
    }
}

pub(super) fn workflow() -> Workflow<Task> {
    let authority = |name, about, authority| Phase::new(name, about, Task::KeyPair(KeyPair::Authority(authority)));
    let leaf = |name, about, leaf| Phase::new(name, about, Task::KeyPair(KeyPair::Leaf(leaf)));
    let kubeconfig = |name, about, user| Phase::new(name, about, Task::Kubeconfig(user));
    let manifest = |name, about, component| Phase::new(name, about, Task::Manifest(component));
    Workflow(vec![
        Phase::new("preflight", "Check the host and pull images", Task::Preflight),
        Phase::new("certs", "Make keys and certificates", Task::AnnounceCertificates).with([
            authority("ca", "The cluster's CA", Ca::Cluster),
            leaf("apiserver", "The API server's serving certificate", Leaf::ApiServer),
            leaf("apiserver-kubelet-client", "The API server's identity to kubelets", Leaf::KubeletClient),
            authority("front-proxy-ca", "The CA that extension API servers trust", Ca::FrontProxy),
            leaf("front-proxy-client", "The API server's identity to its extensions", Leaf::FrontProxyClient),
            authority("etcd-ca", "etcd's CA", Ca::Etcd),
            leaf("etcd-server", "etcd's serving certificate", Leaf::EtcdServer),
            leaf("etcd-peer", "etcd's identity to other members", Leaf::EtcdPeer),
            leaf("etcd-healthcheck-client", "An identity for checking etcd", Leaf::EtcdHealthcheckClient),
            leaf("apiserver-etcd-client", "The API server's identity to etcd", Leaf::EtcdClient),
            Phase::new("sa", "The key that signs service account tokens", Task::KeyPair(KeyPair::ServiceAccounts)),
        ]),
        Phase::new("kubeconfig", "Write kubeconfigs", Task::AnnounceKubeconfigs).with([
            kubeconfig("admin", "For administrators", User::Admin),
            kubeconfig("super-admin", "For emergencies: it bypasses authorisation", User::SuperAdmin),
            kubeconfig("kubelet", "For this node's kubelet", User::Kubelet),
            kubeconfig("controller-manager", "For the controller manager", User::ControllerManager),
            kubeconfig("scheduler", "For the scheduler", User::Scheduler),
        ]),
        Phase::group("etcd", "Write etcd's static pod").with([manifest("local", "A first member", Component::Etcd)]),
        Phase::new("control-plane", "Write the control plane's static pods", Task::AnnounceManifests).with([
            manifest("apiserver", "The API server", Component::ApiServer),
            manifest("controller-manager", "The controller manager", Component::ControllerManager),
            manifest("scheduler", "The scheduler", Component::Scheduler),
        ]),
        Phase::new("kubelet-start", "Configure and start the kubelet", Task::StartKubelet),
        // A new API server answers for over a second before it calls itself healthy, and is idle for most of that.
        Phase::new("wait-control-plane", "Wait for the control plane", Task::WaitForControlPlane).concurrent(),
        Phase::new("controller-accounts", "Create the controllers' service accounts", Task::ControllerAccounts)
            .hidden()
            .concurrent(),
        Phase::group("upload-config", "Store the configuration in the cluster")
            .with([
                Phase::new("kubeadm", "The ClusterConfiguration", Task::UploadClusterConfig),
                Phase::new("kubelet", "The KubeletConfiguration", Task::UploadKubeletConfig),
            ])
            .concurrent(),
        Phase::new("upload-certs", "Share the CAs, encrypted, with joining nodes", Task::UploadCertificates)
            .concurrent(),
        Phase::new("mark-control-plane", "Label and taint the Node", Task::MarkControlPlane).concurrent(),
        Phase::new("bootstrap-token", "Let nodes join with a token", Task::BootstrapTokens).concurrent(),
        Phase::group("kubelet-finalize", "Finish the kubelet's settings")
            .with([Phase::new("enable-client-cert-rotation", "Use the rotated certificate", Task::UseKubeletStore)])
            .concurrent(),
        Phase::group("addon", "Install the essential add-ons")
            .with([
                Phase::new("coredns", "CoreDNS", Task::CoreDns),
                Phase::new("kube-proxy", "kube-proxy", Task::KubeProxy),
            ])
            .concurrent(),
        Phase::new("show-join-command", "Print how to add nodes", Task::ShowJoinCommand),
    ])
}

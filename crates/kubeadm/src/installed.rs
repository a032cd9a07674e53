//! A host that is a node already, as its own files describe it. kubeadm's are enough, and no API server is asked.

use std::net::SocketAddr;
use std::path::Path;

use careen_api::kubeadm::{
    ApiEndpoint, Arg, ClusterConfiguration, ExternalEtcd, LocalEtcd, NodeRegistration, Timeouts,
};
use careen_api::yaml;
use careen_core::{Context, Failure, Result};
use serde_json::Value;

use crate::encryption;
use crate::host::Host;
use crate::layout::{Component, KUBELET_CONFIG, KUBELET_FLAGS};
use crate::plan::Disk;
use crate::plan::kubeconfigs::User;
use crate::pod_file::PodFile;
use crate::settings::{Node, argument};

pub(crate) fn kubelet_flags() -> Vec<Arg> {
    let words = careen_supervisor::kubeadm_flags(&std::fs::read_to_string(KUBELET_FLAGS).unwrap_or_default());
    let pairs = words.iter().filter_map(|word| word.strip_prefix("--")?.split_once('='));
    pairs.map(|(name, value)| Arg::new(name, value)).collect()
}

/// Empty if the kubelet names none.
pub(crate) fn kubelet_runtime(flags: &[Arg]) -> String {
    let config: Value =
        yaml::from_str(&std::fs::read_to_string(KUBELET_CONFIG).unwrap_or_default()).unwrap_or_default();
    let of_flag = argument(flags, "container-runtime-endpoint");
    of_flag.or(config["containerRuntimeEndpoint"].as_str()).unwrap_or_default().to_owned()
}

pub(crate) struct Installed {
    pub node: Node,
    /// Of its API server, if it is a control plane.
    pub address: Option<SocketAddr>,
}

impl Installed {
    pub(crate) fn observe(timeouts: Timeouts) -> Result<Self> {
        let (disk, flags) = (Disk::at("/"), kubelet_flags());
        if !disk.exists(&User::Kubelet.kubeconfig()) {
            let problem = format!("this host is no node: it has no {}", User::Kubelet.kubeconfig().display());
            return Err(Failure::new(problem).hint("run this as root, on a node of the cluster"));
        }
        let registration = NodeRegistration {
            name: argument(&flags, "hostname-override").unwrap_or_default().to_owned(),
            cri_socket: kubelet_runtime(&flags),
            kubelet_extra_args: flags,
            ..NodeRegistration::default()
        };
        let mut node = Node::new(registration, timeouts, Host::observe())?;
        let chain = disk.certificates(&node.kubelet_certificate()).unwrap_or_default();
        if let Some(name) = chain.first().and_then(|own| own.common_name.strip_prefix("system:node:")) {
            name.clone_into(&mut node.name);
        }
        let address = PodFile::of(Component::ApiServer, &disk)?.map(|file| {
            let advertise_address = file.flag("advertise-address").and_then(|address| address.parse().ok());
            node.advertised(&ApiEndpoint { advertise_address, bind_port: file.port().unwrap_or(6443) })
        });
        Ok(Self { address: address.transpose()?, node })
    }

    pub(crate) fn require_control_plane(&self) -> Result<SocketAddr> {
        let problem = || Failure::new(format!("this host has no {}", Component::ApiServer.manifest().display()));
        self.address.ok_or_else(|| problem().hint("run this on a control plane"))
    }
}

/// As much of the cluster's configuration as says where its keys and data are, and who owns them.
pub(crate) fn layout_of(api_server: &PodFile, etcd: Option<&PodFile>) -> Result<ClusterConfiguration> {
    let mut cluster = ClusterConfiguration::default();
    let serving = api_server.flag("tls-cert-file").and_then(|path| Path::new(path).parent());
    cluster.certificates_dir = serving.context("the API server's manifest has no --tls-cert-file")?.to_owned();
    cluster.feature_gates.insert("RootlessControlPlane".into(), api_server.user().is_some());
    cluster.api_server.extra_args.extend(api_server.flag(encryption::FLAG).map(|it| Arg::new(encryption::FLAG, it)));
    let data_dir = etcd.map(|etcd| etcd.host_path("etcd-data").context("etcd's manifest has no volume etcd-data"));
    cluster.etcd.local = data_dir.transpose()?.map(|path| LocalEtcd { data_dir: path.into(), ..LocalEtcd::default() });
    cluster.etcd.external = etcd.is_none().then(ExternalEtcd::default);
    Ok(cluster)
}

/// `None` on a worker.
pub(crate) fn own_layout() -> Result<Option<ClusterConfiguration>> {
    let disk = Disk::at("/");
    let etcd = PodFile::of(Component::Etcd, &disk)?;
    PodFile::of(Component::ApiServer, &disk)?.map(|api_server| layout_of(&api_server, etcd.as_ref())).transpose()
}

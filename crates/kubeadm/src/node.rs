//! What a program that sets up this host around `init` and `join` may know of it, and do to it.
//!
//! Whatever is written through here is recorded, so that `reset` removes it.

use std::path::{Path, PathBuf};

use careen_api::kubeadm::{ClusterConfiguration, Timeouts};
use careen_core::files::write_atomically;
use careen_core::{Reporter, Result};
use careen_kube::RetryingClient;
use careen_pki::{Authority, PrivateKey};
use jiff::Timestamp;
use serde_json::Value;

use crate::etcd::LocalMember;
pub use crate::host::{has_systemd, is_in_path, run};
use crate::installed::Installed;
pub use crate::plan::bootstrap::AUTOMATIC_APPROVALS;
use crate::plan::certificates::Ca;
use crate::plan::kubeconfigs::{self, User};
pub use crate::plan::kubeconfigs::{NODES_GROUP, kubelet_profile};
use crate::plan::renewal::Inventory;
use crate::plan::{Disk, shared_certificates, stored_config};
pub use crate::preflight::{is_local_node, require_root};
use crate::record::Recorder;
pub use crate::registration::CONTROL_PLANE_LABELS;
pub use crate::settings::{Node, argument};
use crate::{health, kubelet};

/// A file that all control planes share: its name among them, its path and its content.
pub type SharedFile = (String, PathBuf, String);

/// This host as its files describe it, if it is a node.
pub fn installed() -> Result<Node> {
    Ok(Installed::observe(Timeouts::default())?.node)
}

/// Only root can read it.
pub fn write_owned(path: &Path, content: &str) -> Result<()> {
    Recorder::open(false)?.claim(vec![path.to_owned()])?;
    write_atomically(path, content, 0o600)
}

pub fn read_key(path: &Path) -> Result<Option<PrivateKey>> {
    Disk::at("/").key(path)
}

pub fn kubelet_kubeconfig() -> PathBuf {
    User::Kubelet.kubeconfig()
}

pub fn kubelet_config() -> Result<Value> {
    health::kubelet_config(&Disk::at("/"))
}

pub fn has_current_kubelet_certificate(node: &Node) -> bool {
    let chain = Disk::at("/").certificates(&node.kubelet_certificate()).unwrap_or_default();
    chain.first().is_some_and(|own| own.validity.contains(Timestamp::now()))
}

pub fn store_kubelet_certificate(node: &Node, certificate: &str, key: &PrivateKey, reporter: &Reporter) -> Result<()> {
    Recorder::open(false)?.claim(vec![node.kubelet_certificate()])?;
    Disk::at("/").apply(kubeconfigs::kubelet_store(node, certificate, key.pem(), Timestamp::now()), reporter)
}

pub async fn start_kubelet(node: &Node, reporter: &Reporter) -> Result<()> {
    kubelet::start(node, &Recorder::open(false)?, reporter).await
}

/// Refuses a host whose CA file, if it has one, is not `authority`.
pub fn require_own_cluster(ca_path: &Path, authority: &str) -> Result<()> {
    kubeconfigs::require_own_cluster(ca_path, authority, &Disk::at("/"))
}

pub async fn stored_cluster(client: &RetryingClient) -> Result<ClusterConfiguration> {
    stored_config::CLUSTER.read(client).await
}

/// `None` unless this host has a member.
pub fn etcd_data_folder() -> Result<Option<PathBuf>> {
    Ok(LocalMember::find()?.map(|member| member.data_dir))
}

/// The cluster's CA, with its key from this host.
pub fn cluster_signer(cluster: &ClusterConfiguration) -> Result<Authority> {
    Inventory { cluster, disk: &Disk::at("/"), now: Timestamp::now() }.signer(Ca::Cluster)
}

/// Those that this host has.
pub fn read_shared_files(cluster: &ClusterConfiguration) -> Result<Vec<SharedFile>> {
    let mut files = Vec::new();
    for (name, path) in shared_certificates::files(cluster) {
        files.extend(Disk::at("/").read(&path)?.map(|content| (name.into(), path, content)));
    }
    Ok(files)
}

pub fn install_shared_files(files: Vec<SharedFile>, reporter: &Reporter) -> Result<()> {
    Recorder::open(false)?.claim(files.iter().map(|(_, path, _)| path.clone()).collect())?;
    let disk = Disk::at("/");
    disk.apply(shared_certificates::install(&disk, files)?, reporter)
}

//! The paths that a node's phases and its kubelet write, by name. Whatever else shares their folders is someone else's.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use careen_core::Result;

use crate::layout::{Component, FLEX_VOLUME_PLUGINS, KUBELET_ROOT, KUBERNETES, MANIFESTS};
use crate::plan::certificates::KeyPair;
use crate::plan::kubeconfigs::User;
use crate::plan::shared_certificates;
use crate::settings::ControlPlane;

pub(crate) const POD_LOGS: &str = "/var/log/pods";
pub(crate) const CONTAINER_LOGS: &str = "/var/log/containers";

/// What the kubelet keeps in its root folder.
pub(crate) const KUBELET_STATE: [&str; 13] = [
    "pods",
    "plugins",
    "plugins_registry",
    "pod-resources",
    "device-plugins",
    "checkpoints",
    "image_manager",
    "pki",
    "actuated_pods_state",
    "allocated_pods_state",
    "cpu_manager_state",
    "dra_manager_state",
    "memory_manager_state",
];

/// Folders that a package may have made, and that otherwise come with the kubelet.
pub(crate) fn shared_folders() -> [PathBuf; 5] {
    [MANIFESTS, KUBELET_ROOT, POD_LOGS, CONTAINER_LOGS, FLEX_VOLUME_PLUGINS].map(Into::into)
}

pub(crate) fn key_pairs(certificates_dir: &Path) -> Vec<PathBuf> {
    let files = |pair: KeyPair| {
        let public = if pair == KeyPair::ServiceAccounts { "pub" } else { "crt" };
        ["key", public].map(|extension| certificates_dir.join(format!("{}.{extension}", pair.stem())))
    };
    KeyPair::ALL.into_iter().flat_map(files).collect()
}

pub(crate) fn kubeconfigs() -> Vec<PathBuf> {
    User::ALL.map(User::kubeconfig).into_iter().chain([bootstrap_kubeconfig()]).collect()
}

/// Only kubeadm writes it.
pub(crate) fn bootstrap_kubeconfig() -> PathBuf {
    Path::new(KUBERNETES).join("bootstrap-kubelet.conf")
}

pub(crate) fn control_plane(plane: ControlPlane<'_>) -> Vec<PathBuf> {
    let mut paths = key_pairs(&plane.cluster.certificates_dir);
    paths.extend(shared_certificates::files(plane.cluster).into_iter().map(|(_, path)| path));
    paths.extend(kubeconfigs());
    paths.extend(Component::ALL.map(Component::manifest));
    paths
}

/// Removes the files among `paths`, in order, and then the folders that are empty.
pub(crate) fn remove(paths: &[PathBuf]) -> Result<()> {
    let mut folders = Vec::new();
    for path in paths {
        match fs_err::remove_file(path) {
            Err(error) if error.kind() == ErrorKind::IsADirectory => folders.push(path),
            // A file that is mounted here belongs to whoever mounted it.
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::ResourceBusy) => {}
            outcome => outcome?,
        }
    }
    folders.sort();
    // One that is not empty, or is a mount point, is in someone else's use.
    folders.into_iter().rev().for_each(|folder| drop(std::fs::remove_dir(folder)));
    Ok(())
}

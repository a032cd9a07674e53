//! Which files `reset` removes, and their removal.

use std::path::{Path, PathBuf};

use careen_api::kubeadm::ResetConfiguration;
use careen_core::files::if_found;
use careen_core::{Failure, Reporter, Result};
use itertools::Itertools;

use super::mounts;
use super::observed::Observed;
use crate::layout::{Component, KUBELET_CONFIG, KUBELET_FLAGS, KUBELET_INSTANCE_CONFIG, TEMPORARY};
use crate::owned_paths::{self, CONTAINER_LOGS, POD_LOGS};
use crate::record;

/// Only what exists, in the order of removal.
pub(super) struct Removal {
    /// Removed with all that they hold.
    pub trees: Vec<PathBuf>,
    pub files: Vec<PathBuf>,
    /// Removed if they are empty by then.
    pub folders: Vec<PathBuf>,
}

pub(super) fn plan(host: &Observed, config: &ResetConfiguration, with_etcd_data: bool) -> Removal {
    let is_folder = |path: &PathBuf| path.symlink_metadata().is_ok_and(|metadata| metadata.is_dir());
    let (mut folders, mut files): (Vec<_>, Vec<_>) = host.record.made.iter().cloned().partition(is_folder);
    let mut trees = Vec::from_iter(host.etcd_data.iter().filter(|_| with_etcd_data).map(|data| data.join("member")));
    if config.cleanup_tmp_dir {
        trees.extend(entries(Path::new(TEMPORARY)));
    }
    if host.is_node {
        trees.extend(host.kubelet_state());
        files.extend(host.kubelet_roots().flat_map(entries).filter(|path| is_unfinished_checkpoint(path)));
        // The kubelet names each NAMESPACE_POD_UID, and itself deletes any that is not one of its pods'.
        trees.extend(entries(Path::new(POD_LOGS)).into_iter().filter(|path| name(path).split('_').count() == 3));
        let is_pod_log = |link: &PathBuf| link.read_link().is_ok_and(|target| target.starts_with(POD_LOGS));
        files.extend(entries(Path::new(CONTAINER_LOGS)).into_iter().filter(is_pod_log));
        let is_kubelets = |path: &PathBuf| {
            let name = name(path);
            ["kubelet.crt", "kubelet.key"].contains(&name)
                || ["kubelet-client-", "kubelet-server-"].iter().any(|prefix| name.starts_with(prefix))
        };
        files.extend(host.kubelet_certificates.iter().flat_map(|folder| entries(folder)).filter(is_kubelets));
    }
    for folder in [&config.certificates_dir, &ResetConfiguration::default().certificates_dir] {
        files.extend(owned_paths::key_pairs(folder));
        folders.push(folder.join("etcd"));
    }
    files.extend(Component::ALL.map(Component::manifest));
    files.extend(owned_paths::kubeconfigs());
    files.extend([KUBELET_INSTANCE_CONFIG, KUBELET_CONFIG, KUBELET_FLAGS].map(PathBuf::from));

    // A write that was killed leaves its temporary file, which may hold a key.
    let parents = existing(files.iter().filter_map(|file| Some(file.parent()?.to_owned())).collect());
    files.extend(parents.iter().flat_map(|folder| entries(folder)).filter(|path| name(path).starts_with(".careen-")));
    files.retain(|file| file != Path::new(record::PATH));
    folders.extend(Path::new(record::PATH).parent().map(Path::to_owned));
    let (trees, loose_files): (Vec<_>, Vec<_>) = existing(trees).into_iter().partition(is_folder);
    Removal { trees, files: existing([loose_files, files].concat()), folders: existing(folders) }
}

/// A kubelet that is stopped while it writes a checkpoint leaves the temporary file: a dot and a random number.
fn is_unfinished_checkpoint(path: &Path) -> bool {
    name(path).strip_prefix('.').is_some_and(|number| number.parse::<u32>().is_ok())
}

fn existing(paths: Vec<PathBuf>) -> Vec<PathBuf> {
    paths.into_iter().filter(|path| path.symlink_metadata().is_ok()).unique().collect()
}

fn name(path: &Path) -> &str {
    path.file_name().and_then(|name| name.to_str()).unwrap_or_default()
}

pub(super) fn entries(folder: &Path) -> Vec<PathBuf> {
    std::fs::read_dir(folder).into_iter().flatten().flatten().map(|it| it.path()).sorted().collect()
}

/// The paths for a line of output, in which the logs of all pods count as one.
pub(super) fn summary(paths: &[PathBuf]) -> Vec<String> {
    let short = |path: &PathBuf| match [POD_LOGS, CONTAINER_LOGS].into_iter().find(|logs| path.starts_with(logs)) {
        Some(logs) => format!("{logs}/*"),
        None => path.display().to_string(),
    };
    paths.iter().map(short).dedup().collect()
}

/// Never deletes through a mount: behind one may be a volume's data. Nor are links followed.
pub(super) fn remove_trees(trees: &[PathBuf], reporter: &Reporter) -> Result<()> {
    if let Some(mount) = mounts::below(trees)?.first() {
        let problem = format!("{} is still mounted, so no file was deleted", mount.display());
        return Err(Failure::new(problem).hint("unmount it, and run reset again"));
    }
    let mounted = mounts::all()?;
    for tree in trees {
        if tree.canonicalize().is_ok_and(|real| mounted.contains(&real)) {
            reporter.warn(format!("{} is a mount point, and was left as it is", tree.display()));
        } else {
            if_found(fs_err::remove_dir_all(tree))?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_folder_goes_only_once_it_is_empty_and_links_are_not_followed() {
        let top = tempfile::tempdir().unwrap();
        let at = |path: &str| top.path().join(path);
        for file in ["ours/inner/key", "shared/key", "shared/theirs", "volume/data"] {
            careen_core::files::write_atomically(&at(file), "", 0o600).unwrap();
        }
        std::fs::create_dir(at("pods")).unwrap();
        std::os::unix::fs::symlink(at("volume"), at("pods/link")).unwrap();
        owned_paths::remove(&["ours", "ours/inner", "ours/inner/key", "shared", "shared/key", "absent"].map(at))
            .unwrap();
        remove_trees(&[at("pods")], &Reporter::silent()).unwrap();
        assert_eq!(entries(top.path()), ["shared", "volume"].map(at));
        assert_eq!([entries(&at("shared")), entries(&at("volume"))], [[at("shared/theirs")], [at("volume/data")]]);
    }
}

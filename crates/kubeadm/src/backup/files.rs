//! Which of a host's files its control plane needs.

use std::collections::{BTreeMap, BTreeSet};
use std::io::ErrorKind;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use careen_core::{Failure, Result};
use walkdir::{DirEntry, WalkDir};

use super::archive::{MOST_FILE_BYTES, SavedFile, cost_of};
use crate::host::TRUST_FOLDERS;
use crate::layout::TEMPORARY;
use crate::pod_file::PodFile;

/// Every host has its own, which a restore must not overwrite.
const OF_THE_HOST: [&str; 11] = [
    "/",
    "/etc",
    "/etc/group",
    "/etc/hostname",
    "/etc/hosts",
    "/etc/localtime",
    "/etc/machine-id",
    "/etc/passwd",
    "/etc/pki",
    "/etc/resolv.conf",
    "/etc/ssl/certs",
];
/// Of a mount in one of these, only the files that an argument names are settings.
const NO_SETTINGS: [&str; 6] = ["/dev", "/proc", "/sys", "/usr/libexec", "/usr/share", "/var/log"];
/// What the components write: etcd's data, which the snapshot has, and logs.
const OUTPUT_FLAGS: [&str; 5] = ["data-dir", "wal-dir", "audit-log-path", "log-file", "log-outputs"];

#[derive(Default)]
pub(super) struct Selection {
    roots: BTreeSet<PathBuf>,
    outputs: Vec<PathBuf>,
}

impl Selection {
    pub(super) fn add(&mut self, paths: impl IntoIterator<Item: Into<PathBuf>>) {
        self.roots.extend(paths.into_iter().map(Into::into));
    }

    pub(super) fn leave_out(&mut self, path: &Path) {
        self.outputs.push(path.to_owned());
    }

    /// All that it mounts, read-only or not, such as the keys without which encrypted Secrets are lost.
    pub(super) fn add_component(&mut self, pod: &PodFile) {
        self.add_mounts(pod, |path| !NO_SETTINGS.iter().any(|folder| path.starts_with(folder)));
        self.outputs.extend(OUTPUT_FLAGS.iter().filter_map(|flag| pod.on_host(pod.flag(flag)?)));
    }

    /// A load balancer or a KMS plugin is a static pod too. Outside `/etc`, what such a pod mounts may be any amount of data.
    pub(super) fn add_static_pod(&mut self, pod: &PodFile) {
        self.add_mounts(pod, |path| path.starts_with("/etc"));
    }

    fn add_mounts(&mut self, pod: &PodFile, holds_settings: impl Fn(&Path) -> bool) {
        let is_the_hosts = |path: &Path| OF_THE_HOST.iter().chain(&TRUST_FOLDERS).any(|own| path == Path::new(own));
        self.add(pod.host_volumes().map(|(path, _)| path).filter(|path| holds_settings(path) && !is_the_hosts(path)));
        self.add(pod.named_paths().filter(|path| path.is_file() && !is_the_hosts(path)));
    }

    fn is_wanted(&self, entry: &DirEntry) -> bool {
        let real = entry.path().canonicalize().unwrap_or_default();
        let is_output = |output: &PathBuf| *output == real || is_or_rotates(entry.path(), output);
        entry.path() != Path::new(TEMPORARY)
            && !entry.file_name().as_encoded_bytes().starts_with(b".careen-")
            && !self.outputs.iter().any(is_output)
    }

    /// By the path at which the components find them: a link is saved as what it leads to.
    pub(super) fn read(&self) -> Result<BTreeMap<PathBuf, SavedFile>> {
        let (mut files, mut room) = (BTreeMap::new(), MOST_FILE_BYTES);
        let walk = |root| WalkDir::new(root).follow_links(true).into_iter().filter_entry(|it| self.is_wanted(it));
        for entry in self.roots.iter().flat_map(walk) {
            let entry = match entry {
                // It is absent, a dangling link, or a link back to a folder that is being read.
                Err(error) if error.io_error().is_none_or(|it| it.kind() == ErrorKind::NotFound) => continue,
                entry => entry?,
            };
            let (found, path) = (entry.metadata()?, entry.into_path());
            if found.is_file() && !files.contains_key(&path) {
                room = room.checked_sub(cost_of(found.len())).ok_or_else(|| too_much(&path))?;
                let file = SavedFile { content: fs_err::read(&path)?, mode: found.permissions().mode() & 0o777 };
                files.insert(path, file);
            }
        }
        Ok(files)
    }
}

fn too_much(last: &Path) -> Failure {
    let limit = MOST_FILE_BYTES >> 20;
    Failure::new(format!("with {}, the control plane's files are over the limit of {limit} MiB", last.display()))
        .hint("move what the control plane does not need out of /etc/kubernetes and the folders that it mounts")
}

/// `audit.log` is rotated to `audit-2026-01-02T03-04-05.678.log`, or to `audit.log.1`.
fn is_or_rotates(path: &Path, output: &Path) -> bool {
    let text = |name: Option<&std::ffi::OsStr>| name.unwrap_or_default().to_string_lossy().into_owned();
    let starts = [text(output.file_stem()) + "-", text(output.file_name()) + ".", text(output.file_name()) + "-"];
    let name = text(path.file_name());
    let is_numbered = |start: &String| name.strip_prefix(start).is_some_and(|it| it.starts_with(char::is_numeric));
    path == output || (path.parent() == output.parent() && starts.iter().any(is_numbered))
}

#[cfg(test)]
mod tests {
    use careen_core::files::write_atomically;
    use serde_json::json;

    use super::*;

    fn selection_for(folder: &Path) -> Selection {
        let volumes = json!([
            {"name": "keys", "hostPath": {"path": folder.join("keys")}},
            {"name": "trust", "hostPath": {"path": "/etc/ssl/certs"}},
        ]);
        let container = json!({
            "command": ["kube-apiserver", "--audit-log-path=/in/audit.log"],
            "volumeMounts": [{"name": "keys", "mountPath": "/in"}],
        });
        let pod = PodFile { pod: json!({"spec": {"volumes": volumes, "containers": [container]}}), text: "".into() };
        let mut selection = Selection::default();
        selection.add_component(&pod);
        selection
    }

    #[test]
    fn a_writable_mount_is_saved_with_its_links_and_large_files_and_without_its_logs() {
        let folder = tempfile::tempdir().unwrap();
        let path = |name| folder.path().join(name);
        for name in ["keys/audit.log", "keys/audit-2026-01-02T03.log", "keys/audit-policy.yaml", "elsewhere/key"] {
            write_atomically(&path(name), name, 0o600).unwrap();
        }
        fs_err::write(path("keys/large"), vec![1; 5 << 20]).unwrap();
        for (link, target) in [("keys/linked", "../elsewhere"), ("keys/dangling", "nothing"), ("keys/circle", ".")] {
            std::os::unix::fs::symlink(target, path(link)).unwrap();
        }
        let files = selection_for(folder.path()).read().unwrap();
        assert_eq!(
            Vec::from_iter(files.into_keys()),
            ["keys/audit-policy.yaml", "keys/large", "keys/linked/key"].map(path)
        );

        fs_err::File::create(path("keys/huge")).unwrap().set_len(MOST_FILE_BYTES).unwrap();
        assert!(
            selection_for(folder.path()).read().unwrap_err().to_string().contains("keys/huge, the control plane's")
        );
    }
}

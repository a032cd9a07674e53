//! A dry run: files go to one folder, and changes to the cluster are printed.

use std::os::unix::fs::DirBuilderExt;
use std::path::{Component, Path, PathBuf};

use careen_api::yaml;
use careen_core::files::write_atomically;
use careen_core::{Context, Reporter, Result};
use serde_json::Value;

use crate::layout::{KUBELET_ROOT, KUBERNETES, MANIFESTS, TEMPORARY};

pub(crate) const WITHHELD: &str = "<value withheld>";
pub(crate) const WOULD_WAIT: &str = "[dryrun] Would wait for the kubelet and the control plane to be healthy";
pub(crate) const WOULD_MARK: &str = "[dryrun] Would label and taint the Node as a control plane";
pub(crate) const FINISHED: &str = "[dryrun] Finished, with no other change to the host and none to the cluster";

#[derive(Clone, Debug)]
pub(crate) struct DryRun {
    folder: PathBuf,
    /// As in kubeadm, the files of these folders all land at the top of `folder`.
    flattened: [PathBuf; 4],
}

impl DryRun {
    /// `command` is `init` or `join`.
    pub(crate) fn start(command: &str, certificates_dir: &Path, reporter: &Reporter) -> Result<Self> {
        let variable = format!("KUBEADM_{}_DRYRUN_DIR", command.to_uppercase());
        let fresh = || Path::new(TEMPORARY).join(format!("kubeadm-{command}-dryrun{}", fastrand::u32(..)));
        let folder = std::env::var_os(&variable).filter(|path| !path.is_empty()).map_or_else(fresh, Into::into);
        let make = || {
            folder.parent().map_or(Ok(()), std::fs::create_dir_all)?;
            std::fs::DirBuilder::new().recursive(true).mode(0o700).create(&folder)
        };
        let made = make().with_context(|| format!("could not make {}", folder.display()));
        made.map_err(|failure| failure.hint(format!("choose another folder with {variable}")))?;
        reporter.detail(format!("[dryrun] Files are written to {folder:?} only. {variable} chooses that folder"));
        Ok(Self::at(folder, certificates_dir))
    }

    fn at(folder: PathBuf, certificates_dir: &Path) -> Self {
        Self { folder, flattened: [certificates_dir.into(), MANIFESTS.into(), KUBELET_ROOT.into(), KUBERNETES.into()] }
    }

    /// Where the dry run keeps its version of `path`. No path leads out of the folder.
    pub(crate) fn place(&self, path: &Path) -> PathBuf {
        let rest = self.flattened.iter().find_map(|folder| path.strip_prefix(folder).ok()).unwrap_or(path);
        self.folder.join(rest.components().filter(|part| matches!(part, Component::Normal(_))).collect::<PathBuf>())
    }

    /// Keys and kubeconfigs are named, but not shown.
    pub(crate) fn write(&self, path: &Path, content: &str, mode: u32, reporter: &Reporter) -> Result<()> {
        if path.extension().is_some_and(|extension| extension == "yaml" || extension == "env") {
            reporter.detail(format!("[dryrun] Would write file {path:?} with content:\n{}", content.trim_end()));
        } else {
            reporter.detail(format!("[dryrun] Would write file {path:?}"));
        }
        write_atomically(&self.place(path), content, mode)
    }
}

/// Prints what would be sent to the API server, without the values of Secrets.
pub(crate) fn show_objects(objects: &[Value], reporter: &Reporter) -> Result<()> {
    for mut object in objects.iter().cloned() {
        if object["kind"] == "Secret" {
            let values = object["data"].as_object_mut().into_iter().flat_map(|data| data.values_mut());
            values.for_each(|value| *value = WITHHELD.into());
        }
        reporter.detail(format!("[dryrun] Would apply this object:\n{}", yaml::to_string(&object)?.trim_end()));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_file_lands_inside_the_folder() {
        let dry_run = DryRun::at("/dry".into(), Path::new("/etc/kubernetes/ssl"));
        for (path, place) in [
            ("/etc/kubernetes/ssl/etcd/ca.crt", "/dry/etcd/ca.crt"),
            ("/etc/kubernetes/manifests/etcd.yaml", "/dry/etcd.yaml"),
            ("/etc/kubernetes/admin.conf", "/dry/admin.conf"),
            ("/srv/../../etc/client.key", "/dry/srv/etc/client.key"),
        ] {
            assert_eq!(dry_run.place(Path::new(path)), Path::new(place));
        }
    }
}

//! What careen did to this host that cannot be told from kubeadm's files: for reruns, for upgrades and for `reset`.

use std::cell::RefCell;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use careen_api::patches::{Patch, Target};
use careen_core::files::write_atomically;
use careen_core::{Context, Failure, Reporter, Result};
use serde::{Deserialize, Serialize};

use crate::layout::{Component, KUBELET_CONFIG};
use crate::settings::Node;
use crate::{host, owned_paths};

pub(crate) const PATH: &str = "/var/lib/careen/node.json";
const FORMAT: u64 = 1;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Record {
    format: u64,
    /// Describes the cluster that `init` began here, so that a rerun can be told from a second cluster.
    pub founded: Option<String>,
    /// Files and folders that did not exist before. Each is listed before it is made.
    pub made: Vec<PathBuf>,
    /// The folder in which careen started an etcd member from nothing.
    pub etcd_data: Option<PathBuf>,
    /// careen started its own supervisor for the kubelet.
    pub supervises: bool,
    /// The setting `route_localnet`, which kube-proxy turns on, was off.
    pub localnet_was_unrouted: bool,
    pub patches: Vec<Patch>,
}

impl Record {
    /// Someone who may not read it runs only phases that have no use for it.
    pub(crate) fn read(path: &Path) -> Result<Option<Self>> {
        let text = match fs_err::read_to_string(path) {
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::PermissionDenied) => return Ok(None),
            other => other?,
        };
        let unreadable = |error| {
            let failure = Failure::from(error).within(format!("could not read {}", path.display()));
            failure.hint("remove it; `reset` then cleans kubeadm's usual paths only")
        };
        let document: serde_json::Value = serde_json::from_str(&text).map_err(unreadable)?;
        careen_core::files::refuse_newer(path.display(), document["format"].as_u64(), FORMAT)?;
        serde_json::from_value(document).map(Some).map_err(unreadable)
    }

    pub(crate) fn write(&self, path: &Path) -> Result<()> {
        write_atomically(path, serde_json::to_string_pretty(&Self { format: FORMAT, ..self.clone() })?, 0o600)
    }

    /// What is still true after a reset that kept etcd's data.
    pub(crate) fn keeping_only(&self, etcd_data: &Path) -> Self {
        let stays = |made: &&PathBuf| etcd_data.starts_with(made) || Path::new(PATH).starts_with(made);
        let made = self.made.iter().filter(stays).cloned().collect();
        Self { made, etcd_data: Some(etcd_data.to_owned()), ..Self::default() }
    }

    /// Other targets keep theirs, because a single phase is often given only the patches that it uses.
    fn replace_patches(&mut self, target: Target, patches: &[Patch]) {
        let own = |patch: &&Patch| patch.target == target;
        if !self.patches.iter().filter(own).eq(patches.iter().filter(own)) {
            self.patches.retain(|patch| patch.target != target);
            self.patches.extend(patches.iter().filter(own).cloned());
        }
    }
}

/// Keeps the record up to date while a command changes the host.
pub(crate) struct Recorder {
    record: RefCell<Record>,
    dry_run: bool,
}

impl Recorder {
    pub(crate) fn open(dry_run: bool) -> Result<Self> {
        let mut record = Record::read(Path::new(PATH))?.unwrap_or_default();
        // kubeadm's own `reset` leaves the record, and the next cluster must not inherit its patches.
        if !has_patchable_files() {
            record.patches.clear();
        }
        Ok(Self { record: RefCell::new(record), dry_run })
    }

    pub(crate) fn is_dry_run(&self) -> bool {
        self.dry_run
    }

    pub(crate) fn current(&self) -> Record {
        self.record.borrow().clone()
    }

    pub(crate) fn update(&self, change: impl FnOnce(&mut Record)) -> Result<()> {
        let before = self.current();
        change(&mut self.record.borrow_mut());
        if self.dry_run || *self.record.borrow() == before {
            return Ok(());
        }
        self.record.borrow().write(Path::new(PATH)).context("could not record what is about to change")
    }

    /// Notes which of `paths`, and of the folders that lead to them, are about to be made.
    pub(crate) fn claim(&self, paths: Vec<PathBuf>) -> Result<()> {
        self.update(|record| {
            let all = paths.into_iter().chain(owned_paths::shared_folders()).chain([PATH.into()]).collect::<Vec<_>>();
            for path in all.iter().flat_map(|path| path.ancestors()).filter(|path| path.is_absolute()) {
                if path.symlink_metadata().is_err() && !record.made.iter().any(|made| made == path) {
                    record.made.push(path.to_owned());
                }
            }
            record.localnet_was_unrouted |= !host::routes_localnet();
        })
    }

    /// Removes what was claimed since the record was `before`.
    pub(crate) fn roll_back(&self, before: &Record) -> Result<()> {
        let claimed: Vec<_> = self.current().made.into_iter().filter(|path| !before.made.contains(path)).collect();
        // The record is among them, if this run began it.
        if !claimed.iter().any(|path| path == Path::new(PATH)) {
            self.update(|record| record.clone_from(before))?;
        }
        owned_paths::remove(&claimed)
    }

    /// Data that is there already is not careen's, until a manifest puts it to use.
    pub(crate) fn claim_etcd(&self, data_dir: &Path) -> Result<()> {
        self.claim(vec![data_dir.to_owned()])?;
        if data_dir.join("member").exists() {
            return Ok(());
        }
        self.update(|record| record.etcd_data = Some(data_dir.to_owned()))
    }

    /// Gives a node that was given no patches those that it had for `targets`.
    pub(crate) fn recall_patches(&self, node: &mut Node, targets: &[Target], reporter: &Reporter) {
        node.patches = self.current().patches.into_iter().filter(|patch| targets.contains(&patch.target)).collect();
        if !node.patches.is_empty() {
            reporter
                .detail(format!("[patches] Using the patches remembered in {PATH:?}; to drop them, pass --patches="));
        }
    }

    /// An add-on can be installed from a machine that is no node, and nothing is kept there.
    pub(crate) fn remember_patches(&self, node: &Node, target: Target) -> Result<()> {
        if !has_patchable_files() || !rustix::process::geteuid().is_root() {
            return Ok(());
        }
        self.update(|record| record.replace_patches(target, &node.patches))
    }
}

fn has_patchable_files() -> bool {
    Path::new(KUBELET_CONFIG).exists() || Component::ALL.iter().any(|component| component.manifest().exists())
}

#[cfg(test)]
mod tests {
    use careen_api::patches::PatchType;
    use serde_json::json;

    use super::*;

    fn patch(target: Target, name: &str) -> Patch {
        Patch { target, kind: PatchType::Merge, patch: json!({"name": name}) }
    }

    #[test]
    fn patches_survive_the_file_and_are_replaced_target_by_target() {
        let folder = tempfile::tempdir().unwrap();
        let (path, kept) = (folder.path().join("node.json"), patch(Target::KubeScheduler, "kept"));
        Record { patches: vec![patch(Target::Etcd, "old"), kept.clone()], ..Record::default() }.write(&path).unwrap();
        let mut record = Record::read(&path).unwrap().unwrap();
        record.replace_patches(Target::Etcd, &[patch(Target::Etcd, "new"), patch(Target::KubeApiServer, "unused")]);
        assert_eq!(record.patches, [kept.clone(), patch(Target::Etcd, "new")]);
        record.replace_patches(Target::Etcd, &[]);
        assert_eq!(record.patches, [kept]);
    }

    #[test]
    fn a_newer_format_is_refused_by_name() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, r#"{"format": 2, "made": 7}"#).unwrap();
        assert!(Record::read(file.path()).unwrap_err().to_string().contains("format 2, and this careen reads up to 1"));
    }
}

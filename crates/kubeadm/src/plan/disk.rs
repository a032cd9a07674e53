//! The file system that plans read, and are applied to.

use std::fs::{Metadata, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use careen_core::files::{if_found, replace_atomically};
use careen_core::{Context, Reporter, Result};
use careen_pki::{Certificate, PrivateKey};

use super::{Action, Plan};
use crate::dry_run::DryRun;
use crate::{layout, ownership};

pub(crate) struct Disk {
    pub(super) root: PathBuf,
    dry_run: Option<DryRun>,
}

impl Disk {
    pub(crate) fn at(root: impl Into<PathBuf>) -> Self {
        Self { root: root.into(), dry_run: None }
    }

    /// In a dry run, what is written goes to its folder, and is read back from there.
    pub(crate) fn of_host(dry_run: Option<DryRun>) -> Self {
        Self { dry_run, ..Self::at("/") }
    }

    pub(crate) fn exists(&self, path: &Path) -> bool {
        self.locate(path).exists()
    }

    pub(super) fn metadata(&self, path: &Path) -> Option<Metadata> {
        self.locate(path).metadata().ok()
    }

    pub(super) fn has_access_list(&self, path: &Path) -> bool {
        rustix::fs::getxattr(self.locate(path), "system.posix_acl_access", &mut [0u8; 0]).is_ok()
    }

    /// Where `path` leads, if it exists.
    pub(super) fn target_of(&self, path: &Path) -> PathBuf {
        let target = self.locate(path).canonicalize().ok();
        let below_root = target.as_deref().and_then(|target| target.strip_prefix(&self.root).ok());
        below_root.map_or_else(|| path.to_owned(), |below_root| Path::new("/").join(below_root))
    }

    pub(crate) fn read(&self, path: &Path) -> Result<Option<String>> {
        Ok(if_found(fs_err::read_to_string(self.locate(path)))?)
    }

    pub(crate) fn require(&self, path: &Path) -> Result<String> {
        Ok(fs_err::read_to_string(self.locate(path))?)
    }

    pub(crate) fn key(&self, path: &Path) -> Result<Option<PrivateKey>> {
        self.parse(path, PrivateKey::from_pem)
    }

    pub(crate) fn certificate(&self, path: &Path) -> Result<Option<Certificate>> {
        self.parse(path, Certificate::from_pem)
    }

    /// A certificate, then any others that its file holds.
    pub(crate) fn certificates(&self, path: &Path) -> Result<Vec<Certificate>> {
        Ok(self.parse(path, Certificate::bundle_from_pem)?.unwrap_or_default())
    }

    pub(crate) fn apply(&self, plan: Plan, reporter: &Reporter) -> Result<()> {
        if let Some(dry_run) = &self.dry_run {
            return plan.0.into_iter().try_for_each(|action| self.apply_in_dry_run(action, dry_run, reporter));
        }
        for action in plan.0 {
            match action {
                Action::Say(line) => reporter.detail(line),
                Action::Warn(line) => reporter.warn(line),
                Action::PrivateFolder(path) if self.exists(&path) => {}
                Action::PrivateFolder(path) => {
                    fs_err::create_dir_all(self.locate(&path))?;
                    fs_err::set_permissions(self.locate(&path), Permissions::from_mode(0o700))?;
                }
                Action::Write { path, content, .. } if self.require(&path).is_ok_and(|old| old == content) => {}
                Action::Write { path, content, mode } => replace_atomically(&self.locate(&path), content, mode)?,
                Action::Link { path, target } => {
                    if_found(fs_err::remove_file(self.locate(&path)))?;
                    // Under another root, only a relative link holds from both sides.
                    let beside = path
                        .parent()
                        .filter(|_| self.root != Path::new("/"))
                        .and_then(|it| target.strip_prefix(it).ok());
                    fs_err::os::unix::fs::symlink(beside.unwrap_or(&target), self.locate(&path))?;
                }
                Action::Accounts(accounts) => accounts.create(&self.root)?,
                Action::Grant { path, grant } => grant.apply(&self.locate(&path))?,
                Action::GiveTree { path, ids } => ownership::change_tree(&self.locate(&path), &|_| ids)?,
            }
        }
        Ok(())
    }

    fn apply_in_dry_run(&self, action: Action, dry_run: &DryRun, reporter: &Reporter) -> Result<()> {
        let would = |change: String| reporter.detail(format!("[dryrun] Would {change}"));
        match action {
            Action::Say(line) => reporter.detail(line),
            Action::Warn(line) => reporter.warn(line),
            Action::Write { path, content, mode } => dry_run.write(&path, &content, mode, reporter)?,
            Action::PrivateFolder(path) => would(format!("ensure that {path:?} directory is present")),
            Action::Link { path, target } => would(format!("link {path:?} to {target:?}")),
            Action::Accounts(_) => would("ensure that the control plane's users exist, and own their files".into()),
            Action::Grant { .. } | Action::GiveTree { .. } => {}
        }
        Ok(())
    }

    fn parse<T>(&self, path: &Path, parse: fn(&str) -> Result<T, careen_pki::Error>) -> Result<Option<T>> {
        self.read(path)?.as_deref().map(parse).transpose().with_context(|| format!("could not use {}", path.display()))
    }

    pub(crate) fn locate(&self, path: &Path) -> PathBuf {
        if let Some(place) = self.dry_run.as_ref().map(|run| run.place(path)).filter(|place| place.is_file()) {
            return place;
        }
        layout::under(&self.root, path)
    }
}

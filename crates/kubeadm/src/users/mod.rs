//! The system users that a non-root control plane runs as. Their entries are kubeadm's, so each tool accepts the other's.

mod database;

use std::collections::BTreeSet;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use backon::{BlockingRetryable, ConstantBuilder};
use careen_core::files::{if_found, replace_atomically};
use careen_core::{Context, Failure, Reporter, Result};
use rustix::fs::{FlockOperation, fcntl_lock};
use rustix::io::Errno;

use self::database::{Database, Table};
use crate::layout::{Component, under};
use crate::ownership::{self, Ids};

/// A JSON list of what the users were given, which goes back to root before their ids are free for someone else.
pub(crate) const GIVEN_PATHS: &str = "/etc/kubernetes/.non-root-paths";

const KEY_READERS: &str = "kubeadm-sa-key-readers";
/// Fifteen seconds in all.
const LOCK_RETRIES: ConstantBuilder = ConstantBuilder::new().with_delay(Duration::from_millis(50)).with_max_times(300);

/// Of the component's user, and of that user's own group.
pub(crate) fn name(component: Component) -> &'static str {
    match component {
        Component::Etcd => "kubeadm-etcd",
        Component::ApiServer => "kubeadm-kas",
        Component::ControllerManager => "kubeadm-kcm",
        Component::Scheduler => "kubeadm-ks",
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Accounts {
    components: [Ids; 4],
    /// The group that may read the key which signs service account tokens.
    pub key_readers: u32,
}

impl Accounts {
    /// The ids that the users have, or would get now.
    pub(crate) fn planned(root: &Path) -> Result<Self> {
        Database::read(root)?.add_accounts()
    }

    pub(crate) fn existing(root: &Path) -> Result<Option<Self>> {
        let mut database = Database::read(root)?;
        database.has_accounts().then(|| database.add_accounts()).transpose()
    }

    pub(crate) fn of(&self, component: Component) -> Ids {
        self.components[component as usize]
    }

    /// Adds the entries that are missing.
    pub(crate) fn create(&self, root: &Path) -> Result<()> {
        // A user comes last, so that it never exists without its group and its locked password.
        edit(root, [Table::Groups, Table::GroupPasswords, Table::Passwords, Table::Users], |database| {
            if database.add_accounts()? == *self {
                return Ok(());
            }
            Err(Failure::new("another program has just taken an id that was chosen for the control plane's users")
                .hint("run this command again"))
        })
        .map(drop)
    }
}

/// Removes the users and groups that careen or kubeadm made. One that someone else made under such a name stays.
pub(crate) fn remove_all(reporter: &Reporter) -> Result<()> {
    if remove_from(Path::new("/")).context("could not remove the control plane's users")? {
        reporter.detail("[reset] Removing users and groups created for rootless control-plane");
    }
    Ok(())
}

fn remove_from(root: &Path) -> Result<bool> {
    let record = under(root, GIVEN_PATHS);
    let changed = edit(root, [Table::Users, Table::Passwords, Table::GroupPasswords, Table::Groups], |database| {
        let (users, groups) = database.remove_accounts();
        let take_back = |Ids { user, group }| Ids {
            user: if users.contains(&user) { 0 } else { user },
            group: if groups.contains(&group) { 0 } else { group },
        };
        given_paths(&record)?.iter().try_for_each(|path| ownership::change_tree(&under(root, path), &take_back))
    })?;
    if_found(fs_err::remove_file(&record))?;
    Ok(changed)
}

/// `file` is where [`GIVEN_PATHS`] is found.
pub(crate) fn given_paths(file: &Path) -> Result<BTreeSet<PathBuf>> {
    let text = if_found(fs_err::read_to_string(file))?;
    serde_json::from_str(text.as_deref().unwrap_or("[]")).with_context(|| format!("could not read {GIVEN_PATHS}"))
}

/// Each file is replaced in one step, and `change` finishes whatever a kill between two of them left.
/// A host that needs no change is not locked, because its `/etc` may be read-only.
fn edit(root: &Path, order: [Table; 4], change: impl Fn(&mut Database) -> Result<()>) -> Result<bool> {
    let attempt = || -> Result<(Database, Database)> {
        let before = Database::read(root)?;
        let mut after = before.clone();
        change(&mut after)?;
        Ok((before, after))
    };
    if attempt().is_ok_and(|(before, after)| before == after) {
        return Ok(false);
    }
    let _lock = lock(&under(root, "/etc/.pwd.lock"))?;
    let (before, after) = attempt()?;
    for table in order.into_iter().filter(|&table| before.text(table) != after.text(table)) {
        let path = under(root, table.path());
        replace_atomically(&path.canonicalize().unwrap_or(path), after.text(table), 0o644)?;
    }
    Ok(true)
}

/// The lock of `lckpwdf(3)`, which useradd, passwd, vipw and systemd-sysusers take.
fn lock(path: &Path) -> Result<std::fs::File> {
    fs_err::create_dir_all(path.parent().unwrap_or(path))?;
    let failed = || format!("could not lock {}", path.display());
    let file = std::fs::File::options().write(true).create(true).truncate(false).mode(0o600).open(path);
    let file = file.with_context(failed)?;
    let is_held = |error: &Errno| matches!(*error, Errno::AGAIN | Errno::ACCESS);
    let take = || fcntl_lock(&file, FlockOperation::NonBlockingLockExclusive);
    match take.retry(LOCK_RETRIES).sleep(std::thread::sleep).when(is_held).call() {
        Err(error) if is_held(&error) => {
            let failure = Failure::new(failed()).because("another program is editing this host's users");
            Err(failure.hint("run this command again when that has ended"))
        }
        outcome => outcome.map(|()| file).with_context(failed),
    }
}

#[cfg(test)]
mod tests;

//! Who may use a file, and changes to that.

use std::fs::{Metadata, Permissions};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;

use careen_core::files::if_found;
use careen_core::{Context, Result};
use rustix::fs::{AtFlags, CWD, Dir, FileType, Gid, Mode, OFlags, Uid, chownat, openat, statat};
use rustix::io::Errno;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Ids {
    pub user: u32,
    pub group: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Ownership {
    pub ids: Ids,
    pub mode: u32,
}

impl From<&Metadata> for Ownership {
    fn from(metadata: &Metadata) -> Self {
        Self { ids: Ids { user: metadata.uid(), group: metadata.gid() }, mode: metadata.mode() & 0o7777 }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Grant {
    Exactly(Ownership),
    /// Keeps the mode.
    Owner(Ids),
    /// Adds these bits to the mode.
    Open(u32),
    /// Closes it to all but its owner and its group.
    Close,
    /// For a file that other programs may need too: this user takes it only from root, and its group keeps its rights.
    Borrow(u32),
}

impl Grant {
    pub(crate) fn applied_to(self, old: Ownership) -> Ownership {
        match self {
            Self::Exactly(new) => new,
            Self::Owner(ids) => Ownership { ids, ..old },
            Self::Open(bits) => Ownership { mode: old.mode | bits, ..old },
            Self::Close => Ownership { mode: old.mode & !0o007, ..old },
            Self::Borrow(user) if old.ids.user == 0 => Ownership { ids: Ids { user, ..old.ids }, ..old },
            Self::Borrow(_) => old,
        }
    }

    /// A path that does not exist is passed over. The owner changes first, so a wider mode only ever serves the new one.
    pub(crate) fn apply(self, path: &Path) -> Result<()> {
        let Some(old) = if_found(fs_err::metadata(path))?.as_ref().map(Ownership::from) else { return Ok(()) };
        let new = self.applied_to(old);
        if new.ids != old.ids {
            fs_err::os::unix::fs::chown(path, Some(new.ids.user), Some(new.ids.group))?;
        }
        if new.mode != old.mode {
            fs_err::set_permissions(path, Permissions::from_mode(new.mode))?;
        }
        Ok(())
    }
}

/// Changes the owner of `path`, if it exists, and of all below it. A component may be able to write there, so links
/// are never followed.
pub(crate) fn change_tree(path: &Path, change: &impl Fn(Ids) -> Ids) -> Result<()> {
    change_at(CWD, path, change).with_context(|| format!("could not change the owner of {}", path.display()))
}

fn change_at(
    parent: BorrowedFd<'_>,
    name: impl rustix::path::Arg + Copy,
    change: &impl Fn(Ids) -> Ids,
) -> rustix::io::Result<()> {
    let status = match statat(parent, name, AtFlags::SYMLINK_NOFOLLOW) {
        Err(Errno::NOENT) => return Ok(()),
        status => status?,
    };
    let old = Ids { user: status.st_uid, group: status.st_gid };
    let Ids { user, group } = change(old);
    if old != (Ids { user, group }) {
        chownat(parent, name, Some(Uid::from_raw(user)), Some(Gid::from_raw(group)), AtFlags::SYMLINK_NOFOLLOW)?;
    }
    if FileType::from_raw_mode(status.st_mode) == FileType::Directory {
        let folder = openat(parent, name, OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty())?;
        for entry in Dir::read_from(&folder)? {
            let entry = entry?;
            if ![c".", c".."].contains(&entry.file_name()) {
                change_at(folder.as_fd(), entry.file_name(), change)?;
            }
        }
    }
    Ok(())
}

//! Copies a tree with all that overlayfs and the nodes' users depend on: owners, modes, times, extended attributes,
//! devices and hard links.

use std::collections::HashMap;
use std::fs::{File, Metadata};
use std::io::{self, Read, Seek};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use careen_core::{Context, Result};
use rustix::fs::{AtFlags, CWD, FileType, Mode, SeekFrom, Timespec, Timestamps, XattrFlags};
use rustix::io::Errno;

use crate::template::stop_inheritance;

/// Linux's limit for an attribute's value, and for the list of their names.
const LARGEST_ATTRIBUTE: usize = 1 << 16;

/// The files below the folders in `immutable` become hard links. The others share their blocks where the file system
/// can do that, and keep their holes. Links are never followed.
pub(super) fn tree(from: &Path, to: &Path, immutable: &[PathBuf]) -> Result<()> {
    Copier { top: from, immutable, copies: HashMap::new(), buffer: vec![0; LARGEST_ATTRIBUTE] }.entry(from, to, false)
}

struct Copier<'a> {
    top: &'a Path,
    immutable: &'a [PathBuf],
    /// Of the files that have several names, by device and inode.
    copies: HashMap<(u64, u64), PathBuf>,
    buffer: Vec<u8>,
}

impl Copier<'_> {
    fn entry(&mut self, from: &Path, to: &Path, is_immutable: bool) -> Result<()> {
        let metadata = fs_err::symlink_metadata(from)?;
        let failed = || format!("could not copy {}", from.display());
        if !metadata.is_dir() {
            // A link is refused across file systems, and to a file that has too many.
            if is_immutable && std::fs::hard_link(from, to).is_ok() {
                return Ok(());
            }
            return self.file(from, to, &metadata).with_context(failed);
        }
        std::fs::DirBuilder::new().recursive(from == self.top).mode(0o700).create(to).with_context(failed)?;
        if from == self.top {
            stop_inheritance(to)?;
        }
        let is_immutable = is_immutable || self.immutable.iter().any(|folder| folder.as_os_str() == from.as_os_str());
        for name in fs_err::read_dir(from)?.map(|entry| Ok(entry?.file_name())).collect::<Result<Vec<_>>>()? {
            self.entry(&from.join(&name), &to.join(&name), is_immutable)?;
        }
        self.attributes(from, to, &metadata).with_context(failed)
    }

    fn file(&mut self, from: &Path, to: &Path, metadata: &Metadata) -> io::Result<()> {
        if metadata.nlink() > 1 {
            let first = self.copies.entry((metadata.dev(), metadata.ino())).or_insert_with(|| to.to_owned());
            if first != to {
                return std::fs::hard_link(first, to);
            }
        }
        match FileType::from_raw_mode(metadata.mode()) {
            FileType::RegularFile => content(&File::open(from)?, &File::create_new(to)?, metadata.len())?,
            FileType::Symlink => std::os::unix::fs::symlink(std::fs::read_link(from)?, to)?,
            special => rustix::fs::mknodat(CWD, to, special, Mode::empty(), metadata.rdev())?,
        }
        self.attributes(from, to, metadata)
    }

    /// The owner goes first, because changing it drops capabilities and set-user-id.
    fn attributes(&mut self, from: &Path, to: &Path, metadata: &Metadata) -> io::Result<()> {
        std::os::unix::fs::lchown(to, Some(metadata.uid()), Some(metadata.gid()))?;
        if !metadata.is_symlink() {
            std::fs::set_permissions(to, metadata.permissions())?;
        }
        let names = match rustix::fs::llistxattr(from, &mut self.buffer[..]) {
            Err(Errno::NOTSUP) => Vec::new(),
            length => self.buffer[..length?].to_vec(),
        };
        // The copy has the SELinux label of its new place.
        for name in names.split(|byte| *byte == 0).filter(|name| !matches!(*name, b"" | b"security.selinux")) {
            let length = rustix::fs::lgetxattr(from, name, &mut self.buffer[..])?;
            rustix::fs::lsetxattr(to, name, &self.buffer[..length], XattrFlags::empty())?;
        }
        let times = Timestamps {
            last_access: Timespec { tv_sec: metadata.atime(), tv_nsec: metadata.atime_nsec() },
            last_modification: Timespec { tv_sec: metadata.mtime(), tv_nsec: metadata.mtime_nsec() },
        };
        Ok(rustix::fs::utimensat(CWD, to, &times, AtFlags::SYMLINK_NOFOLLOW)?)
    }
}

fn content(mut from: &File, mut to: &File, length: u64) -> io::Result<()> {
    if rustix::fs::ioctl_ficlone(to, from).is_ok() {
        return Ok(());
    }
    let mut end = 0;
    loop {
        let start = match rustix::fs::seek(from, SeekFrom::Data(end)) {
            Err(Errno::NXIO) => return to.set_len(length),
            start => start?,
        };
        end = rustix::fs::seek(from, SeekFrom::Hole(start))?;
        from.seek(io::SeekFrom::Start(start))?;
        to.seek(io::SeekFrom::Start(start))?;
        io::copy(&mut from.take(end - start), &mut to)?;
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::{FileExt, FileTypeExt, PermissionsExt, symlink};

    use super::*;

    #[test]
    fn a_copy_is_faithful_and_shares_only_what_is_immutable() {
        let root = tempfile::tempdir().unwrap();
        let (from, to) = (root.path().join("from"), root.path().join("to"));
        std::fs::create_dir_all(from.join("layer/bin")).unwrap();
        std::fs::write(from.join("layer/bin/sh"), "program").unwrap();
        let log = File::create(from.join("log")).unwrap();
        log.write_all_at(b"middle", 32 << 20).unwrap();
        log.set_len(64 << 20).unwrap();
        log.set_permissions(std::fs::Permissions::from_mode(0o4751)).unwrap();
        log.set_modified(std::time::UNIX_EPOCH).unwrap();
        let has_attributes = rustix::fs::fsetxattr(&log, "user.kept", b"yes", XattrFlags::empty()).is_ok();
        std::fs::hard_link(from.join("log"), from.join("same-log")).unwrap();
        symlink("/nowhere", from.join("link")).unwrap();
        rustix::fs::mknodat(CWD, from.join("pipe"), FileType::Fifo, Mode::RUSR, 0).unwrap();

        tree(&from, &to, &[from.join("layer")]).unwrap();
        let about = |tree: &Path, name| tree.join(name).symlink_metadata().unwrap();
        assert_eq!(about(&to, "layer/bin/sh").ino(), about(&from, "layer/bin/sh").ino());
        let copy = about(&to, "log");
        assert_ne!(copy.ino(), about(&from, "log").ino());
        assert_eq!(copy.ino(), about(&to, "same-log").ino());
        assert_eq!((copy.mode() & 0o7777, copy.mtime()), (0o4751, 0));
        assert!(copy.blocks() * 512 < 8 << 20, "the holes are kept");
        assert!(std::fs::read(to.join("log")).unwrap() == std::fs::read(from.join("log")).unwrap());
        assert_eq!(rustix::fs::getxattr(to.join("log"), "user.kept", &mut [0; 8]).is_ok(), has_attributes);
        assert_eq!(std::fs::read_link(to.join("link")).unwrap(), Path::new("/nowhere"));
        assert!(about(&to, "pipe").file_type().is_fifo());
    }
}

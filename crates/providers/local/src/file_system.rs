//! Whether a file system can hold containers' files, which takes being the upper layer of an overlay.

use std::path::Path;

use rustix::fs::{Dir, FileType};

pub(crate) const OVERLAY: &str = "overlayfs";
const ZFS: u32 = 0x2fc1_2fc1;
/// By the number that `statfs` gives: ext4, XFS, Btrfs, F2FS, bcachefs, tmpfs and ZFS.
const FIT: [u32; 7] = [0xef53, 0x5846_5342, 0x9123_683e, 0xf2f5_2010, 0xca45_1a4e, 0x0102_1994, ZFS];
const UNFIT: [(u32, &str); 13] = [
    (0x794c_7630, OVERLAY),
    (0x6969, "NFS"),
    (0xf15f, "eCryptfs"),
    (0x6573_5546, "FUSE"),
    (0x0102_1997, "9p"),
    (0xff53_4d42, "CIFS"),
    (0xfe53_4d42, "SMB"),
    (0x00c3_6400, "CephFS"),
    (0x786f_4256, "a VirtualBox share"),
    (0x4d44, "FAT"),
    (0x2011_bab0, "exFAT"),
    (0x7366_746e, "NTFS"),
    (0x8584_58f6, "ramfs"),
];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Fitness {
    #[default]
    Fit,
    Unfit(&'static str),
    Unknown(u32),
}

/// Of the file system that has `path`, or would have it. This needs no root.
pub(crate) fn fitness(path: &Path) -> Fitness {
    let folder = nearest_existing(path);
    let kind = rustix::fs::statfs(folder).ok().and_then(|disk| u32::try_from(disk.f_type).ok()).unwrap_or_default();
    judge(kind, &std::fs::read_to_string("/sys/module/zfs/version").unwrap_or_default(), hides_file_types(folder))
}

fn judge(kind: u32, zfs_version: &str, hides_file_types: bool) -> Fitness {
    let zfs_version: Vec<u32> = zfs_version.split('.').map_while(|number| number.parse().ok()).collect();
    match UNFIT.iter().find(|(magic, _)| *magic == kind) {
        Some((_, name)) => Fitness::Unfit(name),
        None if hides_file_types => Fitness::Unfit("a file system that lists no file types, such as XFS with ftype=0"),
        None if kind == ZFS && !zfs_version.is_empty() && zfs_version < vec![2, 2] => Fitness::Unfit("ZFS before 2.2"),
        None if FIT.contains(&kind) => Fitness::Fit,
        None => Fitness::Unknown(kind),
    }
}

/// An overlay finds its deleted files by their type in the listing.
fn hides_file_types(folder: &Path) -> bool {
    let entries = std::fs::File::open(folder).ok().and_then(|folder| Dir::new(folder).ok());
    entries.into_iter().flatten().map_while(Result::ok).take(8).any(|entry| entry.file_type() == FileType::Unknown)
}

pub(crate) fn nearest_existing(path: &Path) -> &Path {
    path.ancestors().find(|ancestor| ancestor.exists()).unwrap_or(path)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_is_known_to_work_is_fit() {
        assert_eq!(judge(ZFS, "2.1.11-1\n", false), Fitness::Unfit("ZFS before 2.2"));
        assert_eq!(judge(ZFS, "2.2.2-0ubuntu9\n", false), Fitness::Fit);
        assert_eq!(judge(0xef53, "2.1.11-1\n", false), Fitness::Fit);
        assert_eq!(judge(0x0bd0_0bd0, "", false), Fitness::Unknown(0x0bd0_0bd0));
    }
}

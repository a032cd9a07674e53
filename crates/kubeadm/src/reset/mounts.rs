//! The mounts that pods leave in the kubelet's folders.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use careen_core::{Failure, Result};

/// A mount may hide another, and `MNT_EXPIRE` takes two calls.
const PASSES: usize = 4;

/// Every mount point, the newest first.
pub(super) fn all() -> Result<Vec<PathBuf>> {
    Ok(parse(&fs_err::read("/proc/self/mountinfo")?))
}

/// The mount points inside `folders`. The folders themselves do not count.
pub(super) fn below(folders: &[PathBuf]) -> Result<Vec<PathBuf>> {
    let real: Vec<_> = folders.iter().filter_map(|folder| folder.canonicalize().ok()).collect();
    let is_inside = |point: &PathBuf| real.iter().any(|folder| point.starts_with(folder) && point != folder);
    Ok(all()?.into_iter().filter(is_inside).collect())
}

#[cfg(target_os = "linux")]
fn unmount(point: &Path, flag_names: &[String]) -> rustix::io::Result<()> {
    use rustix::mount::UnmountFlags;
    let flags = flag_names.iter().fold(UnmountFlags::empty(), |flags, name| match name.as_str() {
        "MNT_FORCE" => flags | UnmountFlags::FORCE,
        "MNT_DETACH" => flags | UnmountFlags::DETACH,
        "MNT_EXPIRE" => flags | UnmountFlags::EXPIRE,
        _ => flags | UnmountFlags::NOFOLLOW,
    });
    rustix::mount::unmount(point, flags)
}

#[cfg(not(target_os = "linux"))]
fn unmount(_: &Path, _: &[String]) -> rustix::io::Result<()> {
    Err(rustix::io::Errno::NOSYS)
}

pub(super) fn unmount_below(folders: &[PathBuf], flag_names: &[String]) -> Result<()> {
    // What a link leads to is not the kubelet's to unmount.
    let folders: Vec<_> = folders.iter().filter(|folder| !folder.is_symlink()).cloned().collect();
    let mut errors = Vec::new();
    for _ in 0..PASSES {
        let attempt = |point: PathBuf| unmount(&point, flag_names).err().map(|error| format!("{point:?}: {error}"));
        errors = below(&folders)?.into_iter().filter_map(attempt).collect();
    }
    if below(&folders)?.is_empty() {
        return Ok(());
    }
    Err(Failure::new("could not unmount all of the pods' volumes, so no file was deleted")
        .because(errors.join("; "))
        .hint("end what uses them and run reset again, or set unmountFlags: [MNT_DETACH] in a ResetConfiguration"))
}

fn parse(table: &[u8]) -> Vec<PathBuf> {
    let points = table.rsplit(|&byte| byte == b'\n').filter_map(|line| line.split(|&byte| byte == b' ').nth(4));
    points.map(unescape).collect()
}

/// The kernel writes spaces, tabs, newlines and backslashes as a backslash and three octal digits.
fn unescape(mut field: &[u8]) -> PathBuf {
    let mut bytes = Vec::new();
    while let [first, rest @ ..] = field {
        let digits = rest.get(..3).filter(|_| *first == b'\\').and_then(|digits| str::from_utf8(digits).ok());
        let escaped = digits.and_then(|digits| u8::from_str_radix(digits, 8).ok());
        bytes.push(escaped.unwrap_or(*first));
        field = if escaped.is_some() { &rest[3..] } else { rest };
    }
    OsString::from_vec(bytes).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn mount_points_are_unescaped_and_the_newest_comes_first() {
        let table = b"20 1 8:1 / / rw - ext4 /dev/sda1 rw\n31 20 0:5 / /pods/a\\040b\\134040 rw - tmpfs tmpfs rw\n";
        assert_eq!(parse(table), [r"/pods/a b\040", "/"].map(PathBuf::from));
    }
}

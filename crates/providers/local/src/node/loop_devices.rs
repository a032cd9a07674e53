//! Loop devices, which the kubelet needs for raw block volumes. All nodes share the kernel's, and one stays attached
//! when its node ends.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use careen_core::{Context, Result};
use rustix::fs::{CWD, Dev, FileType, Mode, makedev, mknodat};
use rustix::io::Errno;

use crate::paths::{Paths, under};
use crate::process_lock;
use crate::system::{detach_loop, loop_backing};

const MAJOR: u32 = 7;
/// Beyond those that exist when the node boots. Privileged containers get every device, so each has a small cost.
const SPARE: u32 = 32;

/// Names and numbers for a node's `/dev`, where the kernel does not add the devices that it makes later.
pub(super) fn for_node() -> impl Iterator<Item = (String, Dev)> {
    let partitions = std::fs::read_to_string("/sys/module/loop/parameters/max_part").unwrap_or_default();
    let minors_each = partitions.trim().parse().unwrap_or(0u32) + 1;
    let count = existing().fold(SPARE, |count, _| count + 1);
    (0..count).map(move |number| (format!("loop{number}"), makedev(MAJOR, number * minors_each)))
}

/// A container's `/dev` does not get them either.
pub(crate) fn add_to_container() -> Result<()> {
    let control = ("loop-control".to_owned(), FileType::CharacterDevice, makedev(10, 237));
    for (name, kind, number) in for_node().map(|(name, number)| (name, FileType::BlockDevice, number)).chain([control])
    {
        match mknodat(CWD, Path::new("/dev").join(name), kind, Mode::RUSR | Mode::WUSR, number) {
            Ok(()) | Err(Errno::EXIST) => {}
            Err(error) => return Err(error).context("could not create a loop device"),
        }
    }
    Ok(())
}

fn existing() -> impl Iterator<Item = String> {
    let devices = std::fs::read_dir("/sys/block").into_iter().flatten().flatten();
    devices.filter_map(|device| device.file_name().into_string().ok()).filter(|name| name.starts_with("loop"))
}

/// Has the kernel free the devices of a running node once it has ended. No failure here may keep a node from ending.
pub(crate) fn release(paths: &Paths, node: &str) {
    if let Ok(Some(pid)) = process_lock::holder(&paths.node_lock(node)) {
        existing().for_each(|name| drop(release_if_own(&process_lock::root_of(pid), &name)));
    }
}

/// A device is the node's if the path that it was attached by leads to its file there, and not on the host.
fn release_if_own(root: &Path, name: &str) -> Result<()> {
    let path = std::fs::read_to_string(format!("/sys/block/{name}/loop/backing_file"))?;
    let device = std::fs::File::open(under(root, "/dev").join(name))?;
    let backing = loop_backing(&device)?;
    let is_in = |root| {
        under(root, path.trim_end_matches('\n')).metadata().is_ok_and(|file| (file.dev(), file.ino()) == backing)
    };
    if is_in(root) && !is_in(Path::new("/")) {
        detach_loop(&device)?;
    }
    Ok(())
}

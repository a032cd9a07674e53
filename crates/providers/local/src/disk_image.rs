//! Nodes' disks inside a container. Its files are on an overlay, which cannot be the upper layer of another. So there
//! the folder of the disks is a file system of its own, in a sparse file beside it.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use careen_components::output_of;
use careen_core::files::{create_private_folder, if_found};
use careen_core::{Context, Result};
use rustix::mount::{UnmountFlags, unmount};

use crate::file_system::{self, Fitness, OVERLAY};
use crate::node::loop_devices;
use crate::paths::Paths;
use crate::system::{SEARCH_PATH, remove_tree, set_mode, tied_command};

pub(crate) const FORMATTER: &str = "mkfs.ext4";
const LARGEST: u64 = 256 << 30;

/// Makes the folder of the disks, which is empty.
pub(crate) fn create(paths: &Paths) -> Result<()> {
    create_private_folder(&paths.disks())?;
    if file_system::fitness(&paths.disks()) != Fitness::Unfit(OVERLAY) {
        return Ok(());
    }
    let (room, partial) = (rustix::fs::statvfs(paths.disks())?, paths.disk_image().with_extension("partial"));
    let image = fs_err::File::create(&partial)?;
    set_mode(&partial, 0o600)?;
    image.set_len((room.f_blocks * room.f_frsize).min(LARGEST))?;
    run(FORMATTER, &["-qF", "-m0", "-Jsize=32", "-Elazy_itable_init,lazy_journal_init"], &[&partial])?;
    fs_err::rename(partial, paths.disk_image())?;
    attach(paths)?;
    set_mode(paths.disks(), 0o700)?;
    remove_tree(&paths.disks().join("lost+found"))
}

pub(crate) fn attach(paths: &Paths) -> Result<()> {
    if !paths.disk_image().exists() || is_attached(paths)? {
        return Ok(());
    }
    loop_devices::add_to_container()?;
    run("mount", &["-text4", "-oloop,discard,noinit_itable"], &[&paths.disk_image(), &paths.disks()])
}

/// The kernel frees the loop device once nothing uses it.
pub(crate) fn detach(paths: &Paths) -> Result<()> {
    while paths.disk_image().exists() && is_attached(paths)? {
        unmount(paths.disks(), UnmountFlags::DETACH).context("could not unmount the nodes' disks")?;
    }
    Ok(())
}

pub(crate) fn remove(paths: &Paths) -> Result<()> {
    detach(paths)?;
    if_found(fs_err::remove_file(paths.disk_image()))?;
    remove_tree(&paths.disks())
}

fn is_attached(paths: &Paths) -> Result<bool> {
    let device = |path| Ok::<_, std::io::Error>(if_found(fs_err::metadata(path))?.map(|found| found.dev()));
    Ok(device(paths.disks())? != device(paths.disks().join(".."))?)
}

fn run(program: &str, options: &[&str], files: &[&Path]) -> Result<()> {
    let output = tied_command(program).env("PATH", SEARCH_PATH).args(options).args(files).output();
    let outcome = output.with_context(|| format!("could not run {program}")).and_then(|it| output_of(program, it));
    outcome.map(drop).context("could not set up a file system for the nodes' disks")
}

//! The folder in which a set is put together. Nothing in it is trusted by a later run.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use careen_core::Result;
use rustix::process::{Pid, Signal, kill_process};

use crate::unpack;

/// Set to the staging folder for every child, so that its descendants can be found after careen is killed.
pub(crate) const CHILD_MARKER: &str = "CAREEN_STAGING_FOLDER";

/// Removed when dropped, with any package manager that still works in it.
pub(crate) struct Staging {
    folder: PathBuf,
}

impl Staging {
    /// Clears away what killed runs left in `area`, so the caller must hold the cache's lock.
    pub(crate) fn new(area: &Path) -> Result<Self> {
        fs_err::create_dir_all(area)?;
        let area = fs_err::canonicalize(area)?;
        for leftover in fs_err::read_dir(&area)? {
            discard(&leftover?.path());
        }
        // A new name keeps this run apart from anything that could not be cleared.
        let staging = Self { folder: tempfile::Builder::new().prefix("").tempdir_in(&area)?.keep() };
        for name in ["", "bin", "lib", "cni", "images", "iptables"] {
            unpack::create_folder(&staging.set().join(name))?;
        }
        Ok(staging)
    }

    pub(crate) fn folder(&self) -> &Path {
        &self.folder
    }

    /// What becomes the set's root.
    pub(crate) fn set(&self) -> PathBuf {
        self.folder.join("set")
    }

    /// A folder for files that are not kept.
    pub(crate) fn scratch(&self, name: &str) -> Result<PathBuf> {
        let folder = self.folder.join(name);
        fs_err::create_dir_all(&folder)?;
        Ok(folder)
    }

    /// Moves the set to `root`, in place of a damaged one if there is one.
    pub(crate) fn publish(self, root: &Path) -> Result<()> {
        careen_core::files::if_found(fs_err::rename(root, self.folder.join("replaced")))?;
        Ok(fs_err::rename(self.set(), root)?)
    }
}

impl Drop for Staging {
    fn drop(&mut self) {
        discard(&self.folder);
    }
}

/// Errors are ignored: what is left wastes only space, and the next fetch tries again.
fn discard(folder: &Path) {
    for process in marked_processes(folder) {
        let _ = kill_process(process, Signal::KILL);
    }
    for _ in 0..10 {
        // A dying process may write one more file.
        match std::fs::remove_dir_all(folder) {
            Err(error) if error.kind() == std::io::ErrorKind::DirectoryNotEmpty => std::thread::yield_now(),
            _ => return,
        }
    }
}

fn marked_processes(folder: &Path) -> impl Iterator<Item = Pid> {
    let marker = [CHILD_MARKER.as_bytes(), b"=", folder.as_os_str().as_bytes()].concat();
    std::fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(move |process| {
        let id = Pid::from_raw(process.file_name().to_str()?.parse().ok()?)?;
        let environment = std::fs::read(process.path().join("environ")).ok()?;
        environment.split(|byte| *byte == 0).any(|variable| variable == marker).then_some(id)
    })
}

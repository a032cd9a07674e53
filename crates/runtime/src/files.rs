//! File writes that survive being killed, and locks that end with their holder.

use std::fs::{Permissions, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;

use crate::{Context, Result};

/// Replaces `path` in one step, making its folder if needed: a reader, or a run after a crash, sees
/// the old content or the new.
pub fn write_atomically(path: &Path, content: impl AsRef<[u8]>, mode: u32) -> Result<()> {
    let write = || -> io::Result<()> {
        let folder = path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."));
        fs_err::create_dir_all(folder)?;
        // The leading dot hides the file from the kubelet, which watches its manifest folder.
        let mut file = tempfile::Builder::new().prefix(".careen-").tempfile_in(folder)?;
        file.write_all(content.as_ref())?;
        file.as_file().set_permissions(Permissions::from_mode(mode))?;
        file.as_file().sync_data()?;
        file.persist(path)?;
        Ok(())
    };
    write().with_context(|| format!("could not write {}", path.display()))
}

/// Turns "no such file" into `None`.
pub fn if_found<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

/// An exclusive lock on a file or folder. The kernel releases it when its holder ends, however it ends.
#[must_use]
pub struct Lock {
    file: std::fs::File,
}

impl Lock {
    /// Locks `path`, which must exist. Calls `on_wait` first if someone else holds it.
    pub async fn acquire(path: &Path, on_wait: impl FnOnce()) -> Result<Self> {
        let file = fs_err::File::open(path)?.into_file();
        let locked = match file.try_lock() {
            Ok(()) => Ok(file),
            Err(TryLockError::WouldBlock) => {
                on_wait();
                tokio::task::spawn_blocking(move || file.lock().map(|()| file)).await?
            }
            Err(TryLockError::Error(error)) => Err(error),
        };
        Ok(Self { file: locked.with_context(|| format!("could not lock {}", path.display()))? })
    }

    /// Whether `path` is still what was locked, and was not removed or replaced during the wait.
    pub fn still_covers(&self, path: &Path) -> bool {
        let identity = |metadata: std::fs::Metadata| (metadata.dev(), metadata.ino());
        path.metadata().map(identity).is_ok_and(|now| self.file.metadata().map(identity).is_ok_and(|held| held == now))
    }
}

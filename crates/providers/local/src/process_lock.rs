//! Tells whether a resident process runs, and its id, from a lock that it holds. Unlike a file with
//! a process id in it, this cannot be stale after a kill or a reboot.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use careen_core::files::if_found;
use careen_core::{Check, Context, Result, Wait};
use rustix::fs::{FlockOperation, fcntl_lock};
use rustix::process::{Flock, FlockType, Pid, Signal, fcntl_getlk, kill_process};

/// Marks this process as present for as long as the result is kept. It must not open `lock` again:
/// closing any descriptor of the file would release it.
pub(crate) fn announce(lock: &Path) -> Result<std::fs::File> {
    let file = fs_err::File::create(lock)?.into_file();
    file.set_permissions(std::fs::Permissions::from_mode(0o644))?;
    fcntl_lock(&file, FlockOperation::NonBlockingLockExclusive)
        .with_context(|| format!("{} is in use", lock.display()))?;
    Ok(file)
}

pub(crate) fn holder(lock: &Path) -> Result<Option<Pid>> {
    let Some(file) = if_found(fs_err::File::open(lock))? else { return Ok(None) };
    let Some(conflict) = fcntl_getlk(file.file(), &Flock::from(FlockType::WriteLock))? else { return Ok(None) };
    let elsewhere = || format!("{} is held by a process in another container", lock.display());
    conflict.pid.with_context(elsewhere).map(Some)
}

/// The file system that a process sees.
pub(crate) fn root_of(pid: Pid) -> PathBuf {
    PathBuf::from(format!("/proc/{pid}/root"))
}

/// Signals the holder, if there is one, and waits for it to end.
pub(crate) async fn end(lock: &Path, signal: Signal, limit: Duration) -> Result<()> {
    let Some(pid) = holder(lock)? else { return Ok(()) };
    // It may have ended by itself since.
    let _ = kill_process(pid, signal);
    let gone = async || Ok(holder(lock)?.map_or(Check::Ready(()), |_| Check::Pending("it still runs".to_owned())));
    Wait::new(format!("process {pid} to end"), limit).poll(gone).await
}

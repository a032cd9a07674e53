//! Process 1 of a privileged container that holds local clusters.

use std::process::Command;

use careen_core::{Context, Failure, Result};
use rustix::mount::{MountFlags, MountPropagationFlags, UnmountFlags, mount, mount_change, unmount};
use rustix::process::{Pid, Signal, WaitOptions, kill_process, wait};
use rustix::thread::UnshareFlags;
use signal_hook::consts::{SIGCHLD, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use crate::cgroups::Cgroup;
use crate::system::{release_start_up_pages, this_program, unshare};

const CGROUPS: &str = "/sys/fs/cgroup";

/// Runs careen with `arguments`, and returns the exit code that a shell would. It passes on SIGTERM, and reaps
/// orphans, without which a node could not end. The caller must have only one thread.
pub fn container_init(arguments: &[String]) -> Result<u8> {
    let mut signals = Signals::new([SIGCHLD, SIGINT, SIGTERM])?;
    let child = Pid::from_child(&Command::new(this_program()?).args(arguments).spawn()?);
    release_start_up_pages();
    for signal in signals.forever() {
        if signal != SIGCHLD {
            // It may have ended in the meantime.
            let _ = kill_process(child, Signal::TERM);
        }
        while let Some((pid, status)) = wait(WaitOptions::NOHANG)? {
            if pid == child {
                let code = status.exit_status().or(status.terminating_signal().map(|signal| 128 + signal));
                return Ok(code.and_then(|code| u8::try_from(code).ok()).unwrap_or(1));
            }
        }
    }
    Err(Failure::new("signals no longer arrive"))
}

/// On v2 a cluster's group goes at the top of the hierarchy, and a privileged container sees its host's. So the
/// container's own group is made the top. On v1 a cluster's group is a child of its creator's anyway. The caller must
/// have only one thread.
pub fn confine_cgroups() -> Result<()> {
    if !Cgroup::of_process("self")?.is_v2() {
        return Ok(());
    }
    unshare(UnshareFlags::NEWCGROUP | UnshareFlags::NEWNS)?;
    mount_change("/", MountPropagationFlags::DOWNSTREAM | MountPropagationFlags::REC)?;
    unmount(CGROUPS, UnmountFlags::DETACH)?;
    mount("cgroup2", CGROUPS, "cgroup2", MountFlags::empty(), None)
        .context("could not nest cgroups in the container's own")
}

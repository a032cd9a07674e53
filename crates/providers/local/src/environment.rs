//! What a cluster's processes start with. It is the same from every shell, desktop and CI runner.
//!
//! Only the caller's priority, processors and OOM score carry over, so that a cluster never outranks whoever started it.

use std::process::Command;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::system::{SEARCH_PATH, reset_before_exec};

const UNLIMITED: Option<u64> = None;
/// The soft and the hard limit. Pods inherit them.
const LIMITS: [(Resource, Option<u64>, Option<u64>); 12] = [
    (Resource::As, UNLIMITED, UNLIMITED),
    (Resource::Core, Some(0), UNLIMITED),
    (Resource::Cpu, UNLIMITED, UNLIMITED),
    (Resource::Data, UNLIMITED, UNLIMITED),
    (Resource::Fsize, UNLIMITED, UNLIMITED),
    (Resource::Memlock, Some(8 << 20), Some(8 << 20)),
    (Resource::Msgqueue, Some(819_200), Some(819_200)),
    (Resource::Nofile, Some(1 << 20), Some(1 << 20)),
    (Resource::Nproc, UNLIMITED, UNLIMITED),
    (Resource::Rttime, UNLIMITED, UNLIMITED),
    (Resource::Sigpending, Some(1 << 16), Some(1 << 16)),
    (Resource::Stack, Some(8 << 20), UNLIMITED),
];

/// Has `command` start without the caller's variables, folder, umask, limits, groups, signal settings and open files.
pub(crate) fn standardise(command: &mut Command) -> &mut Command {
    reset_before_exec(command, set_limits);
    command.env_clear().envs([("PATH", SEARCH_PATH), ("HOME", "/root")]).current_dir("/")
}

/// It runs between fork and exec, so it makes only system calls.
fn set_limits() {
    for (resource, current, maximum) in LIMITS {
        if setrlimit(resource, Rlimit { current, maximum }).is_err() {
            // Root in a container often may not raise a hard limit. The doctor names those that are too low.
            let ceiling = getrlimit(resource).maximum;
            let current = current.into_iter().chain(ceiling).min();
            let _ = setrlimit(resource, Rlimit { current, maximum: ceiling });
        }
    }
}

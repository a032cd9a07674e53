//! What a cluster's processes start with. It is the same from every shell, desktop and CI runner.
//!
//! Only the caller's priority, processors and OOM score carry over, so that a cluster never outranks whoever started it.

use std::process::Command;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::system::set_network_option;

pub(crate) const SEARCH_PATH: &str = "/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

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

/// The kernel's defaults for the settings that a new network namespace copies from the host.
const INHERITED_SYSCTLS: [(&str, &str, &[&str]); 4] = [
    (
        "ipv4",
        "0",
        &[
            "accept_local",
            "arp_accept",
            "arp_announce",
            "arp_filter",
            "arp_ignore",
            "arp_notify",
            "disable_policy",
            "disable_xfrm",
            "drop_gratuitous_arp",
            "drop_unicast_in_l2_multicast",
            "ignore_routes_with_linkdown",
            "log_martians",
            "promote_secondaries",
            "proxy_arp",
            "proxy_arp_pvlan",
            "route_localnet",
            "rp_filter",
            "src_valid_mark",
        ],
    ),
    ("ipv4", "1", &["accept_redirects", "secure_redirects", "send_redirects", "shared_media"]),
    ("ipv6", "0", &["disable_ipv6", "forwarding", "proxy_ndp", "use_tempaddr"]),
    ("ipv6", "1", &["accept_ra", "accept_redirects", "autoconf"]),
];

/// Has `command` start without the caller's variables, folder, umask, limits, groups, signal settings and open files.
pub(crate) fn standardise(command: &mut Command) -> &mut Command {
    crate::system::reset_before_exec(command, set_limits);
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

/// For the calling thread's network namespace, before it gets any device. With a host's `arp_ignore=2`, for one, a
/// node would not answer its pods.
pub(crate) fn reset_network_sysctls() -> std::io::Result<()> {
    for (family, value, names) in INHERITED_SYSCTLS {
        for (device, name) in
            ["all", "default"].into_iter().flat_map(|device| names.iter().map(move |name| (device, name)))
        {
            // A kernel may have no IPv6.
            careen_core::files::if_found(set_network_option(&format!("{family}/conf/{device}/{name}"), value))?;
        }
    }
    Ok(())
}

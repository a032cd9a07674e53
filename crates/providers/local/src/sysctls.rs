//! The settings of a network namespace.

use std::io;
use std::path::Path;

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

/// For the calling thread's network namespace, before it gets any device. With a host's `arp_ignore=2`, for one, a
/// node would not answer its pods.
pub(crate) fn reset_network_sysctls() -> io::Result<()> {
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

/// Sets a network setting of the calling thread's namespace, such as `ipv4/ip_forward`.
pub(crate) fn set_network_option(name: &str, value: &str) -> io::Result<()> {
    fs_err::write(Path::new("/proc/sys/net").join(name), value)
}

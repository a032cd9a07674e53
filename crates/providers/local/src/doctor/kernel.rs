//! Whether the kernel has what clusters need, built in or as a module that it can load.

use super::host::Host;
use super::{Finding, or_else};

/// Kernel options, their modules, and what needs them.
pub(super) const FEATURES: [(&str, &str, &str); 12] = [
    ("NET_NS", "", "each node's own network"),
    ("PID_NS", "", "each node's own processes"),
    ("OVERLAY_FS", "overlay", "containers' file systems"),
    ("VETH", "veth", "the nodes' and pods' network devices"),
    ("BRIDGE", "bridge", "the network between nodes"),
    ("TUN", "tun", "the cluster's egress"),
    ("NF_TABLES", "nf_tables", "Services"),
    ("NFT_COMPAT", "nft_compat", "Services"),
    ("NF_NAT", "nf_nat", "Services"),
    ("NETFILTER_XT_MATCH_COMMENT", "xt_comment", "Services"),
    ("NETFILTER_XT_MATCH_CONNTRACK", "xt_conntrack", "Services"),
    ("NETFILTER_XT_MATCH_STATISTIC", "xt_statistic", "Services with several pods"),
];

pub(super) fn findings(host: &Host) -> Vec<Finding> {
    let Some(config) = &host.kernel_config else {
        return vec![Finding::ok(
            "kernel",
            format!("{}, which does not publish its configuration", host.kernel_release),
        )];
    };
    let check = |(option, module, purpose): (&str, &str, &str)| match config
        .lines()
        .find_map(|line| line.strip_prefix("CONFIG_")?.strip_prefix(option)?.strip_prefix('='))
    {
        Some("m") if !host.loaded_modules.iter().any(|loaded| loaded == module) => unloadable(host, module, purpose),
        Some(_) => None,
        None => Some(Finding::error(
            "kernel",
            format!("the kernel lacks CONFIG_{option}, for {purpose}"),
            "boot a kernel that has it",
        )),
    };
    or_else(FEATURES.into_iter().filter_map(check).collect(), Finding::ok("kernel", &host.kernel_release))
}

fn unloadable(host: &Host, module: &str, purpose: &str) -> Option<Finding> {
    let (subject, release) = (format!("the module {module}, for {purpose}, is not"), &host.kernel_release);
    match &host.installed_modules {
        _ if !host.may_load_modules => Some(Finding::error(
            "kernel",
            format!("{subject} loaded, and kernel.modules_disabled is set"),
            "name it in /etc/modules-load.d, and reboot",
        )),
        // In a container, the kernel still finds its host's.
        None => Some(Finding::warning(
            "kernel",
            format!("{subject} loaded, and /lib/modules/{release} is missing"),
            format!("reboot if the kernel was upgraded; inside a container, run `modprobe {module}` on its host"),
        )),
        Some(list) if !list.contains(&format!("/{module}.ko")) => Some(Finding::error(
            "kernel",
            format!("{subject} installed"),
            format!("install kernel-modules-extra-{release} (RHEL, Fedora) or linux-modules-extra-{release} (Ubuntu)"),
        )),
        Some(_) => None,
    }
}

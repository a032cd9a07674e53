//! Checks that this machine can run local clusters, and says how to mend what is missing.

mod host;
mod kernel;

use std::path::Path;

use careen_cluster::{Finding, Home, Verdict};
use careen_core::{Failure, Reporter, Result};

use self::host::Host;
use crate::disk_image::FORMATTER;
use crate::file_system::{Fitness, OVERLAY};

/// The size that `doctor` checks the limits for, since nothing says which clusters will run.
const TYPICAL_NODES: usize = 12;
/// A kubelet, containerd and a few dozen containers' shims.
const INOTIFY_INSTANCES_PER_NODE: usize = 40;
const INOTIFY_WATCHES_PER_NODE: usize = 2048;
const GIB: u64 = 1 << 30;
const ELSEWHERE: &str = "on NixOS or Alpine, use --runner docker or --runner podman";
const PRIVILEGED: &str = "run the surrounding container as a privileged one";

/// Programs that nodes take from the host, and their package.
const PROGRAMS: [(&str, &str); 5] = [
    ("sh", "a POSIX shell"),
    ("cp", "coreutils"),
    ("chroot", "coreutils"),
    ("mount", "mount or util-linux"),
    ("umount", "mount or util-linux"),
];

/// Looks at the machine, and changes nothing.
pub fn examine(home: &Home, cache: &Path) -> Vec<Finding> {
    let host = Host::observe(home.path(), cache);
    let mut findings = diagnose(&host, TYPICAL_NODES);
    findings.extend(advice(&host));
    findings
}

/// Whether root could make a cluster here, which it cannot in an ordinary container.
pub(crate) fn is_privileged() -> bool {
    host::has_admin_capability() && !host::cgroups_are_read_only()
}

/// The same checks, for one new cluster.
pub(crate) fn require(home: &Home, cache: &Path, nodes: usize, reporter: &Reporter) -> Result<()> {
    let mut errors = Vec::new();
    for Finding { verdict, detail, fix, .. } in diagnose(&Host::observe(home.path(), cache), nodes) {
        let text = format!("{detail}; {}", fix.unwrap_or_default());
        match verdict {
            Verdict::Ok => {}
            Verdict::Warning => reporter.warn(text),
            Verdict::Error => errors.push(text),
        }
    }
    if errors.is_empty() {
        return Ok(());
    }
    Err(Failure::new("this machine cannot run a local cluster")
        .because(errors.join("\n"))
        .hint("`careen doctor` repeats these checks"))
}

fn diagnose(host: &Host, nodes: usize) -> Vec<Finding> {
    let mut findings = vec![root(host), cgroups(host)];
    findings.extend(kernel::findings(host));
    findings.extend(programs(host));
    findings.push(inotify("max_user_instances", host.inotify_instances, nodes, INOTIFY_INSTANCES_PER_NODE, 512));
    findings.push(inotify("max_user_watches", host.inotify_watches, nodes, INOTIFY_WATCHES_PER_NODE, 524_288));
    findings.extend(limits(host));
    findings.push(home_folder(host));
    findings
}

fn root(host: &Host) -> Finding {
    match (host.is_root, host.has_admin_capability) {
        (_, false) => Finding::error("root", "even root lacks CAP_SYS_ADMIN here", PRIVILEGED),
        (true, true) => Finding::ok("root", "running as root"),
        (false, true) if host.has_program("sudo") => Finding::ok("root", "through sudo"),
        (false, true) => Finding::error(
            "root",
            "local clusters need root, and sudo is not installed",
            "install sudo, Docker or Podman, or run careen as root",
        ),
    }
}

fn cgroups(host: &Host) -> Finding {
    let missing: Vec<_> = ["cpu", "cpuset", "memory", "pids"]
        .into_iter()
        .filter(|name| !host.controllers.iter().any(|has| has == name))
        .collect();
    match missing.as_slice() {
        _ if host.cgroups_are_read_only => Finding::error("cgroups", "/sys/fs/cgroup is read-only here", PRIVILEGED),
        [] => Finding::ok("cgroups", if host.cgroup_v2 { "v2" } else { "v1" }),
        _ => Finding::error(
            "cgroups",
            format!("these cgroup controllers are missing: {}", missing.join(", ")),
            format!("add cgroup_enable={} to the kernel's command line, and reboot", missing.join(" cgroup_enable=")),
        ),
    }
}

fn programs(host: &Host) -> Vec<Finding> {
    let missing = PROGRAMS.iter().filter(|(name, _)| !host.has_program(name));
    let findings = missing.map(|(name, package)| match host.programs_elsewhere.iter().find(|found| found.0 == *name) {
        Some((_, path)) => Finding::error(
            "programs",
            format!("{name} is {}, and nodes borrow only /usr and /bin", path.display()),
            ELSEWHERE,
        ),
        None => Finding::error("programs", format!("{name} is not installed"), format!("install {package}")),
    });
    let glibc = (!host.has_glibc)
        .then(|| Finding::error("programs", "the kubelet needs glibc, which is not installed", ELSEWHERE));
    or_else(findings.chain(glibc).collect(), Finding::ok("programs", PROGRAMS.map(|(name, _)| name).join(", ")))
}

fn limits(host: &Host) -> impl Iterator<Item = Finding> {
    host.low_limits.iter().map(|limit| {
        let detail = format!("the limit on {limit} is too low, and even root may not raise it here");
        Finding::error("limits", detail, "raise it for the surrounding container, or give that CAP_SYS_RESOURCE")
    })
}

fn or_else(findings: Vec<Finding>, all_clear: Finding) -> Vec<Finding> {
    if findings.is_empty() { vec![all_clear] } else { findings }
}

fn inotify(setting: &str, limit: Option<usize>, nodes: usize, per_node: usize, roomy: usize) -> Finding {
    match limit {
        Some(limit) if limit < nodes * per_node => Finding::warning(
            "inotify",
            format!("fs.inotify.{setting} is {limit}, which is enough for about {} nodes in all", limit / per_node),
            format!(
                "run `sudo sysctl fs.inotify.{setting}={}`, and put it in /etc/sysctl.d to keep it",
                roomy.max(nodes * per_node)
            ),
        ),
        Some(limit) => Finding::ok("inotify", format!("fs.inotify.{setting} is {limit}")),
        None => Finding::error(
            "inotify",
            format!("the kernel has no fs.inotify.{setting}"),
            "boot a kernel with CONFIG_INOTIFY_USER",
        ),
    }
}

fn home_folder(host: &Host) -> Finding {
    let (home, elsewhere) = (host.home.display(), "set CAREEN_HOME to a folder on");
    let is_on_overlay = host.home_fitness == Fitness::Unfit(OVERLAY);
    if is_on_overlay && !(host.has_program(FORMATTER) && host.has_loop_devices) {
        let detail = format!("{home} is on overlayfs, where nodes' disks need {FORMATTER} and loop devices");
        Finding::error("disk", detail, format!("install e2fsprogs in a privileged container, or {elsewhere} a volume"))
    } else if let (Fitness::Unfit(kind), false) = (host.home_fitness, is_on_overlay) {
        Finding::error(
            "disk",
            format!("{home} is on {kind}, which cannot hold containers' files"),
            format!("{elsewhere} ext4, XFS or Btrfs"),
        )
    } else if host.home_is_noexec {
        Finding::error(
            "disk",
            format!("{home} is mounted noexec"),
            format!("{elsewhere} a file system that allows programs"),
        )
    } else if host.free_bytes < 2 * GIB {
        Finding::warning(
            "disk",
            format!("{home} has only {} MiB free", host.free_bytes >> 20),
            format!("free some, or {elsewhere} a larger disk"),
        )
    } else if let Fitness::Unknown(kind) = host.home_fitness {
        let detail = format!("{home} is on a file system ({kind:#x}) that may not hold containers' files");
        Finding::warning("disk", detail, format!("if nodes do not boot, {elsewhere} ext4, XFS or Btrfs"))
    } else {
        Finding::ok("disk", format!("{home} has {} GiB free", host.free_bytes / GIB))
    }
}

/// What does not keep a cluster from working, and is not worth saying at each `up`.
fn advice(host: &Host) -> impl Iterator<Item = Finding> {
    let v1 = (!host.cgroup_v2).then(|| {
        let detail =
            "Kubernetes has deprecated cgroup v1; from 1.35 it runs here because careen sets failCgroupV1: false";
        Finding::warning("cgroups", detail, "boot with systemd.unified_cgroup_hierarchy=1")
    });
    let cache = match host.cache_fitness {
        Fitness::Unfit(kind) => {
            Some(format!("the cache is on {kind}, so each new cluster unpacks its images, if root can read them"))
        }
        _ if host.cache_is_elsewhere => {
            Some("the cache is on another file system, so each new cluster copies its components".into())
        }
        _ => None,
    };
    let beside_home = format!("set CAREEN_CACHE to a folder on the same file system as {}", host.home.display());
    v1.into_iter()
        .chain(cache.map(|detail| Finding::warning("cache", detail, beside_home)))
        .chain([package_managers(host)])
}

fn package_managers(host: &Host) -> Finding {
    if host.has_program("apt-get") && ["micromamba", "mamba", "conda"].iter().any(|name| host.has_program(name)) {
        return Finding::ok("fallback", "components can come from system packages when upstream is out of reach");
    }
    let detail = "without apt-get and micromamba, components come only from upstream, a mirror or a bundle";
    Finding::warning("fallback", detail, "to work offline, first run `careen components fetch`, or set CAREEN_BUNDLE")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn healthy() -> Host {
        Host {
            has_admin_capability: true,
            programs: ["sudo", "sh", "cp", "chroot", "mount", "umount"].map(String::from).into(),
            cgroup_v2: true,
            controllers: ["cpu", "cpuset", "memory", "pids"].map(String::from).into(),
            kernel_release: "6.12.0".into(),
            kernel_config: Some(kernel::FEATURES.map(|(option, ..)| format!("CONFIG_{option}=m\n")).concat()),
            installed_modules: Some(
                kernel::FEATURES.map(|(_, module, _)| format!("kernel/net/{module}.ko.xz:\n")).concat(),
            ),
            may_load_modules: true,
            has_glibc: true,
            inotify_instances: Some(128),
            inotify_watches: Some(65_536),
            home: "/home/user/.local/state/careen".into(),
            free_bytes: 50 * GIB,
            ..Default::default()
        }
    }

    fn complaints(host: &Host, nodes: usize) -> String {
        let complaints = diagnose(host, nodes).into_iter().filter(|finding| finding.verdict != Verdict::Ok);
        complaints
            .map(|finding| format!("{:?}: {}\n  {}\n", finding.verdict, finding.detail, finding.fix.unwrap()))
            .collect()
    }

    #[test]
    fn stock_limits_suit_three_nodes_but_not_four() {
        assert_eq!(complaints(&healthy(), 3), "");
        assert!(complaints(&healthy(), 4).contains("sudo sysctl fs.inotify.max_user_instances=512"));
    }

    #[test]
    fn machines_that_cannot_work_are_told_why() {
        let mut rhel = healthy();
        rhel.installed_modules = rhel.installed_modules.map(|list| list.replace("nft_compat", "nft_ct"));
        let mut nixos =
            Host { programs_elsewhere: vec![("cp", "/nix/store/a-coreutils/bin/coreutils".into())], ..healthy() };
        nixos.programs.retain(|name| name != "cp");
        let mut hardened = Host { may_load_modules: false, ..healthy() };
        hardened.loaded_modules = kernel::FEATURES.map(|(_, module, _)| module.replace("tun", "")).into();
        let alpine = Host { has_glibc: false, ..healthy() };
        let unknown_disk = Host { home_fitness: Fitness::Unknown(0x0bd0_0bd0), ..healthy() };
        insta::assert_snapshot!(
            [rhel, nixos, hardened, alpine, unknown_disk].map(|host| complaints(&host, 1)).concat()
        );
    }

    #[test]
    fn cgroup_v1_and_a_cache_on_nfs_get_advice() {
        let host = Host { cgroup_v2: false, cache_fitness: Fitness::Unfit("NFS"), ..healthy() };
        let checks = |host| advice(&host).map(|finding| finding.check).collect::<Vec<_>>();
        assert_eq!(complaints(&host, 1), "");
        assert_eq!((checks(host), checks(healthy())), (vec!["cgroups", "cache", "fallback"], vec!["fallback"]));
    }

    #[test]
    fn each_fault_comes_with_its_fix() {
        let mut host = Host { home_fitness: Fitness::Unfit("NFS"), inotify_watches: Some(1024), ..healthy() };
        host.programs.retain(|name| name != "sudo" && name != "mount");
        host.controllers.retain(|name| name != "memory");
        host.kernel_config =
            host.kernel_config.map(|config| config.replace("CONFIG_BRIDGE=m", "CONFIG_BRIDGE_NETFILTER=y"));
        host.installed_modules = None;
        host.loaded_modules =
            kernel::FEATURES.iter().map(|(_, module, _)| (*module).to_owned()).filter(|name| name != "veth").collect();
        insta::assert_snapshot!(complaints(&host, 1));
    }
}

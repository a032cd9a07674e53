//! Whether the machine, its kernel and its programs can carry a node.

use std::path::Path;
use std::time::Duration;

use careen_api::{KubernetesVersion, Release};

use super::Finding;
use crate::cri::Runtime;
use crate::host::{has_systemd, is_in_path, run};
use crate::kubelet::KUBELET_SKEW;
use crate::layout::KUBELET_PORT;
use crate::settings::{ControlPlane, Node};
use crate::systemd;

const LEAST_CPUS: u32 = 2;
const LEAST_MEGABYTES: u64 = 1700;
const OLDEST_KERNEL: [u32; 2] = [5, 4];
const SYSTEM: &str = "SystemVerification";
const CGROUP_V2: &str = "/sys/fs/cgroup/cgroup.controllers";
pub(super) const REFUSES_CGROUP_V1: &str = "this host has cgroups v1, on which this kubelet does not start; migrate to \
    cgroups v2, or set failCgroupV1: false in the KubeletConfiguration and ignore this check";
const LOOKUP_LIMIT: Duration = Duration::from_secs(2);

/// `version` is the control plane's, which a joining node does not know yet.
pub(super) async fn for_node(node: &Node, version: Option<&KubernetesVersion>) -> Vec<Finding> {
    let mut findings = Vec::from_iter(swap());
    let missing = ["losetup", "mount", "cp"].into_iter().filter(|program| !is_in_path(program));
    findings
        .extend(missing.map(|it| Finding::new(format!("FileExisting-{it}"), format!("{it} not found in system path"))));
    let (name, answer, service) =
        tokio::join!(hostname(&node.name), run("kubelet", &["--version"], None), kubelet_service());
    let kubelet = answer.as_deref().ok().and_then(KubernetesVersion::of_kubelet);
    findings.extend(system(kubelet.as_ref()));
    let skewed = match answer {
        Ok(answer) => skew(answer.split_whitespace().last().unwrap_or_default(), version),
        Err(failure) => Some(format!("couldn't get kubelet version: {failure}")),
    };
    let skewed = skewed.map(|problem| Finding::new("KubeletVersion", problem));
    let runtime = runtime_version(node, version.or(kubelet.as_ref())).await;
    findings.extend([name, skewed, service, runtime].into_iter().flatten());
    findings
}

/// What the kubelet of `target` will ask of a host that is a node already.
pub(super) async fn for_upgrade(node: &Node, target: &KubernetesVersion) -> Vec<Finding> {
    let mut findings = Vec::from_iter(runtime_version(node, Some(target)).await);
    if Release::of(target).refuses_cgroup_v1 && !Path::new(CGROUP_V2).exists() {
        findings.push(cgroup_v1(crate::config::kubelet_version().as_ref(), Some(target)));
    }
    findings
}

async fn runtime_version(node: &Node, version: Option<&KubernetesVersion>) -> Option<Finding> {
    let is_old = Release::of(version?).wants_runtime_config
        && Runtime::at(&node.runtime_endpoint).ok()?.lacks_runtime_config().await;
    let problem = "the container runtime lacks the CRI call RuntimeConfig, which a later kubelet will need; containerd \
                   has it from 2.0";
    is_old.then(|| Finding::warning("ContainerRuntimeVersion", problem))
}

/// As in kubeadm, it is the kubelet on the host that makes this fatal, and not the one that will follow an upgrade.
fn cgroup_v1(kubelet: Option<&KubernetesVersion>, next: Option<&KubernetesVersion>) -> Finding {
    let refuses = |version: &&KubernetesVersion| Release::of(version).refuses_cgroup_v1;
    match (kubelet.filter(refuses), next.filter(refuses)) {
        (Some(_), _) => Finding::new(SYSTEM, REFUSES_CGROUP_V1),
        (None, Some(next)) => Finding::warning(
            SYSTEM,
            format!("this host has cgroups v1, on which the kubelet of {next} starts only with failCgroupV1: false"),
        ),
        (None, None) => {
            Finding::warning(SYSTEM, "cgroups v1 support is in maintenance mode, please migrate to cgroups v2")
        }
    }
}

pub(super) async fn for_control_plane(plane: ControlPlane<'_>) -> Vec<Finding> {
    let mut findings = Vec::new();
    #[cfg(target_os = "linux")]
    let cpus = rustix::thread::sched_getaffinity(None).map_or(LEAST_CPUS, |set| set.count());
    #[cfg(not(target_os = "linux"))]
    let cpus = LEAST_CPUS;
    if cpus < LEAST_CPUS {
        let problem = format!("the number of available CPUs {cpus} is less than the required {LEAST_CPUS}");
        findings.push(Finding::new("NumCPU", problem));
    }
    let memory = text("/proc/meminfo");
    let kilobytes = memory.lines().find_map(|line| line.strip_prefix("MemTotal:")?.split_whitespace().next());
    let megabytes = kilobytes.and_then(|number| number.parse::<u64>().ok()).map_or(LEAST_MEGABYTES, |it| it / 1024);
    if megabytes < LEAST_MEGABYTES {
        let problem = format!("the system RAM ({megabytes} MB) is less than the minimum {LEAST_MEGABYTES} MB");
        findings.push(Finding::new("Mem", problem));
    }
    let untested = plane.cluster.kubernetes_version.untested_warning();
    findings.extend(untested.map(|warning| Finding::warning("KubernetesVersion", warning)));
    if has_systemd() && systemd::ctl(&["is-active", "firewalld"]).await.is_ok() {
        let problem =
            format!("firewalld is active, so ports {} and {KUBELET_PORT} must be opened", plane.address.port());
        findings.push(Finding::warning("Firewalld", problem));
    }
    findings
}

fn text(path: &str) -> String {
    std::fs::read_to_string(path).unwrap_or_default()
}

fn swap() -> Option<Finding> {
    let problem = "swap is on, and the kubelet will not start unless its configuration has failSwapOn: false";
    (text("/proc/swaps").lines().count() > 1).then(|| Finding::warning("Swap", problem))
}

fn system(kubelet: Option<&KubernetesVersion>) -> Vec<Finding> {
    let mut findings = Vec::new();
    let release = rustix::system::uname().release().to_string_lossy().into_owned();
    let numbers: Vec<u32> = release.split(['.', '-']).take(2).filter_map(|number| number.parse().ok()).collect();
    if numbers[..] < OLDEST_KERNEL[..] {
        let [major, minor] = OLDEST_KERNEL;
        findings.push(Finding::warning(SYSTEM, format!("kernel release {release} is older than {major}.{minor}")));
    }
    let (needed, enabled): (&[&str], Vec<String>) = if Path::new(CGROUP_V2).exists() {
        let enabled = text(CGROUP_V2).split_whitespace().map(Into::into).collect();
        (&["cpu", "cpuset", "memory", "pids"], enabled)
    } else {
        findings.push(cgroup_v1(kubelet, None));
        let name = |line: &str| line.split_whitespace().next().filter(|_| line.ends_with('1')).map(Into::into);
        let enabled = text("/proc/cgroups").lines().filter_map(name).collect();
        (&["cpu", "cpuacct", "cpuset", "devices", "freezer", "memory", "pids"], enabled)
    };
    let missing: Vec<_> = needed.iter().copied().filter(|name| !enabled.iter().any(|it| it == name)).collect();
    if !missing.is_empty() {
        findings.push(Finding::new(SYSTEM, format!("missing required cgroups: {}", missing.join(" "))));
    }
    findings
}

async fn hostname(name: &str) -> Option<Finding> {
    let lookup = tokio::time::timeout(LOOKUP_LIMIT, tokio::net::lookup_host((name, 0))).await;
    let problem = format!("hostname {name:?} could not be reached");
    (!matches!(lookup, Ok(Ok(_)))).then(|| Finding::warning("Hostname", problem))
}

fn skew(kubelet: &str, control_plane: Option<&KubernetesVersion>) -> Option<String> {
    let Some(minor) = kubelet.strip_prefix("v1.").and_then(|rest| rest.split('.').next()?.parse::<u32>().ok()) else {
        return Some(format!("couldn't get kubelet version: {kubelet:?} is none"));
    };
    let control_plane = control_plane?;
    if minor > control_plane.minor {
        return Some(format!("the kubelet ({kubelet}) may not be newer than the control plane ({control_plane})"));
    }
    (minor + KUBELET_SKEW < control_plane.minor).then(|| {
        format!("the kubelet ({kubelet}) is over {KUBELET_SKEW} releases behind the control plane ({control_plane})")
    })
}

async fn kubelet_service() -> Option<Finding> {
    if !has_systemd() || systemd::ctl(&["is-enabled", "kubelet"]).await.is_ok() {
        return None;
    }
    let problem = match systemd::ctl(&["cat", "kubelet"]).await {
        Ok(_) => "kubelet service is not enabled, please run 'systemctl enable kubelet.service'",
        Err(_) => "kubelet service does not exist",
    };
    Some(Finding::warning("Service-Kubelet", problem))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_kubelet_may_trail_by_three_releases_and_never_lead() {
        let passes = |kubelet| skew(kubelet, Some(&KubernetesVersion::new(1, 34, 0))).is_none();
        assert_eq!(["v1.30.9", "v1.31.0", "v1.34.9", "v1.35.0", "?"].map(passes), [false, true, true, false, false]);
    }

    #[test]
    fn cgroup_v1_is_fatal_only_with_a_kubelet_that_refuses_it() {
        let [old, new] = [34, 35].map(|minor| KubernetesVersion::new(1, minor, 0));
        assert!(cgroup_v1(Some(&new), None).is_fatal && !cgroup_v1(Some(&old), None).is_fatal);
        let ahead = cgroup_v1(Some(&old), Some(&new));
        assert!(!ahead.is_fatal && ahead.problem.contains("failCgroupV1"));
    }
}

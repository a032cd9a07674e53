//! Checks that come before any change. Callers ignore checks by name, so the names are kubeadm's.

mod availability;
mod external_etcd;
mod images;
mod machine;
mod network;

use std::net::IpAddr;
use std::path::Path;
use std::time::Duration;

use careen_api::KubernetesVersion;
use careen_core::{Failure, Reporter, Result};

pub(crate) use self::images::pull_images;
use crate::cri::Runtime;
use crate::plan::{Disk, manifests, non_root};
use crate::settings::{ControlPlane, Node, split_endpoint};

/// A runtime that was started a moment ago gets this long.
const RUNTIME_LIMIT: Duration = Duration::from_secs(5);

#[derive(Debug, PartialEq, Eq)]
struct Finding {
    check: String,
    problem: String,
    is_fatal: bool,
}

impl Finding {
    fn new(check: impl Into<String>, problem: impl ToString) -> Self {
        Self { check: check.into(), problem: problem.to_string(), is_fatal: true }
    }

    fn warning(check: impl Into<String>, problem: impl ToString) -> Self {
        Self { is_fatal: false, ..Self::new(check, problem) }
    }

    /// For the checks that are named after a path.
    fn at(kind: &str, path: &Path, problem: &str) -> Self {
        let path = path.display().to_string();
        Self::new(format!("{kind}-{}", path.replace('/', "-")), format!("{path} {problem}"))
    }
}

/// Whose the files and ports of a node are, if this host has any.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Occupant {
    /// An earlier run of the same command, for the same cluster.
    EarlierRun,
    Unknown,
}

pub fn require_root(ignored: &[String], reporter: &Reporter) -> Result<()> {
    let is_root = rustix::process::geteuid().is_root();
    let finding = (!is_root).then(|| Finding::new("IsPrivilegedUser", "user is not running as root"));
    judge(Vec::from_iter(finding), ignored, reporter)
}

pub(crate) async fn check_init(
    plane: ControlPlane<'_>,
    occupant: Occupant,
    disk: &Disk,
    reporter: &Reporter,
) -> Result<()> {
    let version = Some(&plane.cluster.kubernetes_version);
    let (node, own) = tokio::join!(of_node(plane.node, version, occupant), of_control_plane(plane, occupant, disk));
    let mut findings = own?;
    findings.extend(node?);
    findings.extend(network::forwarding(plane.address.ip()));
    findings.extend(external_etcd::check(plane.cluster).await);
    judge(findings, &plane.node.registration.ignore_preflight_errors, reporter)
}

/// `endpoint` is the `host:port` that a token is for. A worker must not have a `ca_path` yet.
pub(crate) async fn check_join(
    node: &Node,
    endpoint: Option<&str>,
    ca_path: Option<&Path>,
    occupant: Occupant,
    reporter: &Reporter,
) -> Result<()> {
    let mut findings = availability::of_joining_node(ca_path, occupant);
    findings.extend(of_node(node, None, occupant).await?);
    if let Some((host, _)) = endpoint.filter(|_| !is_local_node()).map(split_endpoint) {
        findings.extend(network::proxied_host(host, &node.host.proxy_variables));
        findings.extend(host.parse::<IpAddr>().ok().and_then(network::forwarding));
    }
    judge(findings, &node.registration.ignore_preflight_errors, reporter)
}

/// An external etcd cannot be checked while its client certificate is still to be downloaded.
pub(crate) async fn check_joining_control_plane(
    plane: ControlPlane<'_>,
    downloads_certificates: bool,
    occupant: Occupant,
    disk: &Disk,
    reporter: &Reporter,
) -> Result<()> {
    let mut findings = of_control_plane(plane, occupant, disk).await?;
    if !downloads_certificates {
        findings.extend(external_etcd::check(plane.cluster).await);
    }
    judge(findings, &plane.node.registration.ignore_preflight_errors, reporter)
}

pub(crate) async fn check_upgrade(
    node: &Node,
    target: &KubernetesVersion,
    unready_control_planes: &[&str],
    reporter: &Reporter,
) -> Result<()> {
    let mut findings = if is_local_node() { Vec::new() } else { machine::for_upgrade(node, target).await };
    let problem = format!("there are NotReady control-planes in the cluster: {}", unready_control_planes.join(", "));
    findings.extend((!unready_control_planes.is_empty()).then(|| Finding::new("ControlPlaneNodesReady", problem)));
    judge(findings, &node.registration.ignore_preflight_errors, reporter)
}

pub(crate) async fn check_restore(node: &Node, reporter: &Reporter) -> Result<()> {
    let mut findings = of_node(node, None, Occupant::EarlierRun).await?;
    // No check can be ignored here, and the backup's kubelet may be set to allow it.
    findings.iter_mut().for_each(|finding| finding.is_fatal &= finding.problem != machine::REFUSES_CGROUP_V1);
    judge(findings, &[], reporter)
}

async fn of_node(node: &Node, version: Option<&KubernetesVersion>, occupant: Occupant) -> Result<Vec<Finding>> {
    let runtime = Runtime::at(&node.runtime_endpoint)?;
    let machine = async { if is_local_node() { Vec::new() } else { machine::for_node(node, version).await } };
    let (ready, machine) = tokio::join!(runtime.wait_until_ready(RUNTIME_LIMIT), machine);
    let mut findings = Vec::from_iter(ready.err().map(|failure| Finding::new("CRI", failure)));
    findings.extend(machine);
    findings.extend(availability::of_kubelet(occupant));
    Ok(findings)
}

async fn of_control_plane(plane: ControlPlane<'_>, occupant: Occupant, disk: &Disk) -> Result<Vec<Finding>> {
    let mut findings = Vec::new();
    if !is_local_node() {
        findings.extend(machine::for_control_plane(plane).await);
        findings.extend(network::proxied_cluster(plane));
    }
    findings.extend(availability::of_control_plane(plane, occupant, disk));
    findings.extend(manifests::out_of_reach(plane, disk)?.iter().map(|it| Finding::new(non_root::ACCESS_CHECK, it)));
    Ok(findings)
}

/// careen built such a node and configured it to fit, so its size, swap, programs and name need no check.
pub fn is_local_node() -> bool {
    careen_supervisor::Client::find().is_some_and(|supervisor| supervisor.is_process_one())
}

/// Ignored findings become warnings, and the fatal ones that remain one failure.
fn judge(findings: Vec<Finding>, ignored: &[String], reporter: &Reporter) -> Result<()> {
    let (mut errors, mut is_occupied) = (String::new(), false);
    for Finding { check, problem, is_fatal } in findings {
        let covers = |name: &String| name.eq_ignore_ascii_case("all") || name.eq_ignore_ascii_case(&check);
        if is_fatal && !ignored.iter().any(covers) {
            errors.push_str(&format!("\n\t[ERROR {check}]: {problem}"));
            is_occupied |= check.starts_with("FileAvailable");
        } else {
            let message = format!("[WARNING {check}]: {problem}");
            reporter.emit(careen_core::Event::Warning { step: String::new(), message, check: Some(check) });
        }
    }
    if errors.is_empty() {
        return Ok(());
    }
    let hint = if is_occupied {
        "this host is a node already, of another cluster or with other settings; `reset` frees it"
    } else {
        "to go on despite a check, name it in --ignore-preflight-errors"
    };
    Err(Failure::new(format!("[preflight] Some fatal errors occurred:{errors}")).hint(hint).preflight())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_finding_is_fatal_unless_it_is_a_warning_or_ignored_in_any_case() {
        let outcome = |ignored: &str| {
            let findings =
                vec![Finding::at("DirAvailable", Path::new("/a/b"), "is full"), Finding::warning("Swap", "")];
            judge(findings, &[ignored.into()], &Reporter::silent()).map_err(|failure| failure.to_string())
        };
        let message = "[preflight] Some fatal errors occurred:\n\t[ERROR DirAvailable--a-b]: /a/b is full";
        assert_eq!(outcome("Mem"), Err(message.into()));
        assert_eq!(outcome("diravailable--a-b"), Ok(()));
        assert_eq!(outcome("all"), Ok(()));
    }
}

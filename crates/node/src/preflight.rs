//! Checks that come before any change. Callers ignore checks by name, so the names are kubeadm's.

use std::io::ErrorKind;
use std::net::{Ipv4Addr, Ipv6Addr, TcpListener};
use std::path::Path;
use std::time::Duration;

use careen_api::kubeadm::PullPolicy;
use careen_runtime::{Context, Failure, Reporter, Result};
use futures::{StreamExt, stream};

use crate::cri::Runtime;
use crate::layout::{
    CONTROLLER_MANAGER_PORT, Component, ETCD_CLIENT_PORT, ETCD_PEER_PORT, KUBELET_CONFIG, KUBELET_PORT, SCHEDULER_PORT,
};
use crate::plan::{Disk, images};
use crate::settings::{ControlPlane, Node};

/// A runtime that was started a moment ago gets this long.
const RUNTIME_LIMIT: Duration = Duration::from_secs(5);

struct Finding {
    check: String,
    problem: String,
}

impl Finding {
    fn new(check: impl Into<String>, problem: impl ToString) -> Self {
        Self { check: check.into(), problem: problem.to_string() }
    }
}

/// What every node needs.
pub(crate) async fn check_node(node: &Node, disk: &Disk, reporter: &Reporter) -> Result<()> {
    if !rustix::process::geteuid().is_root() {
        judge(vec![Finding::new("IsPrivilegedUser", "user is not running as root")], node, reporter)?;
    }
    let runtime = Runtime::at(&node.runtime_endpoint)?.wait_until_ready(RUNTIME_LIMIT).await;
    let mut findings = Vec::from_iter(runtime.err().map(|failure| Finding::new("CRI", failure)));
    findings.extend(taken_port(KUBELET_PORT, Path::new(KUBELET_CONFIG), disk));
    judge(findings, node, reporter)
}

pub(crate) async fn check_control_plane(plane: ControlPlane<'_>, disk: &Disk, reporter: &Reporter) -> Result<()> {
    let mut ports = vec![
        (plane.address.port(), Component::ApiServer),
        (SCHEDULER_PORT, Component::Scheduler),
        (CONTROLLER_MANAGER_PORT, Component::ControllerManager),
    ];
    let mut findings = Vec::new();
    if let Some(etcd) = &plane.cluster.etcd.local {
        ports.extend([(ETCD_CLIENT_PORT, Component::Etcd), (ETCD_PEER_PORT, Component::Etcd)]);
        // With its CA, the data is that of an earlier run. Without, it is another cluster's.
        if disk.exists(&etcd.data_dir.join("member")) && !disk.exists(&plane.pki("etcd/ca.crt")) {
            let folder = etcd.data_dir.display().to_string();
            let check = format!("DirAvailable-{}", folder.replace('/', "-"));
            findings.push(Finding::new(check, format!("{folder} is not empty")));
        }
    }
    findings.extend(ports.iter().filter_map(|(port, owner)| taken_port(*port, &owner.manifest(), disk)));
    let out_of_reach = crate::plan::manifests::out_of_reach(plane, disk)?;
    findings.extend(out_of_reach.iter().map(|problem| Finding::new(crate::plan::non_root::ACCESS_CHECK, problem)));
    judge(findings, plane.node, reporter)?;
    pull_images(plane, reporter).await
}

/// Once the file that starts its component exists, a port is that component's, from an earlier run.
fn taken_port(port: u16, started_by: &Path, disk: &Disk) -> Option<Finding> {
    let in_use = |bound: std::io::Result<TcpListener>| bound.is_err_and(|error| error.kind() == ErrorKind::AddrInUse);
    let taken = !disk.exists(started_by)
        && (in_use(TcpListener::bind((Ipv4Addr::UNSPECIFIED, port)))
            || in_use(TcpListener::bind((Ipv6Addr::UNSPECIFIED, port))));
    taken.then(|| Finding::new(format!("Port-{port}"), format!("Port {port} is in use")))
}

async fn pull_images(plane: ControlPlane<'_>, reporter: &Reporter) -> Result<()> {
    reporter.detail("[preflight] Pulling images required for setting up a Kubernetes cluster");
    reporter.detail("[preflight] This might take a minute or two, depending on the speed of your internet connection");
    let registration = &plane.node.registration;
    if registration.image_pull_policy == PullPolicy::Never {
        return Ok(());
    }
    let (runtime, images) = (Runtime::at(&plane.node.runtime_endpoint)?, images::all(plane.cluster));
    let ensure = async |image: &String| {
        if registration.image_pull_policy == PullPolicy::IfNotPresent && runtime.has_image(image).await == Ok(true) {
            return Ok(());
        }
        let name = image.replace('/', "-");
        let pull = reporter.step(&name, format!("Pull {image}"), |_| runtime.pull(image));
        pull.await.with_context(|| format!("failed to pull image {image}"))
    };
    let at_once = if registration.image_pull_serial { 1 } else { images.len() };
    let outcomes: Vec<Result<()>> = stream::iter(&images).map(ensure).buffered(at_once).collect().await;
    let findings = outcomes.into_iter().filter_map(Result::err).map(|failure| Finding::new("ImagePull", failure));
    judge(findings.collect(), plane.node, reporter)
}

/// Ignored findings become warnings, and the others one failure.
fn judge(findings: Vec<Finding>, node: &Node, reporter: &Reporter) -> Result<()> {
    let mut errors = String::new();
    for Finding { check, problem } in findings {
        let covers = |name: &String| name.eq_ignore_ascii_case("all") || name.eq_ignore_ascii_case(&check);
        if node.registration.ignore_preflight_errors.iter().any(covers) {
            reporter.warn(format!("[WARNING {check}]: {problem}"));
        } else {
            errors.push_str(&format!("\n\t[ERROR {check}]: {problem}"));
        }
    }
    if errors.is_empty() {
        return Ok(());
    }
    Err(Failure::new(format!("[preflight] Some fatal errors occurred:{errors}"))
        .hint("to go on despite a check, name it in --ignore-preflight-errors"))
}

#[cfg(test)]
mod tests {
    use careen_api::kubeadm::{NodeRegistration, Timeouts};

    use super::*;
    use crate::host::Host;

    #[test]
    fn a_taken_port_fails_unless_it_is_ours_or_ignored() {
        let (folder, listener) = (tempfile::tempdir().unwrap(), TcpListener::bind("127.0.0.1:0").unwrap());
        let (disk, port) = (Disk::at(folder.path()), listener.local_addr().unwrap().port());
        let outcome = |ignored: &str| {
            let registration = NodeRegistration { ignore_preflight_errors: vec![ignored.into()], ..Default::default() };
            let node = Node::new(registration, Timeouts::default(), Vec::new(), Host::default()).unwrap();
            judge(Vec::from_iter(taken_port(port, Path::new("/manifest"), &disk)), &node, &Reporter::silent())
        };
        assert!(outcome("Swap").unwrap_err().to_string().contains(&format!("[ERROR Port-{port}]")));
        assert_eq!(outcome(&format!("port-{port}")), Ok(()));
        assert_eq!(outcome("all"), Ok(()));
        std::fs::write(folder.path().join("manifest"), "").unwrap();
        assert_eq!(outcome("Swap"), Ok(()));
    }
}

//! Waiting for the kubelet and the control plane on this host to answer.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::Path;
use std::time::{Duration, Instant};

use careen_api::{Gate, yaml};
use careen_core::{Check, Context, Failure, Reporter, Result, Wait};
use careen_kube::{RetryingClient, config_from_file, config_trusting_anyone, connect, explain, get_text};
use futures::future::try_join_all;
use itertools::Itertools;
use serde_json::Value;

use crate::etcd::LocalMember;
use crate::installed::Installed;
use crate::layout::{CONTROLLER_MANAGER_PORT, Component, KUBELET_CONFIG, KUBELET_HEALTH_PORT, SCHEDULER_PORT};
use crate::plan::Disk;
use crate::plan::kubeconfigs::User;
use crate::pod_file::PodFile;
use crate::replacement;
use crate::settings::{ControlPlane, Node, join_endpoint};

/// All but the two start-up tasks that begin with a pause, and that an administrator's requests do not need.
const NEARLY_LIVE: &str = "/livez?exclude=poststarthook/rbac/bootstrap-roles\
                           &exclude=poststarthook/scheduling/bootstrap-system-priority-classes";
const ATTEMPT_LIMIT: Duration = Duration::from_secs(10);

/// The kubelet's configuration as it is on this host, patches included.
pub(crate) fn kubelet_config(disk: &Disk) -> Result<Value> {
    Ok(yaml::from_str(&disk.require(Path::new(KUBELET_CONFIG))?)?)
}

pub(crate) async fn wait_for_kubelet(node: &Node, disk: &Disk, reporter: &Reporter) -> Result<()> {
    let config = kubelet_config(disk)?;
    let port = config["healthzPort"].as_u64().and_then(|port| port.try_into().ok()).unwrap_or(KUBELET_HEALTH_PORT);
    if port == 0 {
        reporter.detail("[kubelet-check] Skipping the kubelet health check because the healthz port is set to 0");
        return Ok(());
    }
    let server = format!("http://{}", dialable(config["healthzBindAddress"].as_str().unwrap_or("127.0.0.1"), port));
    let limit = node.timeouts.kubelet_health_check;
    reporter.detail(format!(
        "[kubelet-check] Waiting for a healthy kubelet at {server}/healthz. This can take up to {limit}"
    ));
    let probe = Probe { name: "kubelet", config: config_trusting_anyone(&server)?, server, path: "/healthz" };
    let took = probe.wait(limit.0, reporter).await?;
    reporter.detail(format!("[kubelet-check] The kubelet is healthy after {took:?}"));
    Ok(())
}

pub(crate) async fn wait_for_control_plane(plane: ControlPlane<'_>, disk: &Disk, reporter: &Reporter) -> Result<()> {
    let limit = plane.node.timeouts.control_plane_component_health_check;
    reporter.detail(format!(
        "[control-plane-check] Waiting for healthy control plane components. This can take up to {limit}"
    ));
    replacement::wait(&plane.node.runtime_endpoint, reporter).await?;
    let mut probes = vec![api_server_probe(plane.address, "/livez", disk).await?];
    if Gate::WaitForAllComponents.is_on(plane.cluster) {
        probes.extend(local_probe(disk, Component::ControllerManager)?);
        probes.extend(local_probe(disk, Component::Scheduler)?);
    }
    for Probe { name, server, path, .. } in &probes {
        reporter.detail(format!("[control-plane-check] Checking {name} at {server}{path}"));
    }
    let wait = async |probe: &Probe| {
        let took = probe.wait(limit.0, reporter).await?;
        reporter.detail(format!("[control-plane-check] {} is healthy after {took:?}", probe.name));
        Ok(())
    };
    try_join_all(probes.iter().map(wait)).await.map(drop)
}

/// One that has served before must be ready, not only alive: etcd must have its quorum.
pub(crate) async fn wait_for_component(component: Component, installed: &Installed, reporter: &Reporter) -> Result<()> {
    let (disk, limit) = (Disk::at("/"), installed.node.timeouts.control_plane_component_health_check.0);
    let probe = match component {
        Component::Etcd => {
            let Some(member) = LocalMember::find()? else { return Ok(()) };
            // Anew each time: a channel backs off after a refusal.
            let ask = async || Ok(Check::retrying(member.connect(&member.client_urls[..1])?.members().await));
            return Wait::new("this node's etcd member", limit).poll(ask).await.map(drop);
        }
        Component::ApiServer => Some(api_server_probe(installed.require_control_plane()?, "/readyz", &disk).await?),
        _ => local_probe(&disk, component)?,
    };
    match probe {
        Some(probe) => probe.wait(limit, reporter).await.map(drop),
        None => Ok(()),
    }
}

/// With or without a quorum.
pub(crate) async fn etcd_answers() -> bool {
    let Ok(Some(member)) = LocalMember::find() else { return false };
    let Ok(etcd) = member.connect(&member.client_urls[..1]) else { return false };
    etcd.version().await.is_ok()
}

/// Points `config` at this host's API server, and waits until that takes requests, healthy or not.
pub(crate) async fn wait_for_first_answer(
    config: &mut kube::Config,
    plane: ControlPlane<'_>,
    disk: &Disk,
) -> Result<()> {
    let server = aim_at_local_server(config, plane.address, disk)?;
    let probe = Probe { name: Component::ApiServer.name(), config: config.clone(), server, path: NEARLY_LIVE };
    let timeouts = &plane.node.timeouts;
    let limit = timeouts.kubelet_health_check.0.saturating_add(timeouts.control_plane_component_health_check.0);
    probe.wait(limit, &Reporter::silent()).await.map(drop)
}

/// Points `config` at this host's API server, as its manifest has it, and returns that URL.
pub(crate) fn aim_at_local_server(config: &mut kube::Config, address: SocketAddr, disk: &Disk) -> Result<String> {
    let command = PodFile::of(Component::ApiServer, disk)?.unwrap_or_default();
    let host = command.flag("advertise-address").map_or_else(|| address.ip().to_string(), Into::into);
    let server = format!("https://{}", dialable(&host, command.port().unwrap_or(address.port())));
    config.cluster_url = server.parse()?;
    // Every API server's certificate has this name, whatever address a patch gave it.
    config.tls_server_name = Some("kubernetes".into());
    Ok(server)
}

/// The administrator's client for this host's own API server.
pub(crate) async fn local_client(node: &Node, address: SocketAddr, disk: &Disk) -> Result<RetryingClient> {
    let mut config = config_from_file(&User::Admin.kubeconfig()).await?;
    aim_at_local_server(&mut config, address, disk)?;
    RetryingClient::new(config, node.timeouts.kubernetes_api_call.0)
}

/// Any certified user may ask, also where anonymous requests are turned off.
async fn api_server_probe(address: SocketAddr, path: &'static str, disk: &Disk) -> Result<Probe> {
    let mut config = config_from_file(&User::Admin.kubeconfig()).await?;
    let server = aim_at_local_server(&mut config, address, disk)?;
    Ok(Probe { name: Component::ApiServer.name(), config, server, path })
}

/// `None` for a component whose phase was skipped. These two serve with certificates that they sign themselves.
fn local_probe(disk: &Disk, component: Component) -> Result<Option<Probe>> {
    let (port, path) = if component == Component::Scheduler {
        (SCHEDULER_PORT, "/livez")
    } else {
        (CONTROLLER_MANAGER_PORT, "/healthz")
    };
    let Some(command) = PodFile::of(component, disk)? else { return Ok(None) };
    let endpoint = dialable(command.flag("bind-address").unwrap_or("127.0.0.1"), command.port().unwrap_or(port));
    let server = format!("https://{endpoint}");
    Ok(Some(Probe { name: component.name(), config: config_trusting_anyone(&server)?, server, path }))
}

fn dialable(host: &str, port: u16) -> String {
    match host.parse() {
        Ok(IpAddr::V4(Ipv4Addr::UNSPECIFIED)) => join_endpoint("127.0.0.1", port),
        Ok(IpAddr::V6(Ipv6Addr::UNSPECIFIED)) => join_endpoint("::1", port),
        _ => join_endpoint(host, port),
    }
}

struct Probe {
    name: &'static str,
    config: kube::Config,
    server: String,
    path: &'static str,
}

impl Probe {
    async fn wait(&self, limit: Duration, reporter: &Reporter) -> Result<Duration> {
        let (client, start) = (connect(self.config.clone())?, Instant::now());
        let ask = async || {
            let answer = tokio::time::timeout(ATTEMPT_LIMIT, get_text(&client, self.path)).await;
            Ok(Check::retrying(answer.context("no answer").and_then(|answer| answer.map_err(failed_checks))))
        };
        let wait = Wait::new(format!("{} at {}{}", self.name, self.server, self.path), limit);
        reporter.step(self.name, format!("Wait for {}", self.name), |_| wait.poll(ask)).await?;
        Ok(start.elapsed())
    }
}

/// A health endpoint lists dozens of checks that pass.
fn failed_checks(error: kube::Error) -> Failure {
    let mut failure = explain(error);
    for cause in &mut failure.chain {
        *cause = cause.lines().filter(|line| !line.starts_with("[+]")).join("\n");
    }
    failure
}

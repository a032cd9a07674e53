//! Holds CoreDNS back until kube-proxy has routed the API's Service.
//!
//! A CoreDNS that starts first loses its first connection, backs off, and misses a readiness probe that comes
//! only every ten seconds. Starting a moment later, it serves much sooner.

use std::time::Duration;

use careen_api::kubeadm::ClusterConfiguration;
use careen_core::{Check, Reporter, Result, Wait};
use serde_json::Value;
use tokio::net::TcpStream;
use tokio::time::timeout;

use crate::settings::api_service_address;

const CNI_CONFIGURATION: &str = "/etc/cni/net.d";
const LIMIT: Duration = Duration::from_secs(10);
/// A connection made before the route exists stays lost, so each try is a new one.
const ATTEMPT_LIMIT: Duration = Duration::from_millis(200);

pub(super) fn has_pod_network() -> bool {
    std::fs::read_dir(CNI_CONFIGURATION).is_ok_and(|mut files| files.next().is_some())
}

/// This only saves time, so running out of it is no failure.
pub(super) async fn wait_if_needed(cluster: &ClusterConfiguration, coredns: &Value, reporter: &Reporter) -> Result<()> {
    // Without a pod network CoreDNS cannot start anyway.
    let mut variables = coredns["spec"]["template"]["spec"]["containers"][0]["env"].as_array().into_iter().flatten();
    if !has_pod_network() || variables.any(|variable| variable["name"] == "KUBERNETES_SERVICE_HOST") {
        return Ok(());
    }
    let service = (api_service_address(cluster)?, 443);
    let routed = async || match timeout(ATTEMPT_LIMIT, TcpStream::connect(service)).await {
        Ok(outcome) => Ok(Check::retrying(outcome)),
        Err(_) => Ok(Check::Pending("no answer".into())),
    };
    let step = reporter.start("service-routes", "Wait for kube-proxy to route Services");
    let _ = Wait::new("kube-proxy", LIMIT).poll(routed).await;
    step.finish();
    Ok(())
}

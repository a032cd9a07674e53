//! Whether a cluster that has been changed still does its work, as seen from this node.

use std::net::IpAddr;
use std::time::Duration;

use careen_api::kubeadm::ClusterConfiguration;
use careen_core::{Check, Reporter, Result, Wait};
use careen_kube::{RetryingClient, manifest};
use serde_json::Value;

use crate::cri::{Runtime, newest_pod};
use crate::health;
use crate::installed::Installed;
use crate::layout::Component;
use crate::plan::Disk;
use crate::pod_file::PodFile;
use crate::probe::{DnsCheck, probe_this_node};
use crate::settings::{Node, dns_service_address};

const JOBS: &str = "/apis/batch/v1/namespaces/kube-system/jobs";
pub(crate) const PODS: &str = "/api/v1/namespaces/kube-system/pods";

/// Cluster DNS resolves the API's Service, and that accepts a connection.
pub(crate) async fn services_work(cluster: &ClusterConfiguration, limit: Duration) -> Result<()> {
    services_work_by(dns_service_address(cluster)?, cluster, limit).await
}

/// The same, with this DNS server.
pub(crate) async fn services_work_by(server: IpAddr, cluster: &ClusterConfiguration, limit: Duration) -> Result<()> {
    probe_this_node(Some(DnsCheck { server, domain: cluster.networking.dns_domain.clone() }), limit).await
}

/// The controller manager makes a pod, the scheduler places it and this control plane's kubelet runs it. Its image is
/// the scheduler's, which the node is sure to have.
pub(crate) async fn a_job_runs(
    node: &Node,
    client: &RetryingClient,
    on_pod_network: bool,
    step: &Reporter,
) -> Result<()> {
    let Some(scheduler) = PodFile::of(Component::Scheduler, &Disk::at("/"))? else { return Ok(()) };
    let limit = node.timeouts.control_plane_component_health_check.0;
    let job = trial_job(node.registered_name(), scheduler.image(), on_pod_network, limit)?;
    let created: Value = client.create(JOBS, &job).await?;
    let name = created["metadata"]["name"].as_str().unwrap_or_default();
    // The Job's own status follows two seconds later, and shows nothing more.
    let has_run = async || Ok(trial_outcome(&client.get(&format!("{PODS}?labelSelector=job-name%3D{name}")).await?));
    let wait = Wait::new("a trial Job", limit);
    step.step("job", "Run a trial Job", |_| wait.poll(has_run)).await?;
    client.delete(&format!("{JOBS}/{name}?propagationPolicy=Background")).await
}

fn trial_outcome(list: &Value) -> Check<()> {
    let has_succeeded = |pod: &Value| pod["status"]["containerStatuses"][0]["state"]["terminated"]["exitCode"] == 0;
    match list["items"].as_array().map_or(&[][..], Vec::as_slice) {
        [] => Check::Pending("the controller manager has made no pod for it".into()),
        pods => Check::when(
            pods.iter().any(has_succeeded),
            "its pod has not run; `kubectl -n kube-system describe pods -l job-name` says why",
        ),
    }
}

/// A kubelet of another minor takes each static pod for a new one, and replaces it once it runs pods at all. Until the
/// old containers are gone they answer for the new.
pub(crate) async fn components_are_healthy(installed: &Installed) -> Result<()> {
    let runtime = Runtime::at(&installed.node.runtime_endpoint)?;
    for component in Component::ALL.into_iter().filter(|it| it.manifest().exists()) {
        let is_replaced = async || {
            let containers = runtime.system_containers().await?;
            let newest = newest_pod(component, &containers);
            let is_alone = containers.iter().all(|it| !it.runs(component) || Some(it.pod_uid()) == newest);
            Ok(Check::when(is_alone, "the old one still runs"))
        };
        let limit = installed.node.timeouts.upgrade_manifests.0;
        Wait::new(format!("the kubelet to replace {}", component.name()), limit).poll(is_replaced).await?;
        health::wait_for_component(component, installed, &Reporter::silent()).await?;
    }
    Ok(())
}

fn trial_job(node: &str, image: &str, on_pod_network: bool, limit: Duration) -> Result<Value> {
    let (deadline, host_network) = (limit.as_secs().max(1), !on_pod_network);
    manifest!("trial-job.yaml", deadline = deadline, host_network = host_network, node = node, image = image)
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::batch::v1::Job;
    use serde_json::json;

    use super::*;

    #[test]
    fn the_trial_passes_only_once_a_container_has_ended_well() {
        let passes = |states: &[Value]| {
            let pods =
                Vec::from_iter(states.iter().map(|it| json!({"status": {"containerStatuses": [{"state": it}]}})));
            matches!(trial_outcome(&json!({"items": pods})), Check::Ready(()))
        };
        let ended = |code| json!({"terminated": {"exitCode": code}});
        assert!(!passes(&[]) && !passes(&[json!({"running": {}})]) && !passes(&[ended(1)]));
        assert!(passes(&[ended(0)]) && passes(&[ended(1), ended(0)]));
    }

    #[test]
    fn the_trial_job_has_only_fields_that_a_job_has() {
        let job = trial_job("a", "scheduler:1", true, Duration::ZERO).unwrap();
        let typed: Job = serde_json::from_value(job.clone()).unwrap();
        assert_eq!(serde_json::to_value(typed).unwrap(), job);
        assert_eq!(job["spec"]["template"]["spec"]["containers"][0]["command"][1], "--version");
    }
}

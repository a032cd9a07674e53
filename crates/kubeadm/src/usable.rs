//! Whether a cluster that has been changed still does its work, as seen from this node.

use std::net::IpAddr;
use std::time::Duration;

use careen_api::kubeadm::ClusterConfiguration;
use careen_core::{Check, Reporter, Result, Wait};
use careen_kube::RetryingClient;
use serde_json::{Value, json};

use crate::layout::Component;
use crate::plan::Disk;
use crate::pod_file::PodFile;
use crate::probe::{DnsCheck, probe_this_node};
use crate::settings::{Node, dns_service_address};

const JOBS: &str = "/apis/batch/v1/namespaces/kube-system/jobs";

/// Cluster DNS resolves the API's Service, and that accepts a connection.
pub(crate) async fn services_work(cluster: &ClusterConfiguration, limit: Duration) -> Result<()> {
    let server: IpAddr = dns_service_address(cluster)?;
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
    let here = json!({"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node.registered_name()]}]});
    let pod = json!({
        "restartPolicy": "Never",
        "hostNetwork": !on_pod_network,
        "automountServiceAccountToken": false,
        "priorityClassName": "system-cluster-critical",
        "tolerations": [{"operator": "Exists"}],
        "affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [here]}}},
        "securityContext": {"runAsUser": 65534, "runAsNonRoot": true},
        "containers": [{"name": "check", "image": scheduler.image(), "command": ["kube-scheduler", "--version"]}],
    });
    // It removes itself, even if this process is killed.
    let spec = json!({"activeDeadlineSeconds": limit.as_secs().max(1), "ttlSecondsAfterFinished": 30, "template": {"spec": pod}});
    let job =
        json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"generateName": "careen-check-"}, "spec": spec});
    let created: Value = client.create(JOBS, &job).await?;
    let path = format!("{JOBS}/{}", created["metadata"]["name"].as_str().unwrap_or_default());
    let has_run = async || {
        Ok(match &client.get(&path).await?["status"] {
            status if status["succeeded"] == 1 => Check::Ready(()),
            status if status["startTime"].is_null() => {
                Check::Pending("the controller manager has not started it".into())
            }
            _ => Check::Pending(
                "its pod has not run; `kubectl -n kube-system describe pods -l job-name` says why".into(),
            ),
        })
    };
    let wait = Wait::new("a trial Job", limit);
    step.step("job", "Run a trial Job", |_| wait.poll(has_run)).await?;
    client.delete(&format!("{path}?propagationPolicy=Background")).await
}

//! This host's Node object.

use std::time::Duration;

use careen_api::Gate;
use careen_api::kubeadm::{ClusterConfiguration, Taint};
use careen_core::{Check, Reporter, Result, Wait};
use careen_kube::RetryingClient;
use k8s_openapi::api::core::v1::Node as NodeObject;
use kube::Api;
use serde_json::{Value, json};

use crate::plan::bracketed;
use crate::settings::Node;

pub const CONTROL_PLANE_LABELS: [&str; 2] =
    ["node-role.kubernetes.io/control-plane", "node.kubernetes.io/exclude-from-external-load-balancers"];

pub(crate) fn path(node: &Node) -> String {
    format!("/api/v1/nodes/{}", node.registered_name())
}

pub(crate) fn is_ready(object: &Value) -> bool {
    let mut conditions = object["status"]["conditions"].as_array().into_iter().flatten();
    conditions.any(|condition| condition["type"] == "Ready" && condition["status"] == "True")
}

pub(crate) async fn wait(node: &Node, client: &RetryingClient, limit: Duration, reporter: &Reporter) -> Result<()> {
    let name = node.registered_name();
    let registered = |node: Option<&NodeObject>| Ok(Check::when(node.is_some(), "the kubelet has not registered it"));
    let wait = Wait::new(format!("the Node {name}"), limit);
    let watch = wait.watch_one(Api::all(client.kube()), name, registered);
    reporter.step("node", "Wait for the Node to register", |_| watch).await
}

/// Before Kubernetes 1.34, kubeadm finds a node's runtime again through an annotation.
pub(crate) async fn record_runtime(
    node: &Node,
    cluster: &ClusterConfiguration,
    client: &RetryingClient,
    reporter: &Reporter,
) -> Result<()> {
    if Gate::NodeLocalCriSocket.is_on(cluster) {
        return Ok(());
    }
    wait(node, client, node.timeouts.kubernetes_api_call.0, reporter).await?;
    let annotations = json!({"kubeadm.alpha.kubernetes.io/cri-socket": node.runtime_endpoint});
    client.update(&path(node), |_| json!({"metadata": {"annotations": annotations}})).await.map(drop)
}

pub(crate) async fn mark_control_plane(node: &Node, client: &RetryingClient, reporter: &Reporter) -> Result<()> {
    let marking = format!("[mark-control-plane] Marking the node {} as control-plane", node.registered_name());
    let taints = node.control_plane_taints();
    reporter.detail(format!("{marking} by adding the labels: {}", bracketed(CONTROL_PLANE_LABELS)));
    if !taints.is_empty() {
        reporter.detail(format!("{marking} by adding the taints {}", bracketed(&taints)));
    }
    wait(node, client, node.timeouts.kubernetes_api_call.0, reporter).await?;
    client.update(&path(node), |object| control_plane_patch(object, &taints)).await.map(drop)
}

fn control_plane_patch(object: &Value, taints: &[Taint]) -> Value {
    let mut all: Vec<Value> = taints.iter().map(|taint| json!(taint)).collect();
    for present in object["spec"]["taints"].as_array().into_iter().flatten() {
        if !all.iter().any(|taint| taint["key"] == present["key"] && taint["effect"] == present["effect"]) {
            all.push(present.clone());
        }
    }
    let labels: serde_json::Map<_, _> =
        CONTROL_PLANE_LABELS.map(|label| (label.into(), "".into())).into_iter().collect();
    json!({"metadata": {"labels": labels}, "spec": {"taints": all}})
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn marking_keeps_other_taints_and_adds_its_own_once() {
        let not_ready = json!({"key": "node.kubernetes.io/not-ready", "effect": "NoSchedule"});
        let marked = control_plane_patch(&json!({"spec": {"taints": [not_ready]}}), &[Taint::control_plane()]);
        assert_eq!(marked["spec"]["taints"], json!([Taint::control_plane(), not_ready]));
        assert_eq!(control_plane_patch(&marked, &[Taint::control_plane()]), marked);
    }
}

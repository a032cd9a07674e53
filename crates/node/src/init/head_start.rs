//! Starts the first kube-proxy and CoreDNS pods while the controller manager is still starting.
//!
//! They are what the controllers would have made seconds later, and the controllers take them
//! over as their own. This only saves time: if it fails or comes too late, they make the pods as usual.

use std::time::Duration;

use careen_runtime::kubernetes::unless_status;
use careen_runtime::{Check, Context, Reporter, Result, Wait};
use k8s_openapi::api::apps::v1::{DaemonSet, Deployment, ReplicaSet};
use k8s_openapi::api::core::v1::{ConfigMap, Pod, PodTemplateSpec};
use kube::api::PostParams;
use kube::{Api, Client, Resource, ResourceExt};
use serde_json::{Value, json};

const NAMESPACE: &str = "kube-system";
const LIMIT: Duration = Duration::from_secs(10);
/// Any value will do: a Deployment knows its ReplicaSet by the rest of the template.
const TEMPLATE_HASH: &str = "first";

pub(super) fn report(outcome: Result<()>, step: &Reporter) {
    if let Err(failure) = outcome {
        step.detail(format!("[addons] Leaving the first pod to the controller manager: {failure}"));
    }
}

/// No pod starts without it.
async fn publish_authority(client: &Client, pem: &str) -> Result<()> {
    let map = serde_json::from_value(json!({"metadata": {"name": "kube-root-ca.crt"}, "data": {"ca.crt": pem}}))?;
    let maps = Api::<ConfigMap>::namespaced(client.clone(), NAMESPACE);
    Ok(unless_status(409, maps.create(&PostParams::default(), &map).await)?)
}

pub(super) async fn start_kube_proxy(client: &Client, node: &str, authority: &str) -> Result<()> {
    publish_authority(client, authority).await?;
    let set = Api::<DaemonSet>::namespaced(client.clone(), NAMESPACE).get("kube-proxy").await?;
    let mut template = set.spec.clone().unwrap_or_default().template;
    if set.status.as_ref().is_some_and(|status| status.observed_generation.is_some()) || !runs_anywhere(&template) {
        return Ok(());
    }
    // With this label, a DaemonSet takes a pod to be up to date.
    label(&mut template, "pod-template-generation", &set.metadata.generation.unwrap_or(1).to_string());
    create_pod(client, &set, template, node).await
}

pub(super) async fn start_coredns(client: &Client, node: &str) -> Result<()> {
    let deployment = Api::<Deployment>::namespaced(client.clone(), NAMESPACE).get("coredns").await?;
    let mut spec = deployment.spec.clone().unwrap_or_default();
    let seen = deployment.status.as_ref().is_some_and(|status| status.observed_generation.is_some());
    if seen || spec.replicas == Some(0) || !runs_anywhere(&spec.template) {
        return Ok(());
    }
    label(&mut spec.template, "pod-template-hash", TEMPLATE_HASH);
    spec.selector.match_labels.get_or_insert_default().insert("pod-template-hash".into(), TEMPLATE_HASH.into());
    let mut metadata = owned_metadata(&deployment, &spec.template);
    metadata["name"] = json!(format!("coredns-{TEMPLATE_HASH}"));
    // One replica: the Deployment adds any others.
    let set =
        json!({"metadata": metadata, "spec": {"replicas": 1, "selector": spec.selector, "template": spec.template}});
    let set: ReplicaSet = serde_json::from_value(set)?;
    let set = Api::namespaced(client.clone(), NAMESPACE).create(&PostParams::default(), &set).await?;
    create_pod(client, &set, spec.template, node).await
}

/// A patch may have said where the pod must run, and that is the scheduler's to work out.
fn runs_anywhere(template: &PodTemplateSpec) -> bool {
    template.spec.as_ref().is_some_and(|pod| {
        pod.node_name.is_none()
            && pod.node_selector.iter().flatten().all(|(key, value)| key == "kubernetes.io/os" && value == "linux")
            && pod
                .affinity
                .as_ref()
                .is_none_or(|affinity| affinity.node_affinity.is_none() && affinity.pod_affinity.is_none())
    })
}

fn label(template: &mut PodTemplateSpec, key: &str, value: &str) {
    template.metadata.get_or_insert_default().labels.get_or_insert_default().insert(key.into(), value.into());
}

fn owned_metadata(owner: &impl Resource<DynamicType = ()>, template: &PodTemplateSpec) -> Value {
    let labels = template.metadata.as_ref().map(|metadata| &metadata.labels);
    json!({"labels": labels, "ownerReferences": [owner.controller_owner_ref(&())]})
}

async fn create_pod(
    client: &Client,
    owner: &impl Resource<DynamicType = ()>,
    template: PodTemplateSpec,
    node: &str,
) -> Result<()> {
    let mut pod = json!({"metadata": owned_metadata(owner, &template), "spec": template.spec});
    pod["metadata"]["annotations"] = json!(template.metadata.and_then(|metadata| metadata.annotations));
    pod["metadata"]["generateName"] = json!(format!("{}-", owner.name_any()));
    pod["spec"]["nodeName"] = json!(node);
    let pod: Pod = serde_json::from_value(pod).context("could not make a pod from its template")?;
    // It is refused until the API server has made its priority class.
    let pods = Api::namespaced(client.clone(), NAMESPACE);
    let create = async || Ok(Check::retrying(pods.create(&PostParams::default(), &pod).await));
    Wait::new("a pod to be admitted", LIMIT).poll(create).await.map(drop)
}

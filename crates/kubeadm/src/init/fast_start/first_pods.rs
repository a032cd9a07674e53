//! Does what the first pods need while the controller manager is still starting, and starts kube-proxy and CoreDNS.
//!
//! All of it is what Kubernetes would have made seconds later, and the controllers take it over as their own.
//! This only saves time: if it fails or comes too late, they do it as usual.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::pin::pin;
use std::time::Duration;

use careen_core::{Result, Wait};
use careen_kube::{manifest::variable, metadata, unless_status};
use futures::TryStreamExt;
use k8s_openapi::api::apps::v1::{DaemonSet, Deployment, ReplicaSet, ReplicaSetSpec};
use k8s_openapi::api::core::v1::{ConfigMap, Container, Node, Pod, PodSpec, PodTemplateSpec, ServiceAccount};
use k8s_openapi::api::scheduling::v1::PriorityClass;
use kube::api::{ObjectMeta, Patch, PatchParams, PostParams};
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Client, Resource, ResourceExt};
use serde_json::json;

pub(super) const NAMESPACE: &str = "kube-system";
const LIMIT: Duration = Duration::from_secs(10);
/// Any value will do: a Deployment knows its ReplicaSet by the rest of the template.
const TEMPLATE_HASH: &str = "first";

/// A name, a value, and the end of the description. The API server refuses these names with any other value.
type SystemPriority = (&'static str, i32, &'static str);
pub(super) const NODE_CRITICAL: SystemPriority =
    ("system-node-critical", 2_000_001_000, "must not be moved from their current node");
pub(super) const CLUSTER_CRITICAL: SystemPriority = (
    "system-cluster-critical",
    2_000_000_000,
    "must run in the cluster, but can be moved to another node if necessary",
);

/// No pod starts without it.
pub(super) async fn publish_authority(client: &Client, namespace: &str, pem: &str) -> Result<()> {
    let data = Some([("ca.crt".into(), pem.into())].into());
    let map = ConfigMap { metadata: metadata(None, "kube-root-ca.crt"), data, ..ConfigMap::default() };
    let maps = Api::<ConfigMap>::namespaced(client.clone(), namespace);
    Ok(unless_status(409, maps.create(&PostParams::default(), &map).await)?)
}

pub(super) async fn set_up_default_namespace(client: &Client, authority: &str) -> Result<()> {
    publish_authority(client, "default", authority).await?;
    let account = ServiceAccount { metadata: metadata(None, "default"), ..ServiceAccount::default() };
    let accounts = Api::<ServiceAccount>::namespaced(client.clone(), "default");
    Ok(unless_status(409, accounts.create(&PostParams::default(), &account).await)?)
}

/// The API server makes it only after a second's sleep, in which a pod can start.
pub(super) async fn create_priority_class(client: &Client, (name, value, purpose): SystemPriority) -> Result<()> {
    let description = Some(format!("Used for system critical pods that {purpose}."));
    let class = PriorityClass { metadata: metadata(None, name), value, description, ..PriorityClass::default() };
    Ok(unless_status(409, Api::<PriorityClass>::all(client.clone()).create(&PostParams::default(), &class).await)?)
}

/// Every new Node has this taint, until a controller sees that it is ready.
pub(super) async fn lift_not_ready_taint(client: &Client, name: &str) -> Result<()> {
    let nodes = Api::<Node>::all(client.clone());
    let node = nodes.get(name).await?;
    let mut conditions = node.status.iter().flat_map(|status| status.conditions.iter().flatten());
    if conditions.any(|condition| condition.type_ == "Ready" && condition.status == "True") {
        let taints = node.spec.iter().flat_map(|spec| spec.taints.iter().flatten());
        let others: Vec<_> = taints.filter(|taint| taint.key != "node.kubernetes.io/not-ready").collect();
        let patch = json!({"metadata": {"resourceVersion": node.resource_version()}, "spec": {"taints": others}});
        unless_status(409, nodes.patch(name, &PatchParams::default(), &Patch::Merge(patch)).await)?;
    }
    Ok(())
}

/// With `api_server`, this one pod calls that address and not the cluster's endpoint.
pub(super) async fn start_kube_proxy(client: &Client, node: &str, api_server: Option<SocketAddr>) -> Result<()> {
    let set = Api::<DaemonSet>::namespaced(client.clone(), NAMESPACE).get("kube-proxy").await?;
    let mut template = set.spec.clone().unwrap_or_default().template;
    if set.status.as_ref().is_some_and(|status| status.observed_generation.is_some()) || !runs_anywhere(&template) {
        return Ok(());
    }
    if let Some(command) = template.spec.as_mut().and_then(|pod| pod.containers.first_mut()?.command.as_mut()) {
        command.extend(api_server.map(|address| format!("--master=https://{address}")));
    }
    // With this label, a DaemonSet takes a pod to be up to date.
    label(&mut template, "pod-template-generation", &set.metadata.generation.unwrap_or(1).to_string());
    create_pod(client, &set, template, node).await.map(drop)
}

/// On each node as it registers. A kubelet that is already watching can see a pod before the API server lets it read
/// that pod's ConfigMaps, and then backs off; one that has just started finds both ready.
pub(super) async fn start_kube_proxy_on_others(client: &Client, own: &str) -> Result<()> {
    let mut served = BTreeSet::from([own.to_owned()]);
    let nodes = watcher(Api::<Node>::all(client.clone()), watcher::Config::default()).applied_objects();
    let mut nodes = pin!(nodes);
    while let Some(node) = nodes.try_next().await? {
        if served.insert(node.name_any()) {
            start_kube_proxy(client, &node.name_any(), None).await?;
        }
    }
    Ok(())
}

/// With `api_server`, this one pod calls that address and so need not wait for kube-proxy. It `overrides` a patch's.
pub(super) async fn start_coredns(
    client: &Client,
    node: &str,
    api_server: Option<SocketAddr>,
    overrides: bool,
) -> Result<Option<Pod>> {
    let deployment = Api::<Deployment>::namespaced(client.clone(), NAMESPACE).get("coredns").await?;
    let mut spec = deployment.spec.clone().unwrap_or_default();
    let seen = deployment.status.as_ref().is_some_and(|status| status.observed_generation.is_some());
    if seen || spec.replicas == Some(0) || !runs_anywhere(&spec.template) {
        return Ok(None);
    }
    label(&mut spec.template, "pod-template-hash", TEMPLATE_HASH);
    spec.selector.match_labels.get_or_insert_default().insert("pod-template-hash".into(), TEMPLATE_HASH.into());
    let name = Some(format!("coredns-{TEMPLATE_HASH}"));
    let metadata = ObjectMeta { name, ..owned_metadata(&deployment, &spec.template) };
    // One replica: the Deployment adds any others.
    let (selector, template) = (spec.selector, Some(spec.template.clone()));
    let own = ReplicaSetSpec { replicas: Some(1), selector, template, min_ready_seconds: None };
    let set = ReplicaSet { metadata, spec: Some(own), status: None };
    let set = Api::namespaced(client.clone(), NAMESPACE).create(&PostParams::default(), &set).await?;
    if let Some(container) = spec.template.spec.as_mut().and_then(|pod| pod.containers.first_mut()) {
        speed_up_readiness(container, api_server, overrides);
    }
    create_pod(client, &set, spec.template, node).await.map(Some)
}

fn speed_up_readiness(coredns: &mut Container, api_server: Option<SocketAddr>, overrides: bool) {
    // A probe that came a moment too early would be tried again only after ten seconds.
    if let Some(probe) = &mut coredns.readiness_probe {
        probe.period_seconds = Some(1);
    }
    if let Some(address) = api_server {
        let direct = [("HOST", address.ip().to_string()), ("PORT", address.port().to_string())];
        let direct = direct.map(|(part, value)| variable(&format!("KUBERNETES_SERVICE_{part}"), &value));
        let variables = coredns.env.get_or_insert_default();
        variables.retain(|own| !overrides || direct.iter().all(|new| new.name != own.name));
        // Of two variables with one name the later holds.
        variables.splice(..0, direct);
    }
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

fn owned_metadata(owner: &impl Resource<DynamicType = ()>, template: &PodTemplateSpec) -> ObjectMeta {
    let labels = template.metadata.as_ref().and_then(|metadata| metadata.labels.clone());
    ObjectMeta { labels, owner_references: owner.controller_owner_ref(&()).map(|it| vec![it]), ..ObjectMeta::default() }
}

async fn create_pod(
    client: &Client,
    owner: &impl Resource<DynamicType = ()>,
    template: PodTemplateSpec,
    node: &str,
) -> Result<Pod> {
    let mut metadata = owned_metadata(owner, &template);
    metadata.annotations = template.metadata.and_then(|metadata| metadata.annotations);
    metadata.generate_name = Some(format!("{}-", owner.name_any()));
    let spec = PodSpec { node_name: Some(node.into()), ..template.spec.unwrap_or_default() };
    let pod = Pod { metadata, spec: Some(spec), status: None };
    // It is refused until the API server has made its priority class.
    let pods = Api::namespaced(client.clone(), NAMESPACE);
    Wait::new("a pod to be admitted", LIMIT).retry(async || pods.create(&PostParams::default(), &pod).await).await
}

//! Enforces NetworkPolicy on the built-in pod network. Without a policy, only the policies themselves are watched.

mod rules;

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;
use std::sync::Arc;

use careen_core::Result;
use careen_core::files::if_found;
use futures::future::try_join_all;
use k8s_openapi::api::core::v1::{Container, Namespace, Pod, PodSpec};
use k8s_openapi::api::networking::v1::NetworkPolicy;
use kube::{Client, ResourceExt};
use rustix::process::Pid;

use self::rules::Endpoint;
use super::balancer::Balancer;
use super::firewall::replace_table;
use super::mirror::{Mirror, pause_after, warn};
use super::sandboxes::{self, SandboxWatch};
use super::server::{Nodes, RunningNode};
use crate::paths::Paths;
use crate::system::NetworkNamespace;

const TABLE: &str = "careen-policy";
/// On a static pod's mirror, the UID that the kubelet knows it by.
const STATIC_UID: &str = "kubernetes.io/config.mirror";

/// It exists while the cluster has policies, and snapshots have it too.
fn marker(paths: &Paths) -> PathBuf {
    paths.disks().join("has-network-policies")
}

/// A kubelet may start pods before the policies have been read. Returns whether their traffic is held until then.
pub(super) async fn close_until_read(paths: &Paths, node: &NetworkNamespace) -> Result<bool> {
    let has_policies = marker(paths).exists();
    if has_policies {
        replace_table(paths, node, TABLE, &rules::for_node("", &[], &rules::for_policies(&[], &[]))).await?;
    }
    Ok(has_policies)
}

/// Runs for good. While it fails, the rules stay as they are, and so no new pod has a network.
pub(super) async fn enforce(paths: Paths, balancer: Balancer, nodes: Nodes) {
    let (mut enforcer, mut problem) = (Enforcer { paths, nodes, loaded: HashMap::new() }, String::new());
    while let Some(client) = balancer.client().await {
        pause_after("network policies", enforcer.follow(&client).await, &mut problem).await;
    }
}

struct Enforcer {
    paths: Paths,
    nodes: Nodes,
    /// By each node's process 1.
    loaded: HashMap<Pid, String>,
}

impl Enforcer {
    async fn follow(&mut self, client: &Client) -> Result<()> {
        let mut policies = Mirror::<NetworkPolicy>::of(client, "", |policy| policy.metadata.annotations = None).await?;
        loop {
            self.while_there_are(&mut policies, client).await?;
            let nodes = self.nodes.borrow_and_update().clone();
            self.load(&nodes, |_| String::new()).await?;
            if_found(fs_err::remove_file(marker(&self.paths)))?;
            tokio::select! {
                changed = policies.changed() => changed?,
                changed = self.nodes.changed() => changed?,
            }
        }
    }

    async fn while_there_are(&mut self, policies: &mut Mirror<NetworkPolicy>, client: &Client) -> Result<()> {
        if policies.current()?.is_empty() {
            return Ok(());
        }
        fs_err::write(marker(&self.paths), "")?;
        let namespaces = Mirror::<Namespace>::of(client, "", |namespace| namespace.metadata.annotations = None);
        let (mut pods, mut namespaces) = tokio::try_join!(Mirror::of(client, "", trim), namespaces)?;
        let mut watch = SandboxWatch::new()?;
        loop {
            let nodes = self.nodes.borrow_and_update().clone();
            nodes.values().try_for_each(|node| watch.add(node))?;
            // The policies last, so that they are at least as new as the pods.
            let (known_pods, known_namespaces, current) = (pods.current()?, namespaces.current()?, policies.current()?);
            let Some(first) = current.first() else { return Ok(()) };
            let endpoints = endpoints(&nodes, &known_pods, &known_namespaces);
            let shared = rules::for_policies(&current, &endpoints);
            if let Err(failure) = self.load(&nodes, |node| rules::for_node(node, &endpoints, &shared)).await {
                warn(client, &**first, "NotEnforced", &failure.to_string()).await?;
                tokio::time::sleep(std::time::Duration::from_secs(2)).await;
                return Err(failure);
            }
            tokio::select! {
                changed = policies.changed() => changed?,
                changed = pods.changed() => changed?,
                changed = namespaces.changed() => changed?,
                changed = watch.changed() => changed?,
                changed = self.nodes.changed() => changed?,
            }
        }
    }

    async fn load(&mut self, nodes: &BTreeMap<String, RunningNode>, rules_of: impl Fn(&str) -> String) -> Result<()> {
        let mut before = std::mem::take(&mut self.loaded);
        let wanted: Vec<_> = nodes.iter().map(|(name, node)| (node, rules_of(name))).collect();
        let mut stale = Vec::new();
        for (node, rules) in &wanted {
            let has = before.remove(&node.pid).or_else(|| (!node.boots_closed).then(String::new));
            stale.extend((has.as_ref() != Some(rules)).then_some((node, rules)));
            // Unlike any rules, in case the next step fails half-way.
            self.loaded.insert(node.pid, "unknown".into());
        }
        let paths = &self.paths;
        try_join_all(stale.into_iter().map(|(node, rules)| replace_table(paths, &node.network, TABLE, rules))).await?;
        self.loaded = wanted.into_iter().map(|(node, rules)| (node.pid, rules)).collect();
        Ok(())
    }
}

/// A sandbox whose pod or namespace is not known is left out, and so is cut off.
fn endpoints<'a>(
    nodes: &'a BTreeMap<String, RunningNode>,
    pods: &'a [Arc<Pod>],
    namespaces: &'a [Arc<Namespace>],
) -> Vec<Endpoint<'a>> {
    let uid = |pod: &'a Pod| pod.annotations().get(STATIC_UID).or(pod.metadata.uid.as_ref());
    let pods: HashMap<_, _> = pods.iter().filter_map(|pod| Some((uid(pod)?, &**pod))).collect();
    let namespaces: HashMap<_, _> =
        namespaces.iter().map(|namespace| (&namespace.metadata.name, &**namespace)).collect();
    let sandboxes = nodes.iter().flat_map(|(name, node)| sandboxes::on(node).into_iter().map(move |it| (name, it)));
    let identify = |(node, sandbox): (&'a String, sandboxes::Sandbox)| {
        let pod = *pods.get(&sandbox.pod_uid)?;
        Some(Endpoint { node, sandbox, pod, namespace: namespaces.get(&pod.metadata.namespace)? })
    };
    sandboxes.filter_map(identify).collect()
}

fn trim(pod: &mut Pod) {
    let spec = pod.spec.take().unwrap_or_default();
    let sidecars = spec.init_containers.into_iter().flatten().filter(|container| container.restart_policy.is_some());
    let ports = spec.containers.into_iter().chain(sidecars).filter_map(|container| container.ports).flatten();
    let named = Container { ports: Some(ports.filter(|port| port.name.is_some()).collect()), ..Container::default() };
    (pod.spec, pod.status) = (Some(PodSpec { containers: vec![named], ..PodSpec::default() }), None);
    // Anyone can write this annotation, and only a mirror pod is owned by its Node.
    let is_mirror = pod.owner_references().iter().any(|owner| owner.kind == "Node");
    pod.annotations_mut().retain(|key, _| is_mirror && key == STATIC_UID);
}

//! Reading a cluster that kubeadm made into a state. Nothing on its hosts changes until that is stored.

use std::rc::Rc;
use std::time::Duration;

use careen_api::cluster::{API_SERVER_PORT, ClusterFile, Inheritance, Resolved};
use careen_api::kubeadm::Taint;
use careen_api::yaml;
use careen_cluster::usable::is_control_plane;
use careen_cluster::{Applied, Goal, Record};
use careen_core::{Context, Failure, Result};
use careen_kube::RetryingClient;
use careen_kubeadm::node::stored_cluster;
use itertools::Itertools;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{ConfigMap, Node};
use kube::{Api, Client, ResourceExt};
use serde_json::Value;

use crate::access::with_client;
use crate::hosts::ssh_of;
use crate::layout::ADMIN_KUBECONFIG;
use crate::placement::{Placed, with_names};
use crate::session::Session;
use crate::state::{Entry, State};

const API_LIMIT: Duration = Duration::from_secs(30);

/// `hosts` and `placed` are in the file's order. Each of the latter gets its Node's name and address.
pub(crate) async fn read(file: &ClusterFile, hosts: &[Rc<Session>], placed: &mut [Placed]) -> Result<State> {
    let planes = hosts.iter().zip(&*placed).filter_map(|(host, it)| Some((host, (it.address, host.survey.api_port?))));
    let planes = planes.collect_vec();
    let admin = planes.first().context("the file lists no control plane of it")?.0.read(ADMIN_KUBECONFIG).await?;
    let servers = planes.iter().map(|(host, address)| ((*address).into(), host.destination.clone())).collect();
    let (inheritance, mut nodes) = with_client(servers, &admin, observe).await?;

    let mut kubelets = Vec::new();
    for ((host, placed), listed) in hosts.iter().zip(&mut *placed).zip(&ssh_of(file)?.hosts) {
        let own_address = |node: &Node| {
            let all = node.status.iter().flat_map(|status| status.addresses.iter().flatten());
            let mut internal = all.filter(|it| it.type_ == "InternalIP").filter_map(|it| it.address.parse().ok());
            internal.find(|address| host.survey.addresses.contains(address))
        };
        let found = nodes.iter().enumerate().find_map(|(index, node)| Some((index, own_address(node)?)));
        let (index, address) = found.with_context(|| format!("no Node has an address of {}", host.address()))?;
        let node = nodes.remove(index);
        (placed.node, placed.address) = (node.name_any(), address);
        if listed.name.as_ref().is_some_and(|it| *it != placed.node)
            || listed.node_address.is_some_and(|it| it != address)
        {
            return Err(Failure::bad_input(format!("{} is the Node {}, at {address}", host.address(), placed.node)));
        }
        let version = node.status.and_then(|status| status.node_info).map(|info| info.kubelet_version);
        kubelets.push((placed.node.clone(), version.unwrap_or_default().parse()?));
    }
    if !nodes.is_empty() {
        let names = nodes.iter().map(ResourceExt::name_any).join(", ");
        return Err(Failure::bad_input(format!("the file leaves out its nodes {names}"))
            .hint("list all of them; a later `up` can remove some. Delete the Node of a host that is gone"));
    }

    let kubernetes_version = Some(inheritance.cluster.kubernetes_version.clone());
    let resolved = Resolved { kubernetes_version, has_plain_secrets: true, ..Resolved::default() };
    let Goal { file, resolved, spec, .. } = Goal::new(with_names(file, placed).as_inherited(&inheritance), resolved)?;
    let mut record = Record { created: Timestamp::now(), finished: true, file, resolved, ..Record::default() };
    for mut node in spec.nodes.clone() {
        let kubelet = kubelets.iter().find(|(name, _)| *name == node.name).map(|(_, version)| Clone::clone(version));
        record.applied.insert(node.name.clone(), Applied { kubelet, ..Applied::matching(&spec, node.role) });
        // What the file gives it is yet to be put on its Node.
        node.labels.clear();
        node.taints.retain(|taint| *taint == Taint::control_plane() && inheritance.taints_control_planes);
        record.nodes.push(node);
    }
    let entries = hosts.iter().zip(&*placed).zip(&ssh_of(&record.file)?.hosts).map(|((host, placed), listed)| {
        let (address, api_port) = (listed.address.clone(), host.survey.api_port.unwrap_or(API_SERVER_PORT));
        let (role, node_address) = (listed.role, placed.address);
        (placed.node.clone(), Entry { address, role, node_address, api_port, pod_range: None, secret: String::new() })
    });
    Ok(State { hosts: entries.collect(), record, inheritance: Some(inheritance), ..State::new() })
}

async fn observe(client: Client) -> Result<(Inheritance, Vec<Node>)> {
    let mut cluster = stored_cluster(&RetryingClient::wrapping(client.clone(), API_LIMIT)).await?;
    let document = async |name: &str, key: &str| {
        let found = Api::<ConfigMap>::namespaced(client.clone(), "kube-system").get_opt(name).await?;
        let parsed = found.and_then(|map| map.data?.remove(key)).map(|text| yaml::from_str::<Value>(&text)).transpose();
        parsed.with_context(|| format!("could not read the ConfigMap {name}"))
    };
    let kubelet = document("kubelet-config", "kubelet").await?.context("it has no ConfigMap kubelet-config")?;
    let kube_proxy = document("kube-proxy", "config.conf").await?;
    cluster.proxy.disabled |= kube_proxy.is_none();
    let nodes = Api::<Node>::all(client).list(&Default::default()).await?.items;
    let taints =
        nodes.iter().filter(|node| is_control_plane(node)).filter_map(|node| node.spec.as_ref()?.taints.as_ref());
    let taints_control_planes = taints.flatten().any(|taint| taint.key == Taint::control_plane().key);
    Ok((Inheritance { cluster, kubelet, kube_proxy, taints_control_planes }, nodes))
}

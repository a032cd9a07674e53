//! From a `Cluster` file to the full spec, with the rules that span its documents.

use ipnet::{IpNet, Ipv4Net};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::imply::{self, Implied};
use super::{
    API_SERVER_PORT, ClusterFile, JoinMethod, NodeSpec, POD_SUBNET, PodNetwork, Provider, SERVICE_SUBNET, nodes,
    validate,
};
use crate::check::{Findings, Kind, names};
use crate::kubeadm::{ClusterConfiguration, Documents, InitConfiguration, JoinConfiguration};
use crate::patches::Patch;
use crate::{KubernetesVersion, Problems, is_unset};

const VERSION: &str = "kubernetesVersion";
const PODS: &str = "networking.podSubnet";
const SERVICES: &str = "networking.serviceSubnet";

/// Fields of `ClusterConfiguration`, each with the short field that means the same.
const TWINS: [(&str, &str); 3] =
    [(VERSION, "spec.kubernetesVersion"), (PODS, "spec.network.podSubnet"), (SERVICES, "spec.network.serviceSubnet")];

/// What is known of a cluster beside its file, such as what the fetched components hold.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Resolved {
    /// It stands in where the file names none, so that a cluster is not outdated by a new default.
    pub kubernetes_version: Option<KubernetesVersion>,
    pub etcd_tag: Option<String>,
    pub coredns_tag: Option<String>,
    /// Its data need not survive a power cut. So it was for every cluster whose record lacks this field.
    #[serde(default = "always")]
    pub skips_sync: bool,
}

fn always() -> bool {
    true
}

#[derive(Clone, Debug, PartialEq)]
pub struct FullSpec {
    pub kubernetes_version: KubernetesVersion,
    /// Control planes first.
    pub nodes: Vec<NodeSpec>,
    pub pod_network: PodNetwork,
    pub join_method: JoinMethod,
    pub pod_subnet: Ipv4Net,
    pub service_subnet: Ipv4Net,
    pub provider: Provider,
    /// The implied ones, then the user's.
    pub patches: Vec<Patch>,
    pub init: InitConfiguration,
    /// A template: the caller fills `discovery`, `control_plane` and the node's name.
    pub join: JoinConfiguration,
    pub cluster: ClusterConfiguration,
    pub kubelet: Value,
    pub kube_proxy: Value,
    pub(super) file: ClusterFile,
    pub(super) implied: Vec<Implied>,
}

/// Touches neither the disk nor the network.
pub fn expand(file: &ClusterFile, resolved: &Resolved) -> Result<FullSpec, Problems> {
    let mut findings = Findings::default();
    let full = expand_into(file, resolved, &mut findings);
    findings.finish()?;
    Ok(full)
}

/// The result means something only if no error was found.
pub(super) fn expand_into(file: &ClusterFile, resolved: &Resolved, findings: &mut Findings) -> FullSpec {
    validate::short_fields(file, findings);
    let mut implied = Vec::new();
    let mut documents = Documents::default();
    for (kind, fields) in imply::documents(file, resolved, &mut implied) {
        documents.set(kind, fields, findings);
    }
    documents.complete(findings);
    let init = documents.init.unwrap_or_default();
    let join = documents.join.unwrap_or_default();
    let cluster = documents.cluster.unwrap_or_default();
    findings.about(Kind::ClusterConfiguration);
    let of_nodes = file.spec.provider.node_subnet();
    let full = FullSpec {
        kubernetes_version: cluster.kubernetes_version.clone(),
        // Each node gets a copy of its group's labels and taints, which are bounded only if they are valid.
        nodes: if findings.has_errors() { Vec::new() } else { nodes::list(&file.spec, &init, &join) },
        pod_network: file.spec.network.pod_network,
        join_method: file.spec.join,
        pod_subnet: one_range(&cluster.networking.pod_subnets(), of_nodes, PODS, findings).unwrap_or(POD_SUBNET),
        service_subnet: one_range(&cluster.networking.service_subnets(), of_nodes, SERVICES, findings)
            .unwrap_or(SERVICE_SUBNET),
        provider: file.spec.provider.clone(),
        patches: imply::patches(file, &mut implied),
        kubelet: documents.kubelet.unwrap_or_default(),
        kube_proxy: documents.kube_proxy.unwrap_or_default(),
        file: file.clone(),
        init,
        join,
        cluster,
        implied,
    };
    room_for_nodes(&full, findings);
    contradictions(&full, findings);
    decided_by_careen(&full, findings);
    blame_short_fields(file, findings);
    full
}

fn one_range(ranges: &[IpNet], of_nodes: Option<Ipv4Net>, path: &str, findings: &mut Findings) -> Option<Ipv4Net> {
    match ranges {
        [] => return None,
        [IpNet::V4(range)] => match of_nodes.filter(|nodes| names::overlap((*range).into(), (*nodes).into())) {
            Some(nodes) => {
                findings.error(path, format!("{range} overlaps {nodes}, the network of the cluster's nodes"))
            }
            None => return Some(*range),
        },
        _ => findings.error(path, "a Cluster is IPv4 only, with one range"),
    }
    None
}

fn room_for_nodes(full: &FullSpec, findings: &mut Findings) {
    let (range, nodes) = (full.pod_subnet, nodes::count(&full.file.spec));
    let share = match full.pod_network {
        PodNetwork::Builtin => Some(24),
        PodNetwork::None => full.cluster.node_prefix_len(range.into()),
    };
    let Some(share) = share else { return };
    let room = share.checked_sub(range.prefix_len()).map_or(0, |bits| 1u64 << bits);
    // A range with no room at all has been refused by kubeadm's own rule, unless that rule saw another share.
    let is_reported = room == 0 && full.cluster.node_prefix_len(range.into()) == Some(share);
    if room < nodes as u64 && !is_reported {
        let message = format!("{range} has a /{share} for only {room} of the {nodes} nodes");
        findings.about(Kind::ClusterConfiguration).error(PODS, message);
    }
}

fn contradictions(full: &FullSpec, findings: &mut Findings) {
    let (spec, networking) = (&full.file.spec, &full.cluster.networking);
    let other_range = |short: Option<IpNet>, deep: Vec<IpNet>| short.filter(|short| deep != [short.trunc()]);
    let differing = [
        spec.kubernetes_version.as_ref().filter(|short| **short != full.kubernetes_version).map(ToString::to_string),
        other_range(spec.network.pod_subnet, networking.pod_subnets()).map(|range| range.to_string()),
        other_range(spec.network.service_subnet, networking.service_subnets()).map(|range| range.to_string()),
    ];
    findings.about(Kind::ClusterConfiguration);
    for ((deep, short), value) in TWINS.into_iter().zip(differing) {
        if let Some(value) = value {
            findings.error(deep, format!("contradicts {short}, which is {value}; keep one of them"));
        }
    }
    let short = &spec.control_plane.taints;
    if !short.is_empty() && full.init.node_registration.taints.as_ref().is_some_and(|deep| deep != short) {
        let message = "contradicts spec.controlPlane.taints; keep one of them";
        findings.about(Kind::InitConfiguration).error("nodeRegistration.taints", message);
    }
}

/// Fields that differ from node to node, or that only make sense for a command typed on one host.
fn decided_by_careen(FullSpec { init, join, cluster, provider, .. }: &FullSpec, findings: &mut Findings) {
    use Kind::{ClusterConfiguration as Cluster, InitConfiguration as Init, JoinConfiguration as Join};
    const NAMES: &str = "nodes are named after their group";
    const PATCHES: &str = "list the patches in spec.patches";
    const DRY_RUN: &str = "`careen spec --full` shows what would be made";
    const ADDRESS: &str = "careen gives each node its address; spec.provider says where the API is reached";
    let endpoint = &init.local_api_endpoint;
    let shared_endpoint = provider.control_plane_endpoint();
    let fields = [
        (Cluster, "controlPlaneEndpoint", cluster.control_plane_endpoint != shared_endpoint, ADDRESS),
        (Init, "nodeRegistration.name", !init.node_registration.name.is_empty(), NAMES),
        (Join, "nodeRegistration.name", !join.node_registration.name.is_empty(), NAMES),
        (
            Cluster,
            "etcd.external",
            provider.aws().is_some() && cluster.etcd.external.is_some(),
            "on AWS each control plane has a member",
        ),
        (Init, "patches", init.patches.is_some(), PATCHES),
        (Join, "patches", join.patches.is_some(), PATCHES),
        (Init, "dryRun", init.dry_run, DRY_RUN),
        (Join, "dryRun", join.dry_run, DRY_RUN),
        (Init, "localAPIEndpoint.advertiseAddress", endpoint.advertise_address.is_some(), ADDRESS),
        (Init, "localAPIEndpoint.bindPort", endpoint.bind_port != API_SERVER_PORT, ADDRESS),
        (Join, "discovery", !is_unset(&join.discovery), "careen tells each node how to join"),
        (Join, "controlPlane", join.control_plane.is_some(), "spec.controlPlane.count sets the control planes"),
    ];
    for (kind, path, _, instead) in fields.into_iter().filter(|(_, _, is_set, _)| *is_set) {
        findings.about(kind).error(path, format!("cannot be set in a Cluster file; {instead}"));
    }
}

/// The rules run on the expanded documents, but the user has to be shown the field that they wrote.
fn blame_short_fields(file: &ClusterFile, findings: &mut Findings) {
    let kind = Kind::ClusterConfiguration;
    let is_stated =
        |path: &str| path.split('.').try_fold(file.documents.get(kind), |value, key| value.get(key)).is_some();
    let network = &file.spec.network;
    // The default pod range is at fault only by overlapping the user's service range.
    if !is_stated(PODS) && network.pod_subnet.is_none() && (is_stated(SERVICES) || network.service_subnet.is_some()) {
        findings.redirect((kind, PODS), (kind, SERVICES));
    }
    for (deep, short) in TWINS.into_iter().filter(|(deep, _)| !is_stated(deep)) {
        findings.redirect((kind, deep), (Kind::Cluster, short));
    }
}

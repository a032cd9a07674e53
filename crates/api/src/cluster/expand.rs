//! From a `Cluster` file to the full spec, with the rules that span its documents.

use ipnet::IpNet;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::imply::{self, Implied};
use super::{
    API_SERVER_PORT, ClusterFile, IpFamily, JoinMethod, NodeSpec, PodNetwork, Provider, Subnets, node_share, nodes,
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
    /// It was made without a key for its Secrets, as was every cluster whose record lacks this field.
    #[serde(default = "always")]
    pub has_plain_secrets: bool,
    /// Its kube-proxy asks to be the last that is killed for memory, as in every cluster whose record lacks this field.
    #[serde(default = "always")]
    pub shields_kube_proxy: bool,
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
    pub pod_subnets: Subnets,
    /// The first is of the primary family.
    pub service_subnets: Subnets,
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
    let full = FullSpec {
        kubernetes_version: cluster.kubernetes_version.clone(),
        // Each node gets a copy of its group's labels and taints, which are bounded only if they are valid.
        nodes: if findings.has_errors() { Vec::new() } else { nodes::list(&file.spec, &init, &join) },
        pod_network: file.spec.network.pod_network,
        join_method: file.spec.join,
        pod_subnets: checked_ranges(file, cluster.networking.pod_subnets(), PODS, findings)
            .unwrap_or_else(|| file.default_pod_subnets()),
        service_subnets: checked_ranges(file, cluster.networking.service_subnets(), SERVICES, findings)
            .unwrap_or_else(|| file.default_service_subnets()),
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
    full.pod_subnets.iter().for_each(|range| room_for_nodes(&full, *range, findings));
    contradictions(&full, findings);
    decided_by_careen(&full, findings);
    blame_short_fields(file, findings);
    full
}

fn checked_ranges(file: &ClusterFile, ranges: Vec<IpNet>, path: &str, findings: &mut Findings) -> Option<Subnets> {
    let (ranges, wanted) = (Subnets(ranges), file.spec.network.ip_family);
    let of_nodes = file.spec.provider.node_subnets();
    let mut pairs = ranges.iter().flat_map(|range| of_nodes.iter().map(move |nodes| (*range, *nodes)));
    // kubeadm's own rule has refused any list that is of no family.
    let problem = match (ranges.family()?, pairs.find(|(range, nodes)| names::overlap(*range, *nodes))) {
        (family, _) if family != wanted => {
            let needs =
                if wanted == IpFamily::DualStack { "a range of each family".into() } else { wanted.to_string() };
            format!("{ranges} is {family}, and ipFamily asks for {needs}")
        }
        (_, Some((range, nodes))) => format!("{range} overlaps {nodes}, the network of the cluster's nodes"),
        _ => return Some(ranges),
    };
    findings.error(path, problem);
    None
}

fn room_for_nodes(full: &FullSpec, range: IpNet, findings: &mut Findings) {
    let nodes = nodes::count(&full.file.spec);
    let share = match full.pod_network {
        PodNetwork::Builtin => Some(node_share(range)),
        PodNetwork::None => full.cluster.node_prefix_len(range),
    };
    let Some(share) = share else { return };
    let room = share.checked_sub(range.prefix_len()).map_or(0, |bits| 1u64 << bits.min(32));
    // A range with no room at all has been refused by kubeadm's own rule, unless that rule saw another share.
    let is_reported = room == 0 && full.cluster.node_prefix_len(range) == Some(share);
    if room < nodes as u64 && !is_reported {
        let message = format!("{range} has a /{share} for only {room} of the {nodes} nodes");
        findings.about(Kind::ClusterConfiguration).error(PODS, message);
    }
}

fn contradictions(full: &FullSpec, findings: &mut Findings) {
    let (spec, networking) = (&full.file.spec, &full.cluster.networking);
    let other_range = |short: &Option<Subnets>, deep: Vec<IpNet>| {
        short.clone().filter(|short| !short.iter().map(IpNet::trunc).eq(deep))
    };
    let differing = [
        spec.kubernetes_version.as_ref().filter(|short| **short != full.kubernetes_version).map(ToString::to_string),
        other_range(&spec.network.pod_subnet, networking.pod_subnets()).map(|range| range.to_string()),
        other_range(&spec.network.service_subnet, networking.service_subnets()).map(|range| range.to_string()),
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
fn decided_by_careen(FullSpec { init, join, cluster, provider, file, .. }: &FullSpec, findings: &mut Findings) {
    use Kind::{ClusterConfiguration as Cluster, InitConfiguration as Init, JoinConfiguration as Join};
    const NAMES: &str = "nodes are named after their group";
    const PATCHES: &str = "list the patches in spec.patches";
    const DRY_RUN: &str = "`careen spec --full` shows what would be made";
    const ADDRESS: &str = "careen gives each node its address; spec.provider says where the API is reached";
    let endpoint = &init.local_api_endpoint;
    let has_other_endpoint =
        provider.control_plane_endpoint(file).is_some_and(|it| it != cluster.control_plane_endpoint);
    let fields = [
        (Cluster, "controlPlaneEndpoint", has_other_endpoint, ADDRESS),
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

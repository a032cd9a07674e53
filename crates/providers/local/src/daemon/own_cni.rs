//! What a user's own CNI would otherwise have to do here: routes between nodes, and a way back for replies.

use careen_api::cluster::{NODE_SUBNET, NODE_SUBNET_V6, Subnets};
use careen_core::Result;
use ipnet::IpNet;
use k8s_openapi::api::core::v1::Node;
use kube::{Client, ResourceExt};

use super::balancer::Balancer;
use super::firewall::replace_table;
use super::mirror::{Mirror, pause_after};
use super::network::Network;
use super::server::Nodes;
use crate::paths::Paths;
use crate::system::NetworkNamespace;

/// A CNI may give out any addresses, so what leaves the pod network by the gateway does so as the node.
pub(super) async fn masquerade(paths: &Paths, node: &NetworkNamespace, pod_subnets: &Subnets) -> Result<()> {
    let rule = |pods: &IpNet| {
        let (family, nodes) =
            if pods.addr().is_ipv4() { ("ip", IpNet::V4(NODE_SUBNET)) } else { ("ip6", NODE_SUBNET_V6.into()) };
        let gateway = Subnets(vec![*pods]).gateway();
        format!("{family} saddr != {nodes} {family} daddr != {pods} rt {family} nexthop {gateway} masquerade\n")
    };
    let rules: String = pod_subnets.iter().map(rule).collect();
    let chain = format!("chain postrouting {{\ntype nat hook postrouting priority 110\n{rules}}}\n");
    replace_table(paths, node, "careen-masquerade", &chain).await
}

/// Runs for good, and routes to each node the ranges that the controller manager gives it.
pub(super) async fn route_pods(network: Network, balancer: Balancer, mut nodes: Nodes) {
    let mut problem = String::new();
    while let Some(client) = balancer.client().await {
        pause_after("routes to pods", follow(&network, &client, &mut nodes).await, &mut problem).await;
    }
}

async fn follow(network: &Network, client: &Client, nodes: &mut Nodes) -> Result<()> {
    let mut objects = Mirror::<Node>::of(client, "", |node| node.status = None).await?;
    loop {
        let running = nodes.borrow_and_update().clone();
        for object in objects.current()? {
            let Some(node) = running.get(&object.name_any()) else { continue };
            for range in object.spec.iter().flat_map(|spec| spec.pod_cidrs.iter().flatten()) {
                network.route_pods(range.parse()?, node.slot).await?;
            }
        }
        tokio::select! {
            changed = objects.changed() => changed?,
            changed = nodes.changed() => changed?,
        }
    }
}

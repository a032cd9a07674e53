//! A pod would take a load balancer's address for its own loopback. A route sends it to the node, whatever the CNI.

use std::collections::{BTreeMap, HashSet};
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};

use careen_core::Result;
use futures::TryStreamExt;
use ipnet::Ipv4Net;
use rtnetlink::RouteMessageBuilder;
use rtnetlink::packet_route::route::RouteAttribute;

use crate::daemon::network::{LOCAL_TABLE, connect, route_to};
use crate::daemon::sandboxes::SandboxWatch;
use crate::daemon::server::RunningNode;
use crate::sysctls::set_network_option;
use crate::system::NetworkNamespace;

pub(super) struct PodRoutes {
    pub(super) sandboxes: SandboxWatch,
    range: Ipv4Net,
    done: HashSet<PathBuf>,
}

impl PodRoutes {
    pub(super) fn new(range: Ipv4Net) -> Result<Self> {
        Ok(Self { sandboxes: SandboxWatch::new()?, range, done: HashSet::new() })
    }

    pub(super) async fn add_to_new_pods(&mut self, nodes: &BTreeMap<String, RunningNode>) -> Result<()> {
        let before = std::mem::take(&mut self.done);
        for node in nodes.values() {
            self.sandboxes.add(node)?;
            for namespace in
                node.path("/run/netns").read_dir().into_iter().flatten().flatten().map(|entry| entry.path())
            {
                // A pod that is coming is tried again at the next change, and one that is going needs nothing.
                if before.contains(&namespace) || self.add(&namespace).await.unwrap_or(false) {
                    self.done.insert(namespace);
                }
            }
        }
        Ok(())
    }

    /// False while the pod has no default route to copy.
    async fn add(&self, namespace: &Path) -> Result<bool> {
        let namespace = NetworkNamespace::open(namespace)?;
        let netlink = namespace.run(connect)?;
        let routes: Vec<_> =
            netlink.route().get(RouteMessageBuilder::<Ipv4Addr>::new().build()).execute().try_collect().await?;
        let Some(default) = routes.into_iter().find(|route| route.header.destination_prefix_length == 0) else {
            return Ok(false);
        };
        namespace.run(|| set_network_option("ipv4/conf/all/route_localnet", "1"))?;
        let mut route = route_to(self.range.into())?.table_id(LOCAL_TABLE).build();
        let is_next_hop = |it: &RouteAttribute| matches!(it, RouteAttribute::Gateway(_) | RouteAttribute::Oif(_));
        route.attributes.extend(default.attributes.into_iter().filter(is_next_hop));
        route.header.flags = default.header.flags;
        netlink.route().add(route).replace().execute().await?;
        Ok(true)
    }
}

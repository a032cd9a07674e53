//! Services of type LoadBalancer. Each gets an address on the host's loopback, where the daemon listens for it, so the
//! host needs no address or route. Inside the cluster, kube-proxy serves the same address.

mod plan;
mod pod_routes;

use std::collections::HashMap;
use std::net::{Ipv4Addr, SocketAddr};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{self, UnixDatagram};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use careen_api::cluster::Protocol;
use careen_core::{Context, Result};
use careen_kube::none_if_status;
use ipnet::Ipv4Net;
use k8s_openapi::api::core::v1::Service;
use k8s_openapi::api::discovery::v1::EndpointSlice;
use kube::api::{Patch, PatchParams};
use kube::{Api, Client, ResourceExt};
use serde_json::json;
use tokio::sync::watch;
use tokio::task::JoinSet;

use self::plan::Balanced;
use self::pod_routes::PodRoutes;
use super::balancer::Balancer;
use super::forward;
use super::mirror::{Mirror, pause_after, warn};
use super::server::Nodes;
use crate::system::NetworkNamespace;

/// While a Service has no address because the host's port is taken.
const RETRY_PAUSE: Duration = Duration::from_secs(2);

pub(super) struct LoadBalancers {
    host: Arc<NetworkNamespace>,
    nodes: Nodes,
    is_on: watch::Receiver<Option<bool>>,
    range: Ipv4Net,
    _claim: UnixDatagram,
    listeners: HashMap<(Protocol, SocketAddr), Listener>,
    /// The last problem that was reported for each Service, by its UID.
    problems: HashMap<String, String>,
}

struct Listener {
    targets: watch::Sender<Vec<SocketAddr>>,
    task: JoinSet<()>,
}

impl LoadBalancers {
    /// The range follows from the cluster's folder, so a restart keeps it and a clone gets another.
    pub(super) fn new(
        folder: &Path,
        host: Arc<NetworkNamespace>,
        nodes: Nodes,
        is_on: watch::Receiver<Option<bool>>,
    ) -> Result<Self> {
        let seed = u32::from_str_radix(&careen_components::sha256(folder.as_os_str().as_encoded_bytes())[..7], 16)?;
        let claim = |attempt: u32| {
            // From 127.16.0.0, clear of the low addresses that other programs use, and short of the last /16.
            let first = Ipv4Addr::from((127 << 24) + ((16 * 256 + (seed + attempt) % (239 * 256)) << 8));
            let name = net::SocketAddr::from_abstract_name(format!("careen/load-balancers/{first}")).ok()?;
            Some((Ipv4Net::new_assert(first, 24), UnixDatagram::bind_addr(&name).ok()?))
        };
        let (range, claim) = host.run(|| Ok((0..1000).find_map(claim)))?.context("no loopback range is free")?;
        Ok(Self { host, nodes, is_on, range, _claim: claim, listeners: HashMap::new(), problems: HashMap::new() })
    }

    /// Runs for good.
    pub(super) async fn serve(mut self, balancer: Balancer) {
        let mut problem = String::new();
        while let Some(client) = balancer.client().await {
            pause_after("load balancers", self.follow(&client).await, &mut problem).await;
        }
    }

    async fn follow(&mut self, client: &Client) -> Result<()> {
        self.is_on.wait_for(Option::is_some).await?;
        let mut services =
            Mirror::<Service>::of(client, "spec.type=LoadBalancer", |it| it.metadata.annotations = None).await?;
        // Only while some Service has an address.
        let mut watches: Option<(Mirror<EndpointSlice>, PodRoutes)> = None;
        loop {
            let (is_on, nodes) =
                (*self.is_on.borrow_and_update() == Some(true), self.nodes.borrow_and_update().clone());
            let ours: Vec<_> = services.current()?.into_iter().filter(|service| plan::is_ours(service)).collect();
            if !is_on || ours.is_empty() {
                (watches, self.listeners) = (None, HashMap::new());
                for service in &ours {
                    publish(client, service, &[]).await?;
                }
            } else {
                let (slices, routes) = match &mut watches {
                    Some(watches) => watches,
                    None => watches.insert((Mirror::of(client, "", |_| ()).await?, PodRoutes::new(self.range)?)),
                };
                routes.add_to_new_pods(&nodes).await?;
                let slots = nodes.iter().map(|(name, node)| (name.as_str(), node.slot)).collect();
                self.apply(client, plan::plan(self.range, &ours, &slices.current()?, &slots)).await?;
            }
            let others = async {
                let Some((slices, routes)) = &mut watches else { return std::future::pending().await };
                tokio::select! {
                    changed = slices.changed() => changed,
                    changed = routes.sandboxes.changed() => changed,
                    () = tokio::time::sleep(RETRY_PAUSE), if !self.problems.is_empty() => Ok(()),
                }
            };
            tokio::select! {
                changed = services.changed() => changed?,
                changed = others => changed?,
                changed = self.nodes.changed() => changed?,
                changed = self.is_on.changed() => changed?,
            }
        }
    }

    async fn apply(&mut self, client: &Client, plan: Vec<(&Service, Result<Balanced>)>) -> Result<()> {
        let wanted = || plan.iter().flat_map(|(_, balanced)| balanced).flat_map(|balanced| &balanced.ports);
        let unwanted = self.listeners.extract_if(|key, _| wanted().all(|(port, _)| port != key));
        for (_, mut listener) in Vec::from_iter(unwanted) {
            listener.task.shutdown().await;
        }
        let mut problems = HashMap::new();
        for (service, balanced) in plan {
            let addresses = balanced.and_then(|balanced| self.listen(balanced));
            publish(client, service, addresses.as_deref().unwrap_or_default()).await?;
            if let Err(failure) = addresses {
                let (uid, problem) = (service.uid().unwrap_or_default(), failure.to_string());
                if self.problems.get(&uid) != Some(&problem) {
                    warn(client, service, "SyncLoadBalancerFailed", &problem).await?;
                }
                problems.insert(uid, problem);
            }
        }
        self.problems = problems;
        Ok(())
    }

    /// Ports that stay keep their connections.
    fn listen(&mut self, Balanced { addresses, ports }: Balanced) -> Result<Vec<String>> {
        for ((protocol, address), targets) in ports {
            if let Some(listener) = self.listeners.get(&(protocol, address)) {
                listener.targets.send_replace(targets);
                continue;
            }
            let (targets, current) = watch::channel(targets);
            let task = forward::open(&self.host, protocol, address, move || current.borrow().clone())
                .with_context(|| format!("could not listen on the host's {protocol} port {}", address.port()))?;
            self.listeners.insert((protocol, address), Listener { targets, task });
        }
        Ok(addresses)
    }
}

/// A Service that has changed or gone meanwhile comes round again.
async fn publish(client: &Client, service: &Service, addresses: &[String]) -> Result<()> {
    if !plan::published(service).eq(addresses) {
        let ingress = Vec::from_iter(addresses.iter().map(|address| json!({"ip": address})));
        let patch = json!({"metadata": {"resourceVersion": service.resource_version()}, "status": {"loadBalancer": {"ingress": ingress}}});
        let services = Api::<Service>::namespaced(client.clone(), &service.namespace().unwrap_or_default());
        let patched = services.patch_status(&service.name_any(), &PatchParams::default(), &Patch::Merge(patch)).await;
        none_if_status(404, none_if_status(409, patched))?;
    }
    Ok(())
}

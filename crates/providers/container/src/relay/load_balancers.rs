//! The cluster's daemon serves each load balancer on the container's loopback. This gives it the same address out here.

use std::collections::{HashMap, HashSet};
use std::net::{Ipv4Addr, SocketAddr};
use std::pin::pin;
use std::time::Duration;

use careen_api::cluster::Protocol;
use careen_cluster::ClusterFolder;
use careen_core::{Context, Reporter, Result};
use careen_kube::direct_client;
use futures::StreamExt;
use k8s_openapi::api::core::v1::{Service, ServicePort};
use kube::runtime::events::{Event, EventType, Recorder};
use kube::runtime::{reflector, watcher};
use kube::{Api, Resource};
use tokio::task::JoinSet;

use super::outer::bind;
use super::tunnel::Tunnel;

/// While the API server is away, or a port is taken.
const RETRY_PAUSE: Duration = Duration::from_secs(1);

type Port = (Protocol, SocketAddr);

/// Runs for good.
pub(super) async fn follow(folder: &ClusterFolder, tunnel: &Tunnel, reporter: &Reporter) {
    let (mut listeners, mut last_problem) = (HashMap::new(), String::new());
    loop {
        if let Err(failure) = watch(folder, tunnel, &mut listeners).await
            && std::mem::replace(&mut last_problem, failure.to_string()) != last_problem
        {
            reporter.warn(format!("load balancers: {failure}"));
        }
        tokio::time::sleep(RETRY_PAUSE).await;
    }
}

async fn watch(folder: &ClusterFolder, tunnel: &Tunnel, listeners: &mut HashMap<Port, JoinSet<()>>) -> Result<()> {
    let client = direct_client(&folder.kubeconfig()?).await?;
    let (recorder, (services, writer)) = (Recorder::new(client.clone(), "careen".into()), reflector::store());
    let selection = watcher::Config::default().fields("spec.type=LoadBalancer");
    let mut changes = pin!(reflector(writer, watcher(Api::<Service>::all(client), selection)));
    let mut refused = HashSet::new();
    loop {
        tokio::select! {
            change = changes.next() => if let watcher::Event::Init | watcher::Event::InitApply(_) = change.context("the watch ended")?? { continue },
            () = tokio::time::sleep(RETRY_PAUSE), if !refused.is_empty() => {}
        }
        let services = services.state();
        let wanted: HashMap<_, _> = services.iter().flat_map(|it| ports(it).map(move |port| (port, it))).collect();
        listeners.retain(|port, _| wanted.contains_key(port));
        refused.retain(|port| wanted.contains_key(port));
        for (port @ (protocol, address), service) in wanted {
            if listeners.contains_key(&port) {
                continue;
            }
            match bind(protocol, address).await {
                Ok(listener) => {
                    listeners.insert(port, tunnel.carry(listener, address));
                    refused.remove(&port);
                }
                Err(error) if refused.insert(port) => {
                    let note =
                        Some(format!("could not listen on the host's {protocol} port {}: {error}", address.port()));
                    let (reason, action) = ("SyncLoadBalancerFailed".into(), "Listen".into());
                    let event = Event { type_: EventType::Warning, reason, note, action, secondary: None };
                    recorder.publish(&event, &service.object_ref(&())).await?;
                }
                Err(_) => {}
            }
        }
    }
}

/// Only those on loopback are the daemon's.
fn ports(service: &Service) -> impl Iterator<Item = Port> {
    let ingress = service.status.iter().flat_map(|it| &it.load_balancer).flat_map(|it| it.ingress.iter().flatten());
    let addresses = ingress.filter_map(|it| it.ip.as_ref()?.parse().ok()).filter(Ipv4Addr::is_loopback);
    addresses.flat_map(|address| {
        let port = move |port: &ServicePort| {
            let protocol = match port.protocol.as_deref() {
                None | Some("TCP") => Protocol::Tcp,
                Some("UDP") => Protocol::Udp,
                Some(_) => return None,
            };
            Some((protocol, (address, port.port.try_into().ok()?).into()))
        };
        service.spec.iter().flat_map(|spec| spec.ports.iter().flatten()).filter_map(port)
    })
}

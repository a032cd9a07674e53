//! The cluster's private network: a bridge that is every node's gateway, and routes to their pods.

use std::net::Ipv4Addr;
use std::os::fd::AsRawFd;

use careen_api::cluster::{GATEWAY, NODE_SUBNET};
use careen_core::{Context, Result};
use futures::TryStreamExt;
use ipnet::Ipv4Net;
use rtnetlink::packet_route::route::{RouteScope, RouteType};
use rtnetlink::{Handle, LinkBridge, LinkUnspec, LinkVeth, RouteMessageBuilder};

use crate::inventory::Slot;
use crate::sysctls::set_network_option;
use crate::system::NetworkNamespace;

const LOOPBACK: u32 = 1;
const LOCAL_TABLE: u32 = 255;
const NODE_INTERFACE: &str = "eth0";

pub(super) struct Network {
    netlink: Handle,
    bridge: u32,
}

impl Network {
    /// Sets up the calling thread's network namespace, which must be a new one.
    pub(super) async fn create(service_subnet: Ipv4Net) -> Result<Self> {
        set_network_option("ipv4/ip_forward", "1")?;
        set_network_option("ipv4/icmp_ratelimit", "0")?;
        // Pod traffic between nodes enters and leaves by the same bridge, and that is as intended.
        for option in ["all/send_redirects", "default/send_redirects", "all/rp_filter", "default/rp_filter"] {
            set_network_option(&format!("ipv4/conf/{option}"), "0")?;
        }
        let netlink = connect()?;
        set_up(&netlink, LOOPBACK).await?;
        let bridge = LinkBridge::new("bridge").address(vec![0x02, 0xca, 0, 0, 0, 1]).up().build();
        netlink.link().add(bridge).execute().await.context("could not create a bridge").map_err(missing_driver)?;
        let bridge = index_of(&netlink, "bridge").await?;
        netlink.address().add(bridge, GATEWAY.into(), NODE_SUBNET.prefix_len()).execute().await?;

        // A Service that is dialled before kube-proxy has routed it ends up here. As a local address
        // it is refused at once, where a dropped packet would cost its sender a long timeout.
        let services = route_to(service_subnet).kind(RouteType::Local).scope(RouteScope::Host);
        netlink.route().add(services.table_id(LOCAL_TABLE).output_interface(LOOPBACK).build()).execute().await?;
        Ok(Self { netlink, bridge })
    }

    pub(super) async fn attach(&self, node: &NetworkNamespace, slot: Slot, pod_range: Option<Ipv4Net>) -> Result<()> {
        let (links, port) = (|| self.netlink.link(), slot.bridge_port());
        // The kernel takes a while to clear away the devices of a node that has just ended.
        if let Ok(leftover) = index_of(&self.netlink, &port).await {
            let _ = links().del(leftover).execute().await;
        }
        let pair = LinkVeth::new(&port, NODE_INTERFACE).controller(self.bridge).up().build();
        links().add(pair).execute().await.context("could not create a veth pair").map_err(missing_driver)?;
        let inner = LinkUnspec::new_with_name(NODE_INTERFACE).address(slot.hardware_address());
        links().set(inner.setns_by_fd(node.as_raw_fd()).build()).execute().await?;
        if let Some(range) = pod_range {
            self.netlink.route().add(route_to(range).gateway(slot.address()).build()).replace().execute().await?;
        }

        let inside = node.run(connect)?;
        let interface = index_of(&inside, NODE_INTERFACE).await?;
        set_up(&inside, LOOPBACK).await?;
        set_up(&inside, interface).await?;
        inside.address().add(interface, slot.address().into(), NODE_SUBNET.prefix_len()).execute().await?;
        Ok(inside.route().add(route_to(Ipv4Net::default()).gateway(GATEWAY).build()).execute().await?)
    }

    /// Answers for `range` with "unreachable", whatever the default route is.
    pub(super) async fn block(&self, range: Ipv4Net) -> Result<()> {
        Ok(self.netlink.route().add(route_to(range).kind(RouteType::Unreachable).build()).execute().await?)
    }
}

/// The connection's task ends with the last handle.
fn connect() -> std::io::Result<Handle> {
    let (connection, handle, _) = rtnetlink::new_connection()?;
    tokio::spawn(connection);
    Ok(handle)
}

fn route_to(range: Ipv4Net) -> RouteMessageBuilder<Ipv4Addr> {
    RouteMessageBuilder::<Ipv4Addr>::new().destination_prefix(range.network(), range.prefix_len())
}

async fn index_of(netlink: &Handle, name: &str) -> Result<u32> {
    let link = netlink.link().get().match_name(name.to_owned()).execute().try_next().await?;
    Ok(link.with_context(|| format!("there is no network device {name}"))?.header.index)
}

async fn set_up(netlink: &Handle, index: u32) -> Result<()> {
    Ok(netlink.link().set(LinkUnspec::new_with_index(index).up().build()).execute().await?)
}

fn missing_driver(failure: careen_core::Failure) -> careen_core::Failure {
    failure.hint("run `careen doctor`; after a kernel upgrade, modules load again only after a reboot")
}

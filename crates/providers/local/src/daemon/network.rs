//! The cluster's private network: a bridge that is every node's gateway, and routes to their pods.

use std::net::IpAddr;
use std::os::fd::AsRawFd;

use careen_api::cluster::{GATEWAY, GATEWAY_V6, NODE_SUBNET, NODE_SUBNET_V6, Subnets};
use careen_core::{Context, Result};
use futures::TryStreamExt;
use ipnet::{IpNet, Ipv4Net, Ipv6Net};
use rtnetlink::packet_route::route::{RouteScope, RouteType};
use rtnetlink::{Handle, LinkBridge, LinkUnspec, LinkVeth, RouteMessageBuilder};

use crate::inventory::Slot;
use crate::sysctls::set_network_option;
use crate::system::NetworkNamespace;

const LOOPBACK: u32 = 1;
pub(super) const LOCAL_TABLE: u32 = 255;
const NODE_INTERFACE: &str = "eth0";

#[derive(Clone)]
pub(super) struct Network {
    netlink: Handle,
    bridge: u32,
    has_ipv6: bool,
}

impl Network {
    /// Sets up the calling thread's network namespace, which must be a new one.
    pub(super) async fn create(service_subnets: &Subnets) -> Result<Self> {
        let has_ipv6 = service_subnets.has_ipv6();
        if has_ipv6 {
            let hint = "use spec.network.ipFamily: IPv4 on a kernel that has IPv6 switched off";
            route_ipv6().context("could not enable IPv6").map_err(|failure| failure.hint(hint))?;
            // A new address can be bound only after a moment.
            set_network_option("ipv6/ip_nonlocal_bind", "1")?;
        }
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
        if has_ipv6 {
            netlink.address().add(bridge, GATEWAY_V6.into(), NODE_SUBNET_V6.prefix_len()).execute().await?;
        }

        // A Service that is dialled before kube-proxy has routed it ends up here. As a local address
        // it is refused at once, where a dropped packet would cost its sender a long timeout.
        for range in service_subnets.iter() {
            let services = route_to(*range)?.kind(RouteType::Local).scope(RouteScope::Host);
            netlink.route().add(services.table_id(LOCAL_TABLE).output_interface(LOOPBACK).build()).execute().await?;
        }
        Ok(Self { netlink, bridge, has_ipv6 })
    }

    pub(super) async fn attach(&self, node: &NetworkNamespace, slot: Slot) -> Result<()> {
        if self.has_ipv6 {
            node.run(route_ipv6)?;
        }
        let (links, port) = (|| self.netlink.link(), slot.bridge_port());
        // The kernel takes a while to clear away the devices of a node that has just ended.
        if let Ok(leftover) = index_of(&self.netlink, &port).await {
            let _ = links().del(leftover).execute().await;
        }
        let pair = LinkVeth::new(&port, NODE_INTERFACE).controller(self.bridge).up().build();
        links().add(pair).execute().await.context("could not create a veth pair").map_err(missing_driver)?;
        let inner = LinkUnspec::new_with_name(NODE_INTERFACE).address(slot.hardware_address());
        links().set(inner.setns_by_fd(node.as_raw_fd()).build()).execute().await?;

        let inside = node.run(connect)?;
        let interface = index_of(&inside, NODE_INTERFACE).await?;
        set_up(&inside, LOOPBACK).await?;
        set_up(&inside, interface).await?;
        inside.address().add(interface, slot.address().into(), NODE_SUBNET.prefix_len()).execute().await?;
        if self.has_ipv6 {
            inside.address().add(interface, slot.address_in(true), NODE_SUBNET_V6.prefix_len()).execute().await?;
            add_route(&inside, Ipv6Net::default().into(), GATEWAY_V6.into()).await?;
        }
        add_route(&inside, Ipv4Net::default().into(), GATEWAY.into()).await
    }

    pub(super) async fn route_pods(&self, range: IpNet, node: Slot) -> Result<()> {
        add_route(&self.netlink, range, node.address_in(range.addr().is_ipv6())).await
    }

    /// Gives `device` an address, and sends `range` to `router`, which is its neighbour.
    pub(super) async fn route_out(&self, device: &str, own: IpNet, range: IpNet, router: IpAddr) -> Result<()> {
        self.netlink
            .address()
            .add(index_of(&self.netlink, device).await?, own.addr(), own.prefix_len())
            .execute()
            .await?;
        add_route(&self.netlink, range, router).await
    }

    /// Answers for `range` with "unreachable", whatever the default route is.
    pub(super) async fn block(&self, range: Ipv4Net) -> Result<()> {
        Ok(self.netlink.route().add(route_to(range.into())?.kind(RouteType::Unreachable).build()).execute().await?)
    }
}

/// No address is ever a duplicate, and finding that out would take a second for each.
fn route_ipv6() -> std::io::Result<()> {
    let options = [("all/forwarding", "1"), ("all/accept_dad", "0"), ("default/accept_dad", "0")];
    options.iter().try_for_each(|(name, value)| set_network_option(&format!("ipv6/conf/{name}"), value))
}

async fn add_route(netlink: &Handle, range: IpNet, router: IpAddr) -> Result<()> {
    Ok(netlink.route().add(route_to(range)?.gateway(router)?.build()).replace().execute().await?)
}

/// The connection's task ends with the last handle.
pub(super) fn connect() -> std::io::Result<Handle> {
    let (connection, handle, _) = rtnetlink::new_connection()?;
    tokio::spawn(connection);
    Ok(handle)
}

pub(super) fn route_to(range: IpNet) -> Result<RouteMessageBuilder<IpAddr>> {
    Ok(RouteMessageBuilder::<IpAddr>::new().destination_prefix(range.network(), range.prefix_len())?)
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

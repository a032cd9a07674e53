//! The built-in pod network: VXLAN between the hosts' own addresses, so it needs nothing of the routers between them.
//!
//! A host's end of it has the first address of its range, and a MAC made from that. So nothing is learnt or announced.

use std::net::IpAddr;
use std::path::Path;

use careen_agent::{CNI_CONFIG, cni_config_with_mtu};
use careen_core::files::{Lock, if_found, write_atomically};
use careen_core::{Context, Result};
use careen_kubeadm::node::run;
use ipnet::IpNet;
use itertools::Itertools;
use serde_json::Value;

use crate::state::Network;

const DEVICE: &str = "careen.vxlan";
const PORT: u16 = 8472;
const IDENTIFIER: u32 = 0xca7;
const OVERHEAD: u32 = 50;
/// Jumbo frames seldom cross a router.
const LARGEST_MTU: u32 = 1500;
/// The table, the built-in chain, how careen's chain is added to it, and that chain.
const CHAINS: [[&str; 4]; 3] = [
    ["filter", "INPUT", "--insert", "CAREEN-INPUT"],
    ["filter", "FORWARD", "--append", "CAREEN-FORWARD"],
    ["nat", "POSTROUTING", "--append", "CAREEN-POSTROUTING"],
];

fn mac(range: IpNet) -> String {
    let IpAddr::V4(first) = range.network() else { return String::new() };
    format!("02:ca:{:02x}", first.octets().iter().format(":"))
}

async fn ip(arguments: &[&str]) -> Result<Vec<Value>> {
    Ok(serde_json::from_str(&run("ip", &[&["-json"], arguments].concat(), None).await?)?)
}

/// It changes only what differs, and so disturbs no traffic.
pub(super) async fn apply(own: IpAddr, network: &Network) -> Result<()> {
    // The service and a caller may both be at it.
    let _turn = Lock::acquire(Path::new("/var/lib/careen"), || ()).await?;
    let links = ip(&["address", "show"]).await?;
    let has_address =
        |link: &&Value| link["addr_info"].as_array().into_iter().flatten().any(|it| it["local"] == own.to_string());
    let below = links.iter().find(has_address).with_context(|| format!("no interface has the address {own}"))?;
    let mtu = below["mtu"].as_u64().map_or(LARGEST_MTU, |mtu| mtu.min(LARGEST_MTU.into()) as u32) - OVERHEAD;

    // First, so that the port is never open to strangers.
    run("iptables-restore", &["--noflush", "--wait"], Some(&firewall(network))).await?;
    for [table, built_in, verb, chain] in CHAINS {
        let jump =
            async |verb| run("iptables", &["--wait", "--table", table, verb, built_in, "--jump", chain], None).await;
        if jump("--check").await.is_err() {
            jump(verb).await?;
        }
    }
    let mut routed = Vec::new();
    let mut commands = match links.iter().any(|link| link["ifname"] == DEVICE) {
        true => {
            let routes = ip(&["route", "show", "dev", DEVICE]).await?;
            routed.extend(routes.iter().filter_map(|route| route["dst"].as_str()?.parse::<IpNet>().ok()));
            String::new()
        }
        false => format!(
            "link add {DEVICE} address {} type vxlan id {IDENTIFIER} dstport {PORT} local {own} nolearning\n",
            mac(network.range)
        ),
    };
    let (routes, forwarding) = routes(network, mtu, &routed);
    commands += &routes;
    let hint = "the kernel needs the module vxlan; or set network.podNetwork: None, and bring a CNI";
    run("ip", &["-batch", "-"], Some(&commands)).await.map_err(|failure| failure.hint(hint))?;
    run("bridge", &["-batch", "-"], Some(&forwarding)).await?;

    let config = cni_config_with_mtu(&[network.range], Some(mtu));
    if !fs_err::read_to_string(CNI_CONFIG).is_ok_and(|old| old == config) {
        write_atomically(Path::new(CNI_CONFIG), config, 0o600)?;
    }
    Ok(())
}

/// Commands for `ip` and for `bridge`. `routed` has the ranges that lead into the device now.
fn routes(Network { range, peers, .. }: &Network, mtu: u32, routed: &[IpNet]) -> (String, String) {
    let mut commands = vec![
        format!("link set {DEVICE} mtu {mtu} up"),
        format!("address replace {}/32 dev {DEVICE}", range.network()),
        // Each pod has a route of its own. What is for none must not leave by the default route.
        format!("route replace unreachable {range}"),
    ];
    let gone = routed.iter().filter(|range| peers.iter().all(|(_, own)| own != *range));
    commands.extend(gone.map(|range| format!("route delete {range} dev {DEVICE}")));
    let mut forwarding = String::new();
    for (address, range) in peers {
        let (gateway, mac) = (range.network(), mac(*range));
        commands.push(format!("neighbour replace {gateway} lladdr {mac} dev {DEVICE} nud permanent"));
        commands.push(format!("route replace {range} via {gateway} dev {DEVICE} onlink"));
        forwarding += &format!("fdb replace {mac} dev {DEVICE} dst {address} self permanent\n");
    }
    (commands.join("\n") + "\n", forwarding)
}

/// VXLAN has no authentication, so it is taken from the cluster's hosts only. Docker leaves forwarding closed.
fn firewall(Network { subnet, range, peers }: &Network) -> String {
    let vxlan = format!("-A CAREEN-INPUT -p udp --dport {PORT}");
    let from_peers = peers.iter().map(|(address, _)| format!("{vxlan} -s {address} -j ACCEPT\n")).join("");
    format!(
        "*filter\n:CAREEN-INPUT - [0:0]\n:CAREEN-FORWARD - [0:0]\n{from_peers}{vxlan} -j DROP\n\
         -A CAREEN-FORWARD -s {subnet} -j ACCEPT\n\
         -A CAREEN-FORWARD -d {subnet} -m conntrack --ctstate RELATED,ESTABLISHED,DNAT -j ACCEPT\nCOMMIT\n\
         *nat\n:CAREEN-POSTROUTING - [0:0]\n-A CAREEN-POSTROUTING -s {range} ! -d {subnet} -j MASQUERADE\nCOMMIT\n"
    )
}

/// Any part may be gone already.
pub(super) async fn remove(network: &Network) -> Result<()> {
    if_found(fs_err::remove_file(CNI_CONFIG))?;
    drop(run("ip", &["link", "delete", DEVICE], None).await);
    drop(run("ip", &["route", "delete", "unreachable", &network.range.to_string()], None).await);
    for [table, built_in, _, chain] in CHAINS {
        for change in [&["--delete", built_in, "--jump", chain][..], &["--flush", chain], &["--delete-chain", chain]] {
            drop(run("iptables", &[&["--wait", "--table", table], change].concat(), None).await);
        }
    }
    Ok(())
}

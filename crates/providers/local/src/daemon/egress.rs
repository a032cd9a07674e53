//! The cluster's way to the outside: slirp4netns turns its packets into ordinary connections of the
//! host, so the host needs no route, firewall rule or forwarding.

use std::io::Read;
use std::net::Ipv4Addr;
use std::process::{Child, Command, Stdio};

use careen_core::{Context, Failure, Result};
use careen_kubeadm::crashes::{quote, tail};
use ipnet::Ipv4Net;

use super::firewall::replace_table;
use super::network::Network;
use crate::paths::Paths;
use crate::sysctls::set_network_option;
use crate::system::NetworkNamespace;

/// Link-local, so that it hides none of the user's own networks.
const SUBNET: &str = "169.254.213.0/24";
const LINK_LOCAL: Ipv4Net = Ipv4Net::new_assert(Ipv4Addr::new(169, 254, 0, 0), 16);
/// Where slirp4netns passes DNS queries on to the host's resolver.
pub(crate) const RESOLVER: Ipv4Addr = Ipv4Addr::new(169, 254, 213, 3);

/// The process ends when its input closes, that is with the daemon.
pub(super) async fn open(paths: &Paths, host: &NetworkNamespace, network: &Network, has_ipv6: bool) -> Result<Child> {
    // On a cloud machine, pods have no business with the host's instance credentials.
    network.block(LINK_LOCAL).await?;
    // Relative, because it finds its libraries from its own path, and a library path cannot hold a colon.
    let mut command = Command::new("./bin/slirp4netns");
    command
        .args(["--configure", "--disable-host-loopback", "--cidr", SUBNET, "--exit-fd=0", "--ready-fd=1"])
        .args(has_ipv6.then_some("--enable-ipv6"))
        .arg("--netns-type=path")
        .arg(format!("/proc/{}/ns/net", std::process::id()))
        .arg("out")
        .current_dir(paths.programs().join("usr/local"))
        .stdin(Stdio::piped())
        .stdout(Stdio::piped());
    let mut child = host.run(|| command.spawn()).context("could not run slirp4netns")?;

    // It writes a 1 and closes the descriptor once the device is configured.
    let mut output = Vec::new();
    child.stdout.as_mut().context("slirp4netns has no output")?.read_to_end(&mut output)?;
    if !output.ends_with(b"1") {
        let failure = Failure::new("slirp4netns could not open the cluster's egress");
        return Err(failure.because(quote("the daemon", &tail(&paths.daemon_log()))).hint("run `careen doctor`"));
    }
    // slirp4netns takes every sender for a neighbour, and asks for its hardware address.
    set_network_option("ipv4/conf/out/proxy_arp", "1")?;
    set_network_option("ipv4/neigh/out/proxy_delay", "0")?;
    if has_ipv6 {
        // Only global addresses, which leaves out the host's loopback in any spelling, and clouds' metadata services.
        network.route_out("out", "fd00::100/64".parse()?, "2000::/3".parse()?, "fd00::2".parse()?).await?;
        let chain = "chain postrouting {\ntype nat hook postrouting priority 100\nmeta nfproto ipv6 oifname out masquerade\n}\n";
        replace_table(paths, &NetworkNamespace::current()?, "careen-egress", chain).await?;
    }
    Ok(child)
}

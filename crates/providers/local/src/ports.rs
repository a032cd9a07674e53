//! The ports of the host that lead to a cluster.

use std::net::{SocketAddr, TcpListener, UdpSocket};

use careen_api::cluster::{LocalSpec, Port, Protocol};
use careen_cluster::ClusterFolder;
use careen_core::{Context, Result};

use crate::daemon::{Daemon, Listeners, PortForward};
use crate::inventory::Inventory;

/// Returns the API server's address on the host. A number that careen has picked stays while it is free.
pub(crate) async fn listen(folder: &ClusterFolder, local: &LocalSpec, first_node: &str) -> Result<SocketAddr> {
    let (before, api_may_move) = (Inventory::load(folder)?, local.api_server.port == 0);
    let api_port = if api_may_move { before.api_port } else { local.api_server.port };
    let open = async |picked: &[Port]| {
        let mut ports = with_numbers(&local.ports, picked);
        for port in ports.iter_mut().filter(|port| port.host == 0) {
            port.host =
                free_number(port).with_context(|| format!("could not find a free port on {}", port.listen_address))?;
        }
        let forward = |port: &Port| PortForward {
            protocol: port.protocol,
            host: SocketAddr::new(port.listen_address, port.host),
            node: port.node_name.as_deref().unwrap_or(first_node).to_owned(),
            node_port: port.node,
        };
        let api = SocketAddr::new(local.api_server.listen_address, api_port);
        let api = Daemon::of(folder)
            .listen(Listeners { api, api_may_move, ports: ports.iter().map(forward).collect() })
            .await?;
        let picked =
            local.ports.iter().zip(ports).filter(|(declared, _)| declared.host == 0).map(|(_, port)| port).collect();
        Inventory::update(folder, |inventory| (inventory.api_port, inventory.picked_ports) = (api.port(), picked))?;
        Ok(api)
    };
    match open(&before.picked_ports).await {
        Err(_) if !before.picked_ports.is_empty() => open(&[]).await,
        outcome => outcome,
    }
}

/// Each picked port goes to the first declared one that it fits.
pub(crate) fn with_numbers(declared: &[Port], picked: &[Port]) -> Vec<Port> {
    let mut unused = picked.to_vec();
    let mut numbered = |port: &Port| {
        let index = unused.iter().position(|it| Port { host: 0, ..it.clone() } == *port)?;
        Some(unused.remove(index))
    };
    declared.iter().map(|port| numbered(port).unwrap_or_else(|| port.clone())).collect()
}

fn free_number(port: &Port) -> std::io::Result<u16> {
    let any = (port.listen_address, 0);
    Ok(if port.protocol == Protocol::Udp {
        UdpSocket::bind(any)?.local_addr()
    } else {
        TcpListener::bind(any)?.local_addr()
    }?
    .port())
}

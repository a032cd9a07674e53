//! The relay's process on the user's machine.

use std::io::{ErrorKind, Write};
use std::net::{Ipv4Addr, SocketAddr};
use std::process::Stdio;

use careen_api::cluster::Protocol;
use careen_cluster::ClusterFolder;
use careen_core::files::Lock;
use careen_core::{Context, Failure, Reporter, Result};
use tokio::io::AsyncReadExt;
use tokio::process::{Child, Command};
use tokio::task::JoinSet;

use super::tunnel::{Listener, Tunnel};
use super::{FILE, Forward, Routes, State, load_balancers, lock_file};
use crate::container::{Container, WITH_INPUT};
use crate::placement::Placement;

/// Answers with a line of JSON that says whether it is up, and runs until the container ends.
pub async fn outer_end(settings: &str, reporter: &Reporter) -> Result<()> {
    // Out of the terminal's reach. It fails only if this already leads a session.
    let _ = rustix::process::setsid();
    let (folder, routes): (ClusterFolder, Routes) = serde_json::from_str(settings)?;
    let started = start(&folder, routes).await;
    // If the command that started this is gone, `down` may already have looked for it. The write then fails.
    writeln!(std::io::stdout(), "{}", serde_json::to_string(&started.as_ref().map(drop))?)?;
    let (_lock, mut peer, tunnel, _listeners) = started?;
    tokio::select! {
        ended = peer.wait() => Ok(ended.map(drop)?),
        () = load_balancers::follow(&folder, &tunnel, reporter) => Ok(()),
    }
}

async fn start(folder: &ClusterFolder, routes: Routes) -> Result<(Lock, Child, Tunnel, Vec<JoinSet<()>>)> {
    fs_err::write(lock_file(folder), "")?;
    let lock = Lock::acquire(&lock_file(folder), || ()).await?;
    fs_err::write(lock_file(folder), std::process::id().to_string())?;

    let before = folder.read::<State>(FILE)?;
    let mut listeners = Vec::new();
    for forward in &routes.forwards {
        let picked = before.iter().flat_map(|state| state.routes.forwards.iter().zip(&state.addresses));
        let picked = picked.filter(|(earlier, _)| *earlier == forward).map(|(_, address)| *address).next();
        listeners.push(listen(forward, picked).await?);
    }
    let addresses = listeners.iter().map(Listener::address).collect::<std::io::Result<Vec<_>>>()?;
    let addresses =
        routes.forwards.iter().zip(addresses).map(|(it, bound)| (it.outer.ip(), bound.port()).into()).collect();

    let placement = Placement::of(folder)?;
    let mut command = Command::from(Container::of_cluster(&placement, folder.name()).careen(&[WITH_INPUT]));
    command.args(["internal", "runner", "relay-peer"]).args(routes.shared_loopback.iter().map(ToString::to_string));
    let mut peer = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
    let (mut from_peer, to_peer) =
        peer.stdout.take().zip(peer.stdin.take()).context("the relay's peer has no streams")?;
    let greeting = from_peer.read_u8().await;
    greeting.with_context(|| format!("the container does not relay; see relay.log in {}", folder.path().display()))?;
    let tunnel = Tunnel::to_container(tokio::io::join(from_peer, to_peer), routes.shared_loopback.clone());
    let tasks =
        listeners.into_iter().zip(&routes.forwards).map(|(it, forward)| tunnel.carry(it, forward.inner)).collect();
    folder.write(FILE, &State { routes, addresses })?;
    Ok((lock, peer, tunnel, tasks))
}

async fn listen(Forward { protocol, outer, .. }: &Forward, picked: Option<SocketAddr>) -> Result<Listener> {
    if let Some(address) = picked
        && let Ok(listener) = bind(*protocol, address).await
    {
        return Ok(listener);
    }
    bind(*protocol, *outer).await.map_err(|error| {
        Failure::from(error)
            .within(format!("could not listen on {outer}"))
            .hint("stop what is using it, or choose another port")
    })
}

/// A Mac has no loopback address but 127.0.0.1, and lets a user have a low port only on all addresses. There the
/// listener takes all, and turns away whoever is not on this machine.
pub(super) async fn bind(protocol: Protocol, address: SocketAddr) -> std::io::Result<Listener> {
    match Listener::bind(protocol, address, false).await {
        Err(error)
            if cfg!(target_os = "macos")
                && address.ip().is_loopback()
                && matches!(error.kind(), ErrorKind::AddrNotAvailable | ErrorKind::PermissionDenied) =>
        {
            Listener::bind(protocol, (Ipv4Addr::UNSPECIFIED, address.port()).into(), true).await
        }
        outcome => outcome,
    }
}

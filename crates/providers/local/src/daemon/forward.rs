//! Carries connections and UDP datagrams from one network namespace to another.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use careen_api::cluster::Protocol;
use careen_core::Result;
use rustix::net::sockopt;
use tokio::net::{TcpListener, TcpSocket, TcpStream, UdpSocket};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::sctp;
use crate::system::NetworkNamespace;

const CONNECT_LIMIT: Duration = Duration::from_secs(3);
const SILENCE_LIMIT: Duration = Duration::from_secs(10);
const UDP_SESSION_LIFE: Duration = Duration::from_secs(60);
const LARGEST_DATAGRAM: usize = 65_535;

/// Leads a port in `outside` to any of the places that `targets` gives at that moment, until the task is dropped.
pub(super) fn open(
    outside: &NetworkNamespace,
    protocol: Protocol,
    address: SocketAddr,
    targets: impl Fn() -> Vec<SocketAddr> + Send + 'static,
) -> Result<JoinSet<()>> {
    let mut task = JoinSet::new();
    if protocol == Protocol::Udp {
        let socket = outside.run(|| std::net::UdpSocket::bind(address))?;
        socket.set_nonblocking(true)?;
        task.spawn(udp(UdpSocket::from_std(socket)?, move || fastrand::choice(targets())));
    } else {
        task.spawn(streams(protocol, outside.run(|| listen(protocol, address))?, move |_| {
            let mut targets = targets();
            fastrand::shuffle(&mut targets);
            connect_to_first(protocol, targets)
        }));
    }
    Ok(task)
}

pub(super) fn socket(protocol: Protocol, address: SocketAddr) -> std::io::Result<TcpSocket> {
    match protocol {
        Protocol::Sctp => sctp::socket(address),
        _ if address.is_ipv4() => TcpSocket::new_v4(),
        _ => TcpSocket::new_v6(),
    }
}

pub(super) fn listen(protocol: Protocol, address: SocketAddr) -> std::io::Result<TcpListener> {
    let socket = socket(protocol, address)?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(1024)
}

/// Joins each connection to one from `dial`. Dropping the future closes them all.
pub(super) async fn streams<F>(protocol: Protocol, listener: TcpListener, dial: impl Fn(IpAddr) -> F)
where
    F: Future<Output = Option<TcpStream>> + Send + 'static,
{
    let mut connections = JoinSet::new();
    loop {
        let Ok((mut client, caller)) = listener.accept().await else {
            // Out of descriptors, most likely: give the open connections time to end.
            sleep(Duration::from_millis(100)).await;
            continue;
        };
        while connections.try_join_next().is_some() {}
        let server = dial(caller.ip());
        connections.spawn(async move {
            let mut server = server.await?;
            if protocol == Protocol::Sctp {
                return sctp::relay(&client, &server).await.ok();
            }
            client.set_nodelay(true).and(server.set_nodelay(true)).ok()?;
            tokio::io::copy_bidirectional(&mut client, &mut server).await.map(drop).ok()
        });
    }
}

pub(super) async fn connect_to_first(protocol: Protocol, targets: Vec<SocketAddr>) -> Option<TcpStream> {
    for target in targets {
        if let Some(stream) = connect_to(protocol, target).await {
            return Some(stream);
        }
    }
    None
}

/// A node that is killed sends no reset, so the connection must notice by itself. SCTP's does so anyway.
async fn connect_to(protocol: Protocol, address: SocketAddr) -> Option<TcpStream> {
    let stream = timeout(CONNECT_LIMIT, socket(protocol, address).ok()?.connect(address)).await.ok()?.ok()?;
    if protocol == Protocol::Sctp {
        return Some(stream);
    }
    sockopt::set_socket_keepalive(&stream, true).ok()?;
    sockopt::set_tcp_keepidle(&stream, SILENCE_LIMIT).ok()?;
    sockopt::set_tcp_keepintvl(&stream, Duration::from_secs(1)).ok()?;
    Some(stream)
}

/// Gives each sender a socket of its own towards `target`, so that replies find their way back.
async fn udp(socket: UdpSocket, target: impl Fn() -> Option<SocketAddr>) {
    let socket = Arc::new(socket);
    let mut senders = HashMap::<SocketAddr, mpsc::Sender<Vec<u8>>>::new();
    let mut sessions = JoinSet::new();
    let mut buffer = vec![0; LARGEST_DATAGRAM];
    loop {
        let Ok((length, sender)) = socket.recv_from(&mut buffer).await else { continue };
        if sessions.try_join_next().is_some() {
            while sessions.try_join_next().is_some() {}
            senders.retain(|_, queue| !queue.is_closed());
        }
        let Some(target) = target() else { continue };
        let queue = senders.entry(sender).or_insert_with(|| {
            let (queue, datagrams) = mpsc::channel(64);
            sessions.spawn(udp_session(socket.clone(), sender, target, datagrams));
            queue
        });
        // A full queue drops the datagram, as a router would.
        let _ = queue.try_send(buffer[..length].to_vec());
    }
}

async fn udp_session(
    outer: Arc<UdpSocket>,
    sender: SocketAddr,
    target: SocketAddr,
    mut datagrams: mpsc::Receiver<Vec<u8>>,
) -> std::io::Result<()> {
    let any: IpAddr = if target.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    let inner = UdpSocket::bind((any, 0)).await?;
    inner.connect(target).await?;
    let mut reply = Vec::with_capacity(LARGEST_DATAGRAM);
    loop {
        reply.clear();
        tokio::select! {
            Some(datagram) = datagrams.recv() => inner.send(&datagram).await?,
            received = inner.recv_buf(&mut reply) => outer.send_to(&reply[..received?], sender).await?,
            () = sleep(UDP_SESSION_LIFE) => return Ok(()),
        };
    }
}

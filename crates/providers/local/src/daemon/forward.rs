//! Carries TCP connections and UDP datagrams from one network namespace to another.

use std::collections::HashMap;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use rustix::net::sockopt;
use tokio::net::{TcpListener, TcpStream, UdpSocket};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

const CONNECT_LIMIT: Duration = Duration::from_secs(3);
const SILENCE_LIMIT: Duration = Duration::from_secs(10);
const UDP_SESSION_LIFE: Duration = Duration::from_secs(60);
const LARGEST_DATAGRAM: usize = 65_535;

/// Joins each connection to one from `dial`. Dropping the future closes them all.
pub(super) async fn tcp<F>(listener: TcpListener, dial: impl Fn() -> F)
where
    F: Future<Output = Option<TcpStream>> + Send + 'static,
{
    let mut connections = JoinSet::new();
    loop {
        let Ok((mut client, _)) = listener.accept().await else {
            // Out of descriptors, most likely: give the open connections time to end.
            sleep(Duration::from_millis(100)).await;
            continue;
        };
        while connections.try_join_next().is_some() {}
        let server = dial();
        connections.spawn(async move {
            let mut server = server.await?;
            client.set_nodelay(true).and(server.set_nodelay(true)).ok()?;
            tokio::io::copy_bidirectional(&mut client, &mut server).await.ok()
        });
    }
}

/// Connects to a node. One that is killed sends no reset, so the connection must notice by itself.
pub(super) async fn connect_to(address: Option<SocketAddr>) -> Option<TcpStream> {
    let stream = timeout(CONNECT_LIMIT, TcpStream::connect(address?)).await.ok()?.ok()?;
    sockopt::set_socket_keepalive(&stream, true).ok()?;
    sockopt::set_tcp_keepidle(&stream, SILENCE_LIMIT).ok()?;
    sockopt::set_tcp_keepintvl(&stream, Duration::from_secs(1)).ok()?;
    Some(stream)
}

/// Gives each sender a socket of its own towards `target`, so that replies find their way back.
pub(super) async fn udp(socket: UdpSocket, target: impl Fn() -> Option<SocketAddr>) {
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
    let inner = UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0)).await?;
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

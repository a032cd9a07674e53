//! Many connections, in both directions, over one pair of streams. Each begins by saying where it leads.

use std::collections::HashMap;
use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use careen_api::cluster::Protocol;
use careen_core::{Context, Failure, Result, Wait};
use futures::stream::{SplitSink, SplitStream};
use futures::{SinkExt, StreamExt};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream, UdpSocket};
use tokio::sync::{Notify, mpsc, oneshot};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_util::bytes::Bytes;
use tokio_util::codec::{Framed, LengthDelimitedCodec};
use tokio_yamux::{Config, Control, Session, StreamHandle};

const UDP_SESSION_LIFE: Duration = Duration::from_secs(60);
const RESET: &str = "the connection was reset";
const LARGEST_DATAGRAM: usize = 65_535;

pub(super) struct Listener {
    socket: Socket,
    is_for_loopback_only: bool,
}

enum Socket {
    Tcp(TcpListener),
    Udp(UdpSocket),
}

impl Listener {
    pub(super) async fn bind(protocol: Protocol, address: SocketAddr, is_for_loopback_only: bool) -> io::Result<Self> {
        let socket = match protocol {
            Protocol::Udp => Socket::Udp(UdpSocket::bind(address).await?),
            _ => Socket::Tcp(TcpListener::bind(address).await?),
        };
        Ok(Self { socket, is_for_loopback_only })
    }

    pub(super) fn address(&self) -> io::Result<SocketAddr> {
        match &self.socket {
            Socket::Tcp(socket) => socket.local_addr(),
            Socket::Udp(socket) => socket.local_addr(),
        }
    }
}

#[derive(Clone)]
pub(super) struct Tunnel(Control);

/// A laptop that sleeps answers no ping, and the streams say when the peer is gone.
fn config() -> Config {
    Config { enable_keepalive: false, max_stream_window_size: 4 << 20, ..Config::default() }
}

/// The relay's peer in the container. It takes connections to `shared_loopback` out to the user's machine.
pub async fn inner_end(shared_loopback: &[SocketAddr]) -> Result<()> {
    let session = Session::new_server(tokio::io::join(tokio::io::stdin(), tokio::io::stdout()), config());
    let (tunnel, mut tasks) = (Tunnel(session.control()), Vec::new());
    for address in shared_loopback {
        // The peer of the relay before may still have it.
        let wait = Wait::new(format!("{address} to be free"), Duration::from_secs(10));
        tasks.push(tunnel.carry(wait.retry(|| Listener::bind(Protocol::Tcp, *address, false)).await?, *address));
    }
    let mut output = tokio::io::stdout();
    output.write_u8(0).await?;
    output.flush().await?;
    serve(session, |_| true).await;
    Ok(())
}

impl Tunnel {
    /// The container may connect only to `shared_loopback`.
    pub(super) fn to_container(
        streams: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        shared_loopback: Vec<SocketAddr>,
    ) -> Self {
        let session = Session::new_client(streams, config());
        let tunnel = Self(session.control());
        tokio::spawn(serve(session, move |target| shared_loopback.contains(target)));
        tunnel
    }

    /// Leads a listener to `target` at the other end, until the task is dropped.
    pub(super) fn carry(&self, Listener { socket, is_for_loopback_only }: Listener, target: SocketAddr) -> JoinSet<()> {
        let (mut task, admits) =
            (JoinSet::new(), move |peer: SocketAddr| !is_for_loopback_only || peer.ip().is_loopback());
        match socket {
            Socket::Tcp(listener) => task.spawn(self.clone().connections(listener, target, admits)),
            Socket::Udp(socket) => task.spawn(self.clone().datagrams(socket.into(), target, admits)),
        };
        task
    }

    async fn open(mut self, protocol: Protocol, target: SocketAddr) -> Result<StreamHandle> {
        let (mut stream, destination) = (self.0.open_stream().await?, serde_json::to_vec(&(protocol, target))?);
        stream.write_all(&[&[destination.len().try_into()?], &*destination].concat()).await?;
        Ok(stream)
    }

    async fn connections(self, listener: TcpListener, target: SocketAddr, admits: impl Fn(SocketAddr) -> bool) {
        let mut connections = JoinSet::new();
        loop {
            match listener.accept().await {
                Ok((client, peer)) if admits(peer) => {
                    let stream = self.clone().open(Protocol::Tcp, target);
                    connections.spawn(async move { join(stream.await?, client).await });
                }
                Ok(_) => {}
                // Out of descriptors, most likely: give the open connections time to end.
                Err(_) => sleep(Duration::from_millis(100)).await,
            }
            while connections.try_join_next().is_some() {}
        }
    }

    /// Each sender has a stream of its own, so that replies find their way back.
    async fn datagrams(self, socket: Arc<UdpSocket>, target: SocketAddr, admits: impl Fn(SocketAddr) -> bool) {
        let (mut senders, mut sessions) = (HashMap::<_, mpsc::Sender<Vec<u8>>>::new(), JoinSet::new());
        let mut buffer = vec![0; LARGEST_DATAGRAM];
        loop {
            let Some((length, sender)) = socket.recv_from(&mut buffer).await.ok().filter(|it| admits(it.1)) else {
                continue;
            };
            while sessions.try_join_next().is_some() {
                senders.retain(|_, queue| !queue.is_closed());
            }
            let queue = senders.entry(sender).or_insert_with(|| {
                let (queue, datagrams) = mpsc::channel(64);
                sessions.spawn(self.clone().udp_session(socket.clone(), sender, target, datagrams));
                queue
            });
            // A full queue drops the datagram, as a router would.
            let _ = queue.try_send(buffer[..length].to_vec());
        }
    }

    async fn udp_session(
        self,
        socket: Arc<UdpSocket>,
        sender: SocketAddr,
        target: SocketAddr,
        mut datagrams: mpsc::Receiver<Vec<u8>>,
    ) -> Result<()> {
        let (mut to_peer, mut from_peer) = frames(self.open(Protocol::Udp, target).await?);
        let traffic = Notify::new();
        let send = async {
            while let Some(datagram) = datagrams.recv().await {
                traffic.notify_one();
                to_peer.send(datagram.into()).await?;
            }
            Ok(())
        };
        let receive = async {
            while let Some(reply) = from_peer.next().await {
                traffic.notify_one();
                socket.send_to(&reply?, sender).await?;
            }
            Ok(())
        };
        let silence = async { while timeout(UDP_SESSION_LIFE, traffic.notified()).await.is_ok() {} };
        tokio::select! {
            outcome = send => outcome,
            outcome = receive => outcome,
            () = silence => Ok(()),
        }
    }
}

type Frames = Framed<StreamHandle, LengthDelimitedCodec>;

/// Both halves must be driven at once: a stream learns that it may send more only while it is being read.
fn frames(stream: StreamHandle) -> (SplitSink<Frames, Bytes>, SplitStream<Frames>) {
    Framed::new(stream, LengthDelimitedCodec::new()).split()
}

/// An empty frame ends one direction. A stream that was itself half closed would stall the other.
async fn join(stream: StreamHandle, mut connection: TcpStream) -> Result<()> {
    connection.set_nodelay(true)?;
    let (mut to_peer, mut from_peer) = frames(stream);
    let (mut input, mut output) = connection.split();
    let (sent, all_is_sent) = oneshot::channel();
    let send = async {
        let mut buffer = vec![0; LARGEST_DATAGRAM];
        loop {
            let length = input.read(&mut buffer).await?;
            to_peer.send(Bytes::copy_from_slice(&buffer[..length])).await?;
            if length == 0 {
                let _ = sent.send(());
                return Result::<()>::Ok(());
            }
        }
    };
    let receive = async {
        loop {
            match from_peer.next().await.context(RESET)?? {
                frame if frame.is_empty() => break output.shutdown().await?,
                frame => output.write_all(&frame).await?,
            }
        }
        tokio::select! {
            biased;
            _ = all_is_sent => Ok(()),
            _ = from_peer.next() => Err(Failure::new(RESET)),
        }
    };
    futures::try_join!(send, receive).map(drop)
}

/// Drives the session, and connects the streams that the other end opens.
async fn serve(
    mut session: Session<impl AsyncRead + AsyncWrite + Unpin>,
    allows: impl Fn(&SocketAddr) -> bool + Clone + Send + 'static,
) {
    while let Some(Ok(stream)) = session.next().await {
        tokio::spawn(connect(stream, allows.clone()));
    }
}

async fn connect(mut stream: StreamHandle, allows: impl Fn(&SocketAddr) -> bool) -> Result<()> {
    let mut destination = vec![0; stream.read_u8().await?.into()];
    stream.read_exact(&mut destination).await?;
    let (protocol, target): (Protocol, SocketAddr) = serde_json::from_slice(&destination)?;
    if !allows(&target) {
        return Ok(());
    }
    if protocol != Protocol::Udp {
        return join(stream, TcpStream::connect(target).await?).await;
    }
    let (socket, mut reply) = (UdpSocket::bind((Ipv4Addr::LOCALHOST, 0)).await?, vec![0; LARGEST_DATAGRAM]);
    socket.connect(target).await?;
    let (mut to_peer, mut from_peer) = frames(stream);
    let send = async {
        loop {
            let length = socket.recv(&mut reply).await?;
            to_peer.send(Bytes::copy_from_slice(&reply[..length])).await?;
        }
    };
    let receive = async {
        while let Some(datagram) = from_peer.next().await {
            socket.send(&datagram?).await?;
        }
        Ok(())
    };
    tokio::select! {
        outcome = send => outcome,
        outcome = receive => outcome,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ANY: SocketAddr = SocketAddr::new(std::net::IpAddr::V4(Ipv4Addr::LOCALHOST), 0);

    /// The ends of a tunnel: the user's, and the container's.
    fn pair(shared_loopback: Vec<SocketAddr>) -> (Tunnel, Tunnel) {
        let (outer, inner) = tokio::io::duplex(1 << 16);
        let session = Session::new_server(inner, config());
        let inner = Tunnel(session.control());
        tokio::spawn(serve(session, |_| true));
        (Tunnel::to_container(outer, shared_loopback), inner)
    }

    async fn echo() -> SocketAddr {
        let server = TcpListener::bind(ANY).await.unwrap();
        let address = server.local_addr().unwrap();
        tokio::spawn(async move {
            while let Ok((mut client, _)) = server.accept().await {
                // It answers only after the client's end of input.
                let mut all = Vec::new();
                client.read_to_end(&mut all).await.unwrap();
                client.write_all(&all).await.unwrap();
            }
        });
        address
    }

    async fn through(tunnel: &Tunnel, target: SocketAddr, data: &[u8]) -> Vec<u8> {
        let listener = Listener::bind(Protocol::Tcp, ANY, true).await.unwrap();
        let mut client = TcpStream::connect(listener.address().unwrap()).await.unwrap();
        let (_task, mut answer) = (tunnel.carry(listener, target), Vec::new());
        client.write_all(data).await.unwrap();
        client.shutdown().await.unwrap();
        let _ = client.read_to_end(&mut answer).await;
        answer
    }

    #[tokio::test]
    async fn a_half_closed_connection_gets_all_of_its_answer() {
        let data = Vec::from_iter((0..20_000_000_u32).map(|number| (number % 251) as u8));
        let (tunnel, server) = (pair(Vec::new()).0, echo().await);
        assert!(timeout(Duration::from_mins(2), through(&tunnel, server, &data)).await.unwrap() == data);
    }

    #[tokio::test]
    async fn the_container_reaches_only_what_is_shared() {
        let (shared, private) = (echo().await, echo().await);
        let (_outer, inner) = pair(vec![shared]);
        assert_eq!(through(&inner, shared, b"hello").await, b"hello");
        assert_eq!(through(&inner, private, b"hello").await, b"");
    }

    #[tokio::test]
    async fn datagrams_flow_again_after_a_burst_that_fills_the_window() {
        let (server, client) = (UdpSocket::bind(ANY).await.unwrap(), UdpSocket::bind(ANY).await.unwrap());
        let listener = Listener::bind(Protocol::Udp, ANY, false).await.unwrap();
        client.connect(listener.address().unwrap()).await.unwrap();
        let _task = pair(Vec::new()).0.carry(listener, server.local_addr().unwrap());
        for _ in 0..1000 {
            client.send(&vec![0; 60_000]).await.unwrap();
            tokio::task::yield_now().await;
        }
        let until_a_short_one_arrives = async {
            while timeout(Duration::from_millis(50), server.recv(&mut [0; 2])).await.map(Result::unwrap) != Ok(1) {
                client.send(b"!").await.unwrap();
            }
        };
        timeout(UDP_SESSION_LIFE / 2, until_a_short_one_arrives).await.unwrap();
    }

    #[tokio::test]
    async fn each_sender_gets_its_own_datagrams_back() {
        let server = UdpSocket::bind(ANY).await.unwrap();
        let listener = Listener::bind(Protocol::Udp, ANY, false).await.unwrap();
        let (address, mut buffer) = (listener.address().unwrap(), [0; 16]);
        let _task = pair(Vec::new()).0.carry(listener, server.local_addr().unwrap());
        for text in ["one", "another"] {
            let client = UdpSocket::bind(ANY).await.unwrap();
            client.send_to(text.as_bytes(), address).await.unwrap();
            let (length, sender) = server.recv_from(&mut buffer).await.unwrap();
            server.send_to(&buffer[..length], sender).await.unwrap();
            let length = client.recv(&mut buffer).await.unwrap();
            assert_eq!(&buffer[..length], text.as_bytes());
        }
    }
}

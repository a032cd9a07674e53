//! One port in front of the API servers. It passes TLS through, and so needs no credentials.

use std::collections::{BTreeMap, HashMap};
use std::convert::Infallible;
use std::net::SocketAddr;
use std::time::Duration;

use careen_core::Result;
use careen_kube::{Client, config_trusting, config_trusting_anyone, connect, get_text};
use futures::future::join_all;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

use crate::access::SERVER_NAME;

/// Kubernetes' clients answer a refusal by backing off, and allow ten seconds for a handshake.
const LONGEST_HOLD: Duration = Duration::from_secs(6);
const CONNECT_LIMIT: Duration = Duration::from_secs(2);
const CHECK_LIMIT: Duration = Duration::from_secs(3);
/// A server that is cut off or without power sends no reset, and its clients would wait for minutes.
const LONGEST_UNREADY: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Health {
    Ready,
    Unready,
    /// Unready for long enough that its connections are better off elsewhere.
    Down,
}

#[derive(Clone, Default)]
pub(crate) struct Balancer {
    health: watch::Sender<BTreeMap<SocketAddr, Health>>,
    /// How many connections are open.
    in_use: watch::Sender<usize>,
}

impl Balancer {
    pub(crate) async fn accept(&self, listener: TcpListener) -> Infallible {
        loop {
            match listener.accept().await {
                Ok((client, _)) => {
                    let balancer = self.clone();
                    balancer.in_use.send_modify(|count| *count += 1);
                    tokio::spawn(async move {
                        balancer.carry(client).await;
                        balancer.in_use.send_modify(|count| *count -= 1);
                    });
                }
                // Out of descriptors, most likely: give the open connections time to end.
                Err(_) => sleep(Duration::from_millis(100)).await,
            }
        }
    }

    async fn carry(&self, mut client: TcpStream) -> Option<()> {
        let mut health = self.health.subscribe();
        drop(timeout(LONGEST_HOLD, health.wait_for(any_is_ready)).await.map(drop));
        let (address, mut server) = self.dial().await?;
        client.set_nodelay(true).and(server.set_nodelay(true)).ok()?;
        let is_given_up =
            |all: &BTreeMap<_, _>| any_is_ready(all) && all.get(&address).is_none_or(|it| *it == Health::Down);
        tokio::select! {
            _ = tokio::io::copy_bidirectional(&mut client, &mut server) => None,
            _ = async { health.wait_for(is_given_up).await.is_ok() } => None,
        }
    }

    /// Servers that are not ready come last, so that a sick cluster can still be looked into.
    async fn dial(&self) -> Option<(SocketAddr, TcpStream)> {
        let mut candidates = Vec::from_iter(self.health.borrow().clone());
        fastrand::shuffle(&mut candidates);
        candidates.sort_by_key(|(_, health)| *health);
        for (address, _) in candidates {
            if let Ok(Ok(server)) = timeout(CONNECT_LIMIT, TcpStream::connect(address)).await {
                return Some((address, server));
            }
        }
        None
    }

    /// Returns at once while it has a connection, or one comes within `patience`. After that what it knew is void.
    pub(crate) async fn until_used(&self, patience: Duration) {
        let mut in_use = self.in_use.subscribe();
        if *in_use.borrow_and_update() == 0 && timeout(patience, in_use.changed()).await.is_err() {
            self.health.send_modify(BTreeMap::clear);
            drop(in_use.changed().await);
        }
    }

    pub(crate) fn is_ready(&self, address: SocketAddr) -> bool {
        self.health.borrow().get(&address) == Some(&Health::Ready)
    }
}

fn any_is_ready(all: &BTreeMap<SocketAddr, Health>) -> bool {
    all.values().any(|health| *health == Health::Ready)
}

/// Asks the servers whether they are ready.
#[derive(Default)]
pub(crate) struct Checker {
    /// A client that has worked, and when the server was last ready or first seen.
    servers: HashMap<SocketAddr, (Option<Client>, Instant)>,
}

impl Checker {
    /// Makes these the balancer's servers, checks each once, and pauses. With `authority`, only a server that it vouches
    /// for is ready.
    pub(crate) async fn round(&mut self, balancer: &Balancer, addresses: &[SocketAddr], authority: Option<&str>) {
        self.servers.retain(|address, _| addresses.contains(address));
        balancer.health.send_modify(|all| all.retain(|address, _| addresses.contains(address)));
        for address in addresses {
            self.servers.entry(*address).or_insert((None, Instant::now()));
        }
        let check = async |(address, (client, last_ready)): (&SocketAddr, &mut (Option<Client>, Instant))| {
            let answer = timeout(CHECK_LIMIT, is_ready(client, *address, authority)).await;
            client.take_if(|_| !matches!(answer, Ok(Ok(_))));
            let health = match answer {
                Ok(Ok(true)) => Health::Ready,
                _ if last_ready.elapsed() > LONGEST_UNREADY => Health::Down,
                _ => Health::Unready,
            };
            if health == Health::Ready {
                *last_ready = Instant::now();
            }
            balancer.health.send_if_modified(|all| all.insert(*address, health) != Some(health));
        };
        join_all(self.servers.iter_mut().map(check)).await;
        let is_serving = any_is_ready(&balancer.health.borrow());
        sleep(Duration::from_millis(if is_serving { 1000 } else { 200 })).await;
    }
}

async fn is_ready(client: &mut Option<Client>, address: SocketAddr, authority: Option<&str>) -> Result<bool> {
    let client = match client {
        Some(client) => client,
        None => {
            // Far cheaper than making a client, and this is asked many times while a server starts.
            TcpStream::connect(address).await?;
            let server = &format!("https://{address}");
            let mut config =
                authority.map_or_else(|| config_trusting_anyone(server), |it| config_trusting(server, it))?;
            config.tls_server_name = Some(SERVER_NAME.into());
            client.insert(connect(config)?)
        }
    };
    match get_text(client, "/readyz").await {
        Ok(_) => Ok(true),
        // One that takes no anonymous requests can only show that it answers.
        Err(kube::Error::Api(status)) => Ok(status.code == 401),
        Err(error) => Err(error.into()),
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    use super::*;

    /// It greets with its name, and keeps the connection.
    async fn server(name: u8) -> SocketAddr {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (address, mut kept) = (listener.local_addr().unwrap(), Vec::new());
        tokio::spawn(async move {
            while let Ok((mut client, _)) = listener.accept().await {
                client.write_u8(name).await.unwrap();
                kept.push(client);
            }
        });
        address
    }

    #[tokio::test]
    async fn connections_leave_a_server_that_is_down_only_for_one_that_is_ready() {
        let (balancer, first, second) = (Balancer::default(), server(1).await, server(2).await);
        let set = |own, other| balancer.health.send_replace([(first, own), (second, other)].into());
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (address, serving) = (listener.local_addr().unwrap(), balancer.clone());
        tokio::spawn(async move { serving.accept(listener).await });

        set(Health::Ready, Health::Unready);
        let mut client = TcpStream::connect(address).await.unwrap();
        assert_eq!(client.read_u8().await.unwrap(), 1);
        set(Health::Down, Health::Down);
        assert!(timeout(Duration::from_millis(200), client.read_u8()).await.is_err());
        set(Health::Down, Health::Ready);
        assert!(client.read_u8().await.is_err());
        assert_eq!(TcpStream::connect(address).await.unwrap().read_u8().await.unwrap(), 2);
    }
}

//! The one endpoint in front of the API servers.
//!
//! It holds a connection until some server is ready, instead of refusing it. Kubernetes' components
//! answer a refusal by backing off for longer and longer, and a start-up would wait that out.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};
use std::path::{Path, PathBuf};
use std::time::Duration;

use careen_api::cluster::Protocol;
use careen_cluster::usable::READY_AGAIN;
use careen_core::{Context, Result};
use careen_kube::direct_client_at;
use kube::Client;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

use super::forward;

const PORT: u16 = 6443;
/// Under the ten seconds that Go's clients allow for a TLS handshake.
const LONGEST_HOLD: Duration = Duration::from_secs(8);
const CHECK_LIMIT: Duration = Duration::from_secs(5);
const PAUSE_WHILE_READY: Duration = Duration::from_secs(1);
const SHORTEST_PAUSE: Duration = Duration::from_millis(25);

/// For each API server, a client to it if it is ready.
type Backends = BTreeMap<SocketAddr, Option<Client>>;

#[derive(Clone, Default)]
pub(super) struct Balancer {
    backends: watch::Sender<Backends>,
    is_paused: watch::Sender<bool>,
    /// A new cluster's API server serves, and is yet to make the default roles. Workers need none of them to join.
    takes_workers: watch::Sender<bool>,
}

impl Balancer {
    pub(super) async fn listen_inside(gateway: IpAddr) -> Result<TcpListener> {
        TcpListener::bind((gateway, PORT)).await.context("could not open the API endpoint")
    }

    pub(super) async fn serve_host(self, listener: TcpListener, on_connection: impl Fn()) {
        let dial = move |_| {
            on_connection();
            self.clone().dial(false)
        };
        forward::streams(Protocol::Tcp, listener, dial).await;
    }

    pub(super) async fn serve_nodes(self, listener: TcpListener) {
        let dial = move |caller| {
            let is_worker = self.backends.borrow().keys().all(|server| server.ip() != caller);
            self.clone().dial(is_worker)
        };
        forward::streams(Protocol::Tcp, listener, dial).await;
    }

    /// Frozen servers are not called: the connections would pile up for them.
    pub(super) fn set_paused(&self, is_paused: bool) {
        self.is_paused.send_replace(is_paused);
    }

    async fn until_resumed(&self) {
        let _ = self.is_paused.subscribe().wait_for(|is_paused| !is_paused).await;
    }

    /// A client to some API server, once one is ready.
    pub(super) async fn client(&self) -> Option<Client> {
        self.until_resumed().await;
        let ready = |backends: &Backends| backends.values().flatten().next().cloned();
        ready(&*self.backends.subscribe().wait_for(|backends| ready(backends).is_some()).await.ok()?)
    }

    /// Servers that are not ready come last, so that a sick cluster can still be looked into.
    async fn dial(self, is_worker: bool) -> Option<TcpStream> {
        let mut takes_workers = self.takes_workers.subscribe();
        tokio::select! {
            _ = timeout(LONGEST_HOLD, self.client()) => {}
            _ = takes_workers.wait_for(|it| *it), if is_worker => {}
        }
        let mut candidates: Vec<_> =
            self.backends.borrow().iter().map(|(address, ready)| (ready.is_none(), *address)).collect();
        fastrand::shuffle(&mut candidates);
        candidates.sort_by_key(|(unready, _)| *unready);
        forward::connect_to_first(Protocol::Tcp, candidates.into_iter().map(|(_, address)| address).collect()).await
    }

    /// Keeps a server in the balancer, with its readiness, until the future is dropped.
    pub(super) async fn watch_backend(self, address: SocketAddr, credentials: PathBuf) {
        let _membership = Membership(self.clone(), address);
        if credentials.exists() {
            return self.follow(address, READY_AGAIN, &credentials).await;
        }
        // Unlike the administrator, this user needs no role.
        let unchecked = credentials.with_file_name("super-admin.conf");
        tokio::join!(self.follow(address, "/readyz", &credentials), self.take_workers_until_ready(address, &unchecked));
    }

    /// A kubelet looks for pods only a second after its start, which can pass while the roles are made.
    async fn take_workers_until_ready(&self, address: SocketAddr, credentials: &Path) {
        let take_workers = async {
            let mut client = None;
            while !check(&mut client, address, READY_AGAIN, credentials).await.unwrap_or_default() {
                sleep(SHORTEST_PAUSE).await;
            }
            self.takes_workers.send_replace(true);
            std::future::pending().await
        };
        tokio::select! {
            _ = timeout(LONGEST_HOLD, self.client()) => {}
            () = take_workers => {}
        }
        self.takes_workers.send_replace(false);
    }

    async fn follow(&self, address: SocketAddr, path: &str, credentials: &Path) {
        let (mut client, mut last_ready) = (None, Instant::now());
        loop {
            self.until_resumed().await;
            let outcome = timeout(CHECK_LIMIT, check(&mut client, address, path, credentials)).await;
            let ready = matches!(outcome, Ok(Ok(true)));
            if !matches!(outcome, Ok(Ok(_))) {
                client = None;
            }
            self.backends.send_modify(|backends| drop(backends.insert(address, client.clone().filter(|_| ready))));
            if ready {
                last_ready = Instant::now();
            }
            sleep(if ready {
                PAUSE_WHILE_READY
            } else {
                (last_ready.elapsed() / 200).clamp(SHORTEST_PAUSE, PAUSE_WHILE_READY)
            })
            .await;
        }
    }
}

/// An error means that the connection or the credentials are no good.
async fn check(client: &mut Option<Client>, address: SocketAddr, path: &str, credentials: &Path) -> Result<bool> {
    let client = match client {
        Some(client) => client,
        None => {
            // Far cheaper than making a client, and this is asked many times while the server starts.
            TcpStream::connect(address).await?;
            client.insert(direct_client_at(&fs_err::read_to_string(credentials)?, &format!("https://{address}")).await?)
        }
    };
    match careen_kube::get_text(client, path).await {
        Ok(_) => Ok(true),
        Err(kube::Error::Api(status)) if status.code != 401 => Ok(false),
        Err(error) => Err(error.into()),
    }
}

struct Membership(Balancer, SocketAddr);

impl Drop for Membership {
    fn drop(&mut self) {
        self.0.backends.send_modify(|backends| drop(backends.remove(&self.1)));
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[tokio::test]
    async fn only_workers_reach_a_server_that_lacks_its_roles() {
        let (balancer, server) = (Balancer::default(), TcpListener::bind("127.0.0.1:0").await.unwrap());
        balancer.backends.send_replace([(server.local_addr().unwrap(), None)].into());
        let [mut worker, mut control_plane] = [true, false].map(|is_worker| balancer.clone().dial(is_worker).boxed());
        let moment = Duration::from_millis(50);
        assert!(timeout(moment, &mut worker).await.is_err());
        balancer.takes_workers.send_replace(true);
        assert!(worker.await.is_some());
        assert!(timeout(moment, &mut control_plane).await.is_err());
    }
}

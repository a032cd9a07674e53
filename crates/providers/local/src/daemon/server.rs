//! The daemon process. Its main thread lives in the cluster's network, so plain sockets reach the
//! nodes, and those on the host's side are made on purpose.

use std::collections::{BTreeMap, HashMap};
use std::io::Write;
use std::net::SocketAddr;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::sync::Arc;

use careen_api::cluster::{PodNetwork, Protocol};
use careen_core::files::{Lock, if_found};
use careen_core::{Context, Failure, Result};
use ipnet::IpNet;
use rustix::process::Pid;
use rustix::thread::UnshareFlags;
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::{mpsc, oneshot, watch};
use tokio::task::JoinSet;

use super::balancer::Balancer;
use super::freezer::Freezer;
use super::load_balancers::LoadBalancers;
use super::network::Network;
use super::startup_order::HeldBack;
use super::{
    Boot, CGROUPS_FILE, Listeners, OwnedCgroups, PortForward, Request, Settings, autoscaler, control_socket, egress,
    forward, node_cgroup, offline_dns, own_cni, policy, storage,
};
use crate::cgroups::Cgroup;
use crate::environment::standardise;
use crate::inventory::Slot;
use crate::node::{CAREEN_ON_NODE, NodeSetup};
use crate::paths::{Paths, under};
use crate::process_lock;
use crate::resident::{launch, launched};
use crate::system::{NetworkNamespace, set_mode, tied_command, unshare};

#[derive(Clone)]
pub(super) struct RunningNode {
    pub(super) pid: Pid,
    pub(super) slot: Slot,
    pub(super) network: Arc<NetworkNamespace>,
    /// Its pods have no network until it gets the policies' rules.
    pub(super) boots_closed: bool,
}

impl RunningNode {
    /// Through the node's own view, in case the user has mounted a host folder there.
    pub(super) fn path(&self, path: &str) -> PathBuf {
        under(&process_lock::root_of(self.pid), path)
    }
}

pub(super) type Nodes = watch::Receiver<BTreeMap<String, RunningNode>>;

/// Runs a cluster's daemon. It returns only if it fails.
pub fn daemon() -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let (_process_lock, server, control, exits) = launched(|settings: Settings| {
        // Out of the terminal's reach. It fails only if this already leads a session.
        let _ = rustix::process::setsid();
        let process_lock = process_lock::announce(&Paths::new(settings.folder.path()).daemon_lock())?;
        // If the command that started this is gone, `down` may already have looked for the lock
        // above and found none. The write then fails, before anything has been made.
        writeln!(std::io::stdout())?;
        let (sender, exits) = mpsc::unbounded_channel();
        let (server, control) = runtime.block_on(Server::start(settings, sender))?;
        Ok((process_lock, server, control, exits))
    })?;
    runtime.block_on(server.serve(control, exits))
}

struct Server {
    settings: Settings,
    paths: Paths,
    cgroup: Cgroup,
    host: Arc<NetworkNamespace>,
    network: Network,
    egress: Option<std::process::Child>,
    balancer: Balancer,
    freezer: Freezer,
    /// Unknown until the command that started the daemon says.
    load_balancer_is_on: watch::Sender<Option<bool>>,
    nodes: watch::Sender<BTreeMap<String, RunningNode>>,
    exits: mpsc::UnboundedSender<Pid>,
    // Dropping a set ends its tasks and closes their sockets.
    node_tasks: HashMap<Pid, JoinSet<()>>,
    ports: HashMap<PortForward, JoinSet<()>>,
    api: Option<(SocketAddr, JoinSet<()>)>,
    /// With its input.
    autoscaler: Option<(String, JoinSet<()>)>,
    _resolver: Vec<JoinSet<()>>,
}

impl Server {
    async fn start(settings: Settings, exits: mpsc::UnboundedSender<Pid>) -> Result<(Self, UnixListener)> {
        let paths = Paths::new(settings.folder.path());
        let cgroup = claim_cgroups(&settings).await.context("could not create the cluster's cgroups")?;
        let host = Arc::new(NetworkNamespace::current()?);
        NetworkNamespace::enter_new()?;
        let network = Network::create(&settings.service_subnets).await?;
        let (gateway, has_ipv6) = (settings.service_subnets.gateway(), settings.service_subnets.has_ipv6());
        let egress = if settings.offline { None } else { Some(egress::open(&paths, &host, &network, has_ipv6).await?) };
        let mut resolver = Vec::new();
        if settings.offline {
            tokio::spawn(offline_dns::listen(gateway).await?);
        } else if gateway.is_ipv6() {
            for protocol in [Protocol::Udp, Protocol::Tcp] {
                let of_host = || vec![(egress::RESOLVER, 53).into()];
                resolver.push(forward::open(&NetworkNamespace::current()?, protocol, (gateway, 53).into(), of_host)?);
            }
        }
        let balancer = Balancer::default();
        let (nodes, load_balancer_is_on) = (watch::Sender::default(), watch::Sender::default());
        tokio::spawn(storage::provision(paths.clone(), balancer.clone(), nodes.subscribe()));
        tokio::spawn(balancer.clone().serve_nodes(Balancer::listen_inside(gateway).await?));
        let load_balancers = LoadBalancers::new(
            settings.folder.path(),
            host.clone(),
            nodes.subscribe(),
            load_balancer_is_on.subscribe(),
        )?;
        tokio::spawn(load_balancers.serve(balancer.clone()));
        match settings.pod_network {
            PodNetwork::Builtin => tokio::spawn(policy::enforce(paths.clone(), balancer.clone(), nodes.subscribe())),
            PodNetwork::None => tokio::spawn(own_cni::route_pods(network.clone(), balancer.clone(), nodes.subscribe())),
        };

        let (_folder, socket) = control_socket(&paths)?;
        if_found(fs_err::remove_file(&socket))?;
        let control = UnixListener::bind(&socket)?;
        set_mode(&socket, 0o600)?;
        let freezer = Freezer::new(paths.clone(), cgroup.clone(), nodes.subscribe(), balancer.clone());
        let (node_tasks, ports) = Default::default();
        Ok((
            Self {
                settings,
                paths,
                cgroup,
                host,
                network,
                egress,
                balancer,
                freezer,
                load_balancer_is_on,
                nodes,
                exits,
                node_tasks,
                ports,
                api: None,
                autoscaler: None,
                _resolver: resolver,
            },
            control,
        ))
    }

    async fn serve(mut self, control: UnixListener, mut exits: mpsc::UnboundedReceiver<Pid>) -> Result<()> {
        loop {
            tokio::select! {
                biased;
                Some(pid) = exits.recv() => self.forget(pid),
                connection = control.accept() => {
                    // The asker was killed, and the next command will look at what is there.
                    if let Ok((stream, _)) = connection {
                        let _ = self.answer(stream).await;
                    }
                }
            }
        }
    }

    async fn answer(&mut self, mut stream: UnixStream) -> Result<()> {
        if stream.peer_cred()?.uid() != 0 {
            return Err(Failure::new("only root may ask"));
        }
        let mut request = Vec::new();
        stream.read_to_end(&mut request).await?;
        let reply = match serde_json::from_slice(&request) {
            Ok(Request::Listen(listeners)) => self.listen(listeners).await.map(|address| json!(address)),
            Ok(Request::Boot(boot)) => self.boot(*boot).await.map(|()| json!(null)),
            Ok(Request::IsOffline) => Ok(json!(self.egress.is_none())),
            Ok(Request::SetLoadBalancer { is_on }) => {
                self.load_balancer_is_on.send_replace(Some(is_on));
                Ok(json!(null))
            }
            Ok(Request::Autoscale(input)) => {
                if self.autoscaler.as_ref().is_none_or(|(known, _)| *known != input) {
                    let mut task = JoinSet::new();
                    task.spawn(autoscaler::supervise(self.paths.clone(), input.clone()));
                    self.autoscaler = Some((input, task));
                }
                Ok(json!(null))
            }
            Ok(Request::Rest) => {
                crate::system::release_start_up_pages();
                Ok(json!(null))
            }
            Ok(Request::Freeze) => {
                self.freezer.freeze_once_settled();
                Ok(json!(null))
            }
            Ok(Request::Thaw) => {
                self.freezer.thaw();
                Ok(json!(null))
            }
            Ok(Request::ThawLater(groups)) => {
                let lock = self.paths.pause_lock();
                tokio::spawn(async move {
                    let _lock = Lock::acquire(&lock, || ()).await;
                    groups.iter().for_each(|group| drop(group.thaw()));
                });
                Ok(json!(null))
            }
            Err(error) => Err(Failure::from(error)
                .within("the cluster was started by another version of careen")
                .hint("run `careen stop` and `careen start` for it")),
        };
        Ok(stream.write_all(&serde_json::to_vec(&reply)?).await?)
    }

    /// Ports that stay keep their connections.
    async fn listen(&mut self, wanted: Listeners) -> Result<SocketAddr> {
        let dropped: Vec<_> = self.ports.extract_if(|port, _| !wanted.ports.contains(port)).collect();
        let mut reopen = Vec::new();
        for (port, mut tasks) in dropped {
            tasks.shutdown().await;
            reopen.push(port);
        }
        let added: Vec<_> = wanted.ports.into_iter().filter(|port| !self.ports.contains_key(port)).collect();
        let outcome = match added.iter().try_for_each(|port| self.open_port(port)) {
            Ok(()) => self.open_api(wanted.api, wanted.api_may_move),
            Err(failure) => Err(failure),
        };
        // A refused change leaves the cluster as it was.
        if outcome.is_err() {
            for mut tasks in added.iter().filter_map(|port| self.ports.remove(port)).collect::<Vec<_>>() {
                tasks.shutdown().await;
            }
            reopen.iter().try_for_each(|port| self.open_port(port))?;
        }
        outcome
    }

    fn open_port(&mut self, port: &PortForward) -> Result<()> {
        let (nodes, PortForward { protocol, host, node, node_port }) = (self.nodes.subscribe(), port.clone());
        // As with Docker, the listener's family is the node's where the cluster has both.
        let families = &self.settings.service_subnets;
        let is_ipv6 = families.iter().all(|range| range.addr().is_ipv6()) || (host.is_ipv6() && families.has_ipv6());
        let target = move || {
            Vec::from_iter(nodes.borrow().get(&node).map(|node| (node.slot.address_in(is_ipv6), node_port).into()))
        };
        let tasks = forward::open(&self.host, protocol, host, target)
            .map_err(|failure| taken(failure, host, "choose another host port"))?;
        self.ports.insert(port.clone(), tasks);
        Ok(())
    }

    fn open_api(&mut self, wanted: SocketAddr, may_move: bool) -> Result<SocketAddr> {
        if let Some((current, _)) = &self.api
            && (*current == wanted || may_move && current.ip() == wanted.ip())
        {
            return Ok(*current);
        }
        let listener = self.host.run(|| match forward::listen(Protocol::Tcp, wanted) {
            Err(_) if may_move => forward::listen(Protocol::Tcp, SocketAddr::new(wanted.ip(), 0)),
            outcome => outcome,
        });
        let listener =
            listener.map_err(|failure| taken(failure, wanted, "choose another provider.local.apiServer.port"))?;
        let (address, mut tasks) = (listener.local_addr()?, JoinSet::new());
        let freezer = self.freezer.clone();
        tasks.spawn(self.balancer.clone().serve_host(listener, move || freezer.thaw()));
        self.api = Some((address, tasks));
        Ok(address)
    }

    async fn boot(&mut self, boot: Boot) -> Result<()> {
        let name = boot.setup.name.clone();
        let namespace = Arc::new(NetworkNamespace::create()?);
        self.network.attach(&namespace, boot.slot).await.context("could not connect the node")?;
        for range in boot.pod_range.map(IpNet::V4).into_iter().chain(boot.pod_range_v6.map(IpNet::V6)) {
            self.network.route_pods(range, boot.slot).await?;
        }
        if self.settings.pod_network == PodNetwork::None {
            own_cni::masquerade(&self.paths, &namespace, &self.settings.pod_subnets).await?;
        }
        let boots_closed = policy::close_until_read(&self.paths, &namespace).await?;
        let mut tasks = JoinSet::new();
        for address in boot.shared_loopback {
            let listener = namespace
                .run(|| forward::listen(Protocol::Tcp, address))
                .with_context(|| format!("could not share {address} with the node"))?;
            let host = self.host.clone();
            tasks.spawn(forward::streams(Protocol::Tcp, listener, move |_| {
                let socket = host.run(|| forward::socket(Protocol::Tcp, address));
                async move { socket.ok()?.connect(address).await.ok() }
            }));
        }
        let cgroup = node_cgroup(&self.cgroup, &name);
        cgroup.create()?;
        let manifests = self.paths.on_node(&name, "/etc/kubernetes/manifests");
        let held_back = boot.api_port.map(|_| HeldBack::hide(manifests)).transpose()?;
        let pid = self.spawn_node(namespace.clone(), cgroup, boot.setup).await?;

        let address = boot.slot.address_in(self.settings.service_subnets.is_ipv6_first());
        if let Some((port, held_back)) = boot.api_port.zip(held_back) {
            tasks.spawn(held_back.release(process_lock::root_of(pid), (address, port).into()));
            let credentials = self.paths.on_node(&name, "/etc/kubernetes/admin.conf");
            tasks.spawn(self.balancer.clone().watch_backend((address, port).into(), credentials));
        }
        self.node_tasks.insert(pid, tasks);
        let node = RunningNode { pid, slot: boot.slot, network: namespace, boots_closed };
        self.nodes.send_modify(|nodes| nodes.extend([(name, node)]));
        Ok(())
    }

    /// Each node has a thread that stays its parent: the node is killed when that thread ends.
    async fn spawn_node(&self, network: Arc<NetworkNamespace>, cgroup: Cgroup, setup: NodeSetup) -> Result<Pid> {
        let (report, started) = oneshot::channel();
        let (paths, exits) = (self.paths.clone(), self.exits.clone());
        let start = move || {
            network.join()?;
            unshare(UnshareFlags::NEWPID)?;
            let mut command = tied_command(under(&paths.programs(), CAREEN_ON_NODE));
            standardise(&mut command).arg0("careen").args(["internal", "node-init", &setup.name]);
            // For the kubelet, containerd and runc, which spend much of their start collecting garbage.
            command.env("GOGC", "300");
            launch(&mut command, &(&paths, cgroup, setup), &paths.daemon_log())
        };
        std::thread::Builder::new().spawn(move || match start() {
            Err(failure) => drop(report.send(Err(failure))),
            Ok(mut node) => {
                let pid = Pid::from_child(&node);
                let _ = report.send(Ok(pid));
                let _ = node.wait();
                let _ = exits.send(pid);
            }
        })?;
        started.await?
    }

    fn forget(&mut self, pid: Pid) {
        self.node_tasks.remove(&pid);
        self.nodes.send_modify(|nodes| nodes.retain(|_, node| node.pid != pid));
    }
}

/// Makes the cluster's group and moves the daemon into it.
async fn claim_cgroups(settings: &Settings) -> Result<Cgroup> {
    let own = Cgroup::of_process("self")?;
    let first = own.hierarchies.first().context("no cgroup file system is mounted")?;
    let scope = settings.in_systemd_scope.then(|| first.path.clone()).filter(|_| own.is_v2());
    // On v2 a group with processes in it cannot have working children, and the caller's has the caller.
    let parent = if own.is_v2() && scope.is_none() { own.top() } else { own };
    let cluster = parent.child(&settings.group_name);
    settings.folder.write(CGROUPS_FILE, &OwnedCgroups { cluster: cluster.clone(), scope })?;
    cluster.create()?;
    cluster.move_into_child("daemon")?;
    if settings.in_systemd_scope { parent.delegate() } else { parent.delegate_from_top().await }?;
    cluster.delegate()?;
    Ok(cluster)
}

fn taken(failure: Failure, address: SocketAddr, alternative: &str) -> Failure {
    failure.within(format!("could not listen on {address}")).hint(format!("stop what is using it, or {alternative}"))
}

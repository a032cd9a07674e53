//! [`Machines`] that exist already: making one is installing it, and destroying one is wiping it.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::Path;
use std::rc::Rc;

use careen_api::KubernetesVersion;
use careen_api::agent::{Attestation, SecretAttestation, VERIFIER_PORT};
use careen_api::cluster::{API_SERVER_PORT, FullSpec, NodeSpec, PodNetwork, Role, node_share};
use careen_cluster::{ClusterFolder, Machine, MachineState, Machines, Record, each};
use careen_core::{Context, Reporter, Result};
use careen_pki::CertificateKey;
use ipnet::IpNet;
use tokio::sync::{Mutex, OnceCell};

use crate::access::{self, SERVER_NAME};
use crate::host::Request;
use crate::layout::{CURRENT, MACHINES, OTHER_MINOR, PROGRAM, SECRET};
use crate::members::{Members, wipe};
use crate::session::Session;
use crate::state::Entry;

/// A kubelet of another minor takes each static pod for a new one, and starts that while the old one holds its ports,
/// which can keep the API away for a minute. It is one script, so that the kubelet starts even if the connection is lost.
const START_KUBELET: &str = r#"if [ -e "$2" ]; then "$1" internal ssh stop-control-plane || true; rm -f "$2"; fi
    systemctl start kubelet"#;

/// A host of the file.
pub(crate) struct Wanted {
    pub session: Rc<Session>,
    pub node_address: IpAddr,
}

pub(crate) struct SshMachines<'a> {
    folder: &'a ClusterFolder,
    members: &'a Members,
    wanted: &'a BTreeMap<String, Wanted>,
    spec: &'a FullSpec,
    reporter: &'a Reporter,
    /// For each host that joins.
    installs: BTreeMap<String, OnceCell<()>>,
    is_release_switched: Cell<bool>,
    /// etcd loses one member at a time.
    removing: Mutex<()>,
}

/// A host that someone has reset by hand is lost too.
pub(crate) fn list(members: &Members) -> Vec<Machine> {
    let state = |node: &String| match members.find(node).and_then(|host| host.installed.borrow().kubelet) {
        Some(true) => MachineState::Running,
        Some(false) => MachineState::Stopped,
        None => MachineState::Lost,
    };
    members.state.borrow().hosts.keys().map(|node| Machine { name: node.clone(), state: state(node) }).collect()
}

impl<'a> SshMachines<'a> {
    pub(crate) fn new(
        folder: &'a ClusterFolder,
        members: &'a Members,
        wanted: &'a BTreeMap<String, Wanted>,
        spec: &'a FullSpec,
        reporter: &'a Reporter,
    ) -> Self {
        let installs = wanted.keys().map(|node| (node.clone(), OnceCell::new())).collect();
        let (is_release_switched, removing) = Default::default();
        Self { folder, members, wanted, spec, reporter, installs, is_release_switched, removing }
    }

    fn entry(&self, node: &str) -> Option<Entry> {
        self.members.state.borrow().hosts.get(node).cloned()
    }

    /// The state names a host before anything is put on it.
    async fn claim(&self, nodes: &[&NodeSpec], reporter: &Reporter) -> Result<()> {
        for node in nodes {
            let Wanted { session, node_address } = self.wanted.get(&node.name).context("it is not in the file")?;
            let entry = Entry {
                address: session.address().into(),
                role: node.role,
                node_address: *node_address,
                api_port: API_SERVER_PORT,
                pod_range: self.free_pod_range()?,
                secret: CertificateKey::generate()?.to_string(),
            };
            self.members.state.borrow_mut().hosts.insert(node.name.clone(), entry);
            self.members.sessions.borrow_mut().insert(node.name.clone(), session.clone());
        }
        self.members.update(|_| ()).await?;
        self.members.configure(self.spec, reporter).await.map(drop)
    }

    fn free_pod_range(&self) -> Result<Option<IpNet>> {
        let Some(subnet) = self.spec.pod_subnets.first().filter(|_| self.spec.pod_network == PodNetwork::Builtin)
        else {
            return Ok(None);
        };
        let state = self.members.state.borrow();
        let free =
            subnet.subnets(node_share(*subnet))?.find(|it| state.hosts.values().all(|own| own.pod_range != Some(*it)));
        free.map(Some).with_context(|| format!("{subnet} has no range left for another node"))
    }

    async fn send_release(&self, node: &NodeSpec, activates: bool) -> Result<String> {
        let (host, release) = (self.members.session(&node.name)?, (&self.spec.kubernetes_version, node.role));
        self.members.supplies.send_release(&host, release, activates, self.reporter).await
    }

    async fn install_once(&self, node: &NodeSpec) -> Result<()> {
        let install = async || {
            if self.entry(&node.name).is_none() {
                self.claim(&[node], self.reporter).await?;
                self.route_api()?;
            }
            self.send_release(node, true).await.map(drop)
        };
        self.installs.get(&node.name).context("it is not in the file")?.get_or_try_init(install).await.copied()
    }

    fn runs(&self, node: &str, version: &KubernetesVersion) -> bool {
        self.members.state.borrow().record.applied.get(node).is_none_or(|applied| applied.runs_only(version))
    }

    fn route_api(&self) -> Result<String> {
        access::open_balancer(self.folder, self.members)
    }
}

impl Machines for SshMachines<'_> {
    fn list(&self) -> Result<Vec<Machine>> {
        Ok(list(self.members))
    }

    /// All hosts get a new version side by side, before any of them is changed.
    async fn prepare(&self, reporter: &Reporter) -> Result<String> {
        let (new, old): (Vec<_>, Vec<_>) = self.spec.nodes.iter().partition(|node| self.entry(&node.name).is_none());
        reporter.step("configure", "Setting up the hosts", async |step| self.claim(&new, &step).await).await?;
        each(old.into_iter().filter(|node| self.members.find(&node.name).is_some()), |it| self.load_release(it))
            .await?;
        self.route_api()
    }

    /// The first two control planes have the network to themselves in turn, since all else waits for their start.
    async fn prepare_boot(&self, node: &NodeSpec) -> Result<()> {
        let planes = self.spec.nodes.iter().filter(|it| it.role == Role::ControlPlane);
        for earlier in planes.take(2).take_while(|it| *it != node) {
            if !self.members.state.borrow().has_joined(&earlier.name) {
                self.install_once(earlier).await?;
            }
        }
        self.install_once(node).await
    }

    async fn boot(&self, node: &NodeSpec, reporter: &Reporter) -> Result<()> {
        if !self.members.state.borrow().has_joined(&node.name) {
            return self.prepare_boot(node).await;
        }
        let host = self.members.session(&node.name)?;
        if self.is_release_switched.get() {
            let (release, version) = (self.send_release(node, false).await?, self.spec.kubernetes_version.clone());
            host.ask(&Request::Activate { release, version }, reporter).await?;
        }
        host.run(START_KUBELET, &[PROGRAM, &format!("{CURRENT}/{OTHER_MINOR}")]).await.map(drop)
    }

    /// Only the kubelet stops. Its containers run on.
    async fn halt(&self, machine: &str) -> Result<()> {
        let Some(host) = self.members.find(machine) else { return Ok(()) };
        host.run("! systemctl cat kubelet >/dev/null 2>&1 || systemctl stop kubelet", &[]).await.map(drop)
    }

    async fn destroy(&self, machine: &str) -> Result<()> {
        let (_turn, reporter) = (self.removing.lock().await, self.reporter);
        let Some(entry) = self.entry(machine) else { return Ok(()) };
        let host = self.members.sessions.borrow_mut().remove(machine);
        self.members.configure(self.spec, reporter).await?;
        self.route_api()?;
        // Its data goes only once etcd is known to do without it.
        if entry.role == Role::ControlPlane {
            self.members.lead()?.ask(&Request::RemoveEtcdMember(entry.node_address), reporter).await?;
        }
        match host {
            Some(host) => wipe(vec![host], &self.members.supplies, false, reporter).await?,
            None if self.wanted.values().any(|it| it.session.address() == entry.address) => {}
            None => reporter.warn(format!(
                "{} was not reset, and still has credentials: wipe it before it runs again",
                entry.address
            )),
        }
        self.members.update(|state| drop(state.hosts.remove(machine))).await
    }

    /// `up` has wiped what an unfinished creation left.
    async fn destroy_all(&self) -> Result<()> {
        Ok(())
    }

    fn careen_on(&self, machine: &str, arguments: &[&str]) -> Result<tokio::process::Command> {
        Ok(self.members.session(machine)?.careen(arguments))
    }

    async fn write_file(&self, machine: &str, path: &Path, content: &str) -> Result<()> {
        self.members.session(machine)?.write(path, content).await
    }

    async fn read_file(&self, machine: &str, path: &Path) -> Result<String> {
        self.members.session(machine)?.read(path).await
    }

    async fn store(&self, record: &Record) -> Result<()> {
        self.members.update(|state| state.record = record.clone()).await
    }

    fn server_name(&self) -> Option<&str> {
        Some(SERVER_NAME)
    }

    async fn attest(&self, node: &NodeSpec) -> Result<Attestation> {
        let state = self.members.state.borrow();
        let mut planes = Vec::from_iter(state.control_planes());
        planes.sort_by_key(|(name, _)| !state.has_joined(name));
        let secret = SecretAttestation {
            machine: node.name.clone(),
            secret_file: SECRET.into(),
            machines_file: (node.role == Role::ControlPlane).then(|| MACHINES.into()),
        };
        let verifiers = planes.iter().map(|(_, entry)| format!("{}:{VERIFIER_PORT}", entry.node_address)).collect();
        Ok(Attestation { verifiers, secret: Some(secret), ..Attestation::default() })
    }

    fn pod_ranges(&self, machine: &str) -> Vec<IpNet> {
        Vec::from_iter(self.entry(machine).and_then(|entry| entry.pod_range))
    }

    fn node_addresses(&self, machine: &str) -> Vec<IpAddr> {
        Vec::from_iter(self.entry(machine).map(|entry| entry.node_address))
    }

    async fn sync(&self) -> Result<()> {
        let sync =
            async |(_, host): (_, Rc<Session>)| host.run("sync -f /etc /opt/careen /var/lib", &[]).await.map(drop);
        each(self.members.all(), sync).await
    }

    async fn load_release(&self, node: &NodeSpec) -> Result<()> {
        if self.runs(&node.name, &self.spec.kubernetes_version) {
            return Ok(());
        }
        self.send_release(node, false).await.map(drop)
    }

    async fn switch_release(&self, _: &Reporter) -> Result<()> {
        self.is_release_switched.set(true);
        Ok(())
    }
}

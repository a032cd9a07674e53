//! A cluster's state and its hosts, kept in step while a command holds their locks.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use careen_api::agent::{ListedMachine, MachineList};
use careen_api::cluster::{FullSpec, HOST_BALANCER, JoinMethod, PodNetwork, Role};
use careen_api::yaml;
use careen_cluster::each;
use careen_components::sha256;
use careen_core::{Context, Reporter, Result};
use futures::future::try_join_all;
use jiff::Timestamp;
use tokio::sync::Mutex;

use crate::backups::schedule;
use crate::host::{Request, Settings};
use crate::layout::STATE;
use crate::session::Session;
use crate::state::{Member, Network, State, to_text};
use crate::survey::Installed;
use crate::transfer::Supplies;

pub(crate) struct Members {
    pub state: RefCell<State>,
    /// Those of the state's hosts that can be reached, by their Nodes' names.
    pub sessions: RefCell<BTreeMap<String, Rc<Session>>>,
    pub supplies: Supplies,
    saving: Mutex<()>,
    configuring: Mutex<()>,
}

impl Members {
    pub(crate) fn new(state: State, sessions: BTreeMap<String, Rc<Session>>, supplies: Supplies) -> Self {
        let (saving, configuring) = Default::default();
        Self { state: state.into(), sessions: sessions.into(), supplies, saving, configuring }
    }

    pub(crate) fn find(&self, node: &str) -> Option<Rc<Session>> {
        self.sessions.borrow().get(node).cloned()
    }

    pub(crate) fn session(&self, node: &str) -> Result<Rc<Session>> {
        self.find(node).with_context(|| format!("there is no session to {node}"))
    }

    pub(crate) fn all(&self) -> Vec<(String, Rc<Session>)> {
        self.sessions.borrow().clone().into_iter().collect()
    }

    pub(crate) fn with_role(&self, role: Role) -> Vec<(String, Rc<Session>)> {
        let state = self.state.borrow();
        self.all().into_iter().filter(|(node, _)| state.hosts.get(node).is_some_and(|it| it.role == role)).collect()
    }

    /// A control plane that has joined.
    pub(crate) fn lead(&self) -> Result<Rc<Session>> {
        let mut planes = self.with_role(Role::ControlPlane).into_iter();
        let lead = planes.find(|(node, _)| self.state.borrow().has_joined(node));
        Ok(lead.context("none of the cluster's control planes can be reached")?.1)
    }

    /// Returns once every control plane that can be reached has the changed state on its disk.
    pub(crate) async fn update(&self, change: impl FnOnce(&mut State)) -> Result<()> {
        change(&mut self.state.borrow_mut());
        let _turn = self.saving.lock().await;
        let (planes, mut state) = (self.with_role(Role::ControlPlane), self.state.borrow().clone());
        let has_it =
            |host: &Session| host.installed.borrow().state.as_ref().is_some_and(|it| it.says_the_same_as(&state));
        if planes.iter().all(|(_, host)| has_it(host)) {
            return Ok(());
        }
        // By the time, so that a restored state outranks any copy on a host that was away.
        state.generation = Timestamp::now().as_millisecond().max(state.generation + 1);
        self.state.borrow_mut().generation = state.generation;
        let text = to_text(&state)?;
        try_join_all(planes.iter().map(|(_, host)| host.write(STATE, &text))).await?;
        planes.iter().for_each(|(_, host)| host.installed.borrow_mut().state = Some(state.clone()));
        Ok(())
    }

    /// Gives each host this careen, and its settings where those have changed. Tells whether any had.
    pub(crate) async fn configure(&self, spec: &FullSpec, reporter: &Reporter) -> Result<bool> {
        let (_turn, has_changed) = (self.configuring.lock().await, std::cell::Cell::new(false));
        let configure = async |(node, host): (String, Rc<Session>)| {
            self.supplies.send_careen(&host, reporter).await?;
            let settings = self.settings_of(&node, spec)?;
            let digest = sha256(&serde_json::to_vec(&(&settings, &host.installed.borrow().build))?);
            if host.installed.borrow().applied != digest {
                host.ask(&Request::Configure { settings: settings.into(), digest: digest.clone() }, reporter).await?;
                host.installed.borrow_mut().applied = digest;
                has_changed.set(true);
            }
            Ok(())
        };
        each(self.all(), configure).await.map(|()| has_changed.get())
    }

    fn settings_of(&self, node: &str, spec: &FullSpec) -> Result<Settings> {
        let state = self.state.borrow();
        let own = state.hosts.get(node).with_context(|| format!("{node} is not among the cluster's hosts"))?;
        // One that is lost, or on its way out, gets no more traffic and no more certificates.
        let present = || state.hosts.iter().filter(|(node, _)| self.find(node).is_some());
        let is_balanced = spec.cluster.control_plane_endpoint == HOST_BALANCER.to_string();
        let api_servers = present().filter(|(_, it)| is_balanced && it.role == Role::ControlPlane);
        let subnet = spec.pod_subnets.first().copied().filter(|_| spec.pod_network == PodNetwork::Builtin);
        let peers = present().filter(|it| it.0 != node).filter_map(|(_, it)| Some((it.node_address, it.pod_range?)));
        let member = Member {
            cluster: state.name().into(),
            id: state.id.clone(),
            node: node.into(),
            address: own.node_address,
            api_servers: api_servers.map(|(_, entry)| entry.api_server()).collect(),
            network: subnet.zip(own.pod_range).map(|(subnet, range)| Network { subnet, range, peers: peers.collect() }),
        };
        // Labels and taints are left out: a node asks for its taints, and `up` gives it its labels.
        let machines = present().map(|(name, entry)| ListedMachine {
            name: name.clone(),
            secret: entry.secret.clone(),
            control_plane: entry.role == Role::ControlPlane,
            addresses: vec![entry.node_address],
            labels: BTreeMap::new(),
            taints: Vec::new(),
        });
        let (is_attested, is_control_plane) =
            (spec.join_method == JoinMethod::Attested, own.role == Role::ControlPlane);
        let machines = MachineList { machines: machines.collect() }.to_document();
        let is_at_work = is_control_plane && state.record.finished && state.has_joined(node);
        Ok(Settings {
            member,
            secret: is_attested.then(|| own.secret.clone()),
            machines: (is_attested && is_control_plane).then(|| yaml::to_string(&machines)).transpose()?,
            renews_certificates: is_at_work,
            backups: schedule(&state).filter(|_| is_at_work),
        })
    }
}

/// Takes all that careen put on these hosts away. Those with the state go last, so that a rerun finds the rest.
pub(crate) async fn wipe(
    hosts: Vec<Rc<Session>>,
    supplies: &Supplies,
    saves_etcd: bool,
    reporter: &Reporter,
) -> Result<()> {
    let wipe = async |host: Rc<Session>| {
        let step = reporter.start(&format!("wipe-{}", host.label()), format!("Resetting {}", host.address()));
        supplies.send_careen(&host, &step).await?;
        host.ask(&Request::Leave { saves_etcd }, &step).await?;
        host.installed.replace(Installed::default());
        step.finish();
        Ok(())
    };
    let (last, first): (Vec<_>, Vec<_>) = hosts.into_iter().partition(|host| host.installed.borrow().state.is_some());
    each(first, wipe).await?;
    each(last, wipe).await
}

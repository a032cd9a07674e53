//! Freezes a cluster that nobody uses yet, and thaws it so that nothing in it takes the gap for an outage.
//!
//! Clocks run on meanwhile. At the thaw all timers are due at once, and whoever judges another's health would be as
//! quick as the one who reports it. So each judge is first given a sign of life that it cannot miss, or is held back.

use std::io::Write;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use careen_core::{Context, Result};
use futures::future::try_join_all;
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::api::core::v1::{Node, Pod};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{MicroTime, Time};
use kube::api::{ListParams, Patch, PatchParams};
use kube::{Api, Client, ResourceExt};
use serde_json::json;
use tokio::task::AbortHandle;
use tokio::time::{sleep, timeout};

use super::balancer::Balancer;
use super::mirror::Mirror;
use super::node_cgroup;
use super::server::Nodes;
use crate::cgroups::Cgroup;
use crate::node::disk::OS_RELEASE;
use crate::paths::Paths;
use crate::system::block_openers;

/// What is frozen while it starts would find its deadlines gone. So pods must have been ready and unchanged this long.
const QUIET: Duration = Duration::from_secs(5);
const SETTLING_LIMIT: Duration = Duration::from_secs(60);
/// A webhook among the frozen pods would never answer.
const RENEWAL_LIMIT: Duration = Duration::from_secs(5);
const SERVERS: [&str; 2] = ["etcd", "kube-apiserver"];
/// The kubelet's own pause between two looks at its node.
const STATUS_DELAY: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub(super) struct Freezer {
    paths: Paths,
    cgroup: Cgroup,
    nodes: Nodes,
    balancer: Balancer,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    freezing: Option<AbortHandle>,
    frozen: Vec<Cgroup>,
}

impl Freezer {
    pub(super) fn new(paths: Paths, cgroup: Cgroup, nodes: Nodes, balancer: Balancer) -> Self {
        Self { paths, cgroup, nodes, balancer, state: Arc::default() }
    }

    /// A cluster that cannot be frozen runs on.
    pub(super) fn freeze_once_settled(&self) {
        self.thaw();
        let this = self.clone();
        let task = tokio::spawn(async move {
            if let Err(failure) = this.freeze().await {
                let _ = writeln!(std::io::stderr(), "the cluster is not frozen: {failure}");
                this.thaw();
            }
        });
        self.state().freezing = Some(task.abort_handle());
    }

    /// Also calls off a freeze that is still to come. The daemon has one thread, so that takes no further step.
    pub(super) fn thaw(&self) {
        let State { freezing, frozen } = std::mem::take(&mut *self.state());
        freezing.inspect(|task| task.abort());
        if frozen.is_empty() {
            return;
        }
        self.delay_node_status();
        for failure in frozen.iter().filter_map(|group| group.thaw().err()) {
            let _ = writeln!(std::io::stderr(), "{failure}");
        }
        self.balancer.set_paused(false);
    }

    async fn freeze(&self) -> Result<()> {
        let client = self.balancer.client().await.context("there is no API server")?;
        timeout(SETTLING_LIMIT, settle(&client)).await.unwrap_or(Ok(()))?;
        let nodes = Vec::from_iter(self.nodes.borrow().keys().map(|node| node_cgroup(&self.cgroup, node)));
        let mut containers = Vec::new();
        for node in &nodes {
            containers.extend(node.child("kubepods").innermost_without(&SERVERS)?);
        }
        self.freeze_all(&containers).await?;
        let renewals = futures::future::try_join(renew_heartbeats(&client), renew_leases(&client));
        timeout(RENEWAL_LIMIT, renewals).await.context("the API server did not answer")??;
        self.balancer.set_paused(true);
        self.freeze_all(&nodes).await
    }

    async fn freeze_all(&self, groups: &[Cgroup]) -> Result<()> {
        self.state().frozen.extend_from_slice(groups);
        try_join_all(groups.iter().map(Cgroup::freeze)).await.map(drop)
    }

    /// A kubelet that looked at its node first would find that it has not heard from containerd for long, and report
    /// the node unready. Each look begins by reading this file, which nothing else of the kubelet's needs.
    fn delay_node_status(&self) {
        let block = |node: &String| block_openers(&self.paths.on_node(node, OS_RELEASE)).ok();
        let blocks = Vec::from_iter(self.nodes.borrow().keys().filter_map(block));
        tokio::spawn(async move {
            sleep(STATUS_DELAY).await;
            drop(blocks);
        });
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

async fn settle(client: &Client) -> Result<()> {
    let mut pods = Mirror::<Pod>::of(client, "status.phase=Running", |pod| pod.spec = None).await?;
    let is_ready = |pod: &Arc<Pod>| {
        pod.status.iter().flat_map(|status| &status.container_statuses).flatten().all(|container| container.ready)
    };
    loop {
        match timeout(QUIET, pods.changed()).await {
            Err(_) if pods.current()?.iter().all(is_ready) => return Ok(()),
            changed => changed.unwrap_or(Ok(()))?,
        }
    }
}

/// The node controller starts its grace period again at a heartbeat that is new to it. If its cache lacks this one, its
/// verdict meets a conflict, and it reads the node.
async fn renew_heartbeats(client: &Client) -> Result<()> {
    let nodes = Api::<Node>::all(client.clone());
    for node in nodes.list(&ListParams::default()).await? {
        let conditions = node.status.iter().flat_map(|status| &status.conditions).flatten();
        let last = conditions.filter_map(|condition| Some(condition.last_heartbeat_time.as_ref()?.0)).max();
        let next = last.unwrap_or_default().checked_add(SignedDuration::from_secs(1))?.max(Timestamp::now());
        let patch = json!({"status": {"conditions": [{"type": "Ready", "lastHeartbeatTime": Time(next)}]}});
        nodes.patch_status(&node.name_any(), &PatchParams::default(), &Patch::Strategic(patch)).await?;
    }
    Ok(())
}

/// A standby counts a lease's time from when it last saw a change. Without one, it would take over and the leader exit.
async fn renew_leases(client: &Client) -> Result<()> {
    let patch = Patch::Merge(json!({"spec": {"renewTime": MicroTime(Timestamp::now())}}));
    let is_held = |spec: &LeaseSpec| {
        let age = spec.renew_time.as_ref().map(|renewed| Timestamp::now().duration_since(renewed.0).as_secs());
        age.zip(spec.lease_duration_seconds).is_some_and(|(age, life)| age < life.into())
    };
    for lease in Api::<Lease>::all(client.clone()).list(&ListParams::default()).await? {
        if let Some(namespace) = lease.namespace().filter(|_| lease.spec.as_ref().is_some_and(is_held)) {
            let leases = Api::<Lease>::namespaced(client.clone(), &namespace);
            leases.patch(&lease.name_any(), &PatchParams::default(), &patch).await?;
        }
    }
    Ok(())
}

//! `up`: observe, plan, and apply the plan.

use std::cell::RefCell;
use std::time::Duration;

use careen_api::cluster::{FullSpec, NodeSpec, PodNetwork};
use careen_core::{Reporter, Result};
use careen_kube::{direct_client, direct_client_without_retries};
use futures::future::try_join_all;
use futures::{StreamExt, TryStreamExt, stream, try_join};
use jiff::Timestamp;
use kube::Client;

use crate::bootstrap::Bootstrap;
use crate::plan::find;
use crate::removal::Removal;
use crate::roll::Roller;
use crate::store::Roll;
use crate::{
    Action, Applied, ClusterFolder, Goal, Machines, Plan, Record, drain, kubeconfig, nodes, plan_for, usable, volumes,
};

/// More at once only makes each slower, until their waits time out.
const NODES_AT_ONCE: usize = 8;

/// Makes the cluster match `goal`, waits until it is usable, and returns what it did. The caller
/// holds the folder's lock. After an interruption, calling it again finishes the job.
pub async fn converge(
    provider: &impl Machines,
    folder: &ClusterFolder,
    goal: &Goal,
    timeout: Duration,
    reporter: &Reporter,
) -> Result<Plan> {
    let plan = plan_for(folder, &provider.list()?, goal)?;
    let origin = goal.origin.as_ref().filter(|_| plan.actions.contains(&Action::CloneSnapshot));
    let record = if plan.creates_cluster() || origin.is_some() {
        provider.destroy_all().await?;
        let (file, resolved) = (goal.file.clone(), goal.resolved.clone());
        let nodes = origin.map(|origin| origin.record.nodes.clone()).unwrap_or_default();
        let snapshot = origin.map(|origin| origin.snapshot.clone());
        let applied = origin.map(|origin| origin.record.applied()).transpose()?.unwrap_or_default();
        Record { created: Timestamp::now(), finished: false, file, resolved, nodes, applied, snapshot, roll: None }
    } else {
        let record = folder.finished_record()?;
        Record { applied: record.applied()?, ..record }
    };
    folder.save(&record)?;
    provider.store(&record).await?;
    if let Some(origin) = origin {
        let title = format!("Cloning the snapshot {}", origin.snapshot.name);
        reporter.step("clone", title, async |step| provider.restore(origin, &step).await).await?;
    }
    let bootstrap = Bootstrap::new(provider, &goal.spec, &plan, timeout)?;
    let run =
        Run { provider, folder, spec: &goal.spec, plan: &plan, bootstrap, record: RefCell::new(record), reporter };

    let server = provider.prepare(reporter).await?;
    run.start_existing_nodes().await?;
    let client =
        if plan.creates_cluster() { run.create(&server).await? } else { run.change(&server, goal, timeout).await? };
    run.label_nodes(&client, timeout).await?;
    let wait = async |step| usable::wait(provider, &client, &goal.spec, plan.creates_cluster(), timeout, &step).await;
    let sync =
        async { if goal.resolved.skips_sync || plan.actions.is_empty() { Ok(()) } else { provider.sync().await } };
    try_join!(
        reporter.step("usable", "Waiting until pods can run and use DNS", wait),
        sync,
        provider.announce(&client)
    )?;
    if goal.only_starts {
        return Ok(plan);
    }

    if run.record.borrow().roll.is_some() {
        provider.retire_old_releases()?;
    }
    run.update_record(|record| {
        (record.finished, record.file, record.resolved, record.roll) =
            (true, goal.file.clone(), goal.resolved.clone(), None);
    })
    .await?;
    Ok(plan)
}

/// The usable check once more, for a cluster whose pod network an add-on has brought.
pub async fn await_pod_network(
    provider: &impl Machines,
    folder: &ClusterFolder,
    goal: &Goal,
    timeout: Duration,
    reporter: &Reporter,
) -> Result<()> {
    let client = direct_client(&folder.kubeconfig()?).await?;
    let mut spec = goal.spec.clone();
    spec.pod_network = PodNetwork::Builtin;
    let wait = async |step| usable::wait(provider, &client, &spec, false, timeout, &step).await;
    reporter.step("pod-network", "Waiting until pods can use the add-on's network", wait).await
}

struct Run<'a, P> {
    provider: &'a P,
    folder: &'a ClusterFolder,
    spec: &'a FullSpec,
    plan: &'a Plan,
    bootstrap: Bootstrap<'a, P>,
    record: RefCell<Record>,
    reporter: &'a Reporter,
}

impl<P: Machines> Run<'_, P> {
    fn planned(&self, action: fn(String) -> Action) -> Vec<&NodeSpec> {
        self.spec.nodes.iter().filter(|node| self.plan.actions.contains(&action(node.name.clone()))).collect()
    }

    async fn update_record(&self, change: impl FnOnce(&mut Record)) -> Result<()> {
        change(&mut self.record.borrow_mut());
        let record = self.record.borrow().clone();
        self.folder.save(&record)?;
        self.provider.store(&record).await
    }

    async fn start_existing_nodes(&self) -> Result<()> {
        let nodes = [self.planned(Action::Start), self.planned(Action::Restart)].concat();
        let start = async |node: &NodeSpec| {
            let step = self.reporter.start(&node.name, format!("Starting {}", node.name));
            self.provider.halt(&node.name).await?;
            self.provider.boot(node, &step).await?;
            step.finish();
            Ok(())
        };
        each(nodes, start).await
    }

    /// The workers boot beside the first control plane, and are waiting at its door when it opens.
    async fn create(&self, server: &str) -> Result<Client> {
        let control_planes = async {
            self.initialize().await?;
            let client = self.connect(server).await?;
            try_join!(self.join_control_planes(), self.provider.install(&client))?;
            Ok(client)
        };
        let workers = each(self.planned(Action::JoinWorker), |node| self.join(node));
        try_join!(control_planes, self.prepare_control_planes(), workers).map(|(client, ..)| client)
    }

    async fn change(&self, server: &str, goal: &Goal, timeout: Duration) -> Result<Client> {
        let client = self.connect(server).await?;
        let wait = async |step| {
            for node in self.planned(Action::UpgradeControlPlane) {
                self.bootstrap.resume_upgrade(node, &step).await;
            }
            usable::wait_for_api(&client, timeout).await
        };
        self.reporter.step("api-server", "Reaching the API server", wait).await?;
        self.remove_nodes(&client, goal, timeout).await?;
        self.roll_nodes(goal, timeout).await?;
        drain::uncordon_all(&client).await?;
        let (workers, adds_control_plane) =
            (self.planned(Action::JoinWorker), !self.planned(Action::JoinControlPlane).is_empty());
        if adds_control_plane || !workers.is_empty() {
            self.bootstrap.publish_token(&client).await?;
        }
        if adds_control_plane {
            self.bootstrap.share_keys(self.reporter).await?;
        }
        try_join!(self.join_control_planes(), self.prepare_control_planes(), each(workers, |node| self.join(node)))?;
        Ok(client)
    }

    async fn initialize(&self) -> Result<()> {
        for node in self.planned(Action::Initialize) {
            let step = self.reporter.start(&node.name, format!("Starting the control plane on {}", node.name));
            self.provider.boot(node, &step).await?;
            try_join!(self.bootstrap.init(node, &step), self.provider.provision(&node.name, self.reporter))?;
            step.finish();
        }
        Ok(())
    }

    async fn connect(&self, server: &str) -> Result<Client> {
        let (admin, name) = (self.bootstrap.admin_kubeconfig().await?, self.provider.server_name());
        let kubeconfig = kubeconfig::for_user_by_name(&admin, self.folder.name(), server, name)?;
        self.folder.save_kubeconfig(&kubeconfig)?;
        direct_client(&kubeconfig).await
    }

    async fn remove_nodes(&self, client: &Client, goal: &Goal, timeout: Duration) -> Result<()> {
        let (nodes, deletes_volumes) = (&self.plan.removals(), goal.deletes_volumes);
        if nodes.is_empty() {
            return Ok(());
        }
        if let Err(refusal) = volumes::check(client, nodes, deletes_volumes).await {
            // A stopped cluster had to start before it could be asked.
            each(self.planned(Action::Start), |node| self.provider.halt(&node.name)).await?;
            return Err(refusal);
        }
        let client = direct_client_without_retries(&self.folder.kubeconfig()?).await?;
        let removal = Removal { provider: self.provider, client, nodes, deletes_volumes, reporter: self.reporter };
        let held = removal.drain(timeout).await?;
        let remove = async |name: &String| {
            self.update_record(|record| {
                record.nodes.retain(|node| node.name != *name);
                record.applied.remove(name);
            })
            .await?;
            removal.remove(name, &held).await
        };
        each(nodes, remove).await
    }

    /// Each node's state is put on record, so that a roll that has stopped can go on or back from there.
    async fn roll_nodes(&self, goal: &Goal, timeout: Duration) -> Result<()> {
        let (planes, nodes) = (self.planned(Action::UpgradeControlPlane), self.planned(Action::Roll));
        if planes.is_empty() && nodes.is_empty() {
            return Ok(());
        }
        let client = direct_client_without_retries(&self.folder.kubeconfig()?).await?;
        let Self { provider, spec, bootstrap, reporter, .. } = self;
        let roller = Roller { provider: *provider, spec, bootstrap, client, timeout };
        let note = async |node: &NodeSpec, change: &dyn Fn(&mut Applied)| {
            self.update_record(|record| {
                record.roll = Some(Roll { file: goal.file.clone() });
                change(record.applied.entry(node.name.clone()).or_default());
            })
            .await
        };
        let Record { nodes: joined, applied, .. } = self.record.borrow().clone();
        if !planes.is_empty() && !applied.values().all(|it| it.runs_only(&spec.kubernetes_version)) {
            roller.load_images(&joined, reporter).await?;
        }
        for (index, node) in planes.iter().enumerate() {
            note(node, &|has| has.settings = None).await?;
            roller.upgrade_control_plane(node, nodes.contains(node), reporter).await?;
            note(node, &|has| has.control_plane = Some(spec.kubernetes_version.clone())).await?;
            if index + 1 == planes.len() {
                roller.finish_etcd(reporter).await?;
            }
            note(node, &|has| has.settings = Applied::matching(spec, node.role).settings).await?;
        }
        for node in nodes {
            let is_new_version = !applied.get(&node.name).is_some_and(|it| it.runs_only(&spec.kubernetes_version));
            let forget = |has: &mut Applied| {
                has.kubelet.take_if(|_| is_new_version);
                has.settings.take_if(|_| has.control_plane.is_none());
            };
            roller.roll(node, is_new_version, async || note(node, &forget).await, reporter).await?;
            note(node, &|has| *has = Applied::matching(spec, node.role)).await?;
        }
        Ok(())
    }

    async fn prepare_control_planes(&self) -> Result<()> {
        each(self.planned(Action::JoinControlPlane), |node| self.provider.prepare_boot(node)).await
    }

    /// etcd takes one new member at a time.
    async fn join_control_planes(&self) -> Result<()> {
        stream::iter(self.planned(Action::JoinControlPlane)).map(Ok).try_for_each(|node| self.join(node)).await
    }

    async fn join(&self, node: &NodeSpec) -> Result<()> {
        let step = self.reporter.start(&node.name, format!("Joining {}", node.name));
        self.provider.boot(node, &step).await?;
        try_join!(self.bootstrap.join(node, &step), self.provider.provision(&node.name, self.reporter))?;
        step.finish();
        Ok(())
    }

    /// Finishes each node. A node is put on record only after this.
    async fn label_nodes(&self, client: &Client, timeout: Duration) -> Result<()> {
        let finish = async |node: &NodeSpec| {
            self.provider.provision(&node.name, self.reporter).await?;
            let old = find(&self.record.borrow().nodes, &node.name).cloned();
            if old.as_ref() == Some(node) {
                return Ok(());
            }
            nodes::configure(client, old.as_ref(), node, &self.provider.pod_ranges(&node.name), timeout).await?;
            self.update_record(|record| {
                record.nodes.retain(|other| other.name != node.name);
                record.nodes.push(node.clone());
                record.applied.entry(node.name.clone()).or_insert_with(|| Applied::matching(self.spec, node.role));
            })
            .await
        };
        try_join_all(self.spec.nodes.iter().map(finish)).await.map(drop)
    }
}

pub async fn each<T, F: Future<Output = Result<()>>>(
    items: impl IntoIterator<Item = T>,
    work: impl FnMut(T) -> F,
) -> Result<()> {
    stream::iter(items).map(Ok).try_for_each_concurrent(NODES_AT_ONCE, work).await
}

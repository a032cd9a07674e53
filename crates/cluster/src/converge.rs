//! `up`: observe, plan, and apply the plan.

use std::cell::RefCell;
use std::time::Duration;

use careen_api::cluster::{ClusterFile, Facts, FullSpec, NodeSpec, PodNetwork, expand};
use careen_runtime::kubernetes::{direct_client, direct_client_without_retries};
use careen_runtime::{Failure, Reporter, Result};
use futures::future::try_join_all;
use futures::{StreamExt, TryStreamExt, stream, try_join};
use jiff::Timestamp;
use kube::Client;

use crate::bootstrap::Bootstrap;
use crate::plan::{Existing, find, plan_change, plan_clone, plan_creation};
use crate::roll::Roller;
use crate::store::Roll;
use crate::{Action, ClusterFolder, Machine, Origin, Plan, Provider, Record, kubeconfig, nodes, usable};

/// More at once only makes each slower, until their waits time out.
const NODES_AT_ONCE: usize = 8;

/// What a cluster should be.
pub struct Goal {
    pub file: ClusterFile,
    pub facts: Facts,
    pub spec: FullSpec,
    /// The snapshot that it is, or is to be, a clone of.
    pub origin: Option<Origin>,
}

impl Goal {
    pub fn new(file: ClusterFile, facts: Facts) -> Result<Self> {
        let spec = expand(&file, &facts).map_err(|problems| Failure::from(problems).blame_input())?;
        Ok(Self { file, facts, spec, origin: None })
    }
}

/// What [`converge`] would do.
pub fn plan_for(folder: &ClusterFolder, machines: &[Machine], goal: &Goal) -> Result<Plan> {
    match (folder.record()?, &goal.origin) {
        (Some(record), origin) if record.finished => {
            origin.as_ref().map_or(Ok(()), |origin| check_descent(folder.name(), &record, origin))?;
            let existing = Existing { name: folder.name(), spec: &record.spec()?, joined: &record.nodes };
            let mut plan = plan_change(&existing, machines, &goal.spec)?;
            if let Some(roll) = record.roll.as_ref().filter(|roll| roll.file == goal.file) {
                plan.actions.retain(|action| !roll.done.contains(action));
            }
            Ok(plan)
        }
        (unfinished, origin) => {
            let has_remains = unfinished.is_some() || !machines.is_empty();
            let Some(Origin { snapshot, record, .. }) = origin else {
                return Ok(plan_creation(&goal.spec, has_remains));
            };
            // The name is in the expanded documents, and is the one fixed setting that a clone may change.
            let file = ClusterFile { name: goal.file.name.clone(), ..record.file.clone() };
            let spec = &Record { file, ..record.clone() }.spec()?;
            plan_clone(&Existing { name: &snapshot.name, spec, joined: &record.nodes }, &goal.spec, has_remains)
        }
    }
}

/// A cluster that exists is never overwritten with a snapshot, nor passed off as its clone.
fn check_descent(name: &str, record: &Record, Origin { snapshot, .. }: &Origin) -> Result<()> {
    let problem = match &record.snapshot {
        Some(own) if own.id == snapshot.id => return Ok(()),
        Some(own) if own.name == snapshot.name => "a clone of an earlier save of",
        _ => "no clone of",
    };
    Err(Failure::bad_input(format!("the cluster {name} exists, and is {problem} the snapshot {}", snapshot.name))
        .hint(format!("remove it first with `careen down {name}`, or give the clone another name")))
}

/// Makes the cluster match `goal`, waits until it is usable, and returns what it did. The caller
/// holds the folder's lock. After an interruption, calling it again finishes the job.
pub async fn converge(
    provider: &impl Provider,
    folder: &ClusterFolder,
    goal: &Goal,
    timeout: Duration,
    reporter: &Reporter,
) -> Result<Plan> {
    let plan = plan_for(folder, &provider.machines()?, goal)?;
    let origin = goal.origin.as_ref().filter(|_| plan.actions.contains(&Action::CloneSnapshot));
    let record = if plan.creates_cluster() || origin.is_some() {
        provider.destroy_all().await?;
        let (file, facts) = (goal.file.clone(), goal.facts.clone());
        let nodes = origin.map(|origin| origin.record.nodes.clone()).unwrap_or_default();
        let snapshot = origin.map(|origin| origin.snapshot.clone());
        Record { created: Timestamp::now(), finished: false, file, facts, nodes, snapshot, roll: None }
    } else {
        folder.finished_record()?
    };
    folder.save(&record)?;
    if let Some(origin) = origin {
        let title = format!("Cloning the snapshot {}", origin.snapshot.name);
        reporter.step("clone", title, async |step| provider.restore(origin, &step).await).await?;
    }
    let bootstrap = Bootstrap::new(provider, &goal.spec, timeout)?;
    let run =
        Run { provider, folder, spec: &goal.spec, plan: &plan, bootstrap, record: RefCell::new(record), reporter };

    let server = provider.prepare(reporter).await?;
    run.start_existing_nodes().await?;
    let client =
        if plan.creates_cluster() { run.create(&server).await? } else { run.change(&server, goal, timeout).await? };
    run.label_nodes(&client, timeout).await?;
    let wait = async |step| usable::wait(provider, &client, &goal.spec, plan.creates_cluster(), timeout, &step).await;
    reporter.step("usable", "Waiting until pods can run and use DNS", wait).await?;

    if run.record.borrow().roll.as_ref().is_some_and(|roll| roll.file == goal.file) {
        provider.retire_old_releases()?;
    }
    run.update_record(|record| {
        record.roll.take_if(|roll| roll.file == goal.file);
        (record.finished, record.file, record.facts) = (true, goal.file.clone(), goal.facts.clone());
    })?;
    Ok(plan)
}

/// The usable check once more, for a cluster whose pod network an add-on has brought.
pub async fn await_pod_network(
    provider: &impl Provider,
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

impl<P: Provider> Run<'_, P> {
    fn planned(&self, action: fn(String) -> Action) -> Vec<&NodeSpec> {
        self.plan.select(&self.spec.nodes, action)
    }

    fn update_record(&self, change: impl FnOnce(&mut Record)) -> Result<()> {
        change(&mut self.record.borrow_mut());
        self.folder.save(&self.record.borrow())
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
        try_join!(control_planes, workers).map(|(client, ())| client)
    }

    async fn change(&self, server: &str, goal: &Goal, timeout: Duration) -> Result<Client> {
        let client = self.connect(server).await?;
        let wait = async |_| usable::wait_for_api(&client, timeout).await;
        self.reporter.step("api-server", "Reaching the API server", wait).await?;
        self.remove_nodes(&client).await?;
        self.roll_nodes(goal, timeout).await?;
        let workers = self.planned(Action::JoinWorker);
        if !workers.is_empty() {
            self.bootstrap.publish_token(&client).await?;
        }
        try_join!(self.join_control_planes(), each(workers, |node| self.join(node)))?;
        Ok(client)
    }

    async fn initialize(&self) -> Result<()> {
        for node in self.planned(Action::Initialize) {
            let step = self.reporter.start(&node.name, format!("Starting the control plane on {}", node.name));
            self.provider.boot(node, &step).await?;
            try_join!(self.bootstrap.init(node, &step), self.provider.furnish(&node.name, self.reporter))?;
            step.finish();
        }
        Ok(())
    }

    async fn connect(&self, server: &str) -> Result<Client> {
        let kubeconfig = kubeconfig::for_user(&self.bootstrap.admin_kubeconfig()?, self.folder.name(), server)?;
        self.folder.save_kubeconfig(&kubeconfig)?;
        direct_client(&kubeconfig).await
    }

    async fn remove_nodes(&self, client: &Client) -> Result<()> {
        let names = self.plan.actions.iter().filter_map(|action| match action {
            Action::Remove(name) => Some(name),
            _ => None,
        });
        // The machine goes last: while it exists, an interrupted removal is planned again.
        let remove = async |name: &String| {
            let step = self.reporter.start(&format!("remove-{name}"), format!("Removing {name}"));
            self.update_record(|record| record.nodes.retain(|node| node.name != *name))?;
            self.provider.halt(name).await?;
            nodes::delete(client, name, &step).await?;
            self.provider.destroy(name).await?;
            step.finish();
            Ok(())
        };
        each(names, remove).await
    }

    /// Each step is put on record, so that a roll that has stopped goes on from there.
    async fn roll_nodes(&self, goal: &Goal, timeout: Duration) -> Result<()> {
        let (planes, nodes) = (self.planned(Action::UpgradeControlPlane), self.planned(Action::Roll));
        if planes.is_empty() && nodes.is_empty() {
            return Ok(());
        }
        let client = direct_client_without_retries(&self.folder.kubeconfig()?).await?;
        let is_new_version = self.record.borrow().spec()?.kubernetes_version != self.spec.kubernetes_version;
        let Self { provider, spec, bootstrap, reporter, .. } = self;
        let roller = Roller { provider: *provider, spec, bootstrap, client, timeout, is_new_version };
        let note = |action| {
            self.update_record(|record| {
                record.roll.take_if(|roll| roll.file != goal.file);
                record.roll.get_or_insert_with(|| Roll { file: goal.file.clone(), done: Vec::new() }).done.push(action);
            })
        };
        if !planes.is_empty() {
            let joined = self.record.borrow().nodes.clone();
            roller.load_images(&joined, reporter).await?;
        }
        for (index, node) in planes.iter().enumerate() {
            roller.upgrade_control_plane(node, reporter).await?;
            if index + 1 == planes.len() {
                roller.finish_etcd(reporter).await?;
            }
            note(Action::UpgradeControlPlane(node.name.clone()))?;
        }
        for node in nodes {
            roller.roll(node, reporter).await?;
            note(Action::Roll(node.name.clone()))?;
        }
        Ok(())
    }

    /// etcd takes one new member at a time.
    async fn join_control_planes(&self) -> Result<()> {
        stream::iter(self.planned(Action::JoinControlPlane)).map(Ok).try_for_each(|node| self.join(node)).await
    }

    async fn join(&self, node: &NodeSpec) -> Result<()> {
        let step = self.reporter.start(&node.name, format!("Joining {}", node.name));
        self.provider.boot(node, &step).await?;
        try_join!(self.bootstrap.join(node, &step), self.provider.furnish(&node.name, self.reporter))?;
        step.finish();
        Ok(())
    }

    /// Finishes each node. A node is put on record only after this.
    async fn label_nodes(&self, client: &Client, timeout: Duration) -> Result<()> {
        let finish = async |node: &NodeSpec| {
            self.provider.furnish(&node.name, self.reporter).await?;
            let old = find(&self.record.borrow().nodes, &node.name).cloned();
            if old.as_ref() == Some(node) {
                return Ok(());
            }
            nodes::configure(client, old.as_ref(), node, self.provider.pod_range(&node.name), timeout).await?;
            self.update_record(|record| {
                record.nodes.retain(|other| other.name != node.name);
                record.nodes.push(node.clone());
            })
        };
        try_join_all(self.spec.nodes.iter().map(finish)).await.map(drop)
    }
}

async fn each<T, F: Future<Output = Result<()>>>(
    items: impl IntoIterator<Item = T>,
    work: impl FnMut(T) -> F,
) -> Result<()> {
    stream::iter(items).map(Ok).try_for_each_concurrent(NODES_AT_ONCE, work).await
}

//! `join`: adds this host to a cluster, as a worker or a control plane. Running it again finishes what was left.

mod control_plane;
mod credentials;
mod discovery;
mod membership;
mod phases;

use std::cell::Cell;

use careen_api::Gate;
use careen_api::kubeadm::{ClusterConfiguration, Discovery, JoinConfiguration, JoinControlPlane};
use careen_api::patches::Target;
use careen_core::{Failure, Reporter, Result};
use careen_kube::RetryingClient;
use jiff::Timestamp;
use serde_json::Value;
use tokio::sync::OnceCell;

use self::discovery::Discovered;
pub use self::discovery::pinned;
use self::membership::Membership;
use self::phases::{Task, workflow};
use crate::crashes::CrashWatch;
use crate::dry_run::{self, DryRun};
use crate::layout::Component;
use crate::phases::Outline;
use crate::plan::kubeconfigs::{self, ClusterAccess, User};
use crate::plan::{self, Disk, Keys, Plan, stored_config};
use crate::preflight::Occupant;
use crate::record::{Record, Recorder};
use crate::settings::{self, ControlPlane, Node};
use crate::{health, kubelet, preflight, registration, users};

pub struct Options {
    pub join: JoinConfiguration,
    /// Run this phase alone, such as `control-plane-prepare/certs`.
    pub only_phase: Option<String>,
    /// The first word of the commands that are printed for the user to run.
    pub program: String,
}

pub fn outline() -> Vec<Outline> {
    workflow().outline()
}

/// Each phase is a step of `reporter`, and kubeadm's output lines are its details.
pub async fn run(options: Options, reporter: &Reporter) -> Result<()> {
    let workflow = workflow().select(options.only_phase.as_deref(), &options.join.skip_phases)?;
    let (config, tasks) = (&options.join, workflow.tasks());
    let recorder = Recorder::open(config.dry_run)?;
    let mut node = Node::observe(&config.node_registration, &config.timeouts, config.patches.as_ref(), reporter)?;
    if config.patches.is_none() {
        recorder.recall_patches(
            &mut node,
            &tasks.iter().flat_map(|task| task.patch_targets()).collect::<Vec<_>>(),
            reporter,
        );
    }
    let certificates_dir = config.ca_cert_path.parent().unwrap_or(&config.ca_cert_path);
    let dry_run = config.dry_run.then(|| DryRun::start("join", certificates_dir, reporter)).transpose()?;
    let join = Join {
        node,
        before: recorder.current(),
        recorder,
        had_control_plane: Component::ALL.iter().any(|component| component.manifest().exists()),
        starts_kubelet: tasks.contains(&Task::StartKubelet),
        is_committed: Cell::new(false),
        discovered: OnceCell::new(),
        options,
        disk: Disk::of_host(dry_run),
        kubelet_started: Cell::new(Timestamp::now()),
        cluster: OnceCell::new(),
        keys: OnceCell::new(),
        membership: OnceCell::new(),
    };
    let outcome = workflow.run(reporter, async |task, step| join.perform(task, step).await).await;
    match &outcome {
        Ok(()) if join.is_dry_run() => reporter.detail(dry_run::FINISHED),
        Ok(()) if join.options.only_phase.is_none() => reporter.detail(join.summary()),
        Ok(()) => {}
        Err(_) => join.undo(reporter).await,
    }
    outcome
}

/// A new certificate for the store of a kubelet that has joined before, and the cluster as it is now.
pub(crate) async fn recertify(node: &Node, by: &Discovery) -> Result<(ClusterAccess, Plan)> {
    let Discovered { access, config } = discovery::discover(by, node.timeouts.discovery.0, &Disk::at("/")).await?;
    let (certificate, key) =
        credentials::request(node, &RetryingClient::new(config, node.timeouts.kubernetes_api_call.0)?).await?;
    Ok((access, kubeconfigs::kubelet_store(node, &certificate, key.pem(), Timestamp::now())))
}

struct Join {
    options: Options,
    node: Node,
    disk: Disk,
    recorder: Recorder,
    /// The record as this run found it.
    before: Record,
    had_control_plane: bool,
    starts_kubelet: bool,
    /// The kubelet has its files. From then on, a failure leaves the host for a rerun to finish.
    is_committed: Cell<bool>,
    discovered: OnceCell<Discovered>,
    kubelet_started: Cell<Timestamp>,
    cluster: OnceCell<Cluster>,
    keys: OnceCell<Keys>,
    membership: OnceCell<Membership>,
}

/// The cluster as a newcomer sees it.
struct Cluster {
    access: ClusterAccess,
    /// Has the rights of the token, or of the discovery file's user.
    client: RetryingClient,
    config: ClusterConfiguration,
    kubelet_config: Value,
}

impl Join {
    async fn perform(&self, task: Task, step: &Reporter) -> Result<()> {
        match (task, &self.options.join.control_plane) {
            (Task::Preflight, _) => self.preflight(step).await,
            (Task::StartKubelet, _) => self.start_kubelet(step).await,
            (Task::WaitForKubelet, _) if self.is_dry_run() => Ok(()),
            (Task::WaitForKubelet, _) => self.wait_for_kubelet(step).await,
            (Task::ControlPlane(task), Some(settings)) => self.perform_on_control_plane(task, settings, step).await,
            (Task::ControlPlane(_), None) => Ok(()),
        }
    }

    fn is_dry_run(&self) -> bool {
        self.options.join.dry_run
    }

    async fn preflight(&self, step: &Reporter) -> Result<()> {
        let join = &self.options.join;
        step.detail("[preflight] Running pre-flight checks");
        preflight::require_root(&self.node.registration.ignore_preflight_errors, step)?;
        let occupant = self.occupant(step).await?;
        let endpoint = join.discovery.bootstrap_token.as_ref().map(|token| token.api_server_endpoint.as_str());
        let ca_path = join.control_plane.is_none().then_some(join.ca_cert_path.as_path());
        preflight::check_join(&self.node, endpoint, ca_path, occupant, step).await?;
        let cluster = self.cluster(step).await?;
        if let Some(settings) = &join.control_plane {
            step.detail("[preflight] Running pre-flight checks before initializing the new control plane instance");
            let (plane, downloads) = (self.plane(cluster, settings)?, !settings.certificate_key.is_empty());
            preflight::check_joining_control_plane(plane, downloads, occupant, &self.disk, step).await?;
            preflight::pull_images(plane, join.dry_run, step).await?;
        }
        Ok(())
    }

    /// What an earlier run left has the cluster's CA, and is for this name and this role.
    async fn occupant(&self, step: &Reporter) -> Result<Occupant> {
        let (join, disk) = (&self.options.join, &self.disk);
        let has_kubelet = disk.exists(&User::Kubelet.kubeconfig());
        let has_pki = disk.exists(&join.ca_cert_path) || disk.exists(&Component::ApiServer.manifest());
        let has_other_role = join.control_plane.is_none() && disk.exists(&Component::ApiServer.manifest());
        if has_other_role || !(has_kubelet || has_pki) {
            return Ok(Occupant::Unknown);
        }
        let access = &self.discovered(step).await?.access;
        let is_ours = kubeconfigs::require_own_cluster(&join.ca_cert_path, &access.authority, disk).is_ok()
            && (!has_kubelet || self.is_certified(access));
        Ok(if is_ours { Occupant::EarlierRun } else { Occupant::Unknown })
    }

    async fn discovered(&self, step: &Reporter) -> Result<&Discovered> {
        let limit = self.node.timeouts.discovery.0;
        let discover = |_| discovery::discover(&self.options.join.discovery, limit, &self.disk);
        self.discovered.get_or_try_init(|| step.step("discovery", "Find the cluster", discover)).await
    }

    /// The first call finds the cluster, and refuses a join that cannot work before anything is written.
    async fn cluster(&self, step: &Reporter) -> Result<&Cluster> {
        let find = async || {
            let (join, timeouts) = (&self.options.join, &self.node.timeouts);
            let Discovered { access, config } = self.discovered(step).await?.clone();
            step.detail(
                "[preflight] Reading configuration from the \"kubeadm-config\" ConfigMap in namespace \
                 \"kube-system\"...",
            );
            let client = RetryingClient::new(config, timeouts.kubernetes_api_call.0)?;
            let (config, kubelet_config, ()) = tokio::try_join!(
                stored_config::CLUSTER.read(&client),
                stored_config::KUBELET.read(&client),
                self.require_free_name(&client, &access),
            )?;
            kubeconfigs::require_own_cluster(&join.ca_cert_path, &access.authority, &self.disk)?;
            Ok(Cluster { access, client, config, kubelet_config })
        };
        self.cluster.get_or_try_init(find).await
    }

    fn plane<'a>(&'a self, cluster: &'a Cluster, settings: &JoinControlPlane) -> Result<ControlPlane<'a>> {
        settings::require_supported(&cluster.config)?;
        if cluster.config.control_plane_endpoint.is_empty() {
            let problem = "unable to add a new control plane instance to a cluster that doesn't have a stable \
                           controlPlaneEndpoint address";
            return Err(Failure::new(problem).hint("set controlPlaneEndpoint when the cluster is created"));
        }
        let address = self.node.advertised(&settings.local_api_endpoint)?;
        Ok(ControlPlane { node: &self.node, cluster: &cluster.config, address })
    }

    async fn require_free_name(&self, client: &RetryingClient, access: &ClusterAccess) -> Result<()> {
        let checks = self.starts_kubelet || self.options.only_phase.as_deref() == Some("preflight");
        if !checks || self.is_certified(access) {
            return Ok(());
        }
        if client.find(&registration::path(&self.node)).await?.is_some_and(|object| registration::is_ready(&object)) {
            let name = self.node.registered_name();
            let problem = format!(r#"a Node with name {name:?} and status "Ready" already exists in the cluster"#);
            return Err(Failure::new(problem).hint("delete that Node, or give this one another name"));
        }
        Ok(())
    }

    fn is_certified(&self, access: &ClusterAccess) -> bool {
        kubeconfigs::kubelet_is_certified(&self.node, &access.authority, &self.disk, Timestamp::now())
    }

    async fn start_kubelet(&self, step: &Reporter) -> Result<()> {
        let (cluster, node, disk) = (self.cluster(step).await?, &self.node, &self.disk);
        let config = kubelet::fit_to_host(&cluster.kubelet_config, step);
        let config_files = plan::kubelet::config_files(node, &cluster.config, &config)?;
        // The cluster's configuration for kubelets looks for the CA in its certificatesDir, wherever caCertPath is.
        let mut ca_paths = vec![self.options.join.ca_cert_path.clone(), cluster.config.certificates_dir.join("ca.crt")];
        ca_paths.dedup();
        self.recorder.claim([&ca_paths[..], &[node.kubelet_certificate()]].concat())?;
        if self.is_dry_run() {
            step.detail("[dryrun] Would ask the cluster for the kubelet's certificate");
        } else if !self.is_certified(&cluster.access) {
            let request = credentials::request(node, &cluster.client);
            let (certificate, key) = step.step("certificate", "Get the kubelet's certificate", |_| request).await?;
            self.is_committed.set(true);
            disk.apply(kubeconfigs::kubelet_store(node, &certificate, key.pem(), Timestamp::now()), step)?;
        }
        self.is_committed.set(true);
        let (mut access, mut taints) = (cluster.access.clone(), node.registration.taints.clone().unwrap_or_default());
        if let Some(settings) = &self.options.join.control_plane {
            access.server = self.plane(cluster, settings)?.kubelet_url();
            taints.clear();
        }
        disk.apply(kubeconfigs::for_joined_kubelet(node, &cluster.config, &access, &ca_paths, disk)?, step)?;
        disk.apply(config_files, step)?;
        disk.apply(plan::kubelet::flags_file(node, &cluster.config, &taints), step)?;
        self.recorder.remember_patches(node, Target::KubeletConfiguration)?;
        kubelet::start(node, &self.recorder, step).await?;
        self.kubelet_started.set(Timestamp::now());
        Ok(())
    }

    async fn wait_for_kubelet(&self, step: &Reporter) -> Result<()> {
        let cluster = self.cluster(step).await?;
        let registered = async {
            health::wait_for_kubelet(&self.node, &self.disk, step).await?;
            step.detail("[kubelet-start] Waiting for the kubelet to perform the TLS Bootstrap");
            if health::kubelet_config(&self.disk)?["registerNode"] == false {
                return Ok(());
            }
            let client = self.client_of(User::Kubelet).await?;
            registration::wait(&self.node, &client, self.node.timeouts.tls_bootstrap.0, step).await?;
            registration::record_runtime(&self.node, &cluster.config, &client, step).await
        };
        // Until etcd has joined, the control plane on this host cannot be expected to stay up.
        let expected: &[_] = if Gate::KubeletLocalMode.is_on(&cluster.config) { &Component::ALL } else { &[] };
        self.crash_watch()?.limited_to(expected).guard(registered).await
    }

    async fn client_of(&self, user: User) -> Result<RetryingClient> {
        let limit = self.node.timeouts.kubernetes_api_call.0;
        RetryingClient::from_file(&self.disk.locate(&user.kubeconfig()), limit).await
    }

    fn crash_watch(&self) -> Result<CrashWatch> {
        CrashWatch::new(&self.node.runtime_endpoint, self.kubelet_started.get())
    }

    /// Until the kubelet has its files, nothing runs, and all that this run wrote can go.
    fn take_back_files(&self, reporter: &Reporter) -> Result<()> {
        if self.is_dry_run() || !self.starts_kubelet || self.is_committed.get() {
            return Ok(());
        }
        if self.recorder.current() != self.before && !self.had_control_plane {
            users::remove_all(reporter)?;
        }
        self.recorder.roll_back(&self.before)
    }

    async fn undo(&self, reporter: &Reporter) {
        if let Err(failure) = self.take_back_files(reporter) {
            reporter.warn(format!("could not remove what this join wrote: {failure}"));
        }
        let (Some(membership), Some(cluster), Some(settings)) =
            (self.membership.get(), self.cluster.get(), &self.options.join.control_plane)
        else {
            return;
        };
        let withdraw = async { membership.withdraw(self.plane(cluster, settings)?, reporter).await };
        if let Err(failure) = withdraw.await {
            reporter.warn(format!("could not take this node's etcd member out again: {failure}"));
        }
    }

    fn summary(&self) -> String {
        if self.options.join.control_plane.is_none() {
            return include_str!("joined-worker.txt").to_owned();
        }
        let text = include_str!("joined-control-plane.txt");
        let has_member = self.membership.initialized();
        text.split_inclusive('\n').filter(|line| has_member || !line.contains("etcd member")).collect()
    }
}

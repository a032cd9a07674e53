//! `join`: adds this host to a cluster, as a worker or a control plane. Running it again finishes what was left.

mod credentials;
mod discovery;
mod membership;
mod phases;

use std::cell::Cell;

use careen_api::kubeadm::{ClusterConfiguration, JoinConfiguration, JoinControlPlane};
use careen_api::yaml;
use careen_runtime::{Context, Failure, Reporter, Result};
use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::sync::OnceCell;

use self::discovery::Discovered;
use self::membership::Membership;
use self::phases::{ControlPlaneTask, Task, workflow};
use crate::client::{ApiClient, config_from_file};
use crate::crashes::CrashWatch;
use crate::layout::{Component, KUBERNETES, MANIFESTS};
use crate::phases::{Outline, Selection};
use crate::plan::certificates::{Issuer, KeyPair};
use crate::plan::kubeconfigs::{self, ClusterAccess, User};
use crate::plan::stored_config::{self, Place};
use crate::plan::{self, Disk, Keys, manifests, shared_certificates};
use crate::settings::{self, ControlPlane, Gate, Node};
use crate::{health, kubelet, preflight, registration};

const CONTROL_PLANE_USERS: [User; 3] = [User::Admin, User::ControllerManager, User::Scheduler];

pub struct Options {
    pub join: JoinConfiguration,
    /// Run this phase alone, such as `control-plane-prepare/certs`.
    pub only_phase: Option<String>,
}

pub fn outline() -> Vec<Outline> {
    workflow().outline()
}

/// Each phase is a step of `reporter`, and kubeadm's output lines are its details.
pub async fn run(options: Options, reporter: &Reporter) -> Result<()> {
    settings::refuse_dry_run(options.join.dry_run)?;
    let selection = Selection { only: options.only_phase.clone(), skip: options.join.skip_phases.clone() };
    let workflow = workflow().select(&selection)?;
    let config = &options.join;
    let join = Join {
        node: Node::observe(&config.node_registration, &config.timeouts, config.patches.as_ref(), reporter)?,
        options,
        disk: Disk::at("/"),
        kubelet_started: Cell::new(Timestamp::now()),
        cluster: OnceCell::new(),
        keys: OnceCell::new(),
        membership: OnceCell::new(),
    };
    let outcome = workflow.run(reporter, async |task, step| join.perform(task, step).await).await;
    match &outcome {
        Ok(()) if selection.only.is_none() => reporter.detail(join.farewell()),
        Ok(()) => {}
        Err(_) => join.undo(reporter).await,
    }
    outcome
}

struct Join {
    options: Options,
    node: Node,
    disk: Disk,
    kubelet_started: Cell<Timestamp>,
    cluster: OnceCell<Cluster>,
    keys: OnceCell<Keys>,
    membership: OnceCell<Membership>,
}

/// The cluster as a newcomer sees it.
struct Cluster {
    access: ClusterAccess,
    /// Has the rights of the token, or of the discovery file's user.
    client: ApiClient,
    config: ClusterConfiguration,
    kubelet_config: Value,
}

impl Join {
    async fn perform(&self, task: Task, step: &Reporter) -> Result<()> {
        match (task, &self.options.join.control_plane) {
            (Task::Preflight, _) => self.preflight(step).await,
            (Task::StartKubelet, _) => self.start_kubelet(step).await,
            (Task::WaitForKubelet, _) => self.wait_for_kubelet(step).await,
            (Task::ControlPlane(task), Some(settings)) => self.perform_on_control_plane(task, settings, step).await,
            (Task::ControlPlane(_), None) => Ok(()),
        }
    }

    async fn perform_on_control_plane(
        &self,
        task: ControlPlaneTask,
        settings: &JoinControlPlane,
        step: &Reporter,
    ) -> Result<()> {
        let (cluster, disk) = (self.cluster(step).await?, &self.disk);
        let plane = self.plane(cluster, settings)?;
        match task {
            ControlPlaneTask::DownloadCertificates if settings.certificate_key.is_empty() => {}
            ControlPlaneTask::DownloadCertificates => {
                self.download_certificates(plane, &cluster.client, &settings.certificate_key, step).await?;
            }
            ControlPlaneTask::Certificates => self.make_certificates(plane, &cluster.access, step).await?,
            ControlPlaneTask::Kubeconfigs => {
                step.detail("[kubeconfig] Generating kubeconfig files");
                step.detail(format!("[kubeconfig] Using kubeconfig folder {KUBERNETES:?}"));
                for user in CONTROL_PLANE_USERS {
                    disk.apply(kubeconfigs::for_user(self.issuer(plane).await, user)?, step)?;
                }
            }
            ControlPlaneTask::Manifests => {
                step.detail(format!("[control-plane] Using manifest folder {MANIFESTS:?}"));
                for component in Component::KUBERNETES {
                    disk.apply(manifests::for_component(plane, component, disk)?, step)?;
                }
            }
            ControlPlaneTask::CheckEtcd if plane.cluster.etcd.local.is_none() => {
                step.detail("[check-etcd] Skipping etcd check in external mode");
            }
            ControlPlaneTask::CheckEtcd => {
                step.detail("[check-etcd] Checking that the etcd cluster is healthy");
                self.membership(plane).await?;
            }
            ControlPlaneTask::JoinEtcd { early } => {
                let is_due = early == Gate::KubeletLocalMode.is_on(plane.cluster) || self.options.only_phase.is_some();
                if is_due && plane.cluster.etcd.local.is_some() {
                    self.membership(plane).await?.join(plane, disk, self.crash_watch()?, step).await?;
                }
            }
            ControlPlaneTask::Mark => {
                registration::mark_control_plane(&self.node, &self.client_of(User::Admin).await?, step).await?;
            }
            ControlPlaneTask::Wait => {
                self.crash_watch()?.guard(health::wait_for_control_plane(plane, disk, step)).await?
            }
        }
        Ok(())
    }

    async fn preflight(&self, step: &Reporter) -> Result<()> {
        step.detail("[preflight] Running pre-flight checks");
        preflight::check_node(&self.node, &self.disk, step).await?;
        let cluster = self.cluster(step).await?;
        if let Some(settings) = &self.options.join.control_plane {
            step.detail("[preflight] Running pre-flight checks before initializing the new control plane instance");
            preflight::check_control_plane(self.plane(cluster, settings)?, &self.disk, step).await?;
        }
        Ok(())
    }

    /// The first call finds the cluster, and refuses a join that cannot work before anything is written.
    async fn cluster(&self, step: &Reporter) -> Result<&Cluster> {
        let find = async || {
            let (join, timeouts) = (&self.options.join, &self.node.timeouts);
            let discovery = discovery::discover(&join.discovery, timeouts.discovery.0, &self.disk);
            let Discovered { access, config } = step.step("discovery", "Find the cluster", |_| discovery).await?;
            step.detail(
                "[preflight] Reading configuration from the \"kubeadm-config\" ConfigMap in namespace \
                 \"kube-system\"...",
            );
            let client = ApiClient::new(config, timeouts.kubernetes_api_call.0)?;
            let (config, kubelet_config, ()) = tokio::try_join!(
                stored(&client, stored_config::CLUSTER),
                stored(&client, stored_config::KUBELET),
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

    async fn require_free_name(&self, client: &ApiClient, access: &ClusterAccess) -> Result<()> {
        if self.is_certified(access) {
            return Ok(());
        }
        let object = client.find(&registration::path(&self.node)).await?.unwrap_or_default();
        let mut conditions = object["status"]["conditions"].as_array().into_iter().flatten();
        if conditions.any(|condition| condition["type"] == "Ready" && condition["status"] == "True") {
            let name = self.node.registered_name();
            let problem = format!(r#"a Node with name {name:?} and status "Ready" already exists in the cluster"#);
            return Err(Failure::new(problem).hint("delete that Node, or give this one another name"));
        }
        Ok(())
    }

    fn is_certified(&self, access: &ClusterAccess) -> bool {
        kubeconfigs::kubelet_is_certified(&self.node, &access.authority, &self.disk, Timestamp::now())
    }

    async fn download_certificates(
        &self,
        plane: ControlPlane<'_>,
        client: &ApiClient,
        key: &str,
        step: &Reporter,
    ) -> Result<()> {
        step.detail(
            r#"[download-certs] Downloading the certificates in Secret "kubeadm-certs" in the "kube-system" Namespace"#,
        );
        let secret =
            client.get(&format!("/api/v1/namespaces/kube-system/secrets/{}", shared_certificates::SECRET)).await;
        let hint = "it lasts two hours: run `init phase upload-certs --upload-certs` on a control plane";
        let secret = secret.map_err(|failure| failure.hint(hint))?;
        self.disk.apply(shared_certificates::download(plane, &self.disk, &key.parse()?, &secret)?, step)
    }

    async fn make_certificates(&self, plane: ControlPlane<'_>, access: &ClusterAccess, step: &Reporter) -> Result<()> {
        let pairs: Vec<_> = KeyPair::ALL.into_iter().filter(|pair| pair.is_used(plane)).collect();
        // A new CA or signing key here would split the cluster in two.
        let shared = pairs.iter().filter(|pair| !matches!(pair, KeyPair::Leaf(_))).map(|&pair| match pair {
            KeyPair::ServiceAccounts => pair.key_path(plane),
            _ => pair.public_path(plane),
        });
        if let Some(missing) = shared.into_iter().find(|path| !self.disk.exists(path)) {
            let problem = format!("{} is missing, and all control planes must share it", missing.display());
            return Err(Failure::new(problem).hint("pass --certificate-key, or copy the CAs and the sa key pair here"));
        }
        kubeconfigs::require_own_cluster(&plane.pki("ca.crt"), &access.authority, &self.disk)?;
        step.detail(format!("[certs] Using certificateDir folder {:?}", plane.cluster.certificates_dir));
        let issuer = self.issuer(plane).await;
        for &pair in pairs.iter().filter(|pair| matches!(pair, KeyPair::Leaf(_))) {
            self.disk.apply(issuer.key_pair(pair)?, step)?;
        }
        step.detail(format!("[certs] Valid certificates and keys now exist in {:?}", plane.cluster.certificates_dir));
        self.disk.apply(issuer.key_pair(KeyPair::ServiceAccounts)?, step)
    }

    async fn issuer<'a>(&'a self, plane: ControlPlane<'a>) -> Issuer<'a> {
        let prepare = async || {
            let pairs = KeyPair::ALL.iter().filter(|pair| pair.needs_key(plane, &self.disk));
            let users = CONTROL_PLANE_USERS.iter().filter(|user| !self.disk.exists(&user.kubeconfig()));
            Keys::prepare(settings::key_algorithm(plane.cluster), pairs.count() + users.count())
        };
        Issuer { plane, disk: &self.disk, keys: self.keys.get_or_init(prepare).await, now: Timestamp::now() }
    }

    async fn start_kubelet(&self, step: &Reporter) -> Result<()> {
        let (cluster, node, disk) = (self.cluster(step).await?, &self.node, &self.disk);
        let config_files = plan::kubelet::config_files(node, &cluster.config, &cluster.kubelet_config)?;
        if !self.is_certified(&cluster.access) {
            let request = credentials::request(node, &cluster.client);
            let (certificate, key) = step.step("certificate", "Get the kubelet's certificate", |_| request).await?;
            disk.apply(kubeconfigs::kubelet_store(node, &certificate, key.pem(), Timestamp::now()), step)?;
        }
        let (mut access, mut taints) = (cluster.access.clone(), node.registration.taints.clone().unwrap_or_default());
        if let Some(settings) = &self.options.join.control_plane {
            access.server = self.plane(cluster, settings)?.kubelet_url();
            taints.clear();
        }
        let ca_path = &self.options.join.ca_cert_path;
        disk.apply(kubeconfigs::for_joined_kubelet(node, &cluster.config, &access, ca_path, disk)?, step)?;
        disk.apply(config_files, step)?;
        disk.apply(plan::kubelet::flags_file(node, &cluster.config, &taints), step)?;
        kubelet::start(node, step).await?;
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

    async fn membership(&self, plane: ControlPlane<'_>) -> Result<&Membership> {
        let find = async || Membership::find(plane, &self.client_of(User::Admin).await?, &self.disk).await;
        self.membership.get_or_try_init(find).await
    }

    async fn client_of(&self, user: User) -> Result<ApiClient> {
        ApiClient::new(config_from_file(&user.kubeconfig()).await?, self.node.timeouts.kubernetes_api_call.0)
    }

    fn crash_watch(&self) -> Result<CrashWatch> {
        CrashWatch::new(&self.node.runtime_endpoint, self.kubelet_started.get())
    }

    async fn undo(&self, reporter: &Reporter) {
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

    fn farewell(&self) -> String {
        if self.options.join.control_plane.is_none() {
            return include_str!("joined-worker.txt").to_owned();
        }
        let text = include_str!("joined-control-plane.txt");
        let has_member = self.membership.initialized();
        text.split_inclusive('\n').filter(|line| has_member || !line.contains("etcd member")).collect()
    }
}

async fn stored<T: DeserializeOwned>(client: &ApiClient, Place { config_map, key }: Place) -> Result<T> {
    let object = client.get(&format!("/api/v1/namespaces/kube-system/configmaps/{config_map}")).await?;
    let text = object["data"][key].as_str().with_context(|| format!("the ConfigMap {config_map} has no key {key}"))?;
    yaml::from_str(text).with_context(|| format!("could not read the ConfigMap {config_map}"))
}

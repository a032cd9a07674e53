//! `init`: makes this host the first control plane of a cluster. Running it again finishes what was left.

mod cluster;
mod fast_start;
mod phases;
mod summary;

use std::cell::Cell;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;

use careen_api::kubeadm::{ClusterConfiguration, InitConfiguration};
use careen_core::{Failure, Reporter, Result};
use careen_kube::RetryingClient;
use careen_pki::CertificateKey;
use jiff::Timestamp;
use serde_json::Value;
use tokio::sync::OnceCell;

use self::phases::{Task, workflow};
use crate::crashes::CrashWatch;
use crate::dry_run::{self, DryRun};
use crate::host::Host;
use crate::layout::{Component, MANIFESTS};
use crate::phases::Outline;
use crate::plan::bootstrap::Token;
use crate::plan::certificates::Issuer;
use crate::plan::stored_config::ComponentConfig;
use crate::plan::{self, Disk, Keys, addons, kubeconfigs, manifests};
use crate::preflight::Occupant;
use crate::record::Recorder;
use crate::settings::{self, ControlPlane, Node};
use crate::{health, kubelet, owned_paths, preflight, registration};

#[derive(Default)]
pub struct Options {
    pub init: InitConfiguration,
    pub cluster: ClusterConfiguration,
    /// The user's KubeletConfiguration.
    pub kubelet: Option<Value>,
    /// The user's KubeProxyConfiguration.
    pub kube_proxy: Option<Value>,
    /// Run this phase alone, such as `certs/ca`.
    pub only_phase: Option<String>,
    pub upload_certs: bool,
    pub print_token: bool,
    pub print_certificate_key: bool,
    /// Print the add-ons, and do not install them.
    pub print_manifest: bool,
    /// In place of `admin.conf`.
    pub kubeconfig: Option<PathBuf>,
    /// Where the kubeconfig phases write, in place of `/etc/kubernetes`.
    pub kubeconfig_dir: Option<PathBuf>,
    /// The first word of the commands that are printed for the user to run.
    pub program: String,
}

pub fn outline() -> Vec<Outline> {
    workflow().outline()
}

/// Each phase is a step of `reporter`, and kubeadm's output lines are its details.
pub async fn run(options: Options, reporter: &Reporter) -> Result<()> {
    let workflow = workflow().select(options.only_phase.as_deref(), &options.init.skip_phases)?;
    if options.only_phase.is_none() {
        reporter.detail(format!("[init] Using Kubernetes version: {}", options.cluster.kubernetes_version));
    }
    let init = Init::new(options, &workflow.tasks(), reporter)?;
    let outcome = workflow.run(reporter, async |task, step| init.perform(task, step).await).await;
    // After a failure too, so that whoever mends it by hand finds every manifest.
    outcome.and(fast_start::write_manifests(&init))
}

struct Init {
    options: Options,
    node: Node,
    address: SocketAddr,
    disk: Disk,
    recorder: Recorder,
    keys: Keys,
    tokens: Vec<Token>,
    certificate_key: CertificateKey,
    kubelet_config: ComponentConfig,
    proxy_config: ComponentConfig,
    kubelet_started: Cell<Timestamp>,
    awaits_local_server: bool,
    has_begun: Cell<bool>,
    fast_start: fast_start::State,
    client: OnceCell<RetryingClient>,
}

impl Init {
    fn new(options: Options, tasks: &[Task], reporter: &Reporter) -> Result<Self> {
        let Options { init, cluster, .. } = &options;
        settings::require_supported(cluster)?;
        let mut registration = init.node_registration.clone();
        if registration.cri_socket.is_empty() && !tasks.iter().any(|task| task.needs_runtime()) {
            registration.cri_socket = settings::runtime_endpoint("", &Host::default())?;
        }
        let recorder = Recorder::open(init.dry_run)?;
        let mut node = Node::observe(&registration, &init.timeouts, init.patches.as_ref(), reporter)?;
        if init.patches.is_none() {
            let targets: Vec<_> = tasks.iter().filter_map(|task| task.patch_target()).collect();
            let silent = Reporter::silent();
            recorder.recall_patches(&mut node, &targets, if options.print_manifest { &silent } else { reporter });
        }
        node.kubeconfig_dir = options.kubeconfig_dir.clone().unwrap_or(node.kubeconfig_dir);
        let needs_address = tasks.iter().any(|task| task.needs_address(!cluster.control_plane_endpoint.is_empty()));
        let address = match node.advertised(&init.local_api_endpoint) {
            Err(_) if !needs_address => {
                SocketAddr::new(Ipv4Addr::UNSPECIFIED.into(), init.local_api_endpoint.bind_port)
            }
            address => address?,
        };
        let dry_run = init.dry_run.then(|| DryRun::start("init", &cluster.certificates_dir, reporter)).transpose()?;
        let disk = Disk::of_host(dry_run);
        let needs_key = |task: &&Task| match task {
            Task::KeyPair(pair) => pair.needs_key(cluster, &disk),
            Task::Kubeconfig(user) => !disk.exists(&user.kubeconfig()),
            _ => false,
        };
        let keys = Keys::prepare(settings::key_algorithm(cluster), tasks.iter().filter(needs_key).count());
        let kubelet_config = plan::kubelet::cluster_config(cluster, options.kubelet.as_ref())?;
        let plane = ControlPlane { node: &node, cluster, address };
        let proxy_config = addons::kube_proxy_config(plane, options.kube_proxy.as_ref())?;
        kubelet_config.warnings.iter().chain(&proxy_config.warnings).for_each(|warning| reporter.warn(warning));
        let certificate_key = match init.certificate_key.as_str() {
            "" => CertificateKey::generate()?,
            given => given.parse().map_err(|error| Failure::from(error).blame_input())?,
        };
        Ok(Self {
            tokens: init.bootstrap_tokens.iter().cloned().map(Token::new).collect::<Result<_>>()?,
            fast_start: fast_start::State::new(&options, tasks),
            options,
            node,
            address,
            disk,
            recorder,
            keys,
            certificate_key,
            kubelet_config,
            proxy_config,
            kubelet_started: Cell::new(Timestamp::now()),
            awaits_local_server: tasks.contains(&Task::WaitForControlPlane),
            has_begun: Cell::new(false),
            client: OnceCell::new(),
        })
    }

    fn plane(&self) -> ControlPlane<'_> {
        ControlPlane { node: &self.node, cluster: &self.options.cluster, address: self.address }
    }

    /// What must be the same for a second `init` to be a rerun of the first.
    fn identity(&self) -> String {
        let (plane, networking) = (self.plane(), &self.options.cluster.networking);
        let (cluster, endpoint, name) = (&plane.cluster.cluster_name, plane.endpoint(), self.node.registered_name());
        let (address, pki) = (self.address, plane.cluster.certificates_dir.display());
        format!(
            "{cluster} at {endpoint}, Services in {}, {name} at {address}, keys in {pki}",
            networking.service_subnet
        )
    }

    async fn preflight(&self, step: &Reporter) -> Result<()> {
        step.detail("[preflight] Running pre-flight checks");
        preflight::require_root(&self.node.registration.ignore_preflight_errors, step)?;
        let is_rerun = self.recorder.current().founded == Some(self.identity());
        let occupant = if is_rerun { Occupant::EarlierRun } else { Occupant::Unknown };
        preflight::check_init(self.plane(), occupant, &self.disk, step).await?;
        preflight::pull_images(self.plane(), self.options.init.dry_run, step).await
    }

    /// Keys and kubeconfigs that a single phase makes are often for another host, so they are not this one's to reset.
    fn record(&self, task: Task) -> Result<()> {
        let (plane, is_whole) = (self.plane(), self.options.only_phase.is_none());
        match task {
            Task::Preflight => return Ok(()),
            _ if is_whole && !self.has_begun.replace(true) => {
                self.recorder
                    .claim([owned_paths::control_plane(plane), vec![self.node.kubelet_certificate()]].concat())?;
                self.recorder.update(|record| record.founded = Some(self.identity()))?;
            }
            Task::Manifest(component) if !is_whole => self.recorder.claim(vec![component.manifest()])?,
            Task::StartKubelet if !is_whole => self.recorder.claim(vec![self.node.kubelet_certificate()])?,
            _ => {}
        }
        match (task, &plane.cluster.etcd.local) {
            (Task::Manifest(Component::Etcd), Some(local)) => self.recorder.claim_etcd(&local.data_dir),
            _ => Ok(()),
        }
    }

    async fn perform(&self, task: Task, step: &Reporter) -> Result<()> {
        self.record(task)?;
        let (plane, disk, now) = (self.plane(), &self.disk, Timestamp::now());
        let issuer = Issuer { plane, disk, keys: &self.keys, now };
        match task {
            Task::Preflight => self.preflight(step).await?,
            Task::AnnounceCertificates => {
                step.detail(format!("[certs] Using certificateDir folder {:?}", plane.cluster.certificates_dir));
            }
            Task::KeyPair(pair) => disk.apply(issuer.key_pair(pair)?, step)?,
            Task::AnnounceKubeconfigs => {
                step.detail(format!("[kubeconfig] Using kubeconfig folder {:?}", self.node.kubeconfig_dir));
            }
            Task::Kubeconfig(user) => disk.apply(kubeconfigs::for_user(issuer, user)?, step)?,
            Task::AnnounceManifests => step.detail(format!("[control-plane] Using manifest folder {MANIFESTS:?}")),
            Task::Manifest(component) => {
                let plan = manifests::for_component(plane, component, disk)?;
                disk.apply(fast_start::delay_manifest(self, component, plan), step)?;
            }
            Task::StartKubelet => self.start_kubelet(step).await?,
            Task::WaitForControlPlane if self.options.init.dry_run => step.detail(dry_run::WOULD_WAIT),
            Task::WaitForControlPlane => self.wait_for_control_plane(step).await?,
            Task::ControllerAccounts => fast_start::create_accounts(self, step).await?,
            Task::UploadClusterConfig => self.upload_cluster_config(step).await?,
            Task::UploadKubeletConfig => self.upload_kubelet_config(step).await?,
            Task::UploadCertificates => self.upload_certificates(step).await?,
            Task::MarkControlPlane if self.options.init.dry_run => step.detail(dry_run::WOULD_MARK),
            Task::MarkControlPlane => registration::mark_control_plane(&self.node, self.client().await?, step).await?,
            Task::BootstrapTokens => self.create_tokens(step).await?,
            Task::UseKubeletStore => disk.apply(kubeconfigs::use_kubelet_store(plane, disk, now)?, step)?,
            Task::CoreDns if plane.cluster.dns.disabled => {}
            Task::CoreDns => self.install_coredns(step).await?,
            Task::KubeProxy if plane.cluster.proxy.disabled => {}
            Task::KubeProxy => self.install_kube_proxy(step).await?,
            Task::ShowJoinCommand if self.options.init.dry_run => step.detail(dry_run::FINISHED),
            Task::ShowJoinCommand => step.detail(self.summary()?),
        }
        match task.patch_target() {
            Some(target) if !self.options.print_manifest => self.recorder.remember_patches(&self.node, target),
            _ => Ok(()),
        }
    }

    async fn start_kubelet(&self, step: &Reporter) -> Result<()> {
        let cluster = &self.options.cluster;
        self.disk.apply(plan::kubelet::flags_file(&self.node, cluster, &[]), step)?;
        let config = kubelet::fit_to_host(&self.kubelet_config.document, step);
        self.disk.apply(plan::kubelet::config_files(&self.node, cluster, &config)?, step)?;
        self.disk.apply(kubeconfigs::seed_kubelet_store(self.plane(), &self.disk, Timestamp::now())?, step)?;
        kubelet::start(&self.node, &self.recorder, step).await?;
        self.kubelet_started.set(Timestamp::now());
        Ok(())
    }

    async fn wait_for_control_plane(&self, step: &Reporter) -> Result<()> {
        step.detail(format!(
            "[wait-control-plane] Waiting for the kubelet to boot up the control plane as static Pods from directory \
             {MANIFESTS:?}"
        ));
        let healthy = async {
            health::wait_for_kubelet(&self.node, &self.disk, step).await?;
            fast_start::write_manifests_when_due(self).await?;
            health::wait_for_control_plane(self.plane(), &self.disk, step).await
        };
        CrashWatch::new(&self.node.runtime_endpoint, self.kubelet_started.get())?.guard(healthy).await
    }
}

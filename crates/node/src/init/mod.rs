//! `init`: makes this host the first control plane of a cluster. Running it again finishes what was left.

mod farewell;
mod phases;

use std::cell::Cell;
use std::net::SocketAddr;

use careen_api::kubeadm::{ClusterConfiguration, InitConfiguration};
use careen_pki::CertificateKey;
use careen_runtime::{Failure, Reporter, Result};
use jiff::Timestamp;
use serde_json::Value;
use tokio::sync::OnceCell;

use self::farewell::Farewell;
use self::phases::{Task, workflow};
use crate::client::{ApiClient, config_from_file};
use crate::crashes::CrashWatch;
use crate::layout::{KUBERNETES, MANIFESTS};
use crate::phases::{Outline, Selection};
use crate::plan::addons::{self, Addon, COREDNS_CONFIG_PATH, COREDNS_DEPLOYMENT_PATH, RunningCoreDns};
use crate::plan::bootstrap::{self, Token};
use crate::plan::certificates::Issuer;
use crate::plan::kubeconfigs::{self, User};
use crate::plan::stored_config::{self, ComponentConfig};
use crate::plan::{self, Disk, Keys, controller_accounts, manifests, shared_certificates};
use crate::settings::{self, ControlPlane, Node};
use crate::{health, kubelet, preflight, registration};

const WITHHELD: &str = "<value withheld>";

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
    /// The first word of the commands that are printed for the user to run.
    pub program: String,
}

pub fn outline() -> Vec<Outline> {
    workflow().outline()
}

/// Each phase is a step of `reporter`, and kubeadm's output lines are its details.
pub async fn run(options: Options, reporter: &Reporter) -> Result<()> {
    settings::refuse_dry_run(options.init.dry_run)?;
    let selection = Selection { only: options.only_phase.clone(), skip: options.init.skip_phases.clone() };
    let workflow = workflow().select(&selection)?;
    if options.only_phase.is_none() {
        reporter.detail(format!("[init] Using Kubernetes version: {}", options.cluster.kubernetes_version));
    }
    let init = Init::new(options, &workflow.tasks(), reporter)?;
    workflow.run(reporter, async |task, step| init.perform(task, step).await).await
}

struct Init {
    options: Options,
    node: Node,
    address: SocketAddr,
    disk: Disk,
    keys: Keys,
    tokens: Vec<Token>,
    certificate_key: CertificateKey,
    kubelet_config: ComponentConfig,
    proxy_config: ComponentConfig,
    kubelet_started: Cell<Timestamp>,
    awaits_local_server: bool,
    client: OnceCell<ApiClient>,
}

impl Init {
    fn new(options: Options, tasks: &[Task], reporter: &Reporter) -> Result<Self> {
        let Options { init, cluster, .. } = &options;
        settings::require_supported(cluster)?;
        let node = Node::observe(&init.node_registration, &init.timeouts, init.patches.as_ref(), reporter)?;
        let (address, disk) = (node.advertised(&init.local_api_endpoint)?, Disk::at("/"));
        let plane = ControlPlane { node: &node, cluster, address };
        let needs_key = |task: &&Task| match task {
            Task::KeyPair(pair) => pair.needs_key(plane, &disk),
            Task::Kubeconfig(user) => !disk.exists(&user.kubeconfig()),
            _ => false,
        };
        let keys = Keys::prepare(settings::key_algorithm(cluster), tasks.iter().filter(needs_key).count());
        let kubelet_config = plan::kubelet::cluster_config(cluster, options.kubelet.as_ref())?;
        let proxy_config = addons::kube_proxy_config(plane, options.kube_proxy.as_ref())?;
        kubelet_config.warnings.iter().chain(&proxy_config.warnings).for_each(|warning| reporter.warn(warning));
        let certificate_key = match init.certificate_key.as_str() {
            "" => CertificateKey::generate()?,
            given => given.parse().map_err(|error| Failure::from(error).blame_input())?,
        };
        Ok(Self {
            tokens: init.bootstrap_tokens.iter().cloned().map(Token::new).collect::<Result<_>>()?,
            options,
            node,
            address,
            disk,
            keys,
            certificate_key,
            kubelet_config,
            proxy_config,
            kubelet_started: Cell::new(Timestamp::now()),
            awaits_local_server: tasks.contains(&Task::WaitForControlPlane),
            client: OnceCell::new(),
        })
    }

    fn plane(&self) -> ControlPlane<'_> {
        ControlPlane { node: &self.node, cluster: &self.options.cluster, address: self.address }
    }

    async fn perform(&self, task: Task, step: &Reporter) -> Result<()> {
        let (plane, disk, now) = (self.plane(), &self.disk, Timestamp::now());
        let issuer = Issuer { plane, disk, keys: &self.keys, now };
        match task {
            Task::Preflight => {
                step.detail("[preflight] Running pre-flight checks");
                preflight::check_node(&self.node, disk, step).await?;
                preflight::check_control_plane(plane, disk, step).await?;
            }
            Task::AnnounceCertificates => {
                step.detail(format!("[certs] Using certificateDir folder {:?}", plane.cluster.certificates_dir));
            }
            Task::KeyPair(pair) => disk.apply(issuer.key_pair(pair)?, step)?,
            Task::AnnounceKubeconfigs => step.detail(format!("[kubeconfig] Using kubeconfig folder {KUBERNETES:?}")),
            Task::Kubeconfig(user) => disk.apply(kubeconfigs::for_user(issuer, user)?, step)?,
            Task::AnnounceManifests => step.detail(format!("[control-plane] Using manifest folder {MANIFESTS:?}")),
            Task::Manifest(component) => disk.apply(manifests::for_component(plane, component, disk)?, step)?,
            Task::StartKubelet => self.start_kubelet(step).await?,
            Task::WaitForControlPlane => self.wait_for_control_plane(step).await?,
            // This only saves time, so it is not worth a wait for a server that may be away.
            Task::ControllerAccounts if !self.awaits_local_server => {}
            Task::ControllerAccounts => {
                self.client().await?.apply_all(&controller_accounts::objects(plane.cluster)).await?
            }
            Task::UploadClusterConfig => self.upload_cluster_config(step).await?,
            Task::UploadKubeletConfig => self.upload_kubelet_config(step).await?,
            Task::UploadCertificates => self.upload_certificates(step).await?,
            Task::MarkControlPlane => registration::mark_control_plane(&self.node, self.client().await?, step).await?,
            Task::BootstrapTokens => self.create_tokens(step).await?,
            Task::UseKubeletStore => disk.apply(kubeconfigs::use_kubelet_store(plane, disk, now)?, step)?,
            Task::CoreDns if plane.cluster.dns.disabled => {}
            Task::CoreDns => self.install(addons::coredns(plane, &self.running_coredns().await?)?, step).await?,
            Task::KubeProxy if plane.cluster.proxy.disabled => {}
            Task::KubeProxy => self.install(addons::kube_proxy(plane, &self.proxy_config)?, step).await?,
            Task::ShowJoinCommand => step.detail(self.farewell()?.text()),
        }
        Ok(())
    }

    async fn start_kubelet(&self, step: &Reporter) -> Result<()> {
        let cluster = &self.options.cluster;
        self.disk.apply(plan::kubelet::flags_file(&self.node, cluster, &[]), step)?;
        self.disk.apply(plan::kubelet::config_files(&self.node, cluster, &self.kubelet_config.document)?, step)?;
        self.disk.apply(kubeconfigs::seed_kubelet_store(self.plane(), &self.disk, Timestamp::now())?, step)?;
        kubelet::start(&self.node, step).await?;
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
            health::wait_for_control_plane(self.plane(), &self.disk, step).await
        };
        CrashWatch::new(&self.node.runtime_endpoint, self.kubelet_started.get())?.guard(healthy).await
    }

    /// The first call also gives `admin.conf` its rights.
    async fn client(&self) -> Result<&ApiClient> {
        let connect = async || {
            let user = if self.disk.exists(&User::SuperAdmin.kubeconfig()) { User::SuperAdmin } else { User::Admin };
            let mut config = config_from_file(&user.kubeconfig()).await?;
            // A load balancer takes a while to notice a new server.
            if self.awaits_local_server {
                health::wait_for_first_answer(&mut config, self.plane(), &self.disk).await?;
            }
            let client = ApiClient::new(config, self.node.timeouts.kubernetes_api_call.0)?;
            client.apply(&bootstrap::admins_binding()).await?;
            Ok(client)
        };
        self.client.get_or_try_init(connect).await
    }

    async fn upload_cluster_config(&self, step: &Reporter) -> Result<()> {
        step.detail(
            "[upload-config] Storing the configuration used in ConfigMap \"kubeadm-config\" in the \"kube-system\" \
             Namespace",
        );
        self.client().await?.apply_all(&stored_config::cluster_objects(self.plane())?).await
    }

    async fn upload_kubelet_config(&self, step: &Reporter) -> Result<()> {
        step.detail(
            "[kubelet] Creating a ConfigMap \"kubelet-config\" in namespace kube-system with the configuration for the \
             kubelets in the cluster",
        );
        let client = self.client().await?;
        client.apply_all(&stored_config::kubelet_objects(&self.kubelet_config)?).await?;
        registration::record_runtime(&self.node, &self.options.cluster, client, step).await
    }

    async fn upload_certificates(&self, step: &Reporter) -> Result<()> {
        if !self.options.upload_certs {
            step.detail("[upload-certs] Skipping phase. Please see --upload-certs");
            return Ok(());
        }
        step.detail(
            r#"[upload-certs] Storing the certificates in Secret "kubeadm-certs" in the "kube-system" Namespace"#,
        );
        let client = self.client().await?;
        let owner = client.apply(&shared_certificates::expiry_token()?.secret(Timestamp::now())?).await?;
        client
            .apply_all(&shared_certificates::upload(self.plane(), &self.disk, &self.certificate_key, &owner)?)
            .await?;
        if self.options.print_certificate_key {
            step.detail(format!("[upload-certs] Using certificate key:\n{}", self.certificate_key));
        }
        Ok(())
    }

    async fn create_tokens(&self, step: &Reporter) -> Result<()> {
        let say = |line: &str| step.detail(format!("[bootstrap-token] {line}"));
        match self.tokens.as_slice() {
            _ if !self.options.print_token => {}
            [] => {}
            [token] => say(&format!("Using token: {}", token.value)),
            many => say(&format!("Using tokens: {}", plan::bracketed(many.iter().map(|token| &token.value)))),
        }
        say("Configuring bootstrap tokens, cluster-info ConfigMap, RBAC Roles");
        let mut objects = bootstrap::joining_rules();
        for token in &self.tokens {
            objects.push(token.secret(Timestamp::now())?);
        }
        let client = self.client().await?;
        client.apply_all(&objects).await?;
        for allowed in [
            "Node Bootstrap tokens to get nodes",
            "Node Bootstrap tokens to post CSRs in order for nodes to get long term certificate credentials",
            "the csrapprover controller automatically approve CSRs from a Node Bootstrap Token",
            "certificate rotation for all node client certificates in the cluster",
        ] {
            say(&format!("Configured RBAC rules to allow {allowed}"));
        }
        // This comes last, because a node that is already waiting goes ahead once it sees its signature.
        say(r#"Creating the "cluster-info" ConfigMap in the "kube-public" namespace"#);
        let authority = self.disk.require(&self.plane().pki("ca.crt"))?;
        client.apply_all(&bootstrap::cluster_info(self.plane(), &authority, &self.tokens)?).await
    }

    async fn running_coredns(&self) -> Result<RunningCoreDns> {
        let client = self.client().await?;
        let (deployment, config) =
            tokio::try_join!(client.find(COREDNS_DEPLOYMENT_PATH), client.find(COREDNS_CONFIG_PATH))?;
        let replicas = deployment.and_then(|deployment| deployment["spec"]["replicas"].as_u64());
        Ok(RunningCoreDns { replicas, has_corefile: config.is_some() })
    }

    async fn install(&self, addon: Addon, step: &Reporter) -> Result<()> {
        let client = self.client().await?;
        client.apply_all(&addon.support).await?;
        client.apply(&addon.workload).await?;
        addon.lines.into_iter().for_each(|line| step.detail(line));
        Ok(())
    }

    fn farewell(&self) -> Result<Farewell<'_>> {
        let (options, plane) = (&self.options, self.plane());
        let token = self.tokens.first().filter(|_| options.print_token).map(|token| token.value.to_string());
        let key = if options.print_certificate_key { self.certificate_key.to_string() } else { WITHHELD.to_owned() };
        Ok(Farewell {
            program: &options.program,
            endpoint: plane.endpoint(),
            token: token.unwrap_or_else(|| WITHHELD.to_owned()),
            pins: self.disk.certificates(&plane.pki("ca.crt"))?.iter().map(|authority| authority.pin()).collect(),
            takes_control_planes: !options.cluster.control_plane_endpoint.is_empty(),
            certificate_key: options.upload_certs.then_some(key),
        })
    }
}

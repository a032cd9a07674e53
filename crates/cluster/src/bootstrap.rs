//! Turns a machine into a node, by running `careen init`, `join` or `agent` on it, and later `upgrade`.

use std::net::IpAddr;
use std::path::Path;
use std::time::Duration;

use careen_api::agent::{AGENT_CONFIG, AgentConfiguration, AgentFile, Attestation};
use careen_api::cluster::{FullSpec, JoinMethod, NodeSpec, PodNetwork, Role};
use careen_api::kubeadm::{self, Documents, NodeRegistration};
use careen_api::patches;
use careen_components::sha256;
use careen_core::{Context, Reporter, Result, Wait};
use careen_pki::{BootstrapToken, CertificateKey, ca_cert_hash};
use itertools::Itertools;
use kube::Client;
use tokio::sync::OnceCell;

use crate::{Action, Machines, Plan, child, kubeconfig};

const CONFIG: &str = "/etc/careen/kubeadm.yaml";
const UPGRADE_CONFIG: &str = "/etc/careen/upgrade.yaml";
const PATCHES: &str = "/etc/careen/patches";
const ETCD_MANIFEST: &str = "/etc/kubernetes/manifests/etcd.yaml";
const ADMIN_KUBECONFIG: &str = "/etc/kubernetes/admin.conf";
const APPLY: [&str; 4] = ["upgrade", "apply", "--yes", "--reconfigure"];
/// A token serves one run of `up`.
const TOKEN_LIFE: Duration = Duration::from_secs(3600);

pub(crate) struct Bootstrap<'a, P> {
    provider: &'a P,
    spec: &'a FullSpec,
    /// The control plane that has the cluster's files, and is the first to be upgraded.
    lead: &'a NodeSpec,
    creates_cluster: bool,
    authority: OnceCell<String>,
    token: BootstrapToken,
    certificate_key: CertificateKey,
    timeout: Duration,
}

impl<'a, P: Machines> Bootstrap<'a, P> {
    pub(crate) fn new(provider: &'a P, spec: &'a FullSpec, plan: &Plan, timeout: Duration) -> Result<Self> {
        let is_there = |node: &&NodeSpec| !plan.actions.contains(&Action::JoinControlPlane(node.name.clone()));
        let lead = spec.nodes.iter().find(is_there).context("the cluster has no control plane")?;
        Ok(Self {
            provider,
            spec,
            lead,
            creates_cluster: plan.creates_cluster(),
            authority: OnceCell::new(),
            token: BootstrapToken::generate()?,
            certificate_key: CertificateKey::generate()?,
            timeout,
        })
    }

    pub(crate) async fn init(&self, node: &NodeSpec, reporter: &Reporter) -> Result<()> {
        let mut init = self.spec.init.clone();
        init.local_api_endpoint.advertise_address = self.register(&mut init.node_registration, node);
        lengthen(&mut init.timeouts, self.timeout);
        let documents = |init| Documents { init: Some(init), ..self.shared_documents() };
        if self.is_attested() {
            return self.run_agent(node, Vec::new(), documents(init), reporter).await;
        }
        init.patches = self.write_patches(node).await?;
        init.bootstrap_tokens.push(kubeadm::BootstrapToken {
            token: self.token.to_string(),
            ttl: kubeadm::Duration(TOKEN_LIFE),
            ..Default::default()
        });
        let shares_keys = self.spec.nodes.iter().filter(|node| node.role == Role::ControlPlane).count() > 1;
        if shares_keys {
            init.certificate_key = self.certificate_key.to_string();
        }
        let arguments = ["init", "--skip-token-print", "--skip-certificate-key-print", "--upload-certs"];
        let arguments = &arguments[..if shares_keys { 4 } else { 3 }];
        self.provider.certify_kubelet(&node.name)?;
        self.run(node, arguments, CONFIG, &documents(init).to_yaml()?, reporter).await
    }

    /// Lets this run's token into a cluster that an earlier run made.
    pub(crate) async fn publish_token(&self, client: &Client) -> Result<()> {
        if self.is_attested() {
            return Ok(());
        }
        careen_kubeadm::tokens::publish_authority(client, self.authority().await?).await?;
        careen_kubeadm::tokens::create(client, &self.token, TOKEN_LIFE).await
    }

    /// Lets control planes that join with this run's token fetch the cluster's keys.
    pub(crate) async fn share_keys(&self, reporter: &Reporter) -> Result<()> {
        if self.is_attested() {
            return Ok(());
        }
        let init =
            kubeadm::InitConfiguration { certificate_key: self.certificate_key.to_string(), ..self.spec.init.clone() };
        let documents = Documents { init: Some(init), ..self.shared_documents() };
        let arguments = ["init", "phase", "upload-certs", "--upload-certs", "--skip-certificate-key-print"];
        self.run(self.lead, &arguments, CONFIG, &documents.to_yaml()?, reporter).await
    }

    pub(crate) async fn join(&self, node: &NodeSpec, reporter: &Reporter) -> Result<()> {
        let (mut join, pins) = (self.spec.join.clone(), vec![ca_cert_hash(self.authority().await?)?]);
        let advertise_address = self.register(&mut join.node_registration, node);
        lengthen(&mut join.timeouts, self.timeout);
        join.control_plane = (node.role == Role::ControlPlane).then(|| kubeadm::JoinControlPlane {
            certificate_key: if self.is_attested() { String::new() } else { self.certificate_key.to_string() },
            local_api_endpoint: kubeadm::ApiEndpoint { advertise_address, ..self.spec.init.local_api_endpoint },
        });
        let documents = |join| Documents { join: Some(join), ..Default::default() };
        if self.is_attested() {
            return self.run_agent(node, pins, documents(join), reporter).await;
        }
        self.provider.certify_kubelet(&node.name)?;
        if self.creates_cluster && node.role == Role::Worker {
            self.provider.certify_first_worker(&node.name)?;
        }
        join.patches = self.write_patches(node).await?;
        join.discovery.bootstrap_token = Some(kubeadm::BootstrapTokenDiscovery {
            token: self.token.to_string(),
            api_server_endpoint: self.endpoint().await?,
            ca_cert_hashes: pins,
            ..Default::default()
        });
        self.run(node, &["join"], CONFIG, &documents(join).to_yaml()?, reporter).await
    }

    /// With `is_its_turn`, the first control plane gives the cluster its new documents. Every other call follows those.
    pub(crate) async fn upgrade(&self, node: &NodeSpec, is_its_turn: bool, reporter: &Reporter) -> Result<()> {
        let leads = is_its_turn && node.name == self.lead.name;
        self.run_upgrade(node, if leads { &APPLY } else { &["upgrade", "node"] }, reporter).await
    }

    /// It waits for the components' health, and leaves the trial Job and the add-ons' new pods to a later call.
    pub(crate) async fn upgrade_lead_without_trial(&self, reporter: &Reporter) -> Result<()> {
        self.run_upgrade(self.lead, &[&APPLY[..], &["--skip-phases=post-upgrade"]].concat(), reporter).await
    }

    /// It does not ask for cluster DNS afterwards, which a drained node may have taken with it.
    pub(crate) async fn configure_kubelet(&self, node: &NodeSpec, reporter: &Reporter) -> Result<()> {
        self.run_upgrade(node, &["upgrade", "node", "phase", "kubelet-config"], reporter).await
    }

    /// An upgrade that was killed may have left a component that cannot start. Resuming it puts that one back.
    pub(crate) async fn resume_upgrade(&self, node: &NodeSpec, reporter: &Reporter) {
        if self.provider.read_file(&node.name, Path::new(careen_kubeadm::upgrade::JOURNAL)).await.is_ok()
            && let Err(failure) = self.run_upgrade(node, &["upgrade", "node", "phase", "preflight"], reporter).await
        {
            reporter.detail(failure.to_string());
        }
    }

    async fn run_upgrade(&self, node: &NodeSpec, arguments: &[&str], reporter: &Reporter) -> Result<()> {
        let mut upgrade =
            kubeadm::UpgradeConfiguration { timeouts: self.spec.init.timeouts.clone(), ..Default::default() };
        lengthen(&mut upgrade.timeouts, self.timeout);
        let patches = self.write_patches(node).await?.or(Some(kubeadm::Patches::default()));
        // The release's images are loaded, but not that of the patch by which etcd leaves its minor.
        let image_pull_policy = match self.etcd_is_behind(node).await {
            true => kubeadm::PullPolicy::IfNotPresent,
            false => self.spec.init.node_registration.image_pull_policy,
        };
        upgrade.node = kubeadm::UpgradeSettings { patches, image_pull_policy, ..Default::default() };
        upgrade.apply = upgrade.node.clone();
        upgrade.apply.kubernetes_version = self.spec.kubernetes_version.to_string();
        // Without a pod network no node is ready.
        if self.spec.pod_network == PodNetwork::None {
            for settings in [&mut upgrade.apply, &mut upgrade.node] {
                settings.ignore_preflight_errors.push("ControlPlaneNodesReady".into());
            }
        }
        let documents = Documents { upgrade: Some(upgrade), ..self.shared_documents() };
        self.run(node, arguments, UPGRADE_CONFIG, &documents.to_yaml()?, reporter).await
    }

    /// Whether the node has an etcd member on an older minor than the spec's.
    pub(crate) async fn etcd_is_behind(&self, node: &NodeSpec) -> bool {
        let manifest = self.provider.read_file(&node.name, Path::new(ETCD_MANIFEST)).await;
        manifest.is_ok_and(|manifest| careen_kubeadm::upgrade::etcd_is_behind(manifest, &self.spec.cluster))
    }

    /// Returns the address that a control plane is to advertise.
    fn register(&self, registration: &mut NodeRegistration, node: &NodeSpec) -> Option<IpAddr> {
        registration.name.clone_from(&node.name);
        registration.taints = Some(node.taints.clone());
        let (flags, addresses) = (&mut registration.kubelet_extra_args, self.provider.node_addresses(&node.name));
        flags.extend(node.kubelet_extra_args.iter().cloned());
        if !addresses.is_empty() && flags.iter().all(|flag| flag.name != "node-ip") {
            flags.push(kubeadm::Arg { name: "node-ip".into(), value: addresses.iter().join(",") });
        }
        addresses.first().copied()
    }

    fn shared_documents(&self) -> Documents {
        Documents {
            cluster: Some(self.spec.cluster.clone()),
            kubelet: Some(self.spec.kubelet.clone()),
            kube_proxy: Some(self.spec.kube_proxy.clone()),
            ..Default::default()
        }
    }

    fn is_attested(&self) -> bool {
        self.spec.join_method == JoinMethod::Attested
    }

    pub(crate) async fn admin_kubeconfig(&self) -> Result<String> {
        self.provider.read_file(&self.lead.name, Path::new(ADMIN_KUBECONFIG)).await
    }

    /// kubeadm lets a cluster with one control plane do without a `controlPlaneEndpoint`.
    async fn endpoint(&self) -> Result<String> {
        if !self.spec.cluster.control_plane_endpoint.is_empty() {
            return Ok(self.spec.cluster.control_plane_endpoint.clone());
        }
        let server = kubeconfig::server(&self.admin_kubeconfig().await?).context("admin.conf names no server")?;
        Ok(server.trim_start_matches("https://").to_owned())
    }

    /// The first control plane may only just be starting.
    async fn authority(&self) -> Result<&str> {
        let (path, wait) =
            (self.spec.cluster.certificates_dir.join("ca.crt"), Wait::new("the cluster's CA", self.timeout));
        Ok(self.authority.get_or_try_init(|| wait.retry(|| self.provider.read_file(&self.lead.name, &path))).await?)
    }

    /// Each list has a folder of its own, so that no file of an earlier one is among them.
    async fn write_patches(&self, node: &NodeSpec) -> Result<Option<kubeadm::Patches>> {
        let files = patches::to_files(&self.spec.patches);
        let directory = Path::new(PATCHES).join(&sha256(format!("{files:?}").as_bytes())[..12]);
        for (name, content) in &files {
            self.provider.write_file(&node.name, &directory.join(name), content).await?;
        }
        Ok((!files.is_empty()).then_some(kubeadm::Patches { directory }))
    }

    async fn run_agent(
        &self,
        node: &NodeSpec,
        pins: Vec<String>,
        documents: Documents,
        reporter: &Reporter,
    ) -> Result<()> {
        let attestation = Some(Attestation { ca_cert_hashes: pins, ..self.provider.attest(node).await? });
        let agent = AgentConfiguration { attestation, patches: self.spec.patches.clone(), ..Default::default() };
        self.run(node, &["agent"], AGENT_CONFIG, &AgentFile { agent, documents }.to_yaml()?, reporter).await
    }

    async fn run(
        &self,
        node: &NodeSpec,
        arguments: &[&str],
        path: &str,
        config: &str,
        reporter: &Reporter,
    ) -> Result<()> {
        self.provider.write_file(&node.name, Path::new(path), config).await?;
        let command = self.provider.careen_on(&node.name, &[arguments, &["--config", path]].concat())?;
        child::run(command, None, reporter).await.map(drop).with_context(|| format!("could not set up {}", node.name))
    }
}

/// Someone who will wait for longer than any of kubeadm's timeouts has a slow machine, and means those too.
fn lengthen(timeouts: &mut kubeadm::Timeouts, timeout: Duration) {
    let mut limits = [
        &mut timeouts.control_plane_component_health_check,
        &mut timeouts.kubelet_health_check,
        &mut timeouts.kubernetes_api_call,
        &mut timeouts.etcd_api_call,
        &mut timeouts.tls_bootstrap,
        &mut timeouts.discovery,
    ];
    if limits.iter().all(|limit| limit.0 < timeout) {
        limits.iter_mut().for_each(|limit| limit.0 = timeout);
    }
}

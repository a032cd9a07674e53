//! The phases of `init` that change the cluster.

use std::net::SocketAddr;

use careen_api::kubeadm::Taint;
use careen_api::yaml;
use careen_core::{Reporter, Result};
use careen_kube::{RetryingClient, config_from_file};
use jiff::Timestamp;
use serde_json::Value;

use super::{Init, dns_endpoint, head_start, service_routes};
use crate::layout::Component;
use crate::plan::addons::{self, Addon, COREDNS_CONFIG_PATH, COREDNS_DEPLOYMENT_PATH, RunningCoreDns};
use crate::plan::kubeconfigs::User;
use crate::plan::{self, bootstrap, controller_accounts, shared_certificates, stored_config};
use crate::settings::argument;
use crate::{dry_run, health, registration, tokens};

impl Init {
    /// The first call also gives `admin.conf` its rights.
    pub(super) async fn client(&self) -> Result<&RetryingClient> {
        let connect = async || {
            let limit = self.node.timeouts.kubernetes_api_call.0;
            if let Some(given) = self.options.kubeconfig.as_ref().filter(|given| **given != User::Admin.kubeconfig()) {
                return RetryingClient::new(config_from_file(given).await?, limit);
            }
            let user = if self.disk.exists(&User::SuperAdmin.kubeconfig()) { User::SuperAdmin } else { User::Admin };
            let mut config = config_from_file(&user.kubeconfig()).await?;
            // A load balancer takes a while to notice a new server.
            if self.awaits_local_server {
                health::wait_for_first_answer(&mut config, self.plane(), &self.disk).await?;
            } else if self.options.cluster.release().phases_call_local_server
                && self.disk.exists(&Component::ApiServer.manifest())
            {
                health::aim_at_local_server(&mut config, self.address, &self.disk)?;
            }
            let client = RetryingClient::new(config, limit)?;
            client.apply(&bootstrap::admins_binding()).await?;
            Ok(client)
        };
        self.client.get_or_try_init(connect).await
    }

    pub(super) async fn apply(&self, objects: &[Value], step: &Reporter) -> Result<()> {
        if self.options.init.dry_run {
            return dry_run::show_objects(objects, step);
        }
        self.client().await?.apply_all(objects).await
    }

    pub(super) async fn create_accounts(&self, step: &Reporter) -> Result<()> {
        let accounts = controller_accounts::objects(&self.options.cluster);
        self.apply(&accounts, step).await?;
        if let Some(authority) = self.authority_for_pods()?.filter(|_| !accounts.is_empty()) {
            head_start::report(
                head_start::set_up_default_namespace(&self.client().await?.kube(), &authority).await,
                step,
            );
        }
        Ok(())
    }

    /// `None` where it is not careen's to publish.
    fn authority_for_pods(&self) -> Result<Option<String>> {
        let is_replaced = argument(&self.options.cluster.controller_manager.extra_args, "root-ca-file").is_some();
        (!is_replaced && !self.options.init.dry_run).then(|| self.disk.require(&self.plane().pki("ca.crt"))).transpose()
    }

    pub(super) async fn upload_cluster_config(&self, step: &Reporter) -> Result<()> {
        step.detail(
            "[upload-config] Storing the configuration used in ConfigMap \"kubeadm-config\" in the \"kube-system\" \
             Namespace",
        );
        self.apply(&stored_config::cluster_objects(self.plane())?, step).await
    }

    pub(super) async fn upload_kubelet_config(&self, step: &Reporter) -> Result<()> {
        step.detail(
            "[kubelet] Creating a ConfigMap \"kubelet-config\" in namespace kube-system with the configuration for the \
             kubelets in the cluster",
        );
        self.apply(&stored_config::kubelet_objects(&self.kubelet_config)?, step).await?;
        if self.options.init.dry_run {
            return Ok(());
        }
        registration::record_runtime(&self.node, &self.options.cluster, self.client().await?, step).await
    }

    pub(super) async fn upload_certificates(&self, step: &Reporter) -> Result<()> {
        if !self.options.upload_certs {
            step.detail("[upload-certs] Skipping phase. Please see --upload-certs");
            return Ok(());
        }
        step.detail(
            r#"[upload-certs] Storing the certificates in Secret "kubeadm-certs" in the "kube-system" Namespace"#,
        );
        let mut owner = shared_certificates::expiry_token()?.secret(Timestamp::now())?;
        if !self.options.init.dry_run {
            owner = self.client().await?.apply(&owner).await?;
        }
        self.apply(&shared_certificates::upload(self.plane(), &self.disk, &self.certificate_key, &owner)?, step)
            .await?;
        if self.options.print_certificate_key {
            step.detail(format!("[upload-certs] Using certificate key:\n{}", self.certificate_key));
        }
        Ok(())
    }

    pub(super) async fn create_tokens(&self, step: &Reporter) -> Result<()> {
        let say = |line: &str| step.detail(format!("[bootstrap-token] {line}"));
        match self.tokens.as_slice() {
            _ if !self.options.print_token => {}
            [] => {}
            [token] => say(&format!("Using token: {}", token.value)),
            many => say(&format!("Using tokens: {}", plan::bracketed(many.iter().map(|token| &token.value)))),
        }
        say("Configuring bootstrap tokens, cluster-info ConfigMap, RBAC Roles");
        let is_attested =
            !self.options.init.dry_run && tokens::are_replaced_by_attestation(self.client().await?).await?;
        let mut objects = bootstrap::joining_rules(is_attested);
        for token in &self.tokens {
            objects.push(token.secret(Timestamp::now())?);
        }
        self.apply(&objects, step).await?;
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
        self.apply(&bootstrap::cluster_info(self.plane(), &authority, &self.tokens)?, step).await
    }

    pub(super) async fn install_kube_proxy(&self, step: &Reporter) -> Result<()> {
        self.install(addons::kube_proxy(self.plane(), &self.proxy_config)?, step).await?;
        if self.starts_kube_proxy
            && let Some(authority) = self.authority_for_pods()?
        {
            let client = self.client().await?.kube();
            // Otherwise it would start before its role exists, be refused, and back off.
            if self.calls_are_held() {
                head_start::report(head_start::create_priority_class(&client, head_start::NODE_CRITICAL).await, step);
            }
            head_start::report(
                head_start::start_kube_proxy(&client, self.node.registered_name(), &authority).await,
                step,
            );
        }
        Ok(())
    }

    pub(super) async fn install_coredns(&self, step: &Reporter) -> Result<()> {
        let coredns = addons::coredns(self.plane(), &self.running_coredns().await?)?;
        if !self.starts_kube_proxy {
            return self.install(coredns, step).await;
        }
        // Otherwise the scheduler would hold it back.
        let fits_here = service_routes::has_pod_network()
            && self.node.control_plane_taints().iter().all(|taint| *taint == Taint::control_plane())
            && argument(&self.node.registration.kubelet_extra_args, "cloud-provider").is_none();
        // Where every kubelet depends on this one API server, a pod loses nothing by calling it without the Service.
        let direct = Some(self.address).filter(|address| fits_here && self.plane().endpoint() == address.to_string());
        if direct.is_none() {
            service_routes::wait_if_needed(&self.options.cluster, &coredns.workload, step).await?;
        }
        self.install(coredns, step).await?;
        if fits_here {
            head_start::report(self.start_first_coredns(direct).await, step);
        }
        Ok(())
    }

    async fn start_first_coredns(&self, direct: Option<SocketAddr>) -> Result<()> {
        let (client, node) = (self.client().await?.kube(), self.node.registered_name());
        head_start::create_priority_class(&client, head_start::CLUSTER_CRITICAL).await?;
        let Some(pod) = head_start::start_coredns(&client, node, direct).await? else { return Ok(()) };
        // Any other would answer too late to be worth the wait.
        if direct.is_some() {
            dns_endpoint::publish(&client, &pod, &self.options.cluster.networking.dns_domain).await?;
        }
        head_start::lift_not_ready_taint(&client, node).await
    }

    async fn running_coredns(&self) -> Result<RunningCoreDns> {
        if self.options.init.dry_run || self.options.print_manifest {
            return Ok(RunningCoreDns::default());
        }
        let client = self.client().await?;
        let (deployment, config) =
            tokio::try_join!(client.find(COREDNS_DEPLOYMENT_PATH), client.find(COREDNS_CONFIG_PATH))?;
        let replicas = deployment.and_then(|deployment| deployment["spec"]["replicas"].as_u64());
        Ok(RunningCoreDns { replicas, has_corefile: config.is_some() })
    }

    async fn install(&self, addon: Addon, step: &Reporter) -> Result<()> {
        if self.options.print_manifest {
            let objects = addon.support.into_iter().chain([addon.workload]);
            step.detail(format!("---\n{}", yaml::stream(objects).trim_end()));
            return Ok(());
        }
        self.apply(&addon.support, step).await?;
        self.apply(&[addon.workload], step).await?;
        if !self.options.init.dry_run {
            addon.lines.into_iter().for_each(|line| step.detail(line));
        }
        Ok(())
    }
}

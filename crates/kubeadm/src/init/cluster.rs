//! The phases of `init` that change the cluster.

use careen_api::yaml;
use careen_core::{Reporter, Result};
use careen_kube::{RetryingClient, config_from_file};
use jiff::Timestamp;
use serde_json::Value;

use super::{Init, fast_start};
use crate::layout::Component;
use crate::plan::addons::{self, Addon, COREDNS_CONFIG_PATH, COREDNS_DEPLOYMENT_PATH, RunningCoreDns};
use crate::plan::kubeconfigs::User;
use crate::plan::{self, bootstrap, shared_certificates, stored_config};
use crate::{dry_run, health, registration, tokens};

impl Init {
    /// The first call also gives `admin.conf` its rights.
    pub(super) async fn client(&self) -> Result<&RetryingClient> {
        let connect = async || {
            let limit = self.node.timeouts.kubernetes_api_call.0;
            if let Some(given) = self.options.kubeconfig.as_ref().filter(|given| **given != User::Admin.kubeconfig()) {
                return RetryingClient::from_file(given, limit).await;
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
        fast_start::after_kube_proxy(self, step).await
    }

    pub(super) async fn install_coredns(&self, step: &Reporter) -> Result<()> {
        let coredns = addons::coredns(self.plane(), &self.running_coredns().await?)?;
        let first = fast_start::before_coredns(self, &coredns.workload, step).await?;
        self.install(coredns, step).await?;
        fast_start::after_coredns(self, first, step).await;
        Ok(())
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

    /// A request for a Service that is cut off can leave its address allocated, for a minute or more.
    async fn free_orphaned_address(&self, objects: &[Value]) -> Result<bool> {
        let Some(service) = objects.iter().find(|object| object["kind"] == "Service") else { return Ok(false) };
        let [namespace, name, address] = ["/metadata/namespace", "/metadata/name", "/spec/clusterIP"]
            .map(|field| service.pointer(field).and_then(Value::as_str).unwrap_or_default());
        let (client, path) = (self.client().await?, format!("/apis/networking.k8s.io/v1/ipaddresses/{address}"));
        let holder = &client.find(&path).await?.unwrap_or_default()["spec"]["parentRef"];
        let is_orphaned = [&holder["resource"], &holder["namespace"], &holder["name"]] == ["services", namespace, name]
            && client.find(&format!("/api/v1/namespaces/{namespace}/services/{name}")).await?.is_none();
        if is_orphaned {
            client.delete(&path).await?;
        }
        Ok(is_orphaned)
    }

    async fn install(&self, addon: Addon, step: &Reporter) -> Result<()> {
        if self.options.print_manifest {
            let objects = addon.support.into_iter().chain([addon.workload]);
            step.detail(format!("---\n{}", yaml::stream(objects).trim_end()));
            return Ok(());
        }
        if let Err(failure) = self.apply(&addon.support, step).await {
            if self.options.init.dry_run || !self.free_orphaned_address(&addon.support).await.unwrap_or(false) {
                return Err(failure);
            }
            self.apply(&addon.support, step).await?;
        }
        self.apply(&[addon.workload], step).await?;
        if !self.options.init.dry_run {
            addon.lines.into_iter().for_each(|line| step.detail(line));
        }
        Ok(())
    }
}

//! Upgrading CoreDNS and kube-proxy, where the cluster has them.

use std::time::Duration;

use careen_api::patches::{Patch, Target};
use careen_api::yaml;
use careen_components::sha256;
use careen_core::{Check, Reporter, Result, Wait};
use careen_kube::RetryingClient;
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::plan::addons::{self, Addon, COREDNS_DEPLOYMENT_PATH, PATCHES_ANNOTATION, RunningCoreDns};
use crate::plan::stored_config::KUBE_PROXY;
use crate::registration::is_ready;
use crate::settings::{ControlPlane, Node};
use crate::usable::PODS;

const KUBE_PROXY_PATH: &str = "/apis/apps/v1/namespaces/kube-system/daemonsets/kube-proxy";
const CONFIG_ANNOTATION: &str = "careen.dev/config";
const RUNNING_COREDNS: &str = "labelSelector=k8s-app%3Dkube-dns&fieldSelector=status.phase%3DRunning";
const PROBE_ANNOTATION: &str = "careen.dev/probe";
const PROBE_INTERVAL: Duration = Duration::from_secs(1);
/// That many show that the new pods work. A large cluster's others follow by themselves.
const ENOUGH_PODS: u64 = 3;

pub(super) struct Addons<'a> {
    pub plane: ControlPlane<'a>,
    pub client: &'a RetryingClient,
    /// The node's patches were given now, and replace those that the add-ons have.
    pub has_new_patches: bool,
}

impl Addons<'_> {
    /// The Corefile is its administrator's, and stays.
    pub(super) async fn coredns(&self, step: &Reporter) -> Result<()> {
        let Some(running) = self.running(COREDNS_DEPLOYMENT_PATH, self.plane.cluster.dns.disabled).await? else {
            return Ok(());
        };
        let kept = RunningCoreDns { replicas: running["spec"]["replicas"].as_u64(), has_corefile: true };
        let node = &self.with_patches(&running, Target::CoreDnsDeployment)?;
        self.install(addons::coredns(ControlPlane { node, ..self.plane }, &kept)?, step).await
    }

    pub(super) async fn kube_proxy(&self, given: Option<&Value>, step: &Reporter) -> Result<()> {
        let Some(mut running) = self.running(KUBE_PROXY_PATH, self.plane.cluster.proxy.disabled).await? else {
            return Ok(());
        };
        let stored: Value = KUBE_PROXY.read(self.client).await?;
        let config = addons::kube_proxy_config(self.plane, Some(given.unwrap_or(&stored)))?;
        // Noted before the ConfigMap changes, so that the pods restart even if this run is killed in between.
        if config.document != addons::kube_proxy_config(self.plane, Some(&stored))?.document {
            let digest = sha256(yaml::to_string(&config.document)?.as_bytes());
            let note = |_: &Value| json!({"metadata": {"annotations": {CONFIG_ANNOTATION: digest[..16]}}});
            running = self.client.update(KUBE_PROXY_PATH, note).await?;
        }
        let node = &self.with_patches(&running, Target::KubeProxyDaemonSet)?;
        let mut addon = addons::kube_proxy(ControlPlane { node, ..self.plane }, &config)?;
        if let Some(digest) = running["metadata"]["annotations"].get(CONFIG_ANNOTATION) {
            addon.workload["spec"]["template"]["metadata"]["annotations"][CONFIG_ANNOTATION] = digest.clone();
        }
        self.install(addon, step).await
    }

    /// The old pods would otherwise answer for the new.
    pub(super) async fn wait_for_new_pods(&self) -> Result<()> {
        tokio::select! {
            outcome = self.wait_for_rollouts() => outcome,
            never = self.prompt_readiness_probes() => never,
        }
    }

    async fn wait_for_rollouts(&self) -> Result<()> {
        for (name, path) in [("kube-proxy", KUBE_PROXY_PATH), ("CoreDNS", COREDNS_DEPLOYMENT_PATH)] {
            let is_done = async || {
                let is_out = self.client.find(path).await?.is_none_or(|workload| has_rolled_out(&workload));
                Ok(Check::when(is_out, "its new pods are not all ready"))
            };
            let hint = "`kubectl -n kube-system describe pods` says why; then run this command again";
            let wait = Wait::new(name, self.plane.node.timeouts.upgrade_manifests.0);
            wait.poll(is_done).await.map_err(|failure| failure.hint(hint))?;
        }
        Ok(())
    }

    /// CoreDNS is probed as it starts, and then only every ten seconds or when its pod changes.
    async fn prompt_readiness_probes(&self) -> ! {
        loop {
            let running = self.client.get(&format!("{PODS}?{RUNNING_COREDNS}")).await.unwrap_or_default();
            for pod in running["items"].as_array().into_iter().flatten().filter(|pod| !is_ready(pod)) {
                let path = format!("{PODS}/{}", pod["metadata"]["name"].as_str().unwrap_or_default());
                let touch = |_: &Value| json!({"metadata": {"annotations": {PROBE_ANNOTATION: Timestamp::now()}}});
                drop(self.client.update(&path, touch).await);
            }
            tokio::time::sleep(PROBE_INTERVAL).await;
        }
    }

    async fn running(&self, path: &str, is_disabled: bool) -> Result<Option<Value>> {
        if is_disabled { Ok(None) } else { self.client.find(path).await }
    }

    fn with_patches(&self, running: &Value, target: Target) -> Result<Node> {
        let mut node = self.plane.node.clone();
        if let Some(text) =
            running["metadata"]["annotations"][PATCHES_ANNOTATION].as_str().filter(|_| !self.has_new_patches)
        {
            node.patches = serde_json::from_str::<Vec<Patch>>(text)?;
        }
        node.patches.retain(|patch| patch.target == target);
        Ok(node)
    }

    async fn install(&self, addon: Addon, step: &Reporter) -> Result<()> {
        self.client.apply_all(&addon.support).await?;
        self.client.apply(&addon.workload).await?;
        addon.lines.into_iter().for_each(|line| step.detail(line));
        Ok(())
    }
}

fn has_rolled_out(workload: &Value) -> bool {
    let count = |field: &str| workload["status"][field].as_u64().unwrap_or(0);
    let is_seen = Some(count("observedGeneration")) >= workload["metadata"]["generation"].as_u64();
    let is_out = match workload["spec"]["replicas"].as_u64() {
        Some(wanted) => ["replicas", "updatedReplicas", "availableReplicas"].map(count) == [wanted; 3],
        None => {
            let updated = count("updatedNumberScheduled");
            updated > ENOUGH_PODS || updated == count("desiredNumberScheduled") && count("numberUnavailable") == 0
        }
    };
    is_seen && is_out
}

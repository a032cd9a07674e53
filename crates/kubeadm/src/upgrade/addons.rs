//! Upgrading CoreDNS and kube-proxy, where the cluster has them.

use std::time::Duration;

use careen_api::patches::{Patch, Target};
use careen_api::yaml;
use careen_components::sha256;
use careen_core::{Check, Reporter, Result, Wait};
use careen_kube::RetryingClient;
use futures::future::join_all;
use serde_json::{Value, json};

use crate::plan::addons::{self, Addon, COREDNS_DEPLOYMENT_PATH, PATCHES_ANNOTATION, RunningCoreDns};
use crate::plan::stored_config::KUBE_PROXY;
use crate::settings::{ControlPlane, Node};
use crate::usable::{PODS, services_work_by};

const KUBE_PROXY_PATH: &str = "/apis/apps/v1/namespaces/kube-system/daemonsets/kube-proxy";
const CONFIG_ANNOTATION: &str = "careen.dev/config";
const ANSWER_LIMIT: Duration = Duration::from_millis(500);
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

    /// The old pods would otherwise answer for the new. A kubelet may take ten seconds to see that CoreDNS is ready,
    /// which matters only where a drain can follow, so the only node asks CoreDNS itself.
    pub(super) async fn wait_for_new_pods(&self, is_only_node: bool) -> Result<()> {
        for (name, path) in [("kube-proxy", KUBE_PROXY_PATH), ("CoreDNS", COREDNS_DEPLOYMENT_PATH)] {
            let asks_pods = is_only_node && path == COREDNS_DEPLOYMENT_PATH;
            let is_done = async || {
                let Some(workload) = self.client.find(path).await? else { return Ok(Check::Ready(())) };
                let is_out = has_rolled_out(&workload)
                    || asks_pods && has_all_new_pods(&workload) && self.each_coredns_answers().await?;
                Ok(Check::when(is_out, "its new pods are not all ready"))
            };
            let hint = "`kubectl -n kube-system describe pods` says why; then run this command again";
            let wait = Wait::new(name, self.plane.node.timeouts.upgrade_manifests.0);
            wait.poll(is_done).await.map_err(|failure| failure.hint(hint))?;
        }
        Ok(())
    }

    async fn each_coredns_answers(&self) -> Result<bool> {
        let pods = self.client.get(&format!("{PODS}?labelSelector=k8s-app%3Dkube-dns")).await?;
        let answers = async |pod: &Value| match pod["status"]["podIP"].as_str().and_then(|it| it.parse().ok()) {
            Some(server) => services_work_by(server, self.plane.cluster, ANSWER_LIMIT).await.is_ok(),
            None => false,
        };
        let staying =
            pods["items"].as_array().into_iter().flatten().filter(|it| it["metadata"]["deletionTimestamp"].is_null());
        Ok(!join_all(staying.map(answers)).await.contains(&false))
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

fn count(workload: &Value, field: &str) -> u64 {
    workload["status"][field].as_u64().unwrap_or(0)
}

fn is_seen(workload: &Value) -> bool {
    Some(count(workload, "observedGeneration")) >= workload["metadata"]["generation"].as_u64()
}

fn has_all_new_pods(deployment: &Value) -> bool {
    is_seen(deployment) && deployment["spec"]["replicas"] == count(deployment, "updatedReplicas")
}

fn has_rolled_out(workload: &Value) -> bool {
    let count = |field: &str| count(workload, field);
    let is_out = match workload["spec"]["replicas"].as_u64() {
        Some(wanted) => ["replicas", "updatedReplicas", "availableReplicas"].map(count) == [wanted; 3],
        None => {
            let updated = count("updatedNumberScheduled");
            updated > ENOUGH_PODS || updated == count("desiredNumberScheduled") && count("numberUnavailable") == 0
        }
    };
    is_seen(workload) && is_out
}

//! Shortens a new cluster's start by seconds. The cluster ends up the same without any of it, so a reader can skip this
//! module and every call into it.

mod delayed_manifests;
mod dns_endpoint;
mod first_pods;
mod service_routes;

use std::net::SocketAddr;

use careen_api::kubeadm::Taint;
use careen_core::{Reporter, Result};
use serde_json::Value;

use self::delayed_manifests::Delayed;
pub(super) use self::delayed_manifests::{delay_manifest, write_manifests, write_manifests_when_due};
use super::phases::Task;
use super::{Init, Options};
use crate::plan::controller_accounts;
use crate::settings::argument;

pub(super) struct State {
    starts_kube_proxy: bool,
    delayed: Delayed,
}

impl State {
    pub(super) fn new(options: &Options, tasks: &[Task]) -> Self {
        let starts_kube_proxy = [Task::WaitForControlPlane, Task::KubeProxy].iter().all(|task| tasks.contains(task))
            && !options.cluster.proxy.disabled
            && !options.init.dry_run;
        Self { starts_kube_proxy, delayed: Delayed::default() }
    }
}

pub(super) async fn create_accounts(init: &Init, step: &Reporter) -> Result<()> {
    // It is not worth a wait for a server that may be away.
    if !init.awaits_local_server {
        return Ok(());
    }
    let accounts = controller_accounts::objects(&init.options.cluster);
    init.apply(&accounts, step).await?;
    if let Some(authority) = authority_for_pods(init)?.filter(|_| !accounts.is_empty()) {
        report(first_pods::set_up_default_namespace(&init.client().await?.kube(), &authority).await, step);
    }
    Ok(())
}

pub(super) async fn after_kube_proxy(init: &Init, step: &Reporter) -> Result<()> {
    if init.fast_start.starts_kube_proxy
        && let Some(authority) = authority_for_pods(init)?
    {
        let client = init.client().await?.kube();
        // Otherwise it would start before its role exists, be refused, and back off.
        if calls_are_held(init) {
            report(first_pods::create_priority_class(&client, first_pods::NODE_CRITICAL).await, step);
        }
        report(first_pods::start_kube_proxy(&client, init.node.registered_name(), &authority).await, step);
    }
    Ok(())
}

/// The CoreDNS pod that is started on this node without the scheduler.
pub(super) struct FirstCoreDns {
    /// The API server, if the pod is to call it without the Service.
    direct: Option<SocketAddr>,
}

pub(super) async fn before_coredns(init: &Init, deployment: &Value, step: &Reporter) -> Result<Option<FirstCoreDns>> {
    if !init.fast_start.starts_kube_proxy {
        return Ok(None);
    }
    // Otherwise the scheduler would hold it back.
    let fits_here = service_routes::has_pod_network()
        && init.node.control_plane_taints().iter().all(|taint| *taint == Taint::control_plane())
        && argument(&init.node.registration.kubelet_extra_args, "cloud-provider").is_none();
    // Where every kubelet depends on this one API server, a pod loses nothing by calling it without the Service.
    let direct = Some(init.address).filter(|address| fits_here && init.plane().endpoint() == address.to_string());
    if direct.is_none() {
        service_routes::wait_if_needed(&init.options.cluster, deployment, step).await?;
    }
    Ok(fits_here.then_some(FirstCoreDns { direct }))
}

pub(super) async fn after_coredns(init: &Init, first: Option<FirstCoreDns>, step: &Reporter) {
    if let Some(first) = first {
        report(start_first_coredns(init, first.direct).await, step);
    }
}

async fn start_first_coredns(init: &Init, direct: Option<SocketAddr>) -> Result<()> {
    let (client, node) = (init.client().await?.kube(), init.node.registered_name());
    first_pods::create_priority_class(&client, first_pods::CLUSTER_CRITICAL).await?;
    let Some(pod) = first_pods::start_coredns(&client, node, direct).await? else { return Ok(()) };
    // Any other would answer too late to be worth the wait.
    if direct.is_some() {
        dns_endpoint::publish(&client, &pod, &init.options.cluster.networking.dns_domain).await?;
    }
    first_pods::lift_not_ready_taint(&client, node).await
}

/// Whether the components call a local cluster's gateway, where a call that comes too early waits and is not refused.
fn calls_are_held(init: &Init) -> bool {
    argument(&init.options.cluster.controller_manager.extra_args, "master").is_some()
}

/// `None` where it is not careen's to publish.
fn authority_for_pods(init: &Init) -> Result<Option<String>> {
    let is_replaced = argument(&init.options.cluster.controller_manager.extra_args, "root-ca-file").is_some();
    (!is_replaced && !init.options.init.dry_run).then(|| init.disk.require(&init.plane().pki("ca.crt"))).transpose()
}

fn report(outcome: Result<()>, step: &Reporter) {
    if let Err(failure) = outcome {
        step.detail(format!("[addons] Leaving a first step to Kubernetes: {failure}"));
    }
}

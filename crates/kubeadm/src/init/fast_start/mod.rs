//! Shortens a new cluster's start by seconds. The cluster ends up the same without any of it, so a reader can skip this
//! module and every call into it.

mod api_service;
mod delayed_manifests;
mod dns_endpoint;
mod first_pods;
mod proxy_role;
mod service_routes;

use std::net::SocketAddr;

use careen_api::kubeadm::Taint;
use careen_core::{Reporter, Result};
use serde_json::Value;

use self::delayed_manifests::Delayed;
pub(super) use self::delayed_manifests::{delay_manifest, write_manifests, write_manifests_when_due};
use super::phases::Task;
use super::{Init, Options};
use crate::cri::Runtime;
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
        report(start_first_kube_proxy(init, &authority).await, step);
        let client = init.client().await?;
        // The controller manager is let in once the roles exist, and makes these pods from then on.
        let for_workers = async {
            if calls_are_held(init) {
                report(first_pods::start_kube_proxy_on_others(&client.kube(), init.node.registered_name()).await, step);
            }
            std::future::pending().await
        };
        tokio::select! {
            revoked = proxy_role::revoke_once_replaced(client) => report(revoked, step),
            () = for_workers => {}
        }
    }
    Ok(())
}

async fn start_first_kube_proxy(init: &Init, authority: &str) -> Result<()> {
    let client = init.client().await?;
    proxy_role::grant(client).await?;
    first_pods::create_priority_class(&client.kube(), first_pods::NODE_CRITICAL).await?;
    let direct = only_server(init).filter(|_| calls_are_held(init));
    first_pods::publish_authority(&client.kube(), first_pods::NAMESPACE, authority).await?;
    first_pods::start_kube_proxy(&client.kube(), init.node.registered_name(), direct).await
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
    let direct = only_server(init).filter(|_| fits_here);
    if direct.is_none() {
        service_routes::wait_if_needed(&init.options.cluster, deployment, step).await?;
    }
    Ok(fits_here.then_some(FirstCoreDns { direct }))
}

pub(super) async fn after_coredns(init: &Init, first: Option<FirstCoreDns>, step: &Reporter) {
    if let Some(first) = first {
        report(start_first_coredns(init, first.direct, step).await, step);
    }
}

async fn start_first_coredns(init: &Init, direct: Option<SocketAddr>, step: &Reporter) -> Result<()> {
    let (client, node) = (init.client().await?.kube(), init.node.registered_name());
    first_pods::create_priority_class(&client, first_pods::CLUSTER_CRITICAL).await?;
    let Some(pod) = first_pods::start_coredns(&client, node, direct, calls_are_held(init)).await? else {
        return Ok(());
    };
    // Any other would answer too late to be worth the wait.
    if let Some(server) = direct {
        let cluster = &init.options.cluster;
        report(api_service::publish(&client, cluster, server).await, step);
        let runtime = Runtime::at(&init.node.runtime_endpoint)?;
        dns_endpoint::publish(&client, &runtime, &pod, &cluster.networking.dns_domain).await?;
    }
    first_pods::lift_not_ready_taint(&client, node).await
}

/// This host's API server, if the whole cluster depends on it. A pod then loses nothing by calling it directly.
fn only_server(init: &Init) -> Option<SocketAddr> {
    let has_no_peer =
        calls_are_held(init) && argument(&init.options.cluster.scheduler.extra_args, "leader-elect") == Some("false");
    Some(init.address).filter(|address| has_no_peer || init.plane().endpoint() == address.to_string())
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

//! Taking this host's member out of a stacked etcd.

use std::time::Duration;

use careen_core::{Reporter, Result};
use careen_kube::RetryingClient;

use super::Options;
use super::observed::Observed;
use crate::etcd::{LocalMember, Member, likely_members, removal_command};
use crate::plan::kubeconfigs::User;

/// A reset often follows a failure, and should not then wait for minutes on a cluster that is gone.
const API_LIMIT: Duration = Duration::from_secs(2);
const ETCD_LIMIT: Duration = Duration::from_secs(20);

/// Returns whether the cluster goes on without this member. As in kubeadm, a failure is only a warning.
pub(super) async fn leave(host: &Observed, options: &Options, reporter: &Reporter) -> bool {
    let Some(local) = host.etcd.as_ref().filter(|_| host.is_node) else { return false };
    try_to_leave(local, options, reporter).await.unwrap_or_else(|failure| {
        let command = removal_command(&options.program, &local.peer_url);
        reporter.warn(format!(
            "could not take this node out of etcd: {failure}\nIf the cluster has other control planes, run this on \
             one of them: {command}"
        ));
        false
    })
}

async fn try_to_leave(local: &LocalMember, options: &Options, reporter: &Reporter) -> Result<bool> {
    let mut urls = local.client_urls.clone();
    let mut members = local.connect(&urls)?.members().await;
    if members.is_err() {
        let kubeconfig = options.kubeconfig.clone().unwrap_or_else(|| User::Admin.kubeconfig());
        let ask = async { likely_members(&RetryingClient::from_file(&kubeconfig, API_LIMIT).await?).await };
        urls = ask.await.unwrap_or_default();
        urls.extend(local.client_urls.iter().cloned());
        members = local.connect(&urls)?.members().await;
    }
    let (own, others): (Vec<Member>, Vec<Member>) = members?.into_iter().partition(|it| it.is(&local.peer_url));
    let Some(own) = own.first() else { return Ok(true) };
    if others.iter().all(|member| member.is_learner) {
        reporter.detail("[reset] This node has the last etcd member, so the cluster ends with it");
        return Ok(false);
    }
    if options.reset.dry_run {
        reporter.detail(format!("[dryrun] Would remove the etcd member {}", own.label()));
        return Ok(false);
    }
    // A member stops as it is removed, so another must tell whether that worked.
    let etcd = local.connect(&others.into_iter().flat_map(|member| member.client_urls).collect::<Vec<_>>())?;
    etcd.remove(&local.peer_url, ETCD_LIMIT.min(options.reset.timeouts.etcd_api_call.0)).await?;
    reporter.detail(format!("[reset] Removed the etcd member {}", own.label()));
    Ok(true)
}

//! The controller manager and the scheduler keep their leader leases when they stop, so nobody does their work for the
//! next 15 s. This gives up the lease of one that is known to be gone, as client-go does for programs that ask it to.

use std::time::Duration;

use careen_core::Result;
use careen_kube::RetryingClient;
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use kube::{Api, Client};

use super::survey::{is_only_control_plane, members};
use crate::cri::Runtime;
use crate::installed::Installed;
use crate::layout::Component;
use crate::plan::Disk;
use crate::plan::kubeconfigs::User;
use crate::pod_file::PodFile;

pub(super) const INTERVAL: Duration = Duration::from_millis(300);
/// A leader renews every two seconds. One that is alive on another host of the same name has done so within this time.
const SILENCE: SignedDuration = SignedDuration::from_secs(4);

/// Never ends. A failure only leaves the lease to expire. The only control plane has no namesake to listen for.
pub(super) async fn release_abandoned(runtime_endpoint: &str, is_alone: bool, client: Client) {
    let (leases, silence) =
        (Api::namespaced(client, "kube-system"), if is_alone { SignedDuration::ZERO } else { SILENCE });
    loop {
        for component in Component::LEADERS {
            drop(release_if_abandoned(component, runtime_endpoint, silence, &leases).await);
        }
        tokio::time::sleep(INTERVAL).await;
    }
}

/// For the only control plane, before its API server stops: its next leaders then get their leases at the first try.
pub(crate) async fn release_if_alone(installed: &Installed) -> Result<()> {
    let node = &installed.node;
    let client = RetryingClient::from_file(&User::Admin.kubeconfig(), node.timeouts.kubernetes_api_call.0).await?;
    if is_only_control_plane(&node.name, &members(&client).await?) {
        let leases = Api::namespaced(client.kube(), "kube-system");
        for component in Component::LEADERS {
            release_if_abandoned(component, &node.runtime_endpoint, SignedDuration::ZERO, &leases).await?;
        }
    }
    Ok(())
}

async fn release_if_abandoned(
    component: Component,
    runtime_endpoint: &str,
    silence: SignedDuration,
    leases: &Api<Lease>,
) -> Result<()> {
    // With other timings, silence proves nothing.
    if PodFile::of(component, &Disk::at("/"))?.is_none_or(|file| file.flag("leader-elect-retry-period").is_some()) {
        return Ok(());
    }
    let mut lease = leases.get(component.name()).await?;
    let containers = Runtime::at(runtime_endpoint)?.system_containers().await?;
    let oldest = containers.iter().filter(|it| it.runs(component)).map(|it| it.created_at).min();
    let running_since = oldest.map(|it| Timestamp::from_nanosecond(it.into())).transpose()?;
    let (host, spec) = (rustix::system::uname(), lease.spec.get_or_insert_default());
    if is_abandoned(spec, &host.nodename().to_string_lossy(), running_since, Timestamp::now() - silence) {
        spec.holder_identity = Some(String::new());
        // This is refused if the lease has changed since it was read.
        leases.replace(component.name(), &Default::default(), &lease).await?;
    }
    Ok(())
}

/// Its holder was on this host, and last renewed it before `silent_since`, and before any process that runs here began.
fn is_abandoned(lease: &LeaseSpec, host: &str, running_since: Option<Timestamp>, silent_since: Timestamp) -> bool {
    let holder = lease.holder_identity.as_deref().and_then(|holder| holder.rsplit_once('_'));
    holder.is_some_and(|(its_host, _)| its_host == host)
        && lease
            .renew_time
            .as_ref()
            .is_some_and(|renewed| renewed.0 < running_since.unwrap_or(Timestamp::MAX).min(silent_since))
}

#[cfg(test)]
mod tests {
    use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;

    use super::*;

    #[test]
    fn only_the_lease_of_a_process_that_is_gone_from_this_host_is_released() {
        let at = |second| Timestamp::from_second(second).unwrap();
        let is_released = |holder: &str, renewed, started: Option<i64>| {
            let (holder_identity, renew_time) = (Some(holder.into()), Some(MicroTime(at(renewed))));
            is_abandoned(&LeaseSpec { holder_identity, renew_time, ..Default::default() }, "a", started.map(at), at(96))
        };
        assert!(is_released("a_1", 95, Some(98)));
        assert!(is_released("a_1", 95, None), "its successor is yet to start");
        assert!(!is_released("a_1", 98, None), "it may be a namesake's");
        assert!(!is_released("a_b_1", 95, Some(98)), "it is another host's");
        assert!(!is_released("a_1", 95, Some(90)), "the process that runs may be its holder");
        assert!(!is_released("a_1", 98, Some(99)), "it may be a namesake's");
        assert!(!is_released("", 95, Some(98)));
    }
}

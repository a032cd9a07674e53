//! From the flags that all controllers share to a configuration and a client.

use std::time::Duration;

use careen_api::controller::ControllerConfiguration;
use careen_core::{Context, Failure, Result};
use careen_kube::{Client, Connection};

use crate::args::controller::Controller as Flags;

const LOOKUP_LIMIT: Duration = Duration::from_secs(10);

pub(super) fn connection(flags: &Flags) -> Connection {
    Connection { kubeconfig: flags.kubeconfig.clone(), context: flags.context.clone(), ..Connection::default() }
}

pub(super) async fn connect(flags: &Flags) -> Result<Client> {
    connection(flags).require().await
}

/// Where nodes reach the API server without a Service.
pub(super) async fn direct_address(connection: Connection) -> Result<String> {
    let look_up = async { careen_addons::operator::direct_address(connection.require().await?).await };
    tokio::time::timeout(LOOKUP_LIMIT, look_up).await.context("the cluster did not answer").flatten()
}

pub(super) fn set<T: Clone>(field: &mut T, flag: Option<&T>) {
    flag.into_iter().for_each(|value| field.clone_from(value));
}

/// `adjust` applies what is the command's own. The shared flags override that too.
pub(super) fn configuration(
    flags: &Flags,
    adjust: impl FnOnce(&mut ControllerConfiguration),
) -> Result<ControllerConfiguration> {
    let bad = |problems| Failure::from(problems).blame_input();
    let mut config =
        flags.config.as_deref().map(ControllerConfiguration::read).transpose().map_err(bad)?.unwrap_or_default();
    adjust(&mut config);
    let election = &mut config.leader_election;
    set(&mut election.enabled, flags.leader_elect.as_ref());
    set(&mut election.namespace, flags.leader_elect_namespace.as_ref());
    set(&mut election.lease_duration, flags.leader_elect_lease_duration.as_ref());
    set(&mut election.renew_deadline, flags.leader_elect_renew_deadline.as_ref());
    set(&mut election.retry_period, flags.leader_elect_retry_period.as_ref());
    set(&mut config.health.address, flags.health_address.as_ref());
    set(&mut config.metrics.address, flags.metrics_address.as_ref());
    set(&mut config.concurrency, flags.concurrency.as_ref());
    config.validate().map_err(bad).map(|()| config)
}

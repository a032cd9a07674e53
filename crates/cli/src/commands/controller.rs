//! From the flags that all controllers share to a configuration and a client.

use std::time::Duration;

use careen_api::controller::ControllerConfiguration;
use careen_core::{Context, Result};
use careen_kube::{Client, Connection};

use super::bad_input;
use crate::args::controller::Controller as Flags;
use crate::args::set;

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

/// `adjust` applies what is the command's own. The shared flags override that too.
pub(super) fn configuration(
    flags: &Flags,
    adjust: impl FnOnce(&mut ControllerConfiguration),
) -> Result<ControllerConfiguration> {
    let mut config =
        flags.config.as_deref().map(ControllerConfiguration::read).transpose().map_err(bad_input)?.unwrap_or_default();
    adjust(&mut config);
    let election = &mut config.leader_election;
    set(&mut election.enabled, flags.leader_elect);
    set(&mut election.namespace, flags.leader_elect_namespace.clone());
    set(&mut election.lease_duration, flags.leader_elect_lease_duration);
    set(&mut election.renew_deadline, flags.leader_elect_renew_deadline);
    set(&mut election.retry_period, flags.leader_elect_retry_period);
    set(&mut config.health.address, flags.health_address.clone());
    set(&mut config.metrics.address, flags.metrics_address.clone());
    set(&mut config.concurrency, flags.concurrency);
    config.validate().map_err(bad_input).map(|()| config)
}

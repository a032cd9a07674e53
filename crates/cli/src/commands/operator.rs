//! `careen operator`.

use std::sync::Arc;
use std::time::Duration;

use careen_addons::operator::{self, ManifestOptions};
use careen_api::controller::ControllerConfiguration;
use careen_components::Settings;
use careen_pool::{FolderStore, LogStore};
use careen_runtime::controller::Controller;
use careen_runtime::kubernetes::{Client, Connection};
use careen_runtime::{Context, Failure, Reporter, Result};

use crate::args::operator::{Command, Controller as Flags, Manifests, Operator};
use crate::output;

const LOOKUP_LIMIT: Duration = Duration::from_secs(10);

pub(super) async fn run(arguments: Operator, reporter: &Reporter) -> Result<()> {
    if let Some(Command::Manifests(manifests)) = arguments.command {
        return print_manifests(manifests, reporter).await;
    }
    let config = configuration(&arguments.controller)?;
    let logs = &config.test_clusters.logs;
    let store: Option<Arc<dyn LogStore>> = match logs.folder() {
        _ if !arguments.test_clusters => None,
        Some(folder) => Some(Arc::new(FolderStore(folder.into()))),
        None => Some(super::aws::log_store(&logs.location, &arguments.aws).await?),
    };
    let controller = Controller::new(config, connect(&arguments.controller).await?, reporter.clone());
    match store {
        Some(store) => careen_pool::operator::run(&controller, Settings::from_env()?, store).await,
        None if arguments.approver => operator::run_approver(&controller).await,
        None => operator::run(&controller, Settings::from_env()?).await,
    }
}

async fn connect(flags: &Flags) -> Result<Client> {
    Connection { kubeconfig: flags.kubeconfig.clone(), context: flags.context.clone(), ..Connection::default() }
        .require()
        .await
}

fn configuration(flags: &Flags) -> Result<ControllerConfiguration> {
    fn set<T: Clone>(field: &mut T, flag: Option<&T>) {
        flag.into_iter().for_each(|value| field.clone_from(value));
    }
    let bad = |problems| Failure::from(problems).blame_input();
    let mut config =
        flags.config.as_deref().map(ControllerConfiguration::read).transpose().map_err(bad)?.unwrap_or_default();
    set(&mut config.leader_election.enabled, flags.leader_elect.as_ref());
    set(&mut config.leader_election.namespace, flags.leader_elect_namespace.as_ref());
    set(&mut config.health.address, flags.health_address.as_ref());
    set(&mut config.metrics.address, flags.metrics_address.as_ref());
    set(&mut config.concurrency, flags.concurrency.as_ref());
    set(&mut config.addons.resync_period, flags.resync_period.as_ref());
    set(&mut config.addons.allow_loopback, flags.allow_loopback.as_ref());
    set(&mut config.addons.allow_link_local, flags.allow_link_local.as_ref());
    config.validate().map_err(bad).map(|()| config)
}

async fn print_manifests(arguments: Manifests, reporter: &Reporter) -> Result<()> {
    let Manifests {
        image,
        mut api_server,
        replicas,
        approver,
        set_namespaces,
        service_accounts,
        controller,
        output,
        ..
    } = arguments;
    let mut config = configuration(&controller)?;
    config.test_clusters.serve(arguments.test_clusters, arguments.hosted_clusters);
    config.validate().map_err(|problems| Failure::from(problems).blame_input())?;
    if api_server.is_none() {
        let look_up =
            tokio::time::timeout(LOOKUP_LIMIT, async { operator::direct_address(connect(&controller).await?).await });
        match look_up.await.context("the cluster did not answer").flatten() {
            Ok(address) => api_server = Some(address),
            Err(failure) => reporter
                .warn(format!("without --api-server, the operator needs kube-proxy to reach the API: {failure}")),
        }
    }
    let options = ManifestOptions { image, api_server, config, replicas, approver, set_namespaces, service_accounts };
    let objects = [operator::manifests(&options)?, careen_pool::operator::manifests(&options)?].concat();
    let list = serde_json::json!({"apiVersion": "v1", "kind": "List", "items": objects});
    output::data(&output, &list, || careen_api::yaml::stream(objects))
}

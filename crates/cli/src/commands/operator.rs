//! `careen operator`.

use std::sync::Arc;

use careen_addons::operator::{self, ManifestOptions};
use careen_api::controller::ControllerConfiguration;
use careen_components::Settings;
use careen_core::{Reporter, Result};
use careen_kube::controller::Controller;
use careen_pool::{FolderStore, LogStore};

use super::bad_input;
use super::controller::{connect, connection, direct_address};
use crate::args::operator::{Command, Manifests, Operator, Settings as Flags};
use crate::args::set;
use crate::output;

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
    let controller = Controller::new(config, connect(&arguments.controller.common).await?, reporter.clone());
    match store {
        Some(store) => careen_pool::operator::run(&controller, Settings::from_env()?, store).await,
        None if arguments.approver => operator::run_approver(&controller).await,
        None => operator::run(&controller, Settings::from_env()?).await,
    }
}

fn configuration(flags: &Flags) -> Result<ControllerConfiguration> {
    super::controller::configuration(&flags.common, |config| {
        set(&mut config.addons.resync_period, flags.resync_period);
        set(&mut config.addons.allow_loopback, flags.allow_loopback);
        set(&mut config.addons.allow_link_local, flags.allow_link_local);
    })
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
    config.validate().map_err(bad_input)?;
    if api_server.is_none() {
        match direct_address(connection(&controller.common)).await {
            Ok(address) => api_server = Some(address),
            Err(failure) => reporter
                .warn(format!("without --api-server, the operator needs kube-proxy to reach the API: {failure}")),
        }
    }
    let options = ManifestOptions { image, api_server, config, replicas, approver, set_namespaces, service_accounts };
    let objects = [operator::manifests(&options)?, careen_pool::operator::manifests(&options)?].concat();
    output::objects(&output, objects, "")
}

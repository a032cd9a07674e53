use std::time::Duration;

use careen_addons::{FoundingAddons, Waiting};
use careen_api::cluster::{Overrides, PodNetwork};
use careen_cluster::{ClusterFolder, Home, kubeconfig};
use careen_components::Settings;
use careen_local::commands::{self as local, UpOptions};
use careen_runtime::kubernetes::direct_client;
use careen_runtime::{Failure, Reporter, Result};

use super::read_cluster_file;
use crate::args::{DEFAULT_CLUSTER, Up};
use crate::output::{self, Printer};

pub(super) async fn run(arguments: Up, printer: &Printer) -> Result<()> {
    let reporter = &printer.reporter();
    let given = arguments.file.as_deref().map(|path| read_cluster_file(path, reporter)).transpose()?;
    let name = arguments.name.or_else(|| given.as_ref()?.name.clone()).unwrap_or_else(|| DEFAULT_CLUSTER.to_owned());
    let home = Home::from_env()?;
    let folder = home.cluster(&name)?;
    let base = match given {
        Some(file) => file,
        None => folder.record()?.filter(|record| record.finished).map(|record| record.file).unwrap_or_default(),
    };
    let version = arguments.version.kubernetes_version;
    if let Some(warning) = version.as_ref().and_then(|version| version.untested_warning()) {
        reporter.warn(warning);
    }
    let overrides = Overrides {
        name: Some(name.clone()),
        workers: arguments.workers,
        control_planes: arguments.control_planes,
        kubernetes_version: version,
    };
    let file = base.with_overrides(overrides).map_err(|problems| Failure::from(problems).blame_input())?;

    if arguments.dry_run {
        for addon in &file.addons {
            reporter.note(format!("The add-on {} would be applied; `careen addon plan -f FILE` shows how", addon.name));
        }
        let plan = local::plan(&folder, file)?;
        let lines = || plan.actions.iter().map(|action| format!("{action}\n")).collect();
        if plan.actions.is_empty() {
            reporter.note(format!("The cluster {name} already matches"));
        }
        return output::data(&arguments.output, &plan, lines);
    }

    let path = arguments.kubeconfig.clone().map_or_else(kubeconfig::default_path, Ok)?;
    let options =
        UpOptions { components: Settings::from_env()?, kubeconfig: path.clone(), timeout: arguments.waiting.timeout.0 };
    let kubernetes = file.spec.kubernetes_version.clone().unwrap_or_default();
    let addons = FoundingAddons::check(&file.addons, &kubernetes, reporter).await?;
    let (pod_network, timeout) = (file.spec.network.pod_network, options.timeout);
    let outcome = async {
        let mut is_unchanged = local::up(&home, &folder, file, options, reporter).await?.actions.is_empty();
        if let Some(addons) = &addons {
            is_unchanged &= install(addons, &folder, pod_network, timeout, reporter).await?.is_empty();
        }
        Result::<_>::Ok(is_unchanged)
    };
    let outcome = outcome.await;
    printer.timings_if(arguments.waiting.timings);
    let state = if outcome? { "is ready, and needed no change" } else { "is ready" };
    reporter.note(format!(
        "The cluster {name} {state}: context {} in {}",
        kubeconfig::context_name(&name),
        path.display()
    ));
    reporter.note(format!("Try: {}", first_command(&name, arguments.kubeconfig.as_deref())));
    output::data(&arguments.output, &local::status(&folder), String::new)
}

/// As the user, not under sudo. Gives the names of the add-ons that changed.
async fn install(
    addons: &FoundingAddons,
    folder: &ClusterFolder,
    pod_network: PodNetwork,
    timeout: Duration,
    reporter: &Reporter,
) -> Result<Vec<String>> {
    // Until there is a pod network, most add-ons cannot become healthy.
    let has_network = pod_network == PodNetwork::Builtin || addons.brings_pod_network();
    if !has_network {
        reporter.note("No add-on writes to /etc/cni, so the add-ons' pods are not waited for");
    }
    let client = direct_client(&folder.kubeconfig()?).await?;
    let changed = addons.install(client, Waiting { for_health: has_network, timeout }, reporter).await?;
    if has_network && pod_network == PodNetwork::None {
        local::await_pod_network(folder, &Settings::from_env()?, timeout, reporter).await?;
    }
    Ok(changed)
}

fn first_command(cluster: &str, own_kubeconfig: Option<&std::path::Path>) -> String {
    let has_kubectl = std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default())
        .any(|folder| folder.join("kubectl").is_file());
    match own_kubeconfig {
        _ if !has_kubectl => format!("careen exec {cluster} control-plane-1 -- kubectl get pods -A"),
        Some(path) => format!("kubectl --kubeconfig {} get pods -A", path.display()),
        None => format!("kubectl --context {} get pods -A", kubeconfig::context_name(cluster)),
    }
}

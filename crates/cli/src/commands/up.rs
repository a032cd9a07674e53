use careen_api::KubernetesVersion;
use careen_api::cluster::{ClusterFile, Overrides};
use careen_cluster::{Home, cloud, kubeconfig};
use careen_components::Settings;
use careen_local::commands::{self as local, UpOptions};
use careen_pool::clusters;
use careen_runtime::{Failure, Result};
use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde_json::json;

use super::read_cluster_file_with;
use crate::args::{DEFAULT_CLUSTER, Up};
use crate::output::{self, Printer};

pub(super) async fn run(arguments: Up, printer: &Printer) -> Result<()> {
    let reporter = &printer.reporter();
    let (home, version) = (Home::from_env()?, arguments.version.kubernetes_version);
    let name_for = |file: Option<&ClusterFile>| {
        arguments.name.clone().or_else(|| file?.name.clone()).unwrap_or_else(|| DEFAULT_CLUSTER.to_owned())
    };
    let running =
        |name: &str| home.cluster(name).ok()?.record().ok()?.filter(|it| it.finished)?.facts.kubernetes_version;
    let version_for = |file: &ClusterFile| match (&version, file.version()) {
        (None, None) => running(&name_for(Some(file))),
        (flag, _) => flag.clone(),
    };
    let given =
        arguments.file.as_deref().map(|path| read_cluster_file_with(path, &version_for, reporter)).transpose()?;
    let (name, has_file) = (name_for(given.as_ref()), given.is_some());
    let folder = home.cluster(&name)?;
    let base = match given.or_else(|| folder.cloud_file()) {
        Some(file) => file,
        None => local::stored_file(&home, &folder, arguments.snapshot.as_deref(), reporter)?,
    };
    // A file has been read for this version, and so has warned of it.
    if let Some(warning) = version.as_ref().filter(|_| !has_file).and_then(KubernetesVersion::untested_warning) {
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
        clusters::check_place(&folder, &file, arguments.snapshot.as_deref())?;
        let (lines, plan) = if file.spec.provider.aws.is_some() {
            let lines = cloud::aws()?.plan(&file).await?;
            (lines.clone(), json!({"actions": lines}))
        } else {
            let plan = local::plan(&home, &folder, file, arguments.snapshot.as_deref())?;
            (plan.actions.iter().map(ToString::to_string).collect(), json!(plan))
        };
        if lines.is_empty() {
            reporter.note(format!("The cluster {name} already matches"));
        }
        return output::data(&arguments.output, &plan, || lines.iter().map(|line| format!("{line}\n")).collect());
    }

    let gets_default = file.version().is_none() && arguments.snapshot.is_none() && running(&name).is_none();
    let path = arguments.kubeconfig.clone().map_or_else(kubeconfig::default_path, Ok)?;
    let options = UpOptions {
        components: Settings::from_env()?,
        kubeconfig: Some(path.clone()),
        timeout: arguments.waiting.timeout.0,
        snapshot: arguments.snapshot,
    };
    let outcome = clusters::up(&home, &folder, file, options, reporter).await;
    printer.timings_if(arguments.waiting.timings);
    let state = if outcome? { "is ready" } else { "is ready, and needed no change" };
    let today = Timestamp::now().to_zoned(TimeZone::UTC).date();
    if let Some(line) = KubernetesVersion::default_has_ended(today).filter(|_| gets_default) {
        reporter.note(line);
    }
    reporter.note(format!(
        "The cluster {name} {state}: context {} in {}",
        kubeconfig::context_name(&name),
        path.display()
    ));
    reporter.note(format!("Try: {}", first_command(&name, arguments.kubeconfig.as_deref())));
    output::data(&arguments.output, &clusters::status(&folder), String::new)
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

use careen_api::cluster::{ClusterFile, Overrides};
use careen_api::{KubernetesVersion, input, yaml};
use careen_cluster::{ClusterFolder, Consent, Home, Pending, UpOptions, kubeconfig};
use careen_components::Settings;
use careen_core::{FailureKind, Reporter, Result};
use careen_lifecycle::{Cluster, snapshot_file, status};
use jiff::Timestamp;
use jiff::tz::TimeZone;

use super::{bad_input, question, read_cluster_file_with};
use crate::args::{DEFAULT_CLUSTER, Output, Up};
use crate::output::{self, Printer};

pub(super) async fn run(mut arguments: Up, printer: &Printer) -> Result<()> {
    let reporter = &printer.reporter();
    let (home, version) = (Home::from_env()?, arguments.version.kubernetes_version.take());
    recall_unread_file(&home, &mut arguments, reporter)?;
    let name_for = |file: Option<&ClusterFile>| {
        arguments.name.clone().or_else(|| file?.name.clone()).unwrap_or_else(|| DEFAULT_CLUSTER.to_owned())
    };
    let running =
        |name: &str| home.cluster(name).ok()?.record().ok()?.filter(|it| it.finished)?.resolved.kubernetes_version;
    let version_for = |file: &ClusterFile| match (&version, file.version()) {
        (None, None) => running(&name_for(Some(file))),
        (flag, _) => flag.clone(),
    };
    let given = arguments.file.as_deref().map(|path| read_cluster_file_with(path, &version_for, reporter));
    let given = given.transpose().inspect_err(|_| drop(remember_unread_file(&home, &arguments)))?;
    let (name, has_file) = (name_for(given.as_ref()), given.is_some());
    let folder = home.cluster(&name)?;
    let (base, snapshot) = match given {
        Some(file) => (file, arguments.snapshot),
        None => {
            // Another machine may have changed it since.
            if let (Ok(_), Ok(cluster)) = (folder.finished_record(), Cluster::stored(&folder)) {
                cluster.provider.attach(&Reporter::silent()).await?;
            }
            remembered(&home, &folder, arguments.snapshot, reporter)?
        }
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
    let file = base.with_overrides(overrides).map_err(bad_input)?;

    let consent = Consent {
        deletes_volumes: arguments.delete_volumes,
        updates_careen: arguments.update_careen,
        ..question::consent(arguments.yes)
    };
    let mut options = UpOptions {
        home: home.clone(),
        components: Settings::from_env()?,
        kubeconfig: None,
        timeout: arguments.waiting.timeout.0,
        snapshot,
        consent,
        is_throwaway: arguments.throwaway,
        runner: arguments.runner.wanted()?,
    };
    if arguments.dry_run {
        return show_plan(&folder, file, &options, &arguments.output, reporter).await;
    }

    let gets_default = file.version().is_none() && options.snapshot.is_none() && running(&name).is_none();
    let path = arguments.kubeconfig.clone().map_or_else(kubeconfig::default_path, Ok)?;
    options.kubeconfig = Some(path.clone());
    let earlier = home.pending(&folder).ok().flatten();
    if has_file || earlier.is_some() {
        home.set_pending(&folder, Some(&Pending::new(&file, options.snapshot.clone())))?;
    }
    let existed = folder.finished_record().is_ok();
    let outcome =
        async { Cluster::wanted(&folder, file, &options, reporter).await?.up(&options, reporter).await }.await;
    match &outcome {
        Ok(_) => home.set_pending(&folder, None)?,
        // A file that the cluster refuses is not one to go on with.
        Err(failure) if existed && failure.kind == FailureKind::BadInput => {
            home.set_pending(&folder, earlier.as_ref())?
        }
        Err(_) => {}
    }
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
    reporter.note(format!("Try: {}", first_command(&folder, arguments.kubeconfig.as_deref())));
    output::data(&arguments.output, &status(&folder), String::new)
}

/// So that a plain `up NAME` does not make a default cluster in its place. A cluster that exists keeps its own file.
fn remember_unread_file(home: &Home, arguments: &Up) -> Result<()> {
    let Some(path) = arguments.file.as_deref().filter(|path| path.is_file() && !arguments.dry_run) else {
        return Ok(());
    };
    let name = match &arguments.name {
        Some(name) => name.clone(),
        None => {
            let documents = yaml::documents(&input::decode("", fs_err::read(path)?)?)?;
            let mut clusters = documents.iter().filter(|document| document["kind"] == "Cluster");
            let stated = clusters.find_map(|it| it["metadata"]["name"].as_str().or(it["name"].as_str()));
            stated.unwrap_or(DEFAULT_CLUSTER).to_owned()
        }
    };
    let (folder, pending) =
        (home.cluster(&name)?, Pending::unread(std::path::absolute(path)?, arguments.snapshot.clone()));
    if folder.finished_record().is_ok() { Ok(()) } else { home.set_pending(&folder, Some(&pending)) }
}

fn recall_unread_file(home: &Home, arguments: &mut Up, reporter: &Reporter) -> Result<()> {
    if arguments.file.is_some() {
        return Ok(());
    }
    let name = arguments.name.get_or_insert_with(|| DEFAULT_CLUSTER.into());
    if let Some(Pending { unread: Some(path), snapshot, .. }) = home.pending(&home.cluster(name)?)? {
        let path_shown = path.display();
        reporter.note(format!("Going on with {path_shown}, as the last `up` failed. `careen down {name}` forgets it"));
        (arguments.file, arguments.snapshot) = (Some(path), arguments.snapshot.take().or(snapshot));
    }
    Ok(())
}

/// The file and the snapshot that `up` goes by when it is given no file.
fn remembered(
    home: &Home,
    folder: &ClusterFolder,
    snapshot: Option<String>,
    reporter: &Reporter,
) -> Result<(ClusterFile, Option<String>)> {
    let record = folder.record()?;
    let of_record = record.as_ref().and_then(|record| match &record.roll {
        Some(roll) if record.finished => Some(Pending::new(&roll.file, None)),
        _ => (!record.finished).then(|| Pending::new(&record.file, record.snapshot.as_ref().map(|it| it.name.clone()))),
    });
    if let Some(pending) =
        home.pending(folder)?.or(of_record).filter(|it| snapshot.is_none() || it.snapshot == snapshot)
    {
        reporter.note("Going on with the settings of the last `up`, which did not finish. -f FILE gives others");
        return Ok((pending.file(), pending.snapshot));
    }
    let file = match (record.filter(|record| record.finished), &snapshot) {
        (Some(record), _) => record.file,
        (None, Some(name)) => snapshot_file(home, name, reporter)?,
        (None, None) => ClusterFile::default(),
    };
    Ok((file, snapshot))
}

async fn show_plan(
    folder: &ClusterFolder,
    file: ClusterFile,
    options: &UpOptions,
    format: &Output,
    reporter: &Reporter,
) -> Result<()> {
    for addon in &file.addons {
        reporter.note(format!("The add-on {} would be applied; `careen addon plan -f FILE` shows how", addon.name));
    }
    let plan = Cluster::wanted(folder, file, options, reporter).await?.plan(options, reporter).await?;
    if plan.lines.is_empty() {
        reporter.note(format!("The cluster {} already matches", folder.name()));
    }
    output::data(format, &plan, || plan.lines.iter().map(|line| format!("{line}\n")).collect())
}

fn first_command(folder: &ClusterFolder, own_kubeconfig: Option<&std::path::Path>) -> String {
    let cluster = folder.name();
    match own_kubeconfig {
        _ if which::which("kubectl").is_err() => {
            let first = folder
                .finished_record()
                .and_then(|record| record.spec())
                .ok()
                .and_then(|it| it.nodes.into_iter().next());
            format!(
                "careen exec {cluster} {} -- kubectl get pods -A",
                first.map_or("control-plane-1".into(), |node| node.name)
            )
        }
        Some(path) => format!("kubectl --kubeconfig {} get pods -A", path.display()),
        None => format!("kubectl --context {} get pods -A", kubeconfig::context_name(cluster)),
    }
}

//! What a user can ask of local clusters. These run as the user, and use sudo for the parts that need root.

mod snapshots;

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use careen_addons::BootstrapAddons;
use careen_api::cluster::{ClusterFile, Resolved};
use careen_cluster::dump::Dump;
use careen_cluster::{
    ClusterFolder, Consent, Goal, Home, MachineState, Origin, Plan, Record, Status, install_addons, kubeconfig,
    plan_for, volumes,
};
use careen_components::image_archive::{self, PreparedArchive};
use careen_components::{Cache, Settings};
use careen_core::{Context, Failure, FailureKind, Reporter, Result};
use careen_kube::direct_client;

pub use self::snapshots::{delete_snapshot, save_snapshot, snapshot_file};
use crate::doctor;
use crate::images::Archive;
use crate::inventory::{self, FileVersion};
use crate::node::enter_arguments;
use crate::node::proxy::Proxy;
use crate::paths::Paths;
use crate::privileged::{Change, Convergence, Operation, Root, Supplies};

const API_PATIENCE: Duration = Duration::from_secs(10);

pub struct UpOptions {
    pub components: Settings,
    /// The file that gets the cluster's context.
    pub kubeconfig: Option<PathBuf>,
    /// For each of the waits that follow the bootstrap.
    pub timeout: Duration,
    /// The snapshot to clone. [`snapshot_file`] gives the file that goes with it.
    pub snapshot: Option<String>,
    pub consent: Consent,
    /// It is gone after one job, so its data need not survive a power cut.
    pub is_throwaway: bool,
}

/// What [`up`] would do. It fetches nothing, and needs no root.
pub async fn plan(
    home: &Home,
    folder: &ClusterFolder,
    file: ClusterFile,
    options: &UpOptions,
    reporter: &Reporter,
) -> Result<Plan> {
    let origin = options.snapshot.as_deref().map(|name| home.origin(name)).transpose()?;
    let known = known_record(folder, origin.as_ref())?;
    let mut goal = Goal::new(file, resolved_for(known.as_ref(), options))?;
    goal.origin = origin;
    let plan = plan_for(folder, &inventory::machines(folder, Some(&goal.spec.local))?, &goal)?;
    if !plan.removals().is_empty() {
        preview_volumes(folder, &plan.removals(), options.consent, reporter).await?;
    }
    Ok(plan)
}

/// A cluster that does not answer now is asked once it has started, and before any node goes.
async fn preview_volumes(
    folder: &ClusterFolder,
    nodes: &[String],
    consent: Consent,
    reporter: &Reporter,
) -> Result<()> {
    let ask = async {
        running_nodes(folder, &["control-plane-1".to_owned()])?;
        volumes::check(&direct_client(&folder.kubeconfig()?).await?, nodes, consent.deletes_volumes).await
    };
    match tokio::time::timeout(API_PATIENCE, ask).await {
        Ok(Ok(held)) => held.iter().for_each(|volume| reporter.note(format!("The data of {volume}, goes with it"))),
        Ok(Err(refusal)) if refusal.kind == FailureKind::BadInput && folder.finished_record().is_ok() => {
            return Err(refusal);
        }
        _ if consent.deletes_volumes => {}
        _ => reporter.note("A worker that turns out to hold volumes is not removed"),
    }
    Ok(())
}

/// The cluster's own, or else that of the snapshot that it is to be a clone of.
fn known_record(folder: &ClusterFolder, origin: Option<&Origin>) -> Result<Option<Record>> {
    Ok(folder.record()?.filter(|record| record.finished).or_else(|| Some(origin?.record.clone())))
}

/// A throwaway clone of a cluster that syncs goes on doing so, since the change would cost more than it saves.
fn resolved_for(known: Option<&Record>, options: &UpOptions) -> Resolved {
    let resolved = known.map_or(Resolved { skips_sync: true, ..Resolved::default() }, |record| record.resolved.clone());
    Resolved { skips_sync: resolved.skips_sync && options.is_throwaway, ..resolved }
}

/// Makes the cluster match `file`, with its add-ons, and tells whether that took a change.
pub async fn up(
    home: &Home,
    folder: &ClusterFolder,
    file: ClusterFile,
    options: UpOptions,
    reporter: &Reporter,
) -> Result<bool> {
    // Everything that can be refused is refused before anything is fetched or made.
    plan(home, folder, file.clone(), &options, reporter).await?;
    let origin = options.snapshot.as_deref().map(|name| home.origin(name)).transpose()?;
    let spec = Goal::new(file.clone(), Resolved::default())?.spec;
    options.kubeconfig.as_deref().map_or(Ok(()), kubeconfig::check)?;
    let addons = BootstrapAddons::check(&file.addons, &spec.kubernetes_version, reporter).await?;
    let images: Vec<_> = spec.local.images.iter().map(|path| prepare_image(path)).collect::<Result<_>>()?;
    home.create()?;

    let mut supplies = supplies(&options.components);
    supplies.images = images.iter().map(|(_, archive)| archive.clone()).collect();
    if known_record(folder, None)?.is_none() {
        doctor::require(home, &options.components.cache, spec.nodes.len(), reporter)?;
    }
    let known = known_record(folder, origin.as_ref())?;
    let mut resolved = resolved_for(known.as_ref(), &options);
    let version = Goal::new(file.clone(), resolved.clone())?.spec.kubernetes_version;
    let applied = known.map(|record| record.applied()).transpose()?.unwrap_or_default();
    if resolved.kubernetes_version.as_ref() != Some(&version) || !applied.values().all(|it| it.runs_only(&version)) {
        let components = Cache::new(options.components.clone()).ensure(&version, reporter).await?;
        resolved.kubernetes_version = Some(components.kubernetes.clone());
        resolved.etcd_tag = Some(components.etcd_tag().into());
        resolved.coredns_tag = Some(components.coredns_tag().into());
        supplies.components = Some(components);
    }
    let (timeout, deletes_volumes) = (options.timeout, options.consent.deletes_volumes);
    let change = Some(Change { file, resolved, origin, deletes_volumes });
    let mut has_changed =
        !converge(folder, Convergence { change, supplies, timeout }, reporter).await?.actions.is_empty();
    if let Some(path) = &options.kubeconfig {
        kubeconfig::export(folder, path).await?;
    }
    if let Some(addons) = &addons {
        let network = await_pod_network(folder, &options.components, timeout, reporter);
        has_changed |= !install_addons(addons, folder, spec.pod_network, timeout, reporter, network).await?.is_empty();
    }
    Ok(has_changed)
}

/// Starts a stopped cluster as it was.
pub async fn start(
    folder: &ClusterFolder,
    settings: &Settings,
    timeout: Duration,
    reporter: &Reporter,
) -> Result<Plan> {
    converge(folder, as_stored(folder, settings, timeout)?, reporter).await
}

fn as_stored(folder: &ClusterFolder, settings: &Settings, timeout: Duration) -> Result<Convergence> {
    folder.finished_record()?;
    Ok(Convergence { change: None, supplies: supplies(settings), timeout })
}

/// For a cluster without the built-in pod network, once an add-on has brought one.
async fn await_pod_network(
    folder: &ClusterFolder,
    settings: &Settings,
    timeout: Duration,
    reporter: &Reporter,
) -> Result<()> {
    let cluster = as_stored(folder, settings, timeout)?;
    Root::obtain(reporter).await?.perform(folder, Operation::AwaitPodNetwork(cluster.into()), reporter).await.map(drop)
}

async fn converge(folder: &ClusterFolder, convergence: Convergence, reporter: &Reporter) -> Result<Plan> {
    let root = Root::obtain(reporter).await?;
    if root.is_through_sudo() {
        reporter.note("Using sudo: nodes are namespaces and cgroups, which only root can make");
    }
    let plan = root.perform(folder, Operation::Converge(Box::new(convergence)), reporter).await.map_err(|failure| {
        let name = folder.name();
        failure.hint(format!(
            "`careen dump {name} --to DIR` collects the cluster's logs, and `careen down {name}` removes it"
        ))
    })?;
    kubeconfig::refresh(folder, reporter).await?;
    Ok(plan)
}

fn supplies(settings: &Settings) -> Supplies {
    Supplies {
        components: None,
        cache: settings.cache.clone(),
        images: Vec::new(),
        offline: settings.offline,
        proxy: Proxy::from_variables(|name| std::env::var(name).ok()),
    }
}

pub async fn stop(folder: &ClusterFolder, reporter: &Reporter) -> Result<()> {
    let root = Root::obtain(reporter).await?;
    let stop = async |step| root.perform(folder, Operation::Stop, &step).await.map(drop);
    reporter.step("stop", format!("Stopping {}", folder.name()), stop).await
}

/// Removes the cluster and all that it left anywhere.
pub async fn down(folder: &ClusterFolder, reporter: &Reporter) -> Result<()> {
    let root = Root::obtain(reporter).await?;
    let down = async |step: Reporter| {
        if let Err(failure) = kubeconfig::withdraw(folder, &step).await {
            step.warn(format!("the cluster's context may stay in your kubeconfig: {failure}"));
        }
        root.perform(folder, Operation::Down, &step).await.map(drop)
    };
    reporter.step("down", format!("Removing {}", folder.name()), down).await
}

/// Whether machines were ever made here, whatever has become of the cluster's record.
pub fn has_machines(folder: &ClusterFolder) -> bool {
    let paths = Paths::new(folder.path());
    paths.disks().exists() || paths.run().exists()
}

/// What can be told without asking the cluster. It needs no root.
pub fn status(folder: &ClusterFolder) -> Status {
    Status::of(folder, inventory::machines(folder, None))
}

/// Replaces this process with `command`, run on a node. It returns only if that fails.
pub async fn exec(
    folder: &ClusterFolder,
    node: &str,
    command: &[OsString],
    reporter: &Reporter,
) -> Result<std::convert::Infallible> {
    running_nodes(folder, &[node.to_owned()])?;
    let arguments = enter_arguments(&Paths::new(folder.path()), node)?;
    Err(Root::obtain(reporter).await?.careen()?.args(arguments).args(command).exec().into())
}

/// Loads an archive into `nodes`, or into all if none is named, and returns its images' names.
pub async fn load_image(
    folder: &ClusterFolder,
    source: &Path,
    nodes: &[String],
    reporter: &Reporter,
) -> Result<Vec<String>> {
    let nodes = running_nodes(folder, nodes)?;
    let spool = (source == Path::new("-")).then(spool_standard_input).transpose()?;
    let (_prepared, archive) = prepare_image(spool.as_ref().map_or(source, |spool| spool.path()))?;
    let names = archive.names.clone();
    let root = Root::obtain(reporter).await?;
    let title = format!("Loading {} into {}", names.join(", "), nodes.join(", "));
    reporter
        .step("load", title, async |step| root.perform(folder, Operation::LoadImage { archive, nodes }, &step).await)
        .await?;
    Ok(names)
}

/// Every node reads the archive, and a pipe can be read only once.
fn spool_standard_input() -> Result<tempfile::NamedTempFile> {
    let mut spool = tempfile::Builder::new().prefix("standard-input-").tempfile()?;
    std::io::copy(&mut std::io::stdin(), &mut spool).context("could not read the archive from standard input")?;
    Ok(spool)
}

/// The archive stays valid while the first of the pair is kept.
fn prepare_image(path: &Path) -> Result<(PreparedArchive, Archive)> {
    let source = FileVersion::of(path);
    let prepared = image_archive::prepare(path)?;
    let archive = Archive { source, path: std::path::absolute(prepared.path())?, names: prepared.names().to_vec() };
    Ok((prepared, archive))
}

fn running_nodes(folder: &ClusterFolder, wanted: &[String]) -> Result<Vec<String>> {
    let machines = inventory::machines(folder, None)?;
    let all: Vec<_> = machines.iter().map(|machine| machine.name.clone()).collect();
    if let Some(unknown) = wanted.iter().find(|name| !all.contains(name)) {
        let failure = Failure::bad_input(format!("the cluster {} has no node named {unknown}", folder.name()));
        return Err(failure.hint(format!("its nodes are: {}", all.join(", "))));
    }
    let chosen = if wanted.is_empty() { all } else { wanted.to_vec() };
    match machines.iter().find(|machine| machine.state == MachineState::Stopped && chosen.contains(&machine.name)) {
        Some(stopped) => Err(Failure::new(format!("the node {} is stopped", stopped.name))
            .hint(format!("run `careen start {}`", folder.name()))),
        None if chosen.is_empty() => folder.finished_record().map(|_| chosen),
        None => Ok(chosen),
    }
}

/// Collects logs and objects in `target`. An API server that is away costs only its own share.
pub async fn dump(folder: &ClusterFolder, target: &Path, reporter: &Reporter) -> Result<()> {
    let mut dump = Dump::begin(target, folder.path())?;
    let registries = folder.record().ok().flatten().map(|record| record.file.spec.provider.local.registries);
    for file in registries.into_iter().flatten().filter_map(|registry| registry.password_file) {
        dump.hide(&fs_err::read_to_string(file).unwrap_or_default());
    }
    let root = Root::obtain(reporter).await?;
    let step = reporter.start("dump", format!("Collecting the logs of {}", folder.name()));
    let status = status(folder);
    fs_err::write(dump.raw_folder().join("status.yaml"), careen_api::yaml::to_string(&status)?)?;
    let objects = async {
        if !status.nodes.iter().any(|node| node.running) {
            return Err(Failure::new("the cluster is stopped"));
        }
        dump.add_objects(folder).await
    };
    let (logs, objects) =
        futures::join!(root.perform(folder, Operation::Dump { to: dump.nodes_folder() }, &step), objects);
    if let Err(failure) = objects {
        step.warn(format!("the dump has the nodes' logs but not the API server's objects: {failure}"));
    }
    dump.finish().and(logs)?;
    step.finish();
    Ok(())
}

//! A cluster's life, with whichever provider its file names.

use std::path::Path;

use careen_addons::BootstrapAddons;
use careen_api::cluster::{ClusterFile, Resolved};
use careen_cluster::cloud::{self, Options};
use careen_cluster::dump::Dump;
use careen_cluster::{ClusterFolder, Consent, Goal, Home, Status, install_addons, kubeconfig};
use careen_core::{Failure, Reporter, Result};
use careen_provider_local::commands::{self as local, UpOptions};

/// Refuses a file that would make careen forget where the cluster of this name is.
pub fn check_place(folder: &ClusterFolder, file: &ClusterFile, snapshot: Option<&str>) -> Result<()> {
    let place = |file: &ClusterFile| match &file.spec.provider.aws {
        Some(aws) => format!("in {}, with its state in {}", aws.region, aws.state.trim_end_matches('/')),
        None => "on this machine".into(),
    };
    if snapshot.is_some() && file.spec.provider.aws.is_some() {
        return Err(Failure::bad_input("only local clusters can be cloned from a snapshot"));
    }
    match folder.record()?.map(|record| place(&record.file)).filter(|old| *old != place(file)) {
        Some(old) => Err(Failure::bad_input(format!("the cluster {} is {old}, not {}", folder.name(), place(file)))
            .hint(format!("remove it with `careen down {}`, or give the new one another name", folder.name()))),
        None => Ok(()),
    }
}

/// Makes the cluster match `file`, with its add-ons, and tells whether that took a change.
pub async fn up(
    home: &Home,
    folder: &ClusterFolder,
    file: ClusterFile,
    options: UpOptions,
    reporter: &Reporter,
) -> Result<bool> {
    check_place(folder, &file, options.snapshot.as_deref())?;
    if file.spec.provider.aws.is_none() {
        return Box::pin(local::up(home, folder, file, options, reporter)).await;
    }
    let (aws, spec) = (cloud::aws()?, Goal::new(file.clone(), Resolved::default())?.spec);
    let UpOptions { components, kubeconfig, timeout, consent, .. } = options;
    kubeconfig.as_deref().map_or(Ok(()), kubeconfig::check)?;
    let addons = BootstrapAddons::check(&file.addons, &spec.kubernetes_version, reporter).await?;
    home.create()?;
    let mut has_changed = aws.up(folder, &file, &Options { components, timeout, consent }, reporter).await?;
    kubeconfig::refresh(folder, reporter).await?;
    if let Some(path) = &kubeconfig {
        kubeconfig::export(folder, path).await?;
    }
    if let Some(addons) = &addons {
        let changed = install_addons(addons, folder, spec.pod_network, timeout, reporter, async { Ok(()) }).await?;
        has_changed |= !changed.is_empty();
    }
    Ok(has_changed)
}

/// The file of a cluster in a cloud. A record that cannot be read is an error, unless it is plain that the cluster is local.
fn cloud_file(folder: &ClusterFolder) -> Result<Option<ClusterFile>> {
    match folder.record() {
        Ok(_) => Ok(folder.cloud_file()),
        Err(failure) if folder.is_of_newer_careen() => Err(failure),
        Err(_) if local::has_machines(folder) => Ok(None),
        Err(failure) => {
            let hint = "`careen down -f FILE` removes it, with the file that it was made from".to_owned();
            Err(Failure { hint: Some(hint), ..failure }.within(format!("could not tell where {} is", folder.name())))
        }
    }
}

/// Tells whether there was anything to remove. `given` finds a cluster of which this machine has no sound record.
pub async fn down(
    folder: &ClusterFolder,
    given: Option<&ClusterFile>,
    consent: Consent,
    reporter: &Reporter,
) -> Result<bool> {
    let file = match (cloud_file(folder), given) {
        (Err(_), Some(given)) if !folder.is_of_newer_careen() => Some(given.clone()),
        (Ok(_), Some(given)) if !local::has_machines(folder) || given.spec.provider.aws.is_some() => {
            check_place(folder, given, None).map(|()| Some(given.clone()))?
        }
        (stored, _) => stored?,
    };
    let Some(file) = file.filter(|file| file.spec.provider.aws.is_some()) else {
        return if folder.exists() { local::down(folder, reporter).await.map(|()| true) } else { Ok(false) };
    };
    if !folder.exists() {
        return cloud::aws()?.down(folder, &file, consent, reporter).await;
    }
    let _lock = folder.lock(reporter).await?;
    cloud::aws()?.down(folder, &file, consent, reporter).await?;
    if let Err(failure) = kubeconfig::withdraw(folder, reporter).await {
        reporter.warn(format!("the cluster's context may stay in your kubeconfig: {failure}"));
    }
    fs_err::remove_dir_all(folder.path())?;
    Ok(true)
}

/// What can be told without asking the cluster or its cloud.
pub fn status(folder: &ClusterFolder) -> Status {
    if folder.cloud_file().is_some() { Status::of(folder, Ok(Vec::new())) } else { local::status(folder) }
}

/// An API server that is away costs only its own share.
pub async fn dump(folder: &ClusterFolder, target: &Path, reporter: &Reporter) -> Result<()> {
    match cloud_file(folder)? {
        Some(file) => dump_in_cloud(folder, &file, target, reporter).await,
        None => local::dump(folder, target, reporter).await,
    }
}

pub(crate) async fn dump_in_cloud(
    folder: &ClusterFolder,
    file: &ClusterFile,
    target: &Path,
    reporter: &Reporter,
) -> Result<()> {
    let dump = Dump::begin(target, &std::env::temp_dir())?;
    let nodes = dump.nodes_folder();
    let (logs, objects) = futures::join!(cloud::aws()?.dump(file, &nodes, reporter), dump.add_objects(folder));
    if let Err(failure) = objects {
        reporter.warn(format!("the dump lacks the API server's objects: {failure}"));
    }
    dump.finish().and(logs)
}

/// If whatever should remove the cluster is lost too, the janitor can.
pub(crate) fn make_throwaway(file: &mut ClusterFile) {
    if let Some(aws) = &mut file.spec.provider.aws {
        aws.lifetime.get_or_insert(careen_api::kubeadm::Duration::from_hours(24));
    }
}

/// For the commands that only a local cluster has.
pub fn require_local(folder: ClusterFolder) -> Result<ClusterFolder> {
    match cloud_file(&folder)? {
        Some(_) => {
            Err(Failure::bad_input(format!("{} is on AWS, and this command is for local clusters", folder.name())))
        }
        None => Ok(folder),
    }
}

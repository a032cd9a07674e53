//! The careen in the container. It is root on Linux there, and is handed the provider that makes namespaces.

use std::io::{Read, Write};
use std::path::Path;

use careen_api::cluster::ClusterFile;
use careen_cluster::{ClusterFolder, ClusterProvider, Consent, Home, Preview, UpOptions, child};
use careen_components::{CA_BUNDLE, Cache, Settings};
use careen_core::files::{create_private_folder, if_found, write_atomically};
use careen_core::{Failure, Reporter, Result};
use serde::Serialize;
use tokio::signal::unix::{SignalKind, signal};

use crate::protocol::{Description, Order, Outcome, Request, Steps, Surroundings};
use crate::translate::COPIES;

type ProviderFor = fn(&ClusterFolder, &ClusterFile) -> Result<Box<dyn ClusterProvider>>;

fn stored(folder: &ClusterFolder, provider_for: ProviderFor) -> Result<Box<dyn ClusterProvider>> {
    provider_for(folder, &folder.record().ok().flatten().map(|record| record.file).unwrap_or_default())
}

/// Keeps the container running. When that is told to stop, as at the engine's shutdown, the cluster stops first.
pub async fn wait_for_stop(cluster: &str, provider_for: ProviderFor, reporter: &Reporter) -> Result<()> {
    let folder = Home::from_env()?.cluster(cluster)?;
    signal(SignalKind::terminate())?.recv().await;
    if folder.exists() { stored(&folder, provider_for)?.stop(reporter).await } else { Ok(()) }
}

/// One request on standard input, its answer on standard output.
pub async fn answer(cluster: &str, provider_for: ProviderFor, reporter: &Reporter) -> Result<()> {
    let home = Home::from_env()?;
    let folder = &home.cluster(cluster)?;
    let describe = || {
        let ports = stored(folder, provider_for)?.known_ports();
        Result::<_>::Ok(Description { record: folder.record()?, kubeconfig: folder.kubeconfig().ok(), ports })
    };
    match child::request()? {
        Request::Up(order) => {
            let (provider, options) = (provider_for(folder, &order.file)?, options(&home, &order)?);
            let sets = Cache::new(options.components.clone()).list()?;
            let components = sets.iter().all(|set| set.kubernetes != order.version);
            let files = Vec::from_iter(order.file.spec.provider.copied_files().filter(|it| !it.exists()).cloned());
            home.create()?;
            if components || !files.is_empty() {
                return reply(&Outcome::Lacks { components, files });
            }
            provider.preflight(&options, reporter).await?;
            let has_changed = provider.up(&options, reporter).await?;
            remove_other_copies(folder, &order.file)?;
            reply(&Outcome::Done { has_changed, cluster: describe()?.into() })
        }
        Request::Plan(order) => {
            let plan = provider_for(folder, &order.file)?.plan(&options(&home, &order)?, reporter).await;
            plan.and_then(|Preview { lines, actions }| reply(&Steps { lines, actions }))
        }
        Request::Start(surroundings) => {
            if !folder.exists() {
                return Err(Failure::new(format!("the engine's volume no longer has the cluster {cluster}"))
                    .hint(format!("`careen up {cluster}` makes a new one, and `careen down {cluster}` forgets it")));
            }
            stored(folder, provider_for)?.start(&adopt(&surroundings)?, surroundings.timeout, reporter).await?;
            reply(&describe()?)
        }
        Request::AwaitPodNetwork(order) => {
            stored(folder, provider_for)?.await_pod_network(&options(&home, &order)?, reporter).await?;
            reply(&describe()?)
        }
        Request::Describe => reply(&describe()?),
        // On cgroup v1 a frozen process does not die, so the engine could no longer kill its container.
        Request::Freeze if !Path::new("/sys/fs/cgroup/cgroup.controllers").exists() => Ok(()),
        Request::Freeze => stored(folder, provider_for)?.freeze_until_used(reporter).await,
        Request::Dump => {
            let scratch = tempfile::tempdir()?;
            stored(folder, provider_for)?.dump(scratch.path(), reporter).await?;
            write_out(&careen_cluster::dump::pack(scratch.path())?)
        }
    }
}

/// Apart from [`answer`], for a caller that cannot keep its input open.
pub fn list_machines(cluster: &str, provider_for: ProviderFor) -> Result<()> {
    reply(&stored(&Home::from_env()?.cluster(cluster)?, provider_for)?.known_machines()?)
}

fn reply(answer: &impl Serialize) -> Result<()> {
    write_out(&serde_json::to_vec(answer)?)
}

fn write_out(bytes: &[u8]) -> Result<()> {
    std::io::stdout().write_all(bytes)?;
    Ok(std::io::stdout().flush()?)
}

/// Nodes borrow the container's CAs, as they would a host's.
fn adopt(surroundings: &Surroundings) -> Result<Settings> {
    write_atomically(Path::new(CA_BUNDLE), &surroundings.authorities, 0o644)?;
    Ok(Settings { offline: surroundings.offline, ..Settings::from_env()? })
}

fn options(home: &Home, order: &Order) -> Result<UpOptions> {
    Ok(UpOptions {
        snapshot: order.snapshot.clone(),
        consent: Consent { deletes_volumes: order.deletes_volumes, ..Consent::THROWAWAY },
        is_throwaway: order.is_throwaway,
        ..UpOptions::throwaway(home.clone(), adopt(&order.surroundings)?, order.surroundings.timeout)
    })
}

fn remove_other_copies(folder: &ClusterFolder, file: &ClusterFile) -> Result<()> {
    for copy in if_found(fs_err::read_dir(folder.path().join(COPIES)))?.into_iter().flatten() {
        let copy = copy?.path();
        if file.spec.provider.copied_files().all(|used| *used != copy) {
            fs_err::remove_file(copy)?;
        }
    }
    Ok(())
}

/// Saves standard input as `path`, if all `size` bytes of it arrive.
pub fn receive(path: &Path, size: u64) -> Result<()> {
    let folder = path.parent().unwrap_or(path);
    create_private_folder(folder)?;
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    if std::io::copy(&mut std::io::stdin().take(size), &mut file)? < size {
        return Err(Failure::new("the file was cut short on its way into the container"));
    }
    file.as_file().sync_all()?;
    Ok(file.persist(path).map(drop)?)
}

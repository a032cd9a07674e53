//! `up` and `start`: get the container and its relay ready, have the careen inside do the work, and copy its record.

use std::path::PathBuf;
use std::time::Duration;

use careen_api::cluster::{ClusterFile, Resolved};
use careen_cluster::{ClusterFolder, Goal, Record, Roll, UpOptions, kubeconfig};
use careen_components::{Cache, Settings, trusted_authorities};
use careen_core::files::Lock;
use careen_core::{Context, Failure, Reporter, Result};

use crate::container::{Container, WITH_INPUT};
use crate::placement::Placement;
use crate::protocol::{Description, Order, Outcome, Request, Surroundings};
use crate::translate::{Translation, translate};
use crate::{ContainerProvider, relay};

/// What the file means for this cluster, or for the snapshot that it is to be a clone of.
pub(crate) fn goal(folder: &ClusterFolder, file: &ClusterFile, options: &UpOptions) -> Result<Goal> {
    let origin = options.origin()?;
    let known = folder.known_record(origin.as_ref())?;
    let mut goal = Goal::new(file.clone(), known.map(|record| record.resolved).unwrap_or_default())?;
    goal.origin = origin;
    Ok(goal)
}

pub(crate) fn order(goal: &Goal, inner_file: ClusterFile, options: &UpOptions) -> Box<Order> {
    Box::new(Order {
        file: inner_file,
        version: goal.spec.kubernetes_version.clone(),
        snapshot: goal.origin.as_ref().map(|origin| origin.snapshot.id.clone()),
        deletes_volumes: options.consent.deletes_volumes,
        is_throwaway: options.is_throwaway,
        surroundings: surroundings(&options.components, options.timeout),
    })
}

fn surroundings(settings: &Settings, timeout: Duration) -> Surroundings {
    Surroundings { offline: settings.offline, timeout, authorities: trusted_authorities() }
}

pub(crate) async fn up(provider: &ContainerProvider, options: &UpOptions, reporter: &Reporter) -> Result<bool> {
    let ContainerProvider { folder, file, engine } = provider;
    let lock = folder.lock(reporter).await?;
    let goal = goal(folder, file, options)?;
    let (existing, before) = (Placement::find(folder)?, folder.record()?);
    let placement = match (&existing, &goal.origin) {
        (Some(own), _) => own.clone(),
        (None, Some(origin)) => Placement::of(&origin.content()?)?,
        (None, None) => Placement::new(&options.home, engine.clone()).await?,
    };
    let (container, translation) =
        (Container::of_cluster(&placement, folder.name()), translate(file, folder.name(), &placement)?);
    let image = container.image(&options.components, reporter).await?;
    placement.save(folder)?;
    if before.as_ref().is_none_or(|record| !record.finished) {
        let snapshot = goal.origin.as_ref().map(|origin| origin.snapshot.clone());
        let (created, resolved) = (jiff::Timestamp::now(), Resolved::default());
        folder.save(&Record { created, file: file.clone(), resolved, snapshot, ..Record::default() })?;
    }
    let was_running = existing.is_some() && container.runs()?;
    prepare(folder, &container, &image, &translation, was_running, &lock, reporter).await?;

    let request = Request::Up(order(&goal, translation.file.clone(), options));
    let converge = async {
        let mut outcome = container.ask(&request, reporter).await?;
        if let Outcome::Lacks { components, files } = &outcome {
            if *components {
                send_components(&container, &goal, &options.components, reporter).await?;
            }
            send_files(&container, &translation, files, reporter).await?;
            outcome = container.ask(&request, reporter).await?;
        }
        match outcome {
            Outcome::Done { has_changed, cluster } => Ok((has_changed, *cluster)),
            Outcome::Lacks { .. } => Err(Failure::new("the engine's volume lost what it was just given")),
        }
    };
    match converge.await {
        Ok((has_changed, cluster)) => {
            let created = cluster.record.as_ref().map(|record| record.created);
            if before.is_some_and(|record| record.finished && Some(record.created) != created) {
                reporter.warn("the engine's volume no longer had this cluster, so it is a new and empty one");
            }
            copy(folder, cluster, file, file).map(|()| has_changed)
        }
        Err(failure) => {
            // A roll that has begun, and the kubeconfig of a cluster that is half there.
            if let Ok(cluster) = container.ask(&Request::Describe, &Reporter::silent()).await {
                let matched = before.filter(|record| record.finished).map(|record| record.file);
                let _ = copy(folder, cluster, matched.as_ref().unwrap_or(file), file);
            }
            Err(failure)
        }
    }
}

pub(crate) async fn start(
    folder: &ClusterFolder,
    settings: &Settings,
    timeout: Duration,
    reporter: &Reporter,
) -> Result<()> {
    let lock = folder.lock(reporter).await?;
    let (Record { file, roll, .. }, placement) = (folder.finished_record()?, Placement::of(folder)?);
    let container = Container::of_cluster(&placement, folder.name());
    let (image, translation) =
        (container.image(settings, reporter).await?, translate(&file, folder.name(), &placement)?);
    prepare(folder, &container, &image, &translation, container.runs()?, &lock, reporter).await?;
    let cluster = container.ask(&Request::Start(surroundings(settings, timeout)), reporter).await?;
    copy(folder, cluster, &file, roll.as_ref().map_or(&file, |roll| &roll.file))
}

async fn prepare(
    folder: &ClusterFolder,
    container: &Container<'_>,
    image: &str,
    translation: &Translation,
    is_running: bool,
    lock: &Lock,
    reporter: &Reporter,
) -> Result<()> {
    let (run, digest) = container.settings(image, &translation.binds);
    if !is_running || !container.runs_with(&digest).await? {
        if is_running {
            reporter.note("The cluster restarts, because its container needs other mounts or this build of careen");
            container.stop(lock).await?;
        }
        let step = reporter.start("container", format!("Starting the container {}", container.name()));
        relay::end(folder).await?;
        container.create(&run, lock).await?;
        step.finish();
    }
    match &translation.routes {
        Some(routes) => relay::ensure(folder, routes).await,
        None => Ok(()),
    }
}

/// They are fetched out here, where the user's proxies, mirrors and bundle apply.
async fn send_components(
    container: &Container<'_>,
    goal: &Goal,
    settings: &Settings,
    reporter: &Reporter,
) -> Result<()> {
    let version = &goal.spec.kubernetes_version;
    let set =
        Cache::new(settings.clone()).for_linux(&container.placement.engine.arch)?.ensure(version, reporter).await?;
    let arguments = ["components", "fetch", "--kubernetes-version", &version.to_string()];
    let send = async |step: Reporter| {
        let write = async |pipe| Cache::send(&set, pipe, &step).await;
        container.feed(&["--env=CAREEN_BUNDLE=/dev/stdin"], &arguments, write, &step).await
    };
    reporter.step("components", format!("Copying Kubernetes {version} into the engine's volume"), send).await
}

async fn send_files(
    container: &Container<'_>,
    translation: &Translation,
    lacking: &[PathBuf],
    reporter: &Reporter,
) -> Result<()> {
    for (source, copy) in translation.copies.iter().filter(|(_, copy)| lacking.contains(copy)) {
        let file = fs_err::File::open(source).map_err(|error| Failure::from(error).blame_input())?;
        let (copy, size) = (copy.display().to_string(), file.metadata()?.len().to_string());
        let arguments = ["internal", "runner", "receive", &copy, &size];
        let sent = container.run_on(&[WITH_INPUT], &arguments, file.into_file().into(), reporter).await;
        sent.with_context(|| format!("could not copy {} into the container", source.display()))?;
    }
    Ok(())
}

/// Keeps the inner record, with the user's own files: the one that the cluster has `matched`, and any that it rolls to.
fn copy(folder: &ClusterFolder, cluster: Description, matched: &ClusterFile, wanted: &ClusterFile) -> Result<()> {
    let Description { record, mut kubeconfig, mut ports } = cluster;
    let mut placement = Placement::of(folder)?;
    if let Some((api, numbers)) = relay::addresses(folder)?.as_deref().and_then(<[_]>::split_first) {
        let server = format!("https://{}", relay::reachable(*api));
        kubeconfig = kubeconfig.map(|inner| kubeconfig::for_user(&inner, folder.name(), &server)).transpose()?;
        ports = wanted.spec.provider.ports().to_vec();
        ports.iter_mut().zip(numbers).for_each(|(port, bound)| port.host = bound.port());
    }
    placement.ports = ports;
    placement.save(folder)?;
    kubeconfig.map_or(Ok(()), |text| folder.save_kubeconfig(&text))?;
    let Some(record) = record else { return Ok(()) };
    let roll = record.roll.as_ref().map(|_| Roll { file: wanted.clone() });
    let snapshot = folder.record()?.and_then(|own| own.snapshot);
    folder.save(&Record { file: matched.clone(), roll, snapshot, ..record })
}

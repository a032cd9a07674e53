//! Saves a cluster's disks, and clones them. All of it runs as root.

mod copy;
mod layers;

use std::path::PathBuf;

use careen_cluster::{ClusterFolder, Origin, Snapshot, SnapshotFolder};
use careen_core::{Context, Failure, Reporter, Result};

use crate::daemon::Daemon;
use crate::disk_image;
use crate::inventory::Inventory;
use crate::machines::sync_disks;
use crate::node::disk::CONTAINERD_ROOT;
use crate::paths::Paths;

pub(crate) async fn save(
    cluster: &ClusterFolder,
    target: &SnapshotFolder,
    replace: bool,
    reporter: &Reporter,
) -> Result<()> {
    let _cluster_lock = cluster.lock(reporter).await?;
    let record = cluster.finished_record()?;
    let snapshot = Snapshot::of(cluster, &record, target.name())?;
    let _lock = target.lock(reporter).await?;
    target.require_free(replace)?;
    let saved = async {
        let content = target.content(&snapshot)?;
        content.create()?;
        content.save(&record)?;
        Daemon::while_paused(cluster, || copy_machines(cluster, &content)).await?;
        // Every clone starts from these files, so a power cut must not leave them empty.
        sync_disks(&content).await?;
        target.publish(&snapshot)
    };
    saved.await.and(tidy(target))
}

fn tidy(snapshot: &SnapshotFolder) -> Result<()> {
    snapshot.contents()?.iter().try_for_each(|content| disk_image::detach(&Paths::new(content.path())))?;
    snapshot.tidy()
}

pub(crate) async fn delete(snapshot: &SnapshotFolder, reporter: &Reporter) -> Result<()> {
    let _lock = snapshot.lock(reporter).await?;
    snapshot.withdraw()?;
    tidy(snapshot)
}

/// Gives a cluster that has no machines those of the snapshot.
pub(crate) async fn restore(origin: &Origin, cluster: &ClusterFolder, reporter: &Reporter) -> Result<()> {
    let Origin { folder, snapshot, .. } = origin;
    let _lock = folder.lock(reporter).await?;
    if folder.current()?.as_ref() != Some(snapshot) {
        tidy(folder)?;
        let problem = format!("the snapshot {} was replaced or deleted while this command started", snapshot.name);
        return Err(Failure::new(problem).hint("run it again"));
    }
    copy_machines(&folder.content(snapshot)?, cluster).and(tidy(folder))
}

fn copy_machines(from: &ClusterFolder, to: &ClusterFolder) -> Result<()> {
    let (inventory, paths) = (Inventory::load(from)?, Paths::new(from.path()));
    disk_image::attach(&paths)?;
    disk_image::create(&Paths::new(to.path()))?;
    let mut immutable = vec![paths.programs(), paths.image_store()];
    immutable.extend(inventory.machines.keys().flat_map(|node| images_of(&paths, node)));
    copy::tree(&paths.disks(), &Paths::new(to.path()).disks(), &immutable)
        .context("could not copy the nodes' disks")?;
    // The ports stay the original's, also while that is stopped.
    Inventory::update(to, |copy| *copy = Inventory { api_port: 0, picked_ports: Vec::new(), ..inventory })
}

/// The folders that containerd never writes to again: its blobs, and the layers that it has unpacked from them.
fn images_of(paths: &Paths, node: &str) -> Vec<PathBuf> {
    let root = paths.on_node(node, CONTAINERD_ROOT);
    let snapshotter = root.join("io.containerd.snapshotter.v1.overlayfs");
    // A layer that is not known to be finished is copied, which is always safe.
    let finished = layers::committed(&std::fs::read(snapshotter.join("metadata.db")).unwrap_or_default());
    let layers = finished.into_iter().flatten().map(|id| snapshotter.join(format!("snapshots/{id}/fs")));
    layers.chain([root.join("io.containerd.content.v1.content/blobs")]).collect()
}

//! What a user can ask of snapshots.

use std::path::PathBuf;

use careen_cluster::{ClusterFolder, Home, SnapshotFolder};
use careen_core::{Reporter, Result};

use crate::inventory::{FileVersion, Inventory};
use crate::privileged::{Operation, Root};

/// The saved nodes have these images, so an archive that has since changed or gone must not matter to a clone.
pub fn forget_changed_images(saved: &ClusterFolder, images: &mut Vec<PathBuf>) -> Result<()> {
    let machines = Inventory::load(saved)?.machines;
    images.retain(|path| machines.values().all(|machine| machine.images.contains(&FileVersion::of(path))));
    Ok(())
}

/// A cluster that runs is paused while it is copied.
pub(super) async fn save_snapshot(
    home: &Home,
    folder: &ClusterFolder,
    name: &str,
    replace: bool,
    reporter: &Reporter,
) -> Result<()> {
    let target = home.snapshot(name)?;
    folder.finished_record()?;
    target.require_free(replace)?;
    let root = Root::obtain(reporter).await?;
    home.create_for_snapshots()?;
    let save = async |step| root.perform(folder, Operation::SaveSnapshot { target, replace }, &step).await.map(drop);
    reporter.step("save", format!("Saving {} as {name}", folder.name()), save).await
}

/// Its clones live on.
pub async fn delete_snapshot(home: &Home, snapshot: SnapshotFolder, reporter: &Reporter) -> Result<()> {
    let root = Root::obtain(reporter).await?;
    let title = format!("Deleting the snapshot {}", snapshot.name());
    // Every operation is given a cluster. This one does not look at it.
    let unused = home.cluster(snapshot.name())?;
    let delete = async |step| root.perform(&unused, Operation::DeleteSnapshot(snapshot), &step).await.map(drop);
    reporter.step("delete", title, delete).await
}

//! What a user can ask of snapshots.

use careen_api::cluster::ClusterFile;
use careen_cluster::{ClusterFolder, Home, SnapshotFolder};
use careen_core::{Context, Reporter, Result};
use itertools::Itertools;

use crate::inventory::{FileVersion, Inventory};
use crate::privileged::{Operation, Root};
use crate::snapshot;

/// The saved cluster's file, as it suits a clone.
pub fn snapshot_file(home: &Home, name: &str, reporter: &Reporter) -> Result<ClusterFile> {
    let origin = home.origin(name)?;
    let machines = Inventory::load(&origin.folder.content(&origin.snapshot)?)?.machines;
    let mut file = origin.record.file;
    let local = file.spec.provider.local_mut().context("it is no snapshot of a local cluster")?;
    // The nodes have these images, so an archive that has since changed or gone must not matter.
    local.images.retain(|path| machines.values().all(|machine| machine.images.contains(&FileVersion::of(path))));
    let api_port = Some(std::mem::take(&mut local.api_server.port)).filter(|port| *port != 0);
    let ports = local.ports.drain(..).map(|port| port.host).chain(api_port).join(", ");
    if !ports.is_empty() {
        reporter.note(format!(
            "A host port serves one cluster, so the clone does not take {ports}; declare its ports in a file, with -f"
        ));
    }
    Ok(file)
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
    snapshot::require_unused_name(&target, replace)?;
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

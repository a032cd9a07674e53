//! Snapshots, with whichever runner has their disks.

use careen_api::cluster::ClusterFile;
use careen_cluster::{ClusterFolder, Home, SnapshotFolder};
use careen_core::{Context, Failure, Reporter, Result};
use careen_provider_container::is_placed;
use itertools::Itertools;

use super::native;

/// The saved cluster's file, as it suits a clone.
pub fn snapshot_file(home: &Home, name: &str, reporter: &Reporter) -> Result<ClusterFile> {
    let origin = home.origin(name)?;
    let (saved, mut file) = (origin.content()?, origin.record.file);
    let local = file.spec.provider.local_mut().context("it is no snapshot of a local cluster")?;
    if is_placed(&saved) {
        // Its nodes have them.
        local.images.clear();
    }
    native::forget_changed_images(&saved, &mut local.images)?;
    let api_port = Some(std::mem::take(&mut local.api_server.port)).filter(|port| *port != 0);
    let ports = local.ports.drain(..).map(|port| port.host).chain(api_port).join(", ");
    if !ports.is_empty() {
        reporter.note(format!(
            "A host port serves one cluster, so the clone does not take {ports}; declare its ports in a file, with -f"
        ));
    }
    Ok(file)
}

/// Neither kind of runner can remove the other's disks.
pub(crate) fn require_same_kind(snapshot: &SnapshotFolder, cluster: &ClusterFolder) -> Result<()> {
    let is_of_other_kind = if is_placed(cluster) { native::has_machines } else { is_placed };
    if !snapshot.contents()?.iter().any(is_of_other_kind) {
        return Ok(());
    }
    let name = snapshot.name();
    Err(Failure::bad_input(format!("the snapshot {name} exists, and has another runner"))
        .hint(format!("remove it first with `careen snapshot delete {name}`")))
}

/// Its clones live on.
pub async fn delete_snapshot(home: &Home, snapshot: SnapshotFolder, reporter: &Reporter) -> Result<()> {
    if snapshot.contents()?.iter().any(native::has_machines) {
        return native::delete_snapshot(home, snapshot, reporter).await;
    }
    careen_provider_container::delete_snapshot(&snapshot, reporter).await
}

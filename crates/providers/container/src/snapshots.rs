//! Snapshots of clusters in containers. The disks are a snapshot in the engine's volume, named by the save's id. The
//! folder out here has the record and the placement, which is written first, so that no kill can lose track of them.

use careen_cluster::{ClusterFolder, Home, Snapshot, SnapshotFolder};
use careen_core::files::Lock;
use careen_core::{Reporter, Result};

use crate::container::Container;
use crate::placement::Placement;

pub(crate) async fn save(
    home: &Home,
    cluster: &ClusterFolder,
    name: &str,
    replace: bool,
    reporter: &Reporter,
) -> Result<()> {
    let (target, cluster_lock) = (home.snapshot(name)?, cluster.lock(reporter).await?);
    let (record, placement) = (cluster.finished_record()?, Placement::of(cluster)?);
    target.require_free(replace)?;
    home.create_for_snapshots()?;
    let (snapshot, lock) = (Snapshot::of(cluster, &record, name)?, target.lock(reporter).await?);
    target.require_free(replace)?;
    let saved = async {
        let (content, container) = (target.content(&snapshot)?, Container::of_cluster(&placement, cluster.name()));
        content.create()?;
        Placement { ports: Vec::new(), ..placement.clone() }.save(&content)?;
        content.save(&record)?;
        let arguments = ["snapshot", "save", cluster.name(), &snapshot.id];
        container.awake(&cluster_lock, reporter, container.run(&arguments, &lock, reporter)).await?;
        target.publish(&snapshot)
    };
    saved.await.and(tidy(&target, &lock, reporter).await)
}

/// Its clones live on.
pub async fn delete_snapshot(snapshot: &SnapshotFolder, reporter: &Reporter) -> Result<()> {
    let delete = async |step| {
        let lock = snapshot.lock(&step).await?;
        snapshot.withdraw()?;
        tidy(snapshot, &lock, &step).await
    };
    reporter.step("delete", format!("Deleting the snapshot {}", snapshot.name()), delete).await
}

/// Deletes every save but the current one.
async fn tidy(snapshot: &SnapshotFolder, lock: &Lock, reporter: &Reporter) -> Result<()> {
    let current = snapshot.current()?.map(|current| current.id);
    for content in snapshot.contents()?.iter().filter(|content| Some(content.name()) != current.as_deref()) {
        if let Some(placement) = Placement::find(content)? {
            let container = Container::of_snapshot(&placement, content.name());
            container.wake(lock, reporter).await?;
            let deleted = container.run(&["snapshot", "delete", content.name()], lock, reporter).await;
            container.remove(lock).await.and(deleted)?;
        }
    }
    snapshot.tidy()
}

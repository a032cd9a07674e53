use careen_cluster::{Home, SnapshotStatus};
use careen_core::{Reporter, Result};
use careen_lifecycle::Cluster;

use crate::args::snapshot::Command;
use crate::output;

pub(super) async fn run(command: Command, reporter: &Reporter) -> Result<()> {
    let home = Home::from_env()?;
    match command {
        Command::Save { cluster, name, replace } => {
            Cluster::stored(&home.existing_cluster(&cluster)?)?.save_snapshot(&home, &name, replace, reporter).await?;
            reporter.note(format!("Clone it with: careen up NAME --snapshot {name}"));
            Ok(())
        }
        Command::List(output) => {
            let snapshots = home.snapshots()?;
            let header = ["NAME", "STATE", "CLUSTER", "NODES", "KUBERNETES", "CREATED"];
            output::data(&output, &snapshots, || output::table(header, snapshots.iter().map(row)))
        }
        Command::Delete { name } => {
            let snapshot = home.snapshot(&name)?;
            if !snapshot.exists() {
                reporter.note(format!("There is no snapshot named {name}, so nothing to delete"));
                return Ok(());
            }
            careen_lifecycle::delete_snapshot(&home, snapshot, reporter).await
        }
    }
}

fn row(status: &SnapshotStatus) -> [String; 6] {
    match status {
        SnapshotStatus::Ready(saved) => {
            let (nodes, created) = (saved.nodes.to_string(), format!("{:.0}", saved.created));
            [saved.name.as_str(), "ready", &saved.cluster, &nodes, &saved.kubernetes_version, &created].map(Into::into)
        }
        SnapshotStatus::Unfinished { name } => [name.as_str(), "unfinished", "-", "-", "-", "-"].map(Into::into),
        SnapshotStatus::Unreadable { name, .. } => [name.as_str(), "unreadable", "-", "-", "-", "-"].map(Into::into),
    }
}

//! Saving a throwaway cluster's logs before it goes.

use std::path::{Path, PathBuf};

use careen_cluster::{ClusterFolder, Home};
use careen_core::files::create_private_folder;
use careen_core::{Context, Reporter, Result};
use careen_lifecycle::Cluster;
use itertools::Itertools;

/// How many clusters' logs stay in `CAREEN_HOME`.
const KEPT: usize = 10;

/// Gives the folder, unless there is no cluster. Logs that are missing are only a warning.
pub(crate) async fn collect(
    home: &Home,
    cluster: &ClusterFolder,
    artifacts: Option<&Path>,
    reporter: &Reporter,
) -> Option<PathBuf> {
    let own = home.path().join("logs");
    let target = cluster.exists().then(|| artifacts.unwrap_or(&own).join(cluster.name()))?;
    let collect = async {
        artifacts.map_or_else(|| make_room(&own), |_| Ok(()))?;
        let provider = Cluster::stored(cluster)?.provider;
        let limit = provider.dump_limit();
        let dumped = tokio::time::timeout(limit, provider.dump(&target, reporter)).await;
        dumped.ok().with_context(|| format!("it took longer than {limit:?}"))?
    };
    if let Err(failure) = collect.await {
        reporter.warn(format!("could not collect all the logs of {}: {failure}", cluster.name()));
    }
    Some(target).filter(|target| target.exists())
}

fn make_room(logs: &Path) -> Result<()> {
    create_private_folder(logs)?;
    let entries = fs_err::read_dir(logs)?.flatten();
    let all = entries.filter_map(|entry| Some((entry.metadata().ok()?.modified().ok()?, entry.path()))).sorted();
    // Another run may be removing the same.
    all.rev().skip(KEPT - 1).for_each(|(_, old)| drop(fs_err::remove_dir_all(old)));
    Ok(())
}

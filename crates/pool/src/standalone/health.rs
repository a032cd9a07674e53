//! Whether a cluster is fit for a test.

use std::time::Duration;

use careen_api::cluster::PodNetwork;
use careen_cluster::{ClusterFolder, State, Status};
use careen_core::{Check, Failure, Result, Wait};

/// All of a thawed cluster wakes at once, perhaps from disk, and on a busy machine its API is slow to answer.
const THAW_LIMIT: Duration = Duration::from_secs(20);

/// For a spare, which this thaws.
pub async fn check_spare(folder: &ClusterFolder) -> Result<()> {
    let look = async || {
        let status = observe(folder).await?;
        let is_silent = status.nodes.iter().all(|node| node.running && node.ready.is_none());
        match judge(folder, &status) {
            Err(failure) if is_silent => Ok(Check::Pending(failure.to_string())),
            verdict => verdict.map(Check::Ready),
        }
    };
    Wait::new("it to thaw", THAW_LIMIT).poll(look).await
}

pub(crate) async fn check(folder: &ClusterFolder) -> Result<()> {
    judge(folder, &observe(folder).await?)
}

async fn observe(folder: &ClusterFolder) -> Result<Status> {
    let mut status = careen_lifecycle::status(folder);
    if matches!(status.state, State::Stopped | State::Unfinished) {
        return Err(Failure::new("it is not running"));
    }
    if status.problems.is_empty() {
        status.ask_cluster(folder).await;
    }
    Ok(status)
}

fn judge(folder: &ClusterFolder, status: &Status) -> Result<()> {
    // Until its user brings a pod network, no node is ready and no DNS pod runs.
    let is_bare = folder.finished_record()?.file.spec.network.pod_network == PodNetwork::None;
    if status.problems.is_empty() || (is_bare && status.nodes.iter().all(|node| node.ready.is_some())) {
        return Ok(());
    }
    Err(Failure::new(status.problems.join("; ")))
}

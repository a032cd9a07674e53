//! Whether a cluster is fit for a test.

use careen_api::cluster::PodNetwork;
use careen_cluster::{ClusterFolder, State};
use careen_core::{Failure, Result};

pub(crate) async fn check(folder: &ClusterFolder) -> Result<()> {
    let mut status = careen_lifecycle::status(folder);
    if matches!(status.state, State::Stopped | State::Unfinished) {
        return Err(Failure::new("it is not running"));
    }
    if status.problems.is_empty() {
        status.ask_cluster(folder).await;
    }
    // Until its user brings a pod network, no node is ready and no DNS pod runs.
    let is_bare = folder.finished_record()?.file.spec.network.pod_network == PodNetwork::None;
    if status.problems.is_empty() || (is_bare && status.nodes.iter().all(|node| node.ready.is_some())) {
        return Ok(());
    }
    Err(Failure::new(status.problems.join("; ")))
}

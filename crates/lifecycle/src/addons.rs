//! Installs the add-ons of a cluster's file. This runs as the user, whose files and credentials they may need.

use std::time::Duration;

use careen_addons::{BootstrapAddons, Waiting};
use careen_api::cluster::PodNetwork;
use careen_cluster::ClusterFolder;
use careen_core::{Reporter, Result};
use careen_kube::direct_client;

/// Gives the names of those that changed. `await_network` runs if one of them brings the cluster's pod network.
pub(crate) async fn install(
    addons: &BootstrapAddons,
    folder: &ClusterFolder,
    pod_network: PodNetwork,
    timeout: Duration,
    reporter: &Reporter,
    await_network: impl Future<Output = Result<()>>,
) -> Result<Vec<String>> {
    // Until there is a pod network, most add-ons cannot become healthy.
    let has_network = pod_network == PodNetwork::Builtin || addons.brings_pod_network();
    if !has_network {
        reporter.note("No add-on writes to /etc/cni, so the add-ons' pods are not waited for");
    }
    let client = direct_client(&folder.kubeconfig()?).await?;
    let changed = addons.install(client, Waiting { for_health: has_network, timeout }, reporter).await?;
    if has_network && pod_network == PodNetwork::None {
        await_network.await?;
    }
    Ok(changed)
}

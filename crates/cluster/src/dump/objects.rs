//! The API server's share of a dump. Secrets and ConfigMaps are left out.

use std::path::Path;
use std::time::Duration;

use careen_core::Result;
use careen_kube::{Objects, direct_client};
use futures::future::try_join_all;

use crate::ClusterFolder;
use crate::requests::within;

const API_PATIENCE: Duration = Duration::from_secs(10);
const LISTS: [&str; 12] = [
    "/api/v1/nodes",
    "/api/v1/pods",
    "/api/v1/events",
    "/api/v1/services",
    "/api/v1/persistentvolumes",
    "/api/v1/persistentvolumeclaims",
    "/apis/apps/v1/daemonsets",
    "/apis/apps/v1/deployments",
    "/apis/apps/v1/statefulsets",
    "/apis/batch/v1/jobs",
    "/apis/coordination.k8s.io/v1/leases",
    "/apis/discovery.k8s.io/v1/endpointslices",
];

/// Writes one YAML file for each kind of object into `target`.
pub(super) async fn save(folder: &ClusterFolder, target: &Path) -> Result<()> {
    let client = direct_client(&folder.kubeconfig()?).await?;
    let lists = object_lists(&client).await?;
    fs_err::create_dir_all(target)?;
    Ok(lists.into_iter().try_for_each(|(name, text)| fs_err::write(target.join(name), text))?)
}

/// The name and the text of each file.
pub async fn object_lists(client: &kube::Client) -> Result<Vec<(String, String)>> {
    let read = async |path: &str| {
        let list = Objects::new(client.clone()).get(path).await?;
        let kind = path.rsplit('/').next().unwrap_or(path);
        Ok((format!("{kind}.yaml"), careen_api::yaml::to_string(&list)?))
    };
    within(API_PATIENCE, try_join_all(LISTS.map(read))).await
}

//! Tells tools such as Tilt and Skaffold of a registry on the host, by Kubernetes' KEP-1755.

use std::collections::BTreeMap;

use careen_api::cluster::Registry;
use careen_core::Result;
use careen_kube::{metadata, unless_status};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{Patch, PatchParams};
use kube::{Api, Client, ResourceExt};

const NAMESPACE: &str = "kube-public";
/// Not the one that add-ons are applied with, whose ConfigMap would pass for this one.
const FIELD_MANAGER: &str = "careen-local-registry";
const NAME: &str = "local-registry-hosting";

/// One that someone else has written is left as it is.
pub(crate) async fn announce(client: &Client, registries: &[Registry]) -> Result<()> {
    let maps = Api::<ConfigMap>::namespaced(client.clone(), NAMESPACE);
    let local = registries.iter().find(|registry| careen_cluster::loopback::address(&registry.name).is_some());
    let data =
        local.map(|it| BTreeMap::from([("localRegistryHosting.v1".to_owned(), format!("host: {:?}\n", it.name))]));
    let current = maps.get_opt(NAME).await?;
    let mut writers = current.iter().flat_map(ResourceExt::managed_fields);
    if writers.any(|it| it.manager.as_deref() != Some(FIELD_MANAGER)) || current.and_then(|it| it.data) == data {
        return Ok(());
    }
    if data.is_none() {
        return Ok(unless_status(404, maps.delete(NAME, &Default::default()).await)?);
    }
    let map = ConfigMap { metadata: metadata(Some(NAMESPACE), NAME), data, ..ConfigMap::default() };
    Ok(maps.patch(NAME, &PatchParams::apply(FIELD_MANAGER), &Patch::Apply(map)).await.map(drop)?)
}

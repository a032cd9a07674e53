//! Which key each machine has enrolled: a ConfigMap in `kube-system`, which every verifier sees and no node can write.

use careen_core::files::versioned;
use careen_core::{Context, Result};
use careen_kube::unless_status;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{DeleteParams, ListParams, PostParams};
use kube::{Api, Client, ResourceExt};
use serde::{Deserialize, Serialize};

const FORMAT: u64 = 1;
const PREFIX: &str = "careen-enrolment-";
const LABEL: &str = "careen.dev/enrolment";
const ENTRY: &str = "enrolment.json";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Enrolment {
    pub provider_id: String,
    /// Its pin.
    pub key: String,
    /// Only a later claim is taken, so none can be used twice.
    pub last_claim: Timestamp,
}

pub(super) struct Stored {
    pub node_name: String,
    pub enrolment: Enrolment,
    version: Option<String>,
}

fn api(client: &Client) -> Api<ConfigMap> {
    Api::namespaced(client.clone(), "kube-system")
}

fn parse(map: ConfigMap) -> Result<Stored> {
    let (name, version) = (map.name_any(), map.resource_version());
    let read = || {
        careen_core::files::parse_versioned(
            map.data.as_ref().and_then(|it| it.get(ENTRY)).context("it is empty")?,
            FORMAT,
        )
    };
    let enrolment = read().with_context(|| format!("could not use the ConfigMap {name}"))?;
    Ok(Stored { node_name: name.strip_prefix(PREFIX).unwrap_or(&name).to_owned(), enrolment, version })
}

pub(super) async fn find(client: &Client, node: &str) -> Result<Option<Stored>> {
    api(client).get_opt(&format!("{PREFIX}{node}")).await?.map(parse).transpose()
}

pub(super) async fn list(client: &Client) -> Result<Vec<Stored>> {
    let all = api(client).list(&ListParams::default().labels(LABEL)).await?;
    Ok(all.into_iter().filter_map(|map| parse(map).ok()).collect())
}

/// Fails if another verifier has written since `earlier` was read.
pub(super) async fn store(client: &Client, node: &str, new: &Enrolment, earlier: Option<Stored>) -> Result<()> {
    let (name, version) = (format!("{PREFIX}{node}"), earlier.and_then(|earlier| earlier.version));
    let mut map = ConfigMap { data: Some([(ENTRY.into(), versioned(FORMAT, new)?)].into()), ..ConfigMap::default() };
    map.metadata.name = Some(name.clone());
    map.metadata.resource_version.clone_from(&version);
    map.labels_mut().insert(LABEL.into(), String::new());
    let written = match version {
        None => api(client).create(&PostParams::default(), &map).await,
        Some(_) => api(client).replace(&name, &PostParams::default(), &map).await,
    };
    written.map(drop).context("could not record the enrolment")
}

/// Lets a machine of this name enrol another key, once its Node is gone too.
pub async fn forget(client: &Client, node: &str) -> Result<()> {
    Ok(unless_status(404, api(client).delete(&format!("{PREFIX}{node}"), &DeleteParams::default()).await)?)
}

/// What an administrator runs to the same end.
pub(super) fn forgetting_command() -> String {
    format!("kubectl -n kube-system delete --ignore-not-found node/NAME configmap/{PREFIX}NAME")
}

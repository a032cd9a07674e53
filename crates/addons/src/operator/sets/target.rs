//! The clusters that a set can reach: kubeconfig Secrets in Cluster API's convention.

use std::collections::BTreeMap;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use careen_core::{Context, Failure, Result};
use kube::core::{Selector, SelectorExt};
use serde::Deserialize;
use serde_json::Value;

use crate::api::{Api, METADATA_ONLY, unless, version_of};
use crate::object::{Address, Fields, ObjectId};
use crate::operator::resources::uid_of;
use crate::operator::status::{State, Step};
use crate::operator::{ACCOUNT, NAMESPACE};
use crate::{Catalog, FetchPolicy, ForeignKubeconfig, Installer};

const CLUSTER_API: &str = "cluster.x-k8s.io";
const NAME_LABEL: &str = "cluster.x-k8s.io/cluster-name";
const FIRST_ANSWER: Duration = Duration::from_secs(5);

pub(super) struct Target {
    pub name: String,
    /// Of its Secret.
    pub version: String,
    secret: Address,
}

/// A cluster's labels are those of its Secret, and of its Cluster API `Cluster` if it has one.
pub(super) async fn matching(api: &Api, namespace: &str, selector: &Value, catalog: &Catalog) -> Step<Vec<Target>> {
    let parse = || {
        Ok(Selector::try_from(k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector::deserialize(selector)?)?)
    };
    let selector: Result<Selector> = parse();
    let selector = selector.context("clusterSelector").map_err(State::Invalid.for_failure())?;
    let secret = |name: &str| Address::core("Secret", Some(namespace), name);
    let secrets = api.read(&format!("{}?labelSelector={NAME_LABEL}", secret("").collection()), METADATA_ONLY).await;
    let secrets = unless(403, secrets).context("could not list the kubeconfigs")?.ok_or_else(|| {
        State::WaitingForApproval.because(format!(
            "The operator may not read Secrets in {namespace}. Run: kubectl -n {namespace} create rolebinding \
             careen-addon-sets --clusterrole careen-addon-sets --serviceaccount {NAMESPACE}:{ACCOUNT}"
        ))
    })?;
    let mut clusters = Value::Null;
    if let Some(version) = catalog.get(CLUSTER_API, "Cluster").and_then(|kind| kind.versions.first()) {
        let all = Address {
            version: version.clone(),
            ..Address::of(ObjectId::new(CLUSTER_API, "Cluster", Some(namespace), ""))
        };
        clusters = api.read(&all.collection(), METADATA_ONLY).await.context("could not list the clusters")?;
    }
    let target = |found: &Value| {
        let metadata = &found["metadata"];
        let name = metadata["name"]
            .text()
            .strip_suffix("-kubeconfig")
            .filter(|name| metadata["labels"][NAME_LABEL] == *name)?;
        let cluster = clusters["items"].items().iter().find(|cluster| cluster["metadata"]["name"] == name);
        let labels =
            [Some(found), cluster].into_iter().flatten().flat_map(|object| object["metadata"]["labels"].entries());
        let labels: BTreeMap<_, _> = labels.map(|(key, value)| (key.clone(), value.text().to_owned())).collect();
        let is_going = found.is_terminating() || cluster.is_some_and(Fields::is_terminating);
        let target =
            || Target { name: name.into(), version: version_of(found).into(), secret: secret(metadata["name"].text()) };
        (selector.matches(&labels) && !is_going).then(target)
    };
    Ok(secrets["items"].items().iter().filter_map(target).collect())
}

impl Target {
    /// Gives the cluster's identity too.
    pub(super) async fn connect(&self, own: &Api, policy: FetchPolicy) -> Step<(Installer, String)> {
        let secret = own.get(&self.secret).await?.unwrap_or_default();
        let unusable = |failure: Failure| {
            State::Invalid.for_failure()(failure.within(format!("could not use {}", self.secret.id)))
        };
        let kubeconfig = kubeconfig_in(&secret).map_err(unusable)?;
        let reach = async {
            let installer = Installer::new(kubeconfig.client(policy).await?);
            // A Service made any earlier could take the API's own address.
            let service = installer.api.get(&Address::core("Service", Some("default"), "kubernetes")).await?;
            let system = installer.api.get(&Address::core("Namespace", None, "kube-system")).await?;
            let uid = uid_of(&service.and(system).context("its API server is still starting")?).to_owned();
            Ok((installer, uid))
        };
        let reached =
            tokio::time::timeout(FIRST_ANSWER, reach).await.context("its API server does not answer").flatten();
        reached.map_err(|failure: Failure| State::Unreachable.because(failure))
    }
}

fn kubeconfig_in(secret: &Value) -> Result<ForeignKubeconfig> {
    let encoded = secret["data"]["value"].as_str().context("it has no key \"value\"")?;
    ForeignKubeconfig::parse(&String::from_utf8(BASE64_STANDARD.decode(encoded)?)?)
}

//! The kinds that a cluster serves, or will once some add-ons' CRDs are in.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use careen_api::KubernetesVersion;
use careen_core::{Context, Result};
use futures::try_join;
use kube::core::{ApiResource, GroupVersionKind};
use serde_json::Value;
use tokio::sync::Mutex;

use crate::api::Api;
use crate::object::{Address, Fields, api_version};

const AGGREGATED: &str = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList";

/// For when there is no cluster to ask.
const CLUSTER_SCOPED: &str = "APIService CertificateSigningRequest ClusterRole ClusterRoleBinding ClusterTrustBundle \
    CSIDriver CSINode CustomResourceDefinition DeviceClass FlowSchema IngressClass IPAddress MutatingAdmissionPolicy \
    MutatingAdmissionPolicyBinding MutatingWebhookConfiguration Namespace Node PersistentVolume PriorityClass \
    PriorityLevelConfiguration ResourceSlice RuntimeClass ServiceCIDR StorageClass ValidatingAdmissionPolicy \
    ValidatingAdmissionPolicyBinding ValidatingWebhookConfiguration VolumeAttachment VolumeAttributesClass";

#[derive(Clone, Debug)]
pub(crate) struct Kind {
    pub resource: String,
    pub namespaced: bool,
    /// The preferred one first.
    pub versions: Vec<String>,
}

/// What a cluster serves. One may be kept for many add-ons, until a CRD changes.
#[derive(Clone, Debug)]
pub struct Catalog {
    /// Such as `v1.34.3`.
    pub(crate) kubernetes: String,
    /// By group and kind.
    pub(crate) kinds: BTreeMap<(String, String), Kind>,
    /// There was no cluster to ask, so any other kind is taken to exist.
    pub(crate) is_assumed: bool,
}

impl Catalog {
    pub(crate) fn assumed(kubernetes: &KubernetesVersion) -> Self {
        Self { kubernetes: kubernetes.to_string(), kinds: BTreeMap::new(), is_assumed: true }
    }

    pub(crate) async fn discover(api: &Api) -> Result<Self> {
        let answers = async {
            try_join!(
                api.read("/version", "application/json"),
                api.read("/api", AGGREGATED),
                api.read("/apis", AGGREGATED)
            )
        };
        let (version, core, others) = answers.await.context("could not ask the cluster which kinds it serves")?;
        let core = core["items"].as_array().context("the cluster is too old: add-ons need Kubernetes 1.30 or later")?;
        let mut kinds = BTreeMap::new();
        for group in core.iter().chain(others["items"].items()) {
            for version in group["versions"].items() {
                for resource in version["resources"].items() {
                    let key = (group["metadata"]["name"].text().into(), resource["responseKind"]["kind"].text().into());
                    let (resource, namespaced) =
                        (resource["resource"].text().into(), resource["scope"] == "Namespaced");
                    let kind = kinds.entry(key).or_insert(Kind { resource, namespaced, versions: Vec::new() });
                    kind.versions.push(version["version"].text().into());
                }
            }
        }
        Ok(Self { kubernetes: version["gitVersion"].text().into(), kinds, is_assumed: false })
    }

    /// Takes in the kind that `object` defines, if it is a CRD.
    pub(crate) fn learn(&mut self, object: &Value) {
        if let Some((group, kind)) = defined_by(object) {
            let spec = &object["spec"];
            let served = spec["versions"].items().iter().filter(|version| version["served"] != false);
            let found = Kind {
                resource: spec["names"]["plural"].text().into(),
                namespaced: spec["scope"] != "Cluster",
                versions: served.map(|version| version["name"].text().into()).collect(),
            };
            self.kinds.insert((group.into(), kind.into()), found);
        }
    }

    pub(crate) fn get(&self, group: &str, kind: &str) -> Option<&Kind> {
        self.kinds.get(&(group.to_owned(), kind.to_owned()))
    }

    /// The error is a message for the user.
    pub(crate) fn find(&self, group: &str, version: &str, kind: &str) -> Result<Kind, String> {
        let wanted = api_version(group, version);
        match self.get(group, kind) {
            Some(found) if found.versions.iter().any(|served| served == version) => Ok(found.clone()),
            None if self.is_assumed => Ok(guess(kind, version)),
            _ => Err(match self.kinds.iter().find(|((_, other), found)| other == kind && !found.versions.is_empty()) {
                Some(((group, _), found)) => {
                    format!("the cluster serves {kind} as {}, not {wanted}", api_version(group, &found.versions[0]))
                }
                None => format!(
                    "the cluster has no kind {kind} in {wanted}; if another add-on brings its CRD, name that in dependsOn"
                ),
            }),
        }
    }

    /// Moves a stored address to a version that is still served.
    pub(crate) fn refresh(&self, address: &mut Address) {
        let served = self.get(&address.id.group, &address.id.kind).map_or(&[][..], |kind| &kind.versions);
        if let Some(preferred) = served.first().filter(|_| !served.contains(&address.version)) {
            address.version.clone_from(preferred);
        }
    }

    /// `GROUP/VERSION` and `GROUP/VERSION/KIND`, as charts ask for them.
    pub(crate) fn api_versions(&self, is_wanted: impl Fn(&str) -> bool) -> BTreeSet<String> {
        let mut all = BTreeSet::new();
        for ((group, name), kind) in self.kinds.iter().filter(|((group, _), _)| is_wanted(group)) {
            for version in kind.versions.iter().map(|version| api_version(group, version)) {
                all.extend([format!("{version}/{name}"), version]);
            }
        }
        all
    }
}

/// Spares a controller one discovery for each add-on.
#[derive(Default)]
pub(crate) struct RecentCatalog(Mutex<Option<(Instant, Arc<Catalog>)>>);

impl RecentCatalog {
    const LIFE: Duration = Duration::from_secs(5);

    pub(crate) async fn get(&self, api: &Api) -> Result<Arc<Catalog>> {
        let mut cached = self.0.lock().await;
        match cached.as_ref().filter(|(read, _)| read.elapsed() < Self::LIFE) {
            Some((_, catalog)) => Ok(catalog.clone()),
            None => Ok(cached.insert((Instant::now(), Arc::new(Catalog::discover(api).await?))).1.clone()),
        }
    }
}

/// The group and kind that a CRD defines.
pub(crate) fn defined_by(object: &Value) -> Option<(&str, &str)> {
    (object["kind"] == "CustomResourceDefinition")
        .then(|| (object["spec"]["group"].text(), object["spec"]["names"]["kind"].text()))
}

fn guess(kind: &str, version: &str) -> Kind {
    let resource = ApiResource::from_gvk(&GroupVersionKind::gvk("", version, kind)).plural;
    let namespaced = !CLUSTER_SCOPED.split(' ').any(|known| known == kind) && !kind.starts_with("Cluster");
    Kind { resource, namespaced, versions: vec![version.into()] }
}

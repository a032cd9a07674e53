//! Reading and writing careen's resources in one namespace. Every write names the version that it replaces, so one
//! that was decided on old facts, or by an old leader, is refused.

use std::time::Duration;

use careen_api::test_cluster::{
    ClusterPoolSpec, ClusterPoolStatus, ClusterTemplateSpec, InstanceSpec, InstanceStatus, TestClusterSpec,
    TestClusterStatus,
};
use careen_cluster::requests::answer;
use careen_core::{Context, Result};
use careen_kube::controller::finalizer;
use careen_kube::controller::status::{self, condition_of, is_observed, shortened};
use careen_kube::unless_status;
use jiff::Timestamp;
use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference};
use kube::Api;
use kube::api::{
    ApiResource, DeleteParams, DynamicObject, GroupVersionKind, ListParams, Patch, PatchParams, PostParams,
    Preconditions,
};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{ACCOUNT, Shared};

pub(super) const FINALIZER: &str = "careen.dev/clean-up";

/// Implemented by a resource's spec.
pub(super) trait Kind: DeserializeOwned {
    const NAME: &'static str;
    type Status: Default + PartialEq + Serialize + DeserializeOwned;

    fn resource() -> ApiResource {
        ApiResource::from_gvk(&GroupVersionKind::gvk("careen.dev", "v1alpha1", Self::NAME))
    }
}

#[derive(Default, PartialEq, Serialize, Deserialize)]
pub(super) struct OnlyConditions {}

impl Kind for ClusterTemplateSpec {
    const NAME: &'static str = "ClusterTemplate";
    type Status = OnlyConditions;
}

impl Kind for ClusterPoolSpec {
    const NAME: &'static str = "ClusterPool";
    type Status = ClusterPoolStatus;
}

impl Kind for TestClusterSpec {
    const NAME: &'static str = "TestCluster";
    type Status = TestClusterStatus;
}

impl Kind for InstanceSpec {
    const NAME: &'static str = "ClusterInstance";
    type Status = InstanceStatus;
}

pub(super) struct Live<K: Kind> {
    pub name: String,
    pub uid: String,
    pub created: Timestamp,
    pub is_deleted: bool,
    pub spec: K,
    /// Change it, then [`Place::write`] it.
    pub status: K::Status,
    /// As last read or written.
    pub object: Value,
}

impl<K: Kind> Live<K> {
    fn read(object: DynamicObject) -> Result<Self> {
        let ObjectMeta { name, uid, creation_timestamp, deletion_timestamp, .. } = object.metadata.clone();
        let (name, object) = (name.unwrap_or_default(), serde_json::to_value(object)?);
        Ok(Self {
            uid: uid.unwrap_or_default(),
            created: creation_timestamp.map(|time| time.0).unwrap_or_default(),
            is_deleted: deletion_timestamp.is_some(),
            spec: K::deserialize(&object["spec"]).with_context(|| format!("could not read {} {name}", K::NAME))?,
            status: Self::status_in(&object)?,
            name,
            object,
        })
    }

    fn status_in(object: &Value) -> Result<K::Status> {
        Ok(Option::deserialize(&object["status"])?.unwrap_or_default())
    }

    pub(super) fn message(&self) -> &str {
        condition_of(&self.object, "Ready")["message"].as_str().unwrap_or_default()
    }

    pub(super) fn as_owner(&self) -> OwnerReference {
        let ApiResource { api_version, kind, .. } = K::resource();
        OwnerReference {
            api_version,
            kind,
            name: self.name.clone(),
            uid: self.uid.clone(),
            ..OwnerReference::default()
        }
    }

    fn version(&self) -> Option<String> {
        self.object["metadata"]["resourceVersion"].as_str().map(str::to_owned)
    }
}

/// What the `Ready` condition says.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Verdict {
    pub is_ready: bool,
    pub is_warning: bool,
    pub reason: &'static str,
    pub message: String,
}

#[derive(Clone, Copy)]
pub(super) struct Place<'a> {
    pub shared: &'a Shared,
    pub namespace: &'a str,
}

impl Place<'_> {
    /// For Kubernetes' own kinds.
    pub(super) fn api<K: kube::Resource<Scope = NamespaceResourceScope, DynamicType = ()>>(self) -> Api<K> {
        Api::namespaced(self.shared.client.clone(), self.namespace)
    }

    fn own<K: Kind>(self) -> Api<DynamicObject> {
        Api::namespaced_with(self.shared.client.clone(), self.namespace, &K::resource())
    }

    pub(super) async fn get<K: Kind>(self, name: &str) -> Result<Option<Live<K>>> {
        answer(self.own::<K>().get_opt(name)).await?.map(Live::read).transpose()
    }

    pub(super) async fn list<K: Kind>(self, selection: ListParams) -> Result<Vec<Live<K>>> {
        answer(self.own::<K>().list(&selection)).await?.into_iter().map(Live::read).collect()
    }

    pub(super) async fn labelled<K: Kind>(self, label: &str, value: &str) -> Result<Vec<Live<K>>> {
        self.list(ListParams::default().labels(&format!("{label}={value}"))).await
    }

    /// It has the finalizer from the start. One of this name that exists is left as it is.
    pub(super) async fn create_instance(self, name: &str, labels: &[(&str, &str)], spec: &InstanceSpec) -> Result<()> {
        let mut object = DynamicObject::new(name, &InstanceSpec::resource()).data(json!({"spec": spec}));
        (object.metadata.labels, object.metadata.finalizers) = (
            Some(labels.iter().map(|&(key, value)| (key.into(), value.into())).collect()),
            Some(vec![FINALIZER.into()]),
        );
        let create =
            async { unless_status(409, self.own::<InstanceSpec>().create(&PostParams::default(), &object).await) };
        answer(create).await.with_context(|| format!("could not create the ClusterInstance {name}"))
    }

    pub(super) async fn patch<K: Kind>(self, live: &mut Live<K>, mut patch: Value) -> Result<()> {
        patch["metadata"]["resourceVersion"] = live.version().into();
        let patched = answer(self.own::<K>().patch(&live.name, &PatchParams::default(), &Patch::Merge(patch))).await;
        live.object = serde_json::to_value(patched.with_context(|| format!("could not change {}", live.name))?)?;
        Ok(())
    }

    pub(super) async fn set_finalizer<K: Kind>(self, live: &mut Live<K>, is_wanted: bool) -> Result<()> {
        let Some(patch) = finalizer::patch(&live.object, FINALIZER, is_wanted) else { return Ok(()) };
        self.patch(live, patch).await
    }

    pub(super) async fn delete<K: Kind>(self, live: &Live<K>) -> Result<()> {
        if live.is_deleted {
            return Ok(());
        }
        let unchanged =
            DeleteParams::background().preconditions(Preconditions { resource_version: live.version(), uid: None });
        let delete = async { unless_status(404, self.own::<K>().delete(&live.name, &unchanged).await) };
        answer(delete).await.with_context(|| format!("could not delete {}", live.name))
    }

    /// Writes the status if it has changed. A new reason is an event too.
    pub(super) async fn write<K: Kind>(self, live: &mut Live<K>, verdict: &Verdict, more: Vec<Value>) -> Result<()> {
        let (old, message) = (&live.object, shortened(&verdict.message));
        let ready = status::condition(old, "Ready", Some(verdict.is_ready), verdict.reason, &message);
        let conditions = Value::from([vec![ready], more].concat());
        if is_observed(old) && old["status"]["conditions"] == conditions && Live::<K>::status_in(old)? == live.status {
            return Ok(());
        }
        let is_news = condition_of(old, "Ready")["reason"] != verdict.reason;
        let mut new = old.clone();
        new["status"] = json!(live.status);
        (new["status"]["conditions"], new["status"]["observedGeneration"]) =
            (conditions, old["metadata"]["generation"].clone());
        let path = format!("{}/{}/status", self.own::<K>().resource_url(), live.name);
        let request = http::Request::put(path).header(http::header::CONTENT_TYPE, "application/json");
        let written = answer(self.shared.client.request(request.body(serde_json::to_vec(&new)?)?)).await;
        live.object = written.with_context(|| format!("could not write the status of {}", live.name))?;
        if is_news {
            self.event(live, verdict.is_warning, verdict.reason, &message).await;
        }
        Ok(())
    }

    /// An event that cannot be recorded is still in the log.
    pub(super) async fn event<K: Kind>(self, live: &Live<K>, is_warning: bool, reason: &str, message: &str) {
        self.shared.reporter.note(format!("{} {}/{}: {reason}: {message}", K::NAME, self.namespace, live.name));
        let event = status::event(&live.object, ACCOUNT, is_warning, reason, &shortened(message));
        drop(answer(self.api().create(&PostParams::default(), &event)).await);
    }
}

/// In whole seconds, as Kubernetes' own times are.
pub(super) fn now() -> Timestamp {
    Timestamp::from_second(Timestamp::now().as_second()).unwrap_or_default()
}

pub(super) fn since(earlier: Timestamp, now: Timestamp) -> Duration {
    now.duration_since(earlier).try_into().unwrap_or_default()
}

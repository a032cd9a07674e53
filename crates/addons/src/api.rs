//! The shared client, by address and within limits. Requests for an add-on's objects name them, so RBAC can pin them.

use std::sync::Arc;
use std::time::Duration;

use careen_core::{Context, Failure, Result};
use careen_kube::{FIELD_MANAGER, Objects};
use futures::stream::BoxStream;
use futures::{AsyncBufReadExt, StreamExt};
use kube::Client;
use kube::api::{DeleteParams, Preconditions};
use kube::core::WatchEvent;
use serde_json::Value;
use tokio::sync::Semaphore;

use crate::object::{Address, Fields, escaped};
use crate::refusal::Refusal;

/// Each request in flight takes a connection of its own.
const REQUESTS_AT_ONCE: usize = 8;
/// Longer than the API server's own limit, so that its reason is seen.
const ANSWER_LIMIT: Duration = Duration::from_secs(70);
/// No stored object has this version. An apply ignores the version when it creates, so this makes it create or fail.
const NO_SUCH_VERSION: &str = "1";

pub(crate) const METADATA_ONLY: &str = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1";

pub(crate) type Answer<T> = Result<T, Refusal>;

pub(crate) type Events = BoxStream<'static, Answer<WatchEvent<Value>>>;

/// Turns one status into `None`.
pub(crate) fn unless<T>(code: u16, answer: Answer<T>) -> Answer<Option<T>> {
    match answer {
        Err(refusal) if refusal.code() == Some(code) => Ok(None),
        other => other.map(Some),
    }
}

#[derive(Clone)]
pub(crate) struct Api {
    objects: Objects,
    slots: Arc<Semaphore>,
}

impl Api {
    pub(crate) fn new(client: Client) -> Self {
        Self { objects: Objects::new(client), slots: Arc::new(Semaphore::new(REQUESTS_AT_ONCE)) }
    }

    /// Over the same connections.
    pub(crate) fn acting_as(self, user: &str) -> Self {
        Self { objects: self.objects.acting_as(user), ..self }
    }

    /// For what has no name to be pinned by: reviews and events.
    pub(crate) async fn create(&self, collection: &str, body: &Value) -> Answer<Value> {
        self.send(self.objects.create(collection, body, &[])).await
    }

    pub(crate) async fn apply_status(&self, address: &Address, body: &Value) -> Answer<Value> {
        self.send(self.objects.apply(&format!("{}/status", address.path()), body, &[])).await
    }

    pub(crate) async fn read(&self, path: &str, accept: &str) -> Answer<Value> {
        self.send(self.objects.get_accepting(path, accept)).await
    }

    pub(crate) async fn list(&self, collection: &str, selector: &str) -> Answer<Value> {
        self.send(self.objects.get(&format!("{collection}?labelSelector={}", escaped(selector)))).await
    }

    pub(crate) async fn try_get(&self, address: &Address) -> Answer<Option<Value>> {
        self.send(self.objects.find(&address.path())).await
    }

    pub(crate) async fn get(&self, address: &Address) -> Result<Option<Value>> {
        self.try_get(address).await.with_context(|| format!("could not read {}", address.id))
    }

    /// As [`Self::get`], for what is only nice to know: what may not be read counts as absent.
    pub(crate) async fn get_if_allowed(&self, address: &Address) -> Result<Option<Value>> {
        let answer = unless(403, self.try_get(address).await).map(Option::flatten);
        answer.with_context(|| format!("could not read {}", address.id))
    }

    /// Fails with 409 unless the object is still at `version`, or for `None`, still absent.
    pub(crate) async fn apply(&self, address: &Address, body: &Value, version: Option<&str>) -> Answer<Value> {
        let mut body = body.clone();
        body["metadata"]["resourceVersion"] = version.unwrap_or(NO_SUCH_VERSION).into();
        self.server_side_apply(address, &body, &[]).await
    }

    pub(crate) async fn overwrite(&self, address: &Address, body: &Value) -> Result<Value> {
        self.server_side_apply(address, body, &[]).await.with_context(|| format!("could not write {}", address.id))
    }

    pub(crate) async fn dry_run(&self, address: &Address, body: &Value) -> Answer<Value> {
        self.server_side_apply(address, body, &["dryRun=All"]).await
    }

    async fn server_side_apply(&self, address: &Address, body: &Value, options: &[&str]) -> Answer<Value> {
        // An apply refuses unknown fields anyway. Validation would only parse the body again, for repeated keys.
        self.send(self.objects.apply(&address.path(), body, &[&["fieldValidation=Ignore"], options].concat())).await
    }

    pub(crate) async fn merge(&self, address: &Address, patch: &Value) -> Answer<Value> {
        self.send(self.objects.merge(&address.path(), patch, &[&format!("fieldManager={FIELD_MANAGER}")])).await
    }

    /// With `seen`, fails with 409 if the object has changed since.
    pub(crate) async fn delete(&self, address: &Address, seen: Option<&Value>) -> Answer<()> {
        let preconditions =
            seen.map(|seen| Preconditions { resource_version: Some(version_of(seen).into()), uid: None });
        // Without a policy, a Job's pods would be left behind.
        let options = DeleteParams { preconditions, ..DeleteParams::background() };
        self.send(self.objects.delete(&address.path(), &options)).await
    }

    /// Every change to one object since it was `seen`.
    pub(crate) async fn watch(&self, address: &Address, seen: &Value) -> Answer<Events> {
        let (collection, selector) = (address.collection(), escaped(&format!("metadata.name={}", address.id.name)));
        let path = format!("{collection}?watch=true&fieldSelector={selector}&resourceVersion={}", version_of(seen));
        let lines = self.objects.stream(&path).await?.lines();
        let event = |line: std::io::Result<String>| Result::<_>::Ok(serde_json::from_str(&line?)?);
        Ok(lines.map(move |line| event(line).map_err(Refusal::NoAnswer)).boxed())
    }

    async fn send<T>(&self, request: impl Future<Output = kube::Result<T>>) -> Answer<T> {
        let _slot = self.slots.acquire().await;
        let answer = tokio::time::timeout(ANSWER_LIMIT, request).await;
        Ok(answer.map_err(|_| Refusal::NoAnswer(Failure::new(format!("no answer in {ANSWER_LIMIT:?}"))))??)
    }
}

pub(crate) fn version_of(object: &Value) -> &str {
    object["metadata"]["resourceVersion"].text()
}

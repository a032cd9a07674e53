//! Requests for objects of any kind. Those for an add-on's own objects name them, so that RBAC can pin them by name.

use std::sync::Arc;
use std::time::Duration;

use careen_core::{Context, Failure, Result};
use careen_kube::FIELD_MANAGER;
use futures::stream::BoxStream;
use futures::{AsyncBufReadExt, StreamExt};
use http::header::{ACCEPT, CONTENT_TYPE};
use http::{Method, Request};
use kube::Client;
use kube::core::{Status, WatchEvent};
use serde_json::{Value, json};
use tokio::sync::Semaphore;

use crate::object::{Address, Fields, escaped};

/// Each request in flight takes a connection of its own.
const REQUESTS_AT_ONCE: usize = 8;
/// Longer than the API server's own limit, so that its reason is seen.
const ANSWER_LIMIT: Duration = Duration::from_secs(70);
/// No stored object has this version. An apply ignores the version when it creates, so this makes it create or fail.
const NO_SUCH_VERSION: &str = "1";

pub(crate) const PERMISSIONS_HINT: &str = "`careen addon permissions` prints the roles that an add-on needs";

pub(crate) const METADATA_ONLY: &str = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1";

pub(crate) type Answer<T> = Result<T, Refusal>;

pub(crate) type Events = BoxStream<'static, Answer<WatchEvent<Value>>>;

pub(crate) enum Refusal {
    Status(Box<Status>),
    NoAnswer(Failure),
}

impl Refusal {
    pub(crate) fn code(&self) -> Option<u16> {
        self.status().map(|status| status.code)
    }

    pub(crate) fn status(&self) -> Option<&Status> {
        if let Self::Status(status) = self { Some(status) } else { None }
    }
}

impl From<kube::Error> for Refusal {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) => Self::Status(status),
            other => Self::NoAnswer(other.into()),
        }
    }
}

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Self {
        match refusal {
            Refusal::NoAnswer(failure) => {
                failure.hint("check that the cluster is running, and the kubeconfig's context")
            }
            Refusal::Status(status) if is_for_want_of_rules(&status) => {
                Self::new(status.message).hint(PERMISSIONS_HINT)
            }
            Refusal::Status(status) => Self::new(status.message),
        }
    }
}

/// Admission refuses with the same code as RBAC does.
pub(crate) fn is_for_want_of_rules(status: &Status) -> bool {
    status.code == 403 && [" cannot ", "attempting to grant"].iter().any(|words| status.message.contains(words))
}

/// Turns one status into `None`.
pub(crate) fn unless<T>(code: u16, answer: Answer<T>) -> Answer<Option<T>> {
    match answer {
        Err(refusal) if refusal.code() == Some(code) => Ok(None),
        other => other.map(Some),
    }
}

#[derive(Clone)]
pub(crate) struct Api {
    client: Client,
    slots: Arc<Semaphore>,
    impersonated: Option<String>,
}

impl Api {
    pub(crate) fn new(client: Client) -> Self {
        Self { client, slots: Arc::new(Semaphore::new(REQUESTS_AT_ONCE)), impersonated: None }
    }

    /// Over the same connections.
    pub(crate) fn acting_as(self, user: &str) -> Self {
        Self { impersonated: Some(user.to_owned()), ..self }
    }

    /// For what has no name to be pinned by: reviews and events.
    pub(crate) async fn create(&self, collection: &str, body: &Value) -> Answer<Value> {
        self.send(Request::post(collection).header(CONTENT_TYPE, "application/json"), Some(body)).await
    }

    pub(crate) async fn apply_status(&self, address: &Address, body: &Value) -> Answer<Value> {
        let path = format!("{}/status?fieldManager={FIELD_MANAGER}&force=true", address.path());
        self.send(Request::patch(path).header(CONTENT_TYPE, "application/apply-patch+yaml"), Some(body)).await
    }

    pub(crate) async fn read(&self, path: &str, accept: &str) -> Answer<Value> {
        self.send(Request::get(path).header(ACCEPT, accept), None).await
    }

    pub(crate) async fn list(&self, collection: &str, selector: &str) -> Answer<Value> {
        self.send(Request::get(format!("{collection}?labelSelector={}", escaped(selector))), None).await
    }

    pub(crate) async fn try_get(&self, address: &Address) -> Answer<Option<Value>> {
        unless(404, self.send(Request::get(address.path()), None).await)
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
        self.server_side_apply(address, &body, "").await
    }

    pub(crate) async fn overwrite(&self, address: &Address, body: &Value) -> Answer<Value> {
        self.server_side_apply(address, body, "").await
    }

    pub(crate) async fn dry_run(&self, address: &Address, body: &Value) -> Answer<Value> {
        self.server_side_apply(address, body, "&dryRun=All").await
    }

    async fn server_side_apply(&self, address: &Address, body: &Value, options: &str) -> Answer<Value> {
        // An apply refuses unknown fields anyway. Validation would only parse the body again, for repeated keys.
        let path =
            format!("{}?fieldManager={FIELD_MANAGER}&force=true&fieldValidation=Ignore{options}", address.path());
        self.send(Request::patch(path).header(CONTENT_TYPE, "application/apply-patch+yaml"), Some(body)).await
    }

    pub(crate) async fn merge(&self, address: &Address, patch: &Value) -> Answer<Value> {
        let path = format!("{}?fieldManager={FIELD_MANAGER}", address.path());
        self.send(Request::patch(path).header(CONTENT_TYPE, "application/merge-patch+json"), Some(patch)).await
    }

    /// With `seen`, fails with 409 if the object has changed since.
    pub(crate) async fn delete(&self, address: &Address, seen: Option<&Value>) -> Answer<()> {
        // Without a policy, a Job's pods would be left behind.
        let mut options = json!({"apiVersion": "v1", "kind": "DeleteOptions", "propagationPolicy": "Background"});
        if let Some(seen) = seen {
            options["preconditions"] = json!({"resourceVersion": version_of(seen)});
        }
        let request = Request::builder().method(Method::DELETE).uri(address.path());
        unless(404, self.send(request.header(CONTENT_TYPE, "application/json"), Some(&options)).await).map(drop)
    }

    /// Every change to one object since it was `seen`.
    pub(crate) async fn watch(&self, address: &Address, seen: &Value) -> Answer<Events> {
        let (collection, selector) = (address.collection(), escaped(&format!("metadata.name={}", address.id.name)));
        let path = format!("{collection}?watch=true&fieldSelector={selector}&resourceVersion={}", version_of(seen));
        let lines = self.client.request_stream(self.build(Request::get(path), None)?).await?.lines();
        let event = |line: std::io::Result<String>| Result::<_>::Ok(serde_json::from_str(&line?)?);
        Ok(lines.map(move |line| event(line).map_err(Refusal::NoAnswer)).boxed())
    }

    async fn send(&self, request: http::request::Builder, body: Option<&Value>) -> Answer<Value> {
        let _slot = self.slots.acquire().await;
        let answer = tokio::time::timeout(ANSWER_LIMIT, self.client.request(self.build(request, body)?)).await;
        Ok(answer.map_err(|_| Refusal::NoAnswer(Failure::new(format!("no answer in {ANSWER_LIMIT:?}"))))??)
    }

    fn build(&self, request: http::request::Builder, body: Option<&Value>) -> Answer<Request<Vec<u8>>> {
        let request = self.impersonated.iter().fold(request, |request, user| request.header("Impersonate-User", user));
        let body = body.map(|body| body.to_string().into_bytes()).unwrap_or_default();
        request.body(body).map_err(|error| Refusal::NoAnswer(error.into()))
    }
}

pub(crate) fn version_of(object: &Value) -> &str {
    object["metadata"]["resourceVersion"].text()
}

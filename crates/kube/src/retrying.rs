//! Calls to an API server that may have only just started.

use std::path::Path;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use careen_core::{Check, Context, Result, Wait};
use futures::{StreamExt, TryFutureExt, TryStreamExt, stream};
use kube::api::DeleteParams;
use kube::{Client, Config};
use serde::Serialize;
use serde_json::Value;
use tokio::time::Instant;

use crate::answers::{explain, status_of};
use crate::connection::{config_from_file, connect};
use crate::objects::{Objects, collection_path};
use crate::{Reason, certificate_fault};

/// How long a refusal may last before it is believed. Tokens and roles reach the API server through caches.
const CACHE_LAG: Duration = Duration::from_secs(6);
/// Each call in flight takes a connection of its own, and so a TLS handshake.
const CONNECTIONS: usize = 4;
const ATTEMPT_LIMIT: Duration = Duration::from_secs(15);

#[derive(Clone)]
pub struct RetryingClient {
    objects: Objects,
    /// For each call, with its retries.
    limit: Duration,
}

impl RetryingClient {
    pub fn new(config: Config, limit: Duration) -> Result<Self> {
        Ok(Self::wrapping(connect(config)?, limit))
    }

    pub async fn from_file(kubeconfig: &Path, limit: Duration) -> Result<Self> {
        Self::new(config_from_file(kubeconfig).await?, limit)
    }

    pub fn wrapping(client: Client, limit: Duration) -> Self {
        Self { objects: Objects::new(client), limit }
    }

    pub fn kube(&self) -> Client {
        self.objects.kube()
    }

    /// Gets an object that must exist.
    pub async fn get(&self, path: &str) -> Result<Value> {
        self.retrying(path, || self.objects.get(path)).await
    }

    pub async fn find(&self, path: &str) -> Result<Option<Value>> {
        self.retrying(path, || self.objects.find(path)).await
    }

    /// Asks once. A node is refused an object that does not exist, so the two cannot be told apart.
    pub async fn can_get(&self, path: &str) -> bool {
        self.objects.get(path).await.is_ok()
    }

    /// One that does not exist is no error.
    pub async fn delete(&self, path: &str) -> Result<()> {
        let options = DeleteParams::default();
        self.retrying(path, || self.objects.delete(path, &options)).await
    }

    /// Creates or updates, by server-side apply.
    pub async fn apply(&self, object: &Value) -> Result<Value> {
        let path = path_of(object);
        self.retrying(&path, || self.objects.apply(&path, object, &[])).await
    }

    pub async fn apply_all(&self, objects: &[Value]) -> Result<()> {
        stream::iter(objects)
            .map(Ok)
            .try_for_each_concurrent(CONNECTIONS, |object| self.apply(object).map_ok(drop))
            .await
    }

    pub async fn create(&self, collection: &str, object: &impl Serialize) -> Result<Value> {
        let object = serde_json::to_value(object)?;
        self.retrying(collection, || self.objects.create(collection, &object, &[])).await
    }

    /// Applies the merge patch that `change` makes from the object, and starts over if someone else got in between.
    pub async fn update(&self, path: &str, change: impl Fn(&Value) -> Value) -> Result<Value> {
        let update = || async {
            let object = self.objects.get(path).await?;
            let mut patch = change(&object);
            patch["metadata"]["resourceVersion"] = object["metadata"]["resourceVersion"].clone();
            self.objects.merge(path, &patch, &[]).await
        };
        self.retrying(path, update).await
    }

    async fn retrying<T, F: Future<Output = kube::Result<T>>>(&self, path: &str, call: impl Fn() -> F) -> Result<T> {
        let refusals = Refusals::default();
        let attempt = || async {
            match tokio::time::timeout(ATTEMPT_LIMIT, call()).await {
                Ok(Ok(value)) => Ok(Check::Ready(value)),
                Ok(Err(error)) => refusals.judge(error),
                Err(_) => Ok(Check::Pending("no answer".into())),
            }
        };
        let outcome = Wait::new("the API server", self.limit).poll(attempt).await;
        outcome.with_context(|| format!("the request for {path} failed"))
    }
}

/// Tells errors that will pass from those that will not.
#[derive(Default)]
pub struct Refusals {
    since: Mutex<Option<Instant>>,
}

impl Refusals {
    pub fn judge<T>(&self, error: kube::Error) -> Result<Check<T>> {
        let status = status_of(&error);
        let patience = match status.map(|status| status.as_u16()) {
            Some(401 | 403 | 404) => Some(CACHE_LAG),
            Some(409 | 429 | 500..) => None,
            // The allocator learns the Service range a moment after the server turns healthy.
            Some(_) if matches!(&error, kube::Error::Api(it) if Reason::NoServiceAddress.is_in(it)) => Some(CACHE_LAG),
            Some(_) => Some(Duration::ZERO),
            None => certificate_fault(&error).map(|_| CACHE_LAG),
        };
        let mut since = self.since.lock().unwrap_or_else(PoisonError::into_inner);
        *since = patience.map(|_| since.unwrap_or_else(Instant::now));
        let failure = explain(error);
        match since.zip(patience) {
            Some((since, patience)) if since.elapsed() >= patience => Err(failure),
            _ => Ok(Check::Pending(failure.to_string())),
        }
    }
}

/// Guesses the plural, which saves asking for it. That is right for the built-in kinds that careen itself makes.
fn path_of(object: &Value) -> String {
    let text = |pointer| object.pointer(pointer).and_then(Value::as_str).unwrap_or_default();
    let plural = format!("{}s", text("/kind").to_lowercase()).replace("policys", "policies");
    format!("{}/{}", collection_path(text("/apiVersion"), text("/metadata/namespace"), &plural), text("/metadata/name"))
}

#[cfg(test)]
mod tests {
    use careen_core::Failure;

    use super::*;

    fn answer(code: u16) -> kube::Error {
        kube::Error::Api(kube::core::Status::failure("no", "").with_code(code).boxed())
    }

    #[test]
    fn a_refusal_is_believed_once_it_has_lasted() {
        let refusals = Refusals::default();
        assert_eq!(refusals.judge::<()>(answer(403)), Ok(Check::Pending("no".into())));
        *refusals.since.lock().unwrap() = Some(Instant::now() - CACHE_LAG);
        assert_eq!(refusals.judge::<()>(answer(403)), Err(Failure::new("no")));
        assert!(refusals.judge::<()>(answer(503)).is_ok());
        assert!(refusals.judge::<()>(answer(403)).is_ok(), "an outage starts the count again");
    }

    #[test]
    fn an_invalid_object_is_not_sent_again() {
        assert!(Refusals::default().judge::<()>(answer(422)).is_err());
    }
}

//! Calls to an API server that may have only just started.

use std::error::Error;
use std::path::Path;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use careen_api::yaml;
use careen_core::{Check, Context, Failure, Result, Wait};
use careen_kube::{FIELD_MANAGER, unless_status};
use careen_pki::Certificate;
use futures::{StreamExt, TryFutureExt, TryStreamExt, stream};
use http::{Method, Request, StatusCode};
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Client, Config};
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::time::Instant;

use crate::plan::stored_config::Place;

/// How long a refusal may last before it is believed. Tokens and roles reach the API server through caches.
const CACHE_LAG: Duration = Duration::from_secs(6);
/// Each call in flight takes a connection of its own, and so a TLS handshake.
const CONNECTIONS: usize = 4;
const ATTEMPT_LIMIT: Duration = Duration::from_secs(15);

#[derive(Clone)]
pub(crate) struct ApiClient {
    client: Client,
    /// For each call, with its retries.
    limit: Duration,
}

impl ApiClient {
    pub(crate) fn new(config: Config, limit: Duration) -> Result<Self> {
        Ok(Self::wrapping(connect(config)?, limit))
    }

    pub(crate) fn wrapping(client: Client, limit: Duration) -> Self {
        Self { client, limit }
    }

    pub(crate) fn kube(&self) -> Client {
        self.client.clone()
    }

    /// Gets an object that must exist.
    pub(crate) async fn get(&self, path: &str) -> Result<Value> {
        self.retrying(path, || self.send(Method::GET, path, "", None)).await
    }

    pub(crate) async fn find(&self, path: &str) -> Result<Option<Value>> {
        let find = || async {
            match self.send(Method::GET, path, "", None).await {
                Err(error) if status_of(&error) == Some(StatusCode::NOT_FOUND) => Ok(None),
                other => other.map(Some),
            }
        };
        self.retrying(path, find).await
    }

    /// Asks once. A node is refused an object that does not exist, so the two cannot be told apart.
    pub(crate) async fn can_get(&self, path: &str) -> bool {
        self.send(Method::GET, path, "", None).await.is_ok()
    }

    /// One that does not exist is no error.
    pub(crate) async fn delete(&self, path: &str) -> Result<()> {
        self.retrying(path, || async { unless_status(404, self.send(Method::DELETE, path, "", None).await) }).await
    }

    /// Creates or updates, by server-side apply.
    pub(crate) async fn apply(&self, object: &Value) -> Result<Value> {
        let path = path_of(object);
        let target = format!("{path}?force=true&fieldManager={FIELD_MANAGER}");
        let apply = || self.send(Method::PATCH, &target, "application/apply-patch+yaml", Some(object));
        self.retrying(&path, apply).await
    }

    pub(crate) async fn apply_all(&self, objects: &[Value]) -> Result<()> {
        stream::iter(objects)
            .map(Ok)
            .try_for_each_concurrent(CONNECTIONS, |object| self.apply(object).map_ok(drop))
            .await
    }

    pub(crate) async fn create(&self, collection: &str, object: &Value) -> Result<Value> {
        let create = || self.send(Method::POST, collection, "application/json", Some(object));
        self.retrying(collection, create).await
    }

    /// Applies the merge patch that `change` makes from the object, and starts over if someone else got in between.
    pub(crate) async fn update(&self, path: &str, change: impl Fn(&Value) -> Value) -> Result<Value> {
        let update = || async {
            let object = self.send(Method::GET, path, "", None).await?;
            let mut patch = change(&object);
            patch["metadata"]["resourceVersion"] = object["metadata"]["resourceVersion"].clone();
            self.send(Method::PATCH, path, "application/merge-patch+json", Some(&patch)).await
        };
        self.retrying(path, update).await
    }

    async fn send(&self, method: Method, path: &str, kind: &str, body: Option<&Value>) -> kube::Result<Value> {
        let mut request = Request::builder().method(method).uri(path);
        if body.is_some() {
            request = request.header(http::header::CONTENT_TYPE, kind);
        }
        let request = request.body(body.map(Value::to_string).unwrap_or_default().into_bytes());
        self.client.request(request.map_err(kube::Error::HttpError)?).await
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

impl Place {
    pub(crate) async fn read<T: DeserializeOwned>(&self, client: &ApiClient) -> Result<T> {
        let Self { config_map, key } = self;
        let object = client.get(&self.path()).await?;
        let text =
            object["data"][key].as_str().with_context(|| format!("the ConfigMap {config_map} has no key {key}"))?;
        yaml::from_str(text).with_context(|| format!("could not read the ConfigMap {config_map}"))
    }

    pub(crate) fn path(&self) -> String {
        format!("/api/v1/namespaces/kube-system/configmaps/{}", self.config_map)
    }
}

/// Tells errors that will pass from those that will not.
#[derive(Default)]
pub(crate) struct Refusals {
    since: Mutex<Option<Instant>>,
}

impl Refusals {
    pub(crate) fn judge<T>(&self, error: kube::Error) -> Result<Check<T>> {
        let status = status_of(&error);
        let patience = match status.map(|status| status.as_u16()) {
            Some(401 | 403 | 404) => Some(CACHE_LAG),
            Some(409 | 429 | 500..) => None,
            // The allocator learns the Service range a moment after the server turns healthy.
            Some(422) if error.to_string().contains("failed to allocate") => Some(CACHE_LAG),
            Some(_) => Some(Duration::ZERO),
            None => is_untrusted_peer(&error).then_some(CACHE_LAG),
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

pub(crate) fn status_of(error: &kube::Error) -> Option<StatusCode> {
    if let kube::Error::Api(status) = error { StatusCode::from_u16(status.code).ok() } else { None }
}

/// The server's own words, without the dump of its answer that the library adds.
pub(crate) fn explain(error: kube::Error) -> Failure {
    match error {
        kube::Error::Api(status) => Failure::new(status.message.trim()),
        other => other.into(),
    }
}

fn is_untrusted_peer(error: &(dyn Error + 'static)) -> bool {
    // An I/O error hides what it wraps from `source`.
    let wrapped = error.downcast_ref::<std::io::Error>().and_then(std::io::Error::get_ref);
    matches!(error.downcast_ref(), Some(rustls::Error::InvalidCertificate(_)))
        || wrapped.map_or_else(|| error.source().is_some_and(is_untrusted_peer), |inner| is_untrusted_peer(inner))
}

/// Right for every kind that the phases create.
fn path_of(object: &Value) -> String {
    let text = |pointer| object.pointer(pointer).and_then(Value::as_str).unwrap_or_default();
    let root = if text("/apiVersion").contains('/') { "apis" } else { "api" };
    let scope = match text("/metadata/namespace") {
        "" => String::new(),
        namespace => format!("/namespaces/{namespace}"),
    };
    let plural = format!("{}s", text("/kind").to_lowercase()).replace("policys", "policies");
    format!("/{root}/{}{scope}/{plural}/{}", text("/apiVersion"), text("/metadata/name"))
}

/// The server is dialled directly, and retries are left to the caller, who knows better than a fixed timer.
pub(crate) fn connect(mut config: Config) -> Result<Client> {
    config.proxy_url = None;
    config.default_retry = false;
    config.connect_timeout = Some(Duration::from_secs(5));
    Client::try_from(config).context("could not make a Kubernetes client")
}

pub(crate) async fn config_from_file(path: &Path) -> Result<Config> {
    let load = async {
        let config = Config::from_custom_kubeconfig(Kubeconfig::read_from(path)?, &KubeConfigOptions::default()).await;
        Ok::<_, Failure>(config?)
    };
    load.await.with_context(|| format!("could not use {}", path.display()))
}

/// The certificates of `bundle` that match a pin, as PEM. `setting` is where the pins were given.
pub(crate) fn pinned(bundle: &str, pins: &[String], setting: &str) -> Result<String> {
    let all = Certificate::bundle_from_pem(bundle)?;
    let matching = all.iter().filter(|authority| pins.iter().any(|pin| pin.eq_ignore_ascii_case(&authority.pin())));
    let pem: String = matching.map(Certificate::pem).collect();
    if pem.is_empty() {
        let found = all.iter().map(Certificate::pin).collect::<Vec<_>>().join(", ");
        return Err(Failure::new(format!("the cluster's CA does not match {setting}"))
            .because(format!("the server presented {found}"))
            .hint("check the endpoint, and take the hash from a control-plane node, not from this message"));
    }
    Ok(pem)
}

/// For an anonymous client that trusts the certificates in `authority`.
pub(crate) fn config_trusting(server: &str, authority: &str) -> Result<Config> {
    let roots = Certificate::bundle_from_pem(authority)?.iter().map(|root| root.der().to_vec()).collect();
    let mut config = Config::new(server.parse().with_context(|| format!("{server:?} is not a URL"))?);
    config.root_cert = Some(roots);
    Ok(config)
}

/// For an anonymous client that takes any server's word. Nothing secret may be sent through it.
pub(crate) fn config_trusting_anyone(server: &str) -> Result<Config> {
    let mut config = Config::new(server.parse().with_context(|| format!("{server:?} is not a URL"))?);
    config.root_cert = Some(Vec::new());
    config.accept_invalid_certs = true;
    Ok(config)
}

pub(crate) async fn get_text(client: &Client, path: &str) -> kube::Result<String> {
    client.request_text(Request::get(path).body(Vec::new()).map_err(kube::Error::HttpError)?).await
}

#[cfg(test)]
mod tests {
    use careen_pki::{Authority, KeyAlgorithm, PrivateKey, Validity};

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

    fn authority() -> Certificate {
        let validity = Validity::starting(jiff::Timestamp::UNIX_EPOCH, Duration::from_secs(60)).unwrap();
        let key = PrivateKey::generate(KeyAlgorithm::EcdsaP256).unwrap();
        Authority::self_signed("kubernetes", key, validity).unwrap().certificate().clone()
    }

    #[test]
    fn only_the_pinned_part_of_a_bundle_is_trusted() {
        let (ours, other) = (authority(), authority());
        assert_eq!(pinned(&(other.pem() + &ours.pem()), &[ours.pin().to_uppercase()], ""), Ok(ours.pem()));
        assert!(pinned(&other.pem(), &[ours.pin()], "").unwrap_err().to_string().contains(&other.pin()));
    }
}

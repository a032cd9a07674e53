//! Requests for objects of any kind, given as manifests and found by their paths.

use futures::AsyncBufRead;
use http::header::{ACCEPT, CONTENT_TYPE};
use http::request::Builder;
use http::{Method, Request};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{APIResource, APIResourceList};
use kube::Client;
use kube::api::{DeleteParams, ObjectMeta};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::answers::none_if_status;

/// The field manager of everything that careen writes.
pub const FIELD_MANAGER: &str = "careen";

/// Each method is one request. `options` are query parameters, such as `dryRun=All`.
#[derive(Clone)]
pub struct Objects {
    client: Client,
    impersonated: Option<String>,
}

impl Objects {
    pub fn new(client: Client) -> Self {
        Self { client, impersonated: None }
    }

    /// Over the same connections.
    pub fn acting_as(self, user: &str) -> Self {
        Self { impersonated: Some(user.to_owned()), ..self }
    }

    /// The client below, which impersonates nobody.
    pub fn kube(&self) -> Client {
        self.client.clone()
    }

    /// An object, or with a collection's path a list.
    pub async fn get(&self, path: &str) -> kube::Result<Value> {
        self.read(Request::get(path)).await
    }

    pub async fn get_accepting(&self, path: &str, media_type: &str) -> kube::Result<Value> {
        self.read(Request::get(path).header(ACCEPT, media_type)).await
    }

    pub async fn find(&self, path: &str) -> kube::Result<Option<Value>> {
        none_if_status(404, self.get(path).await)
    }

    /// The answer as it comes, for a watch.
    pub async fn stream(&self, path: &str) -> kube::Result<impl AsyncBufRead + use<>> {
        self.client.request_stream(self.build(Request::get(path), Vec::new())?).await
    }

    pub async fn create(&self, collection: &str, object: &Value, options: &[&str]) -> kube::Result<Value> {
        self.write(Method::POST, collection, options, "application/json", object).await
    }

    /// Creates or updates, by a server-side apply that takes over the fields of other managers.
    pub async fn apply(&self, path: &str, object: &Value, options: &[&str]) -> kube::Result<Value> {
        let manager = format!("fieldManager={FIELD_MANAGER}");
        let options = [&[&manager, "force=true"], options].concat();
        self.write(Method::PATCH, path, &options, "application/apply-patch+yaml", object).await
    }

    pub async fn merge(&self, path: &str, patch: &Value, options: &[&str]) -> kube::Result<Value> {
        self.write(Method::PATCH, path, options, "application/merge-patch+json", patch).await
    }

    /// One that does not exist is no error.
    pub async fn delete(&self, path: &str, options: &DeleteParams) -> kube::Result<()> {
        // A body, even an empty one, makes the server ignore options in the path.
        let answer = if *options == DeleteParams::default() {
            self.read(Request::delete(path)).await
        } else {
            self.write(Method::DELETE, path, &[], "application/json", options).await
        };
        none_if_status(404, answer).map(drop)
    }

    /// `None` if the kind is not served. Anyone may ask, so this is asked without impersonation.
    pub async fn resource(&self, api_version: &str, kind: &str) -> kube::Result<Option<APIResource>> {
        let served = Self::new(self.kube()).read::<APIResourceList>(Request::get(version_path(api_version))).await;
        let mut resources = none_if_status(404, served)?.into_iter().flat_map(|list| list.resources);
        Ok(resources.find(|resource| resource.kind == kind && !resource.name.contains('/')))
    }

    async fn read<T: DeserializeOwned>(&self, request: Builder) -> kube::Result<T> {
        self.client.request(self.build(request, Vec::new())?).await
    }

    async fn write(
        &self,
        method: Method,
        path: &str,
        options: &[&str],
        media_type: &str,
        body: &impl Serialize,
    ) -> kube::Result<Value> {
        let target = if options.is_empty() { path.to_owned() } else { format!("{path}?{}", options.join("&")) };
        let request = Request::builder().method(method).uri(target).header(CONTENT_TYPE, media_type);
        self.client.request(self.build(request, serde_json::to_vec(body).map_err(kube::Error::SerdeError)?)?).await
    }

    fn build(&self, request: Builder, body: Vec<u8>) -> kube::Result<Request<Vec<u8>>> {
        let request = self.impersonated.iter().fold(request, |request, user| request.header("Impersonate-User", user));
        request.body(body).map_err(kube::Error::HttpError)
    }
}

pub fn metadata(namespace: Option<&str>, name: &str) -> ObjectMeta {
    ObjectMeta { namespace: namespace.map(Into::into), name: Some(name.into()), ..ObjectMeta::default() }
}

/// An empty `namespace` is for a kind that has none, or for all namespaces.
pub fn collection_path(api_version: &str, namespace: &str, plural: &str) -> String {
    match namespace {
        "" => format!("{}/{plural}", version_path(api_version)),
        namespace => format!("{}/namespaces/{namespace}/{plural}", version_path(api_version)),
    }
}

pub fn version_path(api_version: &str) -> String {
    format!("/{}/{api_version}", if api_version.contains('/') { "apis" } else { "api" })
}

/// For what is no object, such as `/version` or `/livez`.
pub async fn get_text(client: &Client, path: &str) -> kube::Result<String> {
    client.request_text(Request::get(path).body(Vec::new()).map_err(kube::Error::HttpError)?).await
}

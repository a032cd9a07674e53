//! Requests for the other controller's objects, made as the namespace's provisioner.

use careen_core::{Context, Failure, Result};
use http::Request;
use http::header::CONTENT_TYPE;
use http::request::Builder;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{APIResourceList, OwnerReference};
use kube::Client;
use serde_json::{Value, json};

use super::PROVISIONER;

pub(super) struct Objects {
    pub client: Client,
    pub namespace: String,
    pub owner: OwnerReference,
}

impl Objects {
    /// `None` also for an object of this name that is someone else's.
    pub(super) async fn find(&self, object: &Value) -> Result<Option<Value>> {
        let Some(collection) = self.collection(object).await? else { return Ok(None) };
        let found = if_exists(self.send(Request::get(format!("{collection}/{}", name_of(object))), None).await);
        let is_own = |live: &Value| {
            let mut owners = live["metadata"]["ownerReferences"].as_array().into_iter().flatten();
            owners.any(|owner| owner["uid"] == self.owner.uid)
        };
        Ok(found.map_err(|error| self.refused("read", object, error))?.filter(is_own))
    }

    /// Whatever is made must be possible to find and delete again.
    pub(super) async fn rehearse(&self, object: &Value) -> Result<()> {
        self.create(object, "&dryRun=All").await?;
        self.find(object).await?;
        self.remove(object, json!({"dryRun": ["All"]})).await
    }

    pub(super) async fn create(&self, object: &Value, options: &str) -> Result<()> {
        let unknown = || format!("this cluster has no kind {} in {}", object["kind"], object["apiVersion"]);
        let collection = self.collection(object).await?.with_context(unknown);
        let collection = collection.map_err(|failure| failure.blame_input().hint("install its controller"))?;
        let mut body = object.clone();
        body["metadata"]["ownerReferences"] = json!([self.owner]);
        let request = Request::post(format!("{collection}?fieldValidation=Strict{options}"));
        self.send(request, Some(&body)).await.map(drop).map_err(|error| self.refused("create", object, error))
    }

    /// Whether it is still there.
    pub(super) async fn delete(&self, object: &Value) -> Result<bool> {
        match self.find(object).await? {
            Some(live) if !is_going(&live) => {
                let preconditions = json!({"uid": live["metadata"]["uid"]});
                self.remove(object, json!({"propagationPolicy": "Background", "preconditions": preconditions})).await?;
                Ok(self.find(object).await?.is_some())
            }
            other => Ok(other.is_some()),
        }
    }

    async fn remove(&self, object: &Value, options: Value) -> Result<()> {
        let Some(collection) = self.collection(object).await? else { return Ok(()) };
        let answer = self.send(Request::delete(format!("{collection}/{}", name_of(object))), Some(&options)).await;
        if_exists(answer).map(drop).map_err(|error| self.refused("delete", object, error))
    }

    /// `None` if the kind is not served.
    async fn collection(&self, object: &Value) -> Result<Option<String>> {
        let version = object["apiVersion"].as_str().unwrap_or_default();
        let root = format!("/{}/{version}", if version.contains('/') { "apis" } else { "api" });
        let served = if_exists::<APIResourceList>(self.client.request(Request::get(&root).body(Vec::new())?).await)?;
        let mut resources = served.into_iter().flat_map(|list| list.resources);
        match resources.find(|resource| object["kind"] == resource.kind && !resource.name.contains('/')) {
            Some(resource) if !resource.namespaced => Err(Failure::bad_input(format!(
                "{} belongs to no namespace, and a template may make objects only in its own",
                title(object)
            ))),
            found => Ok(found.map(|resource| format!("{root}/namespaces/{}/{}", self.namespace, resource.name))),
        }
    }

    async fn send(&self, request: Builder, body: Option<&Value>) -> kube::Result<Value> {
        let user = format!("system:serviceaccount:{}:{PROVISIONER}", self.namespace);
        let request = request.header("Impersonate-User", user).header(CONTENT_TYPE, "application/json");
        let body = body.map(Value::to_string).unwrap_or_default().into_bytes();
        self.client.request(request.body(body).map_err(kube::Error::HttpError)?).await
    }

    fn refused(&self, verb: &str, object: &Value, error: kube::Error) -> Failure {
        let failure = match error {
            kube::Error::Api(status) if status.code == 403 && status.message.contains(" cannot ") => {
                let hint = format!("let the account {}/{PROVISIONER} get, create and delete this kind", self.namespace);
                Failure::bad_input(status.message).hint(hint)
            }
            kube::Error::Api(status) if [400, 422].contains(&status.code) => Failure::bad_input(status.message),
            kube::Error::Api(status) => Failure::new(status.message),
            other => other.into(),
        };
        failure.within(format!("could not {verb} {}", title(object)))
    }
}

fn if_exists<T>(answer: kube::Result<T>) -> kube::Result<Option<T>> {
    match answer {
        Err(kube::Error::Api(status)) if status.code == 404 => Ok(None),
        other => other.map(Some),
    }
}

pub(super) fn name_of(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap_or_default()
}

pub(super) fn title(object: &Value) -> String {
    format!("{} {}", object["kind"].as_str().unwrap_or_default(), name_of(object))
}

pub(super) fn is_going(object: &Value) -> bool {
    object["metadata"]["deletionTimestamp"].is_string()
}

//! Requests for the other controller's objects, made as the namespace's provisioner.

use careen_core::{Context, Failure, Result};
use careen_kube::{Objects, Reason, collection_path};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::Client;
use kube::api::{DeleteParams, Preconditions};
use serde_json::Value;

use super::PROVISIONER;

pub(super) struct Provisioner {
    api: Objects,
    namespace: String,
    owner: OwnerReference,
}

impl Provisioner {
    pub(super) fn new(client: Client, namespace: &str, owner: OwnerReference) -> Self {
        let api = Objects::new(client).acting_as(&format!("system:serviceaccount:{namespace}:{PROVISIONER}"));
        Self { api, namespace: namespace.into(), owner }
    }

    /// `None` also for an object of this name that is someone else's.
    pub(super) async fn find(&self, object: &Value) -> Result<Option<Value>> {
        let Some(collection) = self.collection(object).await? else { return Ok(None) };
        let found = self.api.find(&format!("{collection}/{}", name_of(object))).await;
        let is_own = |live: &Value| {
            let mut owners = live["metadata"]["ownerReferences"].as_array().into_iter().flatten();
            owners.any(|owner| owner["uid"] == self.owner.uid)
        };
        Ok(found.map_err(|error| self.refused("read", object, error))?.filter(is_own))
    }

    /// Whatever is made must be possible to find and delete again.
    pub(super) async fn rehearse(&self, object: &Value) -> Result<()> {
        self.create(object, Some("dryRun=All")).await?;
        self.find(object).await?;
        self.remove(object, DeleteParams::default().dry_run()).await
    }

    pub(super) async fn create(&self, object: &Value, option: Option<&str>) -> Result<()> {
        let unknown = || format!("this cluster has no kind {} in {}", object["kind"], object["apiVersion"]);
        let collection = self.collection(object).await?.with_context(unknown);
        let collection = collection.map_err(|failure| failure.blame_input().hint("install its controller"))?;
        let mut body = object.clone();
        body["metadata"]["ownerReferences"] = serde_json::to_value([&self.owner])?;
        let options = Vec::from_iter(["fieldValidation=Strict"].into_iter().chain(option));
        self.api
            .create(&collection, &body, &options)
            .await
            .map(drop)
            .map_err(|error| self.refused("create", object, error))
    }

    /// Whether it is still there.
    pub(super) async fn delete(&self, object: &Value) -> Result<bool> {
        match self.find(object).await? {
            Some(live) if !is_going(&live) => {
                let preconditions =
                    Preconditions { uid: live["metadata"]["uid"].as_str().map(Into::into), resource_version: None };
                self.remove(object, DeleteParams::background().preconditions(preconditions)).await?;
                Ok(self.find(object).await?.is_some())
            }
            other => Ok(other.is_some()),
        }
    }

    async fn remove(&self, object: &Value, options: DeleteParams) -> Result<()> {
        let Some(collection) = self.collection(object).await? else { return Ok(()) };
        let deleted = self.api.delete(&format!("{collection}/{}", name_of(object)), &options).await;
        deleted.map_err(|error| self.refused("delete", object, error))
    }

    /// `None` if the kind is not served.
    async fn collection(&self, object: &Value) -> Result<Option<String>> {
        let [version, kind] = ["apiVersion", "kind"].map(|field| object[field].as_str().unwrap_or_default());
        match self.api.resource(version, kind).await? {
            Some(resource) if !resource.namespaced => Err(Failure::bad_input(format!(
                "{} belongs to no namespace, and a template may make objects only in its own",
                title(object)
            ))),
            found => Ok(found.map(|resource| collection_path(version, &self.namespace, &resource.name))),
        }
    }

    fn refused(&self, verb: &str, object: &Value, error: kube::Error) -> Failure {
        let failure = match error {
            kube::Error::Api(status) if Reason::MissingRules.is_in(&status) => {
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

pub(super) fn name_of(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap_or_default()
}

pub(super) fn title(object: &Value) -> String {
    format!("{} {}", object["kind"].as_str().unwrap_or_default(), name_of(object))
}

pub(super) fn is_going(object: &Value) -> bool {
    object["metadata"]["deletionTimestamp"].is_string()
}

//! The provider whose clusters another controller makes, from objects in a management cluster.

mod dump;
mod objects;

use std::path::Path;

use async_trait::async_trait;
use careen_addons::FetchPolicy;
use careen_api::input::decode;
use careen_api::test_cluster::{External, KubeconfigSource, SecretKey};
use careen_cluster::{Access, ClusterProvider, Consent, Deletion, Progress, UpOptions};
use careen_core::{Context, Reporter, Result};
use careen_kube::controller::status::condition_of;
use k8s_openapi::api::core::v1::Secret;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::{Api, Client};
use serde_json::{Value, json};

use self::objects::Provisioner;

/// The account in each namespace that its objects are made as. It has only the rights that an administrator binds.
pub const PROVISIONER: &str = "careen-provisioner";

pub struct ExternalCluster {
    spec: External,
    objects: Provisioner,
    secrets: Api<Secret>,
    policy: FetchPolicy,
}

impl ExternalCluster {
    /// `spec` is filled in for this cluster. Only objects that belong to `owner` are ever read or deleted.
    pub fn new(client: Client, namespace: &str, spec: External, owner: OwnerReference, policy: FetchPolicy) -> Self {
        let secrets = Api::namespaced(client.clone(), namespace);
        Self { spec, secrets, policy, objects: Provisioner::new(client, namespace, owner) }
    }

    async fn read(&self, SecretKey { name, key }: &SecretKey) -> Result<Option<String>> {
        let secret = self.secrets.get_opt(name).await.with_context(|| format!("could not read the Secret {name}"))?;
        let bytes = secret.and_then(|secret| secret.data?.remove(key));
        Ok(bytes.map(|bytes| decode(&format!("the Secret {name}"), bytes.0)).transpose()?)
    }
}

#[async_trait(?Send)]
impl ClusterProvider for ExternalCluster {
    /// Tries every object in a dry run. A refusal is blamed on the input, since trying again would not help.
    async fn preflight(&self, _: &UpOptions, _: &Reporter) -> Result<()> {
        for object in &self.spec.objects {
            self.objects.rehearse(object).await?;
        }
        Ok(())
    }

    /// Makes the objects that are missing, and changes none that exist.
    async fn up(&self, _: &UpOptions, _: &Reporter) -> Result<bool> {
        let mut has_changed = false;
        for object in &self.spec.objects {
            if self.objects.find(object).await?.is_none() {
                self.objects.create(object, None).await?;
                has_changed = true;
            }
        }
        Ok(has_changed)
    }

    async fn progress(&self) -> Result<Progress> {
        let External { objects, ready_condition, addons_condition, kubeconfig, .. } = &self.spec;
        let wanted = objects.first().context("the template has no objects")?;
        let Some(cluster) = self.objects.find(wanted).await?.filter(|live| !objects::is_going(live)) else {
            return Ok(Progress::Gone(format!("{} has been deleted", objects::title(wanted))));
        };
        let unready = unmet(&cluster, ready_condition);
        if let Some(reason) =
            unready.as_ref().and(unmet(&cluster, addons_condition.as_ref().unwrap_or(ready_condition)))
        {
            return Ok(Progress::Waiting(reason));
        }
        let source =
            kubeconfig.secret.as_ref().or(kubeconfig.token.as_ref()).context("the template names no Secret")?;
        let access = match self.read(source).await? {
            None => Err(format!("there is no Secret {} with the key {:?}", source.name, source.key)),
            Some(text) if kubeconfig.secret.is_some() => Ok(Access::whole(text)),
            Some(token) => match endpoint_of(&cluster, kubeconfig) {
                Ok(endpoint) => Ok(Access::borrowed(endpoint, token.trim())?),
                Err(missing) => Err(missing),
            },
        };
        Ok(access.map_or_else(Progress::Waiting, |access| Progress::Reachable { access, unready }))
    }

    /// The cluster's own object goes first and alone, because its controller may need the others to take the cluster down.
    async fn down(&self, _: Consent, _: &Reporter) -> Result<Deletion> {
        for group in [self.spec.objects.get(..1), self.spec.objects.get(1..)].into_iter().flatten() {
            let mut left = None;
            for object in group {
                if self.objects.delete(object).await? {
                    left = Some(objects::title(object));
                }
            }
            if let Some(left) = left {
                return Ok(Deletion::Pending(left));
            }
        }
        Ok(Deletion::Done)
    }

    async fn dump(&self, target: &Path, _: &Reporter) -> Result<()> {
        dump::write(self, target).await
    }
}

/// In the other controller's own words.
fn unmet(object: &Value, kind: &str) -> Option<String> {
    let condition = condition_of(object, kind);
    let words = ["reason", "message"].into_iter().filter_map(|field| condition[field].as_str());
    let words: String = words.filter(|words| !words.is_empty()).map(|words| format!(": {words}")).collect();
    (condition["status"] != "True").then(|| format!("{} is not {kind}{words}", objects::title(object)))
}

/// A kubeconfig's `cluster`. `Err` says what the object does not have yet.
fn endpoint_of(object: &Value, source: &KubeconfigSource) -> Result<Value, String> {
    let field = |pointer: &Option<String>| {
        let pointer = pointer.as_deref().unwrap_or_default();
        let text = object.pointer(pointer).and_then(Value::as_str).filter(|text| !text.is_empty());
        text.ok_or_else(|| format!("{} has no {pointer}", objects::title(object)))
    };
    let server = field(&source.server_field)?;
    Ok(json!({
        "server": if server.contains("://") { server.to_owned() } else { format!("https://{server}") },
        "certificate-authority-data": field(&source.certificate_authority_field)?,
    }))
}

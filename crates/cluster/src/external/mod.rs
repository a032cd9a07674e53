//! The `external` provider: another controller makes the cluster, from objects in a management cluster.

mod access;
mod dump;
mod objects;

use careen_api::test_cluster::{External, SecretKey};
use careen_core::{Context, Result};
use careen_kube::controller::status::condition_of;
use k8s_openapi::api::core::v1::Secret;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::{Api, Client};
use serde_json::Value;

pub use self::access::Access;
use self::objects::Objects;

/// The account in each namespace that its objects are made as. It has only the rights that an administrator binds.
pub const PROVISIONER: &str = "careen-provisioner";

pub enum Progress {
    Waiting(String),
    /// Its API server should answer.
    Reachable {
        access: Access,
        /// Why it is not ready all the same.
        unready: Option<String>,
    },
    Gone(String),
}

pub struct ExternalCluster {
    spec: External,
    objects: Objects,
    secrets: Api<Secret>,
}

impl ExternalCluster {
    /// `spec` is filled in for this cluster. Only objects that belong to `owner` are ever read or deleted.
    pub fn new(client: Client, namespace: &str, spec: External, owner: OwnerReference) -> Self {
        let secrets = Api::namespaced(client.clone(), namespace);
        Self { spec, secrets, objects: Objects { client, namespace: namespace.into(), owner } }
    }

    /// Tries every object in a dry run. A refusal is blamed on the input, since trying again would not help.
    pub async fn rehearse(&self) -> Result<()> {
        for object in &self.spec.objects {
            self.objects.rehearse(object).await?;
        }
        Ok(())
    }

    /// Makes the objects that are missing, and changes none that exist.
    pub async fn create(&self) -> Result<()> {
        for object in &self.spec.objects {
            if self.objects.find(object).await?.is_none() {
                self.objects.create(object, "").await?;
            }
        }
        Ok(())
    }

    pub async fn progress(&self) -> Result<Progress> {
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
            Some(token) => Access::from_parts(&cluster, kubeconfig, token.trim()),
        };
        Ok(access.map_or_else(Progress::Waiting, |access| Progress::Reachable { access, unready }))
    }

    /// What is still there, or `None` once all is gone. The cluster's own object goes first and alone, because its
    /// controller may need the others to take the cluster down.
    pub async fn delete(&self) -> Result<Option<String>> {
        for group in [self.spec.objects.get(..1), self.spec.objects.get(1..)].into_iter().flatten() {
            let mut left = None;
            for object in group {
                if self.objects.delete(object).await? {
                    left = Some(objects::title(object));
                }
            }
            if left.is_some() {
                return Ok(left);
            }
        }
        Ok(None)
    }

    async fn read(&self, SecretKey { name, key }: &SecretKey) -> Result<Option<String>> {
        let secret = self.secrets.get_opt(name).await.with_context(|| format!("could not read the Secret {name}"))?;
        let bytes = secret.and_then(|secret| secret.data?.remove(key));
        Ok(bytes.map(|bytes| String::from_utf8_lossy(&bytes.0).into_owned()))
    }
}

/// In the other controller's own words.
fn unmet(object: &Value, kind: &str) -> Option<String> {
    let condition = condition_of(object, kind);
    let words = ["reason", "message"].into_iter().filter_map(|field| condition[field].as_str());
    let words: String = words.filter(|words| !words.is_empty()).map(|words| format!(": {words}")).collect();
    (condition["status"] != "True").then(|| format!("{} is not {kind}{words}", objects::title(object)))
}

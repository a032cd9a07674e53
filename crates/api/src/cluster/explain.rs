//! The full spec as documents, with where each value came from.

use derive_more::Display;
use itertools::Itertools;
use serde::Serialize;
use serde_json::Value;

use super::{FullSpec, imply, json_schema};
use crate::check::{Kind, default_at, field_path};
use crate::kubeadm::read::prune;
use crate::yaml;

#[derive(Clone, Debug, Display, PartialEq, Eq, Serialize)]
#[serde(tag = "origin", rename_all = "lowercase")]
pub enum Origin {
    #[display("from the file")]
    File,
    #[display("default")]
    Default,
    #[display("implied by {by}: {reason}")]
    Implied { by: &'static str, reason: &'static str },
}

/// One scalar or empty collection of the expanded documents.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct ValueOrigin {
    /// The document's kind.
    pub document: &'static str,
    /// Such as `apiServer.certSANs[0]`.
    pub path: String,
    pub value: Value,
    #[serde(flatten)]
    pub origin: Origin,
}

impl FullSpec {
    /// The expanded documents, each value with its origin as a comment.
    pub fn to_annotated_yaml(&self) -> Result<String, yaml::Error> {
        let write = |document: &Explained<'_>| {
            yaml::emit(&document.value, &|path| document.origin(path).map(|origin| origin.to_string()))
        };
        Ok(self.explained()?.iter().map(write).join("---\n"))
    }

    /// The same as [`to_annotated_yaml`](Self::to_annotated_yaml), as data.
    pub fn origins(&self) -> Result<Vec<ValueOrigin>, yaml::Error> {
        let mut origins = Vec::new();
        for document in self.explained()? {
            document.collect(&document.value, &mut Vec::new(), String::new(), &mut origins);
        }
        Ok(origins)
    }

    fn explained(&self) -> Result<Vec<Explained<'_>>, yaml::Error> {
        let mut file = self.file.clone();
        file.spec.kubernetes_version = Some(self.kubernetes_version.clone());
        file.spec.patches = self.patches.clone();
        let mut stated = self.file.clone();
        stated.spec.patches = self.patches.clone();
        if !self.file.documents.get(Kind::ClusterConfiguration)["kubernetesVersion"].is_null() {
            stated.spec.kubernetes_version = file.spec.kubernetes_version.clone();
        }
        let cluster = Explained {
            full: self,
            kind: Kind::Cluster,
            value: file.cluster_document()?,
            stated: stated.cluster_document()?,
            schema: json_schema(),
        };
        let others = [
            (Kind::InitConfiguration, yaml::to_value(&self.init)?),
            (Kind::ClusterConfiguration, yaml::to_value(&self.cluster)?),
            (Kind::JoinConfiguration, yaml::to_value(&self.join)?),
            (Kind::KubeletConfiguration, self.kubelet.clone()),
            (Kind::KubeProxyConfiguration, self.kube_proxy.clone()),
        ];
        let others = others.map(|(kind, mut value)| {
            // `taints: null` would suggest kubeadm's default taint, which these nodes do not get.
            prune(&mut value, &|_, field| field.is_null());
            Explained { full: self, kind, value, stated: imply::stated(&self.file, kind), schema: Value::Null }
        });
        Ok(std::iter::once(cluster).chain(others).collect())
    }
}

struct Explained<'a> {
    full: &'a FullSpec,
    kind: Kind,
    value: Value,
    /// The user's side of `value`.
    stated: Value,
    /// The short fields have their defaults filled in as they are read, so only their schema can tell them apart.
    schema: Value,
}

impl Explained<'_> {
    /// `None` for `apiVersion` and `kind`.
    fn origin(&self, path: &[String]) -> Option<Origin> {
        if matches!(path, [key] if key == "apiVersion" || key == "kind") {
            return None;
        }
        let mut implied = self.full.implied.iter();
        if let Some(implied) = implied.find(|implied| implied.kind == self.kind && path.starts_with(&implied.path)) {
            return Some(Origin::Implied { by: implied.by, reason: implied.reason });
        }
        let stated = path.iter().try_fold(&self.stated, |value, step| match value {
            Value::Array(items) => items.get(step.parse::<usize>().ok()?),
            _ => value.get(step),
        });
        // Null asks for kubeadm's default, except in a patch, where it is a value like any other.
        let is_stated = stated.is_some_and(|value| !value.is_null() || self.kind == Kind::Cluster);
        Some(if is_stated && stated != default_at(&self.schema, path) { Origin::File } else { Origin::Default })
    }

    fn collect(&self, value: &Value, steps: &mut Vec<String>, path: String, origins: &mut Vec<ValueOrigin>) {
        let children: Vec<(String, String, &Value)> = match value {
            Value::Object(fields) => fields.iter().map(|(key, v)| (key.clone(), field_path(&path, key), v)).collect(),
            Value::Array(items) => {
                items.iter().zip(0..).map(|(v, i)| (format!("{i}"), format!("{path}[{i}]"), v)).collect()
            }
            _ => Vec::new(),
        };
        if children.is_empty() {
            let (document, value) = (self.kind.name(), value.clone());
            origins.extend(self.origin(steps).map(|origin| ValueOrigin { document, path, value, origin }));
        }
        for (step, path, child) in children {
            steps.push(step);
            self.collect(child, steps, path, origins);
            steps.pop();
        }
    }
}

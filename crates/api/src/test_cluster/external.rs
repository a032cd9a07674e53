//! The `external` provider's part of a template. Values go into parsed strings, so none can change an object's shape.

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::Overrides;
use crate::check::{names, suggestion};
use crate::{KubernetesVersion, is_unset};

/// No shell variable has a dot in its name, so scripts inside the objects need no escaping.
const OPENING: &str = "${cluster.";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct External {
    /// Made in this namespace; the first is the cluster itself. Strings may hold ${cluster.name}, which each object's
    /// name must, ${cluster.namespace}, ${cluster.workers}, ${cluster.controlPlanes} and ${cluster.kubernetesVersion}.
    #[schemars(length(min = 1, max = 100))]
    pub objects: Vec<Value>,
    /// For what a TestCluster or a pool does not override.
    #[serde(default, skip_serializing_if = "is_unset")]
    pub defaults: Overrides,
    /// The first object's condition that is True once the cluster is ready.
    #[schemars(length(min = 1))]
    pub ready_condition: String,
    /// An earlier condition at which add-ons are installed, for a cluster that needs them to become ready.
    #[serde(default, skip_serializing_if = "is_unset")]
    pub addons_condition: Option<String>,
    pub kubeconfig: KubeconfigSource,
}

/// Either secret, or all the other fields.
#[serde_with::apply(_ => #[serde(skip_serializing_if = "is_unset")])]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct KubeconfigSource {
    /// Where the other controller writes a whole kubeconfig.
    pub secret: Option<SecretKey>,
    /// An administrator's bearer token. Only the operator sees it: users get a token of the cluster's own.
    pub token: Option<SecretKey>,
    /// A JSON pointer to the API server's address in the first object, such as /status/endpoint.
    pub server_field: Option<String>,
    /// A JSON pointer to its CA certificate there, in base64.
    pub certificate_authority_field: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct SecretKey {
    /// In this namespace. It must hold ${cluster.name}.
    pub name: String,
    pub key: String,
}

impl External {
    pub(super) fn fill(&self, namespace: &str, name: &str, overrides: &Overrides, faults: &mut Vec<String>) -> Self {
        let version = overrides.kubernetes_version.as_ref().or(self.defaults.kubernetes_version.as_ref());
        // A label is careen's to resolve. A minor alone stays, for the other controller to choose its patch.
        let resolve = |text: &String| match text.starts_with("stable") || text.starts_with("latest") {
            true => KubernetesVersion::from_label(text).map(|version| version.bare()),
            false => Ok(text.trim_start_matches('v').to_owned()),
        };
        let version = version
            .and_then(|text| resolve(text).map_err(|error| faults.push(format!("kubernetesVersion: {error}"))).ok());
        let values = json!({
            "name": name,
            "namespace": namespace,
            "workers": overrides.workers.or(self.defaults.workers),
            "controlPlanes": overrides.control_planes.or(self.defaults.control_planes),
            "kubernetesVersion": version,
        });
        let (mut filled, mut filler) = (self.clone(), Filler { values, used: BTreeSet::new(), faults: Vec::new() });
        for (index, object) in filled.objects.iter_mut().enumerate() {
            let path = format!("objects[{index}]");
            filler.own_name(&format!("{path}.metadata.name"), object["metadata"]["name"].as_str().unwrap_or_default());
            filler.value(&path, object);
            filler.check(&path, check_object(object, namespace));
        }
        filler.check("objects", names::require(!self.objects.is_empty(), || "needs the cluster's object".into()));
        filler.check("kubeconfig", self.kubeconfig.check());
        for secret in [&mut filled.kubeconfig.secret, &mut filled.kubeconfig.token].into_iter().flatten() {
            secret.name = filler.own_name("kubeconfig", &secret.name);
        }
        faults.extend(filler.faults);
        let overridden = json!(overrides);
        let unused = overridden.as_object().into_iter().flatten().filter(|(field, _)| !filler.used.contains(*field));
        faults
            .extend(unused.map(|(field, _)| format!("spec.overrides.{field}: the template has no {OPENING}{field}}}")));
        filled
    }
}

impl KubeconfigSource {
    fn check(&self) -> Result<(), String> {
        match (&self.secret, &self.token, &self.server_field, &self.certificate_authority_field) {
            (Some(_), None, None, None) => Ok(()),
            (None, Some(_), Some(server), Some(authority)) => [server, authority].iter().try_for_each(|field| {
                names::require(field.starts_with('/'), || format!("{field:?} is not a pointer like /status/endpoint"))
            }),
            _ => Err("needs either secret, or all of token, serverField and certificateAuthorityField".into()),
        }
    }
}

fn check_object(object: &Value, namespace: &str) -> Result<(), String> {
    let (version, kind) = object["apiVersion"].as_str().zip(object["kind"].as_str()).unwrap_or_default();
    let is_typed = !kind.is_empty() && version.splitn(2, '/').all(|part| names::dns_name(part).is_ok());
    names::require(is_typed, || "needs a kind, and an apiVersion such as cluster.x-k8s.io/v1beta2".into())?;
    let given = &object["metadata"]["namespace"];
    names::require(given.is_null() || given == namespace, || {
        format!("is in the namespace {given}, and a template may make objects only in its own")
    })
}

struct Filler {
    values: Value,
    used: BTreeSet<String>,
    faults: Vec<String>,
}

impl Filler {
    fn check(&mut self, path: &str, result: Result<(), String>) {
        self.faults.extend(result.err().map(|fault| format!("spec.external.{path}: {fault}")));
    }

    /// A name that holds the cluster's own is no other cluster's, and no existing object's.
    fn own_name(&mut self, path: &str, name: &str) -> String {
        let is_own = name.contains(&format!("{OPENING}name}}"));
        self.check(path, names::require(is_own, || format!("the name {name:?} must hold {OPENING}name}}")));
        let filled = self.text(path, name);
        self.check(path, if is_own { names::dns_name(&filled) } else { Ok(()) });
        filled
    }

    fn value(&mut self, path: &str, value: &mut Value) {
        match value {
            Value::Array(items) => items.iter_mut().for_each(|item| self.value(path, item)),
            Value::Object(fields) => fields.values_mut().for_each(|field| self.value(path, field)),
            Value::String(text) => {
                let only = text.strip_prefix(OPENING).and_then(|rest| rest.strip_suffix('}'));
                // Alone, a count stays a number.
                *value = match only.filter(|field| !field.contains('}')) {
                    Some(field) => self.look_up(path, field),
                    None => self.text(path, text).into(),
                };
            }
            _ => {}
        }
    }

    fn text(&mut self, path: &str, text: &str) -> String {
        let mut parts = text.split(OPENING);
        let mut filled = parts.next().unwrap_or_default().to_owned();
        for part in parts {
            let Some((field, rest)) = part.split_once('}') else {
                self.check(path, Err(format!("{OPENING} is not closed")));
                continue;
            };
            let value = self.look_up(path, field);
            filled.extend([value.as_str().unwrap_or(&value.to_string()), rest]);
        }
        filled
    }

    fn look_up(&mut self, path: &str, field: &str) -> Value {
        let known = self.values.as_object().into_iter().flatten().map(|(known, _)| known.as_str());
        let found = match self.values.get(field) {
            None => Err(format!("{OPENING}{field}}} is unknown{}", suggestion(field, known).unwrap_or_default())),
            Some(Value::Null) => Err(format!("{OPENING}{field}}} needs spec.external.defaults.{field}")),
            Some(_) => Ok(()),
        };
        self.check(path, found);
        self.used.insert(field.to_owned());
        self.values[field].clone()
    }
}

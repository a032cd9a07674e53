//! One Kubernetes object of an add-on, and what its kind implies.

use std::collections::BTreeSet;
use std::fmt;

use careen_api::addon::Precious;
use careen_components::sha256;
use careen_kube::version_path;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// Names the add-on that owns an object. Nothing without it is ever pruned.
pub(crate) const OWNER_LABEL: &str = "careen.dev/addon";
pub(crate) const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";
pub(crate) const RBAC: &str = "rbac.authorization.k8s.io";
pub(crate) const ADMISSION: &str = "admissionregistration.k8s.io";
pub(crate) const SYSTEM_NAMESPACES: [&str; 4] = ["default", "kube-system", "kube-public", "kube-node-lease"];
const KEEP_ANNOTATIONS: [&str; 2] = ["careen.dev/resource-policy", "helm.sh/resource-policy"];

/// What makes an object the same one, in whichever version it is written.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ObjectId {
    pub group: String,
    pub kind: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub namespace: Option<String>,
    pub name: String,
}

impl fmt::Display for ObjectId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.namespace {
            Some(namespace) => write!(f, "{} {namespace}/{}", self.kind, self.name),
            None => write!(f, "{} {}", self.kind, self.name),
        }
    }
}

/// Objects are applied in this order and deleted in the opposite one. Those of one phase go in parallel.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Phase {
    Namespaces,
    Definitions,
    Configuration,
    /// The API server checks a binding against its role, which must exist.
    Bindings,
    Workloads,
    CustomResources,
    /// Last, so that a webhook whose pods are not running yet cannot block its own add-on.
    Interceptors,
    /// The API server checks these against their policies too.
    PolicyBindings,
}

impl ObjectId {
    pub(crate) fn new(group: &str, kind: &str, namespace: Option<&str>, name: &str) -> Self {
        Self { group: group.into(), kind: kind.into(), namespace: namespace.map(Into::into), name: name.into() }
    }

    pub(crate) fn group_kind(&self) -> (&str, &str) {
        (&self.group, &self.kind)
    }

    pub(crate) fn phase(&self) -> Phase {
        match self.group_kind() {
            ("", "Namespace") => Phase::Namespaces,
            ("apiextensions.k8s.io", _) => Phase::Definitions,
            (RBAC, "RoleBinding" | "ClusterRoleBinding") => Phase::Bindings,
            ("apps" | "batch" | "autoscaling", _) | ("", "Pod" | "ReplicationController") => Phase::Workloads,
            // Both may refer to, or be checked by, what the workloads serve.
            ("networking.k8s.io", "Ingress") => Phase::CustomResources,
            (ADMISSION, kind) if kind.ends_with("Binding") => Phase::PolicyBindings,
            (ADMISSION | "apiregistration.k8s.io", _) => Phase::Interceptors,
            ("" | "policy" | RBAC, _) => Phase::Configuration,
            (group, _) if group.strip_suffix(".k8s.io").is_some_and(is_built_in) => Phase::Configuration,
            _ => Phase::CustomResources,
        }
    }

    pub(crate) fn is_job(&self) -> bool {
        self.group_kind() == ("batch", "Job")
    }

    pub(crate) fn is_secret(&self) -> bool {
        self.group_kind() == ("", "Secret")
    }

    pub(crate) fn precious(&self) -> Option<Precious> {
        match self.group_kind() {
            ("apiextensions.k8s.io", _) => Some(Precious::Crds),
            ("", "Namespace") => Some(Precious::Namespaces),
            ("", "PersistentVolumeClaim" | "PersistentVolume") => Some(Precious::Volumes),
            _ => None,
        }
    }

    pub(crate) fn may_be_deleted(&self, also_prune: &BTreeSet<Precious>) -> bool {
        match self.precious() {
            Some(Precious::Namespaces) if SYSTEM_NAMESPACES.contains(&self.name.as_str()) => false,
            precious => precious.is_none_or(|precious| also_prune.contains(&precious)),
        }
    }
}

fn is_built_in(group: &str) -> bool {
    "certificates coordination discovery flowcontrol.apiserver networking node resource scheduling storage"
        .split(' ')
        .any(|known| known == group)
}

/// Where the API server keeps an object.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Address {
    #[serde(flatten)]
    pub id: ObjectId,
    pub version: String,
    pub resource: String,
}

impl Address {
    /// In version `v1`, for a kind whose plural only adds an s.
    pub(crate) fn of(id: ObjectId) -> Self {
        Self { version: "v1".into(), resource: format!("{}s", id.kind.to_lowercase()), id }
    }

    /// In Kubernetes' core group.
    pub(crate) fn core(kind: &str, namespace: Option<&str>, name: &str) -> Self {
        Self::of(ObjectId::new("", kind, namespace, name))
    }

    pub(crate) fn collection(&self) -> String {
        let mut path = version_path(&api_version(&self.id.group, &self.version));
        path.extend(self.id.namespace.iter().map(|namespace| format!("/namespaces/{}", escaped(namespace))));
        format!("{path}/{}", self.resource)
    }

    pub(crate) fn path(&self) -> String {
        format!("{}/{}", self.collection(), escaped(&self.id.name))
    }
}

pub(crate) fn api_version(group: &str, version: &str) -> String {
    if group.is_empty() { version.to_owned() } else { format!("{group}/{version}") }
}

pub(crate) fn split_api_version(text: &str) -> (&str, &str) {
    text.split_once('/').unwrap_or(("", text))
}

/// For a URL's path or query.
pub(crate) fn escaped(text: &str) -> String {
    const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~').remove(b':');
    utf8_percent_encode(text, RESERVED).to_string()
}

/// When a Helm hook runs, in Helm's own words.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Hook {
    pub events: Vec<String>,
    pub weight: i64,
    pub delete_policies: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Object {
    pub address: Address,
    /// With sorted keys, and the owner's label.
    pub body: Value,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hook: Option<Hook>,
    /// Of the body, to tell whether it changed.
    pub digest: String,
    /// The file and line, for messages.
    pub origin: String,
}

impl Object {
    pub(crate) fn new(address: Address, mut body: Value, hook: Option<Hook>, origin: String) -> Self {
        body.sort_all_objects();
        let digest = sha256(body.to_string().as_bytes())[..16].to_owned();
        Self { address, body, hook, digest, origin }
    }

    pub(crate) fn id(&self) -> &ObjectId {
        &self.address.id
    }
}

/// Reads JSON in which anything may be missing.
pub(crate) trait Fields {
    /// Empty unless this is a string.
    fn text(&self) -> &str;
    /// Empty unless this is a list.
    fn items(&self) -> &[Value];
    fn texts(&self) -> impl Iterator<Item = &str>;
    fn entries(&self) -> impl Iterator<Item = (&String, &Value)>;
    fn annotation(&self, key: &str) -> &str;
    fn owner(&self) -> Option<&str>;
    fn is_terminating(&self) -> bool;
    fn asks_to_be_kept(&self) -> bool;
}

impl Fields for Value {
    fn text(&self) -> &str {
        self.as_str().unwrap_or_default()
    }

    fn items(&self) -> &[Value] {
        self.as_array().map_or(&[], Vec::as_slice)
    }

    fn texts(&self) -> impl Iterator<Item = &str> {
        self.items().iter().filter_map(Value::as_str)
    }

    fn entries(&self) -> impl Iterator<Item = (&String, &Value)> {
        self.as_object().into_iter().flatten()
    }

    fn annotation(&self, key: &str) -> &str {
        self["metadata"]["annotations"][key].text()
    }

    fn owner(&self) -> Option<&str> {
        self["metadata"]["labels"][OWNER_LABEL].as_str()
    }

    fn is_terminating(&self) -> bool {
        self["metadata"]["deletionTimestamp"].is_string()
    }

    fn asks_to_be_kept(&self) -> bool {
        KEEP_ANNOTATIONS.iter().any(|key| self.annotation(key).trim().eq_ignore_ascii_case("keep"))
    }
}

/// Removes a field of the map at a JSON pointer, if both are there.
pub(crate) fn take(value: &mut Value, map: &str, key: &str) -> Option<Value> {
    value.pointer_mut(map)?.as_object_mut()?.shift_remove(key)
}

//! kubeadm's patches to static pods, the kubelet's configuration and the add-ons.

pub mod containerd;
mod directory;
pub(crate) mod operations;
mod strategic;

use std::fmt;

use derive_more::Display;
use json_patch::PatchOperation;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use strum::VariantArray;

pub use self::directory::{read_directory, to_files};
use crate::yaml::MAX_NESTING;

/// More than the API server stores of one object.
const MAX_OBJECT_MIB: usize = 4;

/// A change to one of the objects that careen generates.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Patch {
    pub target: Target,
    #[serde(default, rename = "type")]
    pub kind: PatchType,
    /// The patch itself, inline or as a string of YAML or JSON.
    pub patch: Value,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, VariantArray)]
#[serde(rename_all = "lowercase")]
pub enum Target {
    Etcd,
    #[serde(rename = "kube-apiserver")]
    KubeApiServer,
    #[serde(rename = "kube-controller-manager")]
    KubeControllerManager,
    #[serde(rename = "kube-scheduler")]
    KubeScheduler,
    KubeletConfiguration,
    CoreDnsDeployment,
    KubeProxyDaemonSet,
}

/// Its name in files.
impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

#[derive(Clone, Copy, Debug, Default, Display, PartialEq, Eq, Serialize, Deserialize, JsonSchema, VariantArray)]
#[display(rename_all = "lowercase")]
#[serde(rename_all = "lowercase")]
pub enum PatchType {
    #[default]
    Strategic,
    Merge,
    Json,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("patch {number} for {target} ({kind}) does not apply: {reason}")]
pub struct Error {
    /// Counts the target's own patches, from 1.
    number: usize,
    target: Target,
    kind: PatchType,
    reason: String,
}

/// Applies the target's patches in order. On failure the object is as it was.
pub fn apply(patches: &[Patch], target: Target, object: &mut Value) -> Result<(), Error> {
    let mut patched = object.clone();
    for (patch, number) in patches.iter().filter(|patch| patch.target == target).zip(1..) {
        patch.apply(&mut patched).map_err(|reason| Error { number, target, kind: patch.kind, reason })?;
    }
    *object = patched;
    Ok(())
}

impl Patch {
    /// What can be told about a patch without its object.
    pub(crate) fn check(&self) -> Result<(), String> {
        match self.kind {
            PatchType::Json => self.operations().map(drop),
            _ if self.patch.is_array() => Err(format!("a {} patch is a map; a list needs the type json", self.kind)),
            _ if !self.patch.is_object() => Err(format!("a {} patch is a map", self.kind)),
            PatchType::Strategic => strategic::merge(&mut Value::Null, &self.patch),
            PatchType::Merge => Ok(()),
        }
    }

    fn operations(&self) -> Result<json_patch::Patch, String> {
        json_patch::Patch::deserialize(&self.patch)
            .map_err(|error| format!("a json patch is a list of operations with op and path: {error}"))
    }

    fn apply(&self, object: &mut Value) -> Result<(), String> {
        self.check()?;
        match self.kind {
            PatchType::Strategic => strategic::merge(object, &self.patch)?,
            PatchType::Merge => json_patch::merge(object, &self.patch),
            PatchType::Json => apply_operations(object, &self.operations()?)?,
        }
        Ok(())
    }
}

/// One at a time, since each `copy` can double the object's size or depth.
fn apply_operations(object: &mut Value, operations: &[PatchOperation]) -> Result<(), String> {
    for (index, operation) in operations.iter().enumerate() {
        json_patch::patch(object, std::slice::from_ref(operation)).map_err(|mut error| {
            error.operation = index;
            error.to_string()
        })?;
        let (bytes, depth) = extent(object);
        if bytes > MAX_OBJECT_MIB << 20 || depth > MAX_NESTING {
            return Err(format!("the object grows past the limit of {MAX_OBJECT_MIB} MiB or {MAX_NESTING} levels"));
        }
    }
    Ok(())
}

/// About how many bytes a value takes as JSON, and how deep it is.
fn extent(value: &Value) -> (usize, usize) {
    let fields = value.as_object().into_iter().flatten().map(|(key, field)| (key.len(), field));
    let items = value.as_array().into_iter().flatten().map(|item| (0, item));
    fields.chain(items).fold((value.as_str().map_or(0, str::len) + 4, 0), |(bytes, depth), (key, child)| {
        let below = extent(child);
        (bytes + key + below.0, depth.max(below.1 + 1))
    })
}

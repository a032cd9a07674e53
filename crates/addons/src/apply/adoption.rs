//! Taking over from kubectl and Helm. While they still own a field, dropping it from the add-on would not remove it.

use careen_kube::FIELD_MANAGER;
use serde_json::{Value, json};

use crate::api::version_of;
use crate::object::Fields;

/// Those that applied whole manifests. What `kubectl edit`, `label` or `scale` set stays theirs.
const INSTALLERS: [&str; 4] = ["kubectl-client-side-apply", "kubectl", "kubectl-last-applied", "helm"];

/// The merge patch that makes their fields careen's, if they have any.
pub(super) fn taking_over_fields(live: &Value) -> Option<Value> {
    let is_on_object = |entry: &Value| entry["subresource"].is_null();
    let is_installer = |entry: &Value| is_on_object(entry) && INSTALLERS.contains(&entry["manager"].text());
    let is_ours =
        |entry: &Value| is_on_object(entry) && entry["manager"] == FIELD_MANAGER && entry["operation"] == "Apply";
    let entries = live["metadata"]["managedFields"].items();
    let mut ours = entries.iter().find(|entry| is_installer(entry))?.clone();
    let (taken, mut others): (Vec<_>, Vec<_>) =
        entries.iter().cloned().partition(|entry| is_installer(entry) || is_ours(entry));
    taken.iter().for_each(|entry| json_patch::merge(&mut ours["fieldsV1"], &entry["fieldsV1"]));
    (ours["manager"], ours["operation"]) = (FIELD_MANAGER.into(), "Apply".into());
    others.push(ours);
    Some(json!({"metadata": {"resourceVersion": version_of(live), "managedFields": others}}))
}

//! Small manifests.

use serde_json::{Value, json};

pub(crate) const RBAC: &str = "rbac.authorization.k8s.io/v1";

pub(crate) fn object(api_version: &str, kind: &str, name: &str, fields: Value) -> Value {
    with(json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}}), fields)
}

pub(crate) fn with(mut object: Value, changes: Value) -> Value {
    json_patch::merge(&mut object, &changes);
    object
}

pub(crate) fn config_map(name: &str, value: &str) -> Value {
    object("v1", "ConfigMap", name, json!({"data": {"key": value}}))
}

pub(crate) fn deployment(name: &str, image: &str) -> Value {
    let pod =
        json!({"metadata": {"labels": {"app": name}}, "spec": {"containers": [{"name": "main", "image": image}]}});
    object(
        "apps/v1",
        "Deployment",
        name,
        json!({"spec": {"selector": {"matchLabels": {"app": name}}, "template": pod}}),
    )
}

pub(crate) fn job(name: &str, image: &str) -> Value {
    let pod = json!({"spec": {"restartPolicy": "Never", "containers": [{"name": "main", "image": image}]}});
    object("batch/v1", "Job", name, json!({"spec": {"template": pod}}))
}

/// Of the kind `Thing`, in version `v1` of the group.
pub(crate) fn crd(group: &str) -> Value {
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let versions = json!([{"name": "v1", "served": true, "storage": true, "schema": schema}]);
    let spec = json!({"group": group, "scope": "Namespaced", "names": {"kind": "Thing", "plural": "things"}, "versions": versions});
    object("apiextensions.k8s.io/v1", "CustomResourceDefinition", &format!("things.{group}"), json!({"spec": spec}))
}

/// To the service account of the same name.
pub(crate) fn role_binding(name: &str, role_kind: &str, role: &str) -> Value {
    let role = json!({"apiGroup": "rbac.authorization.k8s.io", "kind": role_kind, "name": role});
    object(RBAC, "RoleBinding", name, json!({"roleRef": role, "subjects": [{"kind": "ServiceAccount", "name": name}]}))
}

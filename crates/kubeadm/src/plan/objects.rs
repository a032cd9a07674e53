//! Builders for the small objects that several phases create.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Map, Value, json};

pub(super) const SYSTEM: &str = "kube-system";
pub(super) const JOINING_GROUP: &str = "system:bootstrappers:kubeadm:default-node-token";

const RBAC_GROUP: &str = "rbac.authorization.k8s.io";
const RBAC: &str = "rbac.authorization.k8s.io/v1";

pub(super) fn config_map(namespace: &str, name: &str, data: Value) -> Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name, "namespace": namespace}, "data": data})
}

pub(super) fn secret(name: &str, kind: &str, data: &[(impl AsRef<str>, impl AsRef<[u8]>)]) -> Value {
    let data: Map<_, _> =
        data.iter().map(|(key, value)| (key.as_ref().into(), STANDARD.encode(value).into())).collect();
    let metadata = json!({"name": name, "namespace": SYSTEM});
    json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "type": kind, "data": data})
}

pub(super) fn service_account(name: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": name, "namespace": SYSTEM}})
}

pub(super) fn cluster_role(name: &str, rules: Value) -> Value {
    json!({"apiVersion": RBAC, "kind": "ClusterRole", "metadata": {"name": name}, "rules": rules})
}

pub(super) fn cluster_role_binding(name: &str, role: &str, subject: Value) -> Value {
    json!({
        "apiVersion": RBAC,
        "kind": "ClusterRoleBinding",
        "metadata": {"name": name},
        "roleRef": {"apiGroup": RBAC_GROUP, "kind": "ClusterRole", "name": role},
        "subjects": [subject],
    })
}

/// A ConfigMap or a Secret, with a Role and a RoleBinding that let `subjects` get it.
pub(super) fn readable_by(object: Value, role: &str, subjects: &[Value]) -> Vec<Value> {
    let resource = if object["kind"] == "Secret" { "secrets" } else { "configmaps" };
    let metadata = json!({"name": role, "namespace": object["metadata"]["namespace"]});
    let names = [&object["metadata"]["name"]];
    let rule = json!({"apiGroups": [""], "resources": [resource], "resourceNames": names, "verbs": ["get"]});
    let binding = json!({
        "apiVersion": RBAC,
        "kind": "RoleBinding",
        "metadata": metadata,
        "roleRef": {"apiGroup": RBAC_GROUP, "kind": "Role", "name": role},
        "subjects": subjects,
    });
    vec![object, json!({"apiVersion": RBAC, "kind": "Role", "metadata": metadata, "rules": [rule]}), binding]
}

pub(super) fn group(name: &str) -> Value {
    json!({"apiGroup": RBAC_GROUP, "kind": "Group", "name": name})
}

pub(super) fn user(name: &str) -> Value {
    json!({"apiGroup": RBAC_GROUP, "kind": "User", "name": name})
}

pub(super) fn service_account_subject(name: &str) -> Value {
    json!({"kind": "ServiceAccount", "name": name, "namespace": SYSTEM})
}

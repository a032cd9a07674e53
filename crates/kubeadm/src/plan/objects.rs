//! Builders for the small objects that several phases create.

use careen_kube::metadata;
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::{ConfigMap, ContainerPort, Secret, ServiceAccount};
use k8s_openapi::api::rbac::v1::{ClusterRole, ClusterRoleBinding, PolicyRule, Role, RoleBinding, RoleRef, Subject};
use serde_json::{Value, json};

pub(super) const SYSTEM: &str = "kube-system";
pub(super) const JOINING_GROUP: &str = "system:bootstrappers:kubeadm:default-node-token";

const RBAC_GROUP: &str = "rbac.authorization.k8s.io";

pub(super) fn config_map(namespace: &str, name: &str, data: &[(impl AsRef<str>, String)]) -> Value {
    let data = data.iter().map(|(key, text)| (key.as_ref().into(), text.clone())).collect();
    json!(ConfigMap { metadata: metadata(Some(namespace), name), data: Some(data), ..ConfigMap::default() })
}

pub(super) fn secret(name: &str, kind: &str, data: &[(impl AsRef<str>, impl AsRef<[u8]>)]) -> Value {
    let data = data.iter().map(|(key, value)| (key.as_ref().into(), ByteString(value.as_ref().into()))).collect();
    let metadata = metadata(Some(SYSTEM), name);
    json!(Secret { metadata, type_: Some(kind.into()), data: Some(data), ..Secret::default() })
}

pub(super) fn service_account(name: &str) -> Value {
    json!(ServiceAccount { metadata: metadata(Some(SYSTEM), name), ..ServiceAccount::default() })
}

/// It lets a subject get any object of one core resource.
pub(super) fn reader_role(name: &str, resource: &str) -> Value {
    json!(ClusterRole {
        metadata: metadata(None, name),
        rules: Some(vec![get(resource, None)]),
        aggregation_rule: None
    })
}

pub(super) fn cluster_role_binding(name: &str, role: &str, subject: Subject) -> Value {
    let role_ref = role_ref("ClusterRole", role);
    json!(ClusterRoleBinding { metadata: metadata(None, name), role_ref, subjects: Some(vec![subject]) })
}

/// A ConfigMap or a Secret, with a Role and a RoleBinding that let `subjects` get it.
pub(super) fn readable_by(object: Value, role: &str, subjects: &[Subject]) -> Vec<Value> {
    let resource = if object["kind"] == "Secret" { "secrets" } else { "configmaps" };
    let metadata = metadata(object["metadata"]["namespace"].as_str(), role);
    let rules = Some(vec![get(resource, object["metadata"]["name"].as_str())]);
    let (role_ref, subjects) = (role_ref("Role", role), Some(subjects.to_vec()));
    vec![object, json!(Role { metadata: metadata.clone(), rules }), json!(RoleBinding { metadata, role_ref, subjects })]
}

fn get(resource: &str, name: Option<&str>) -> PolicyRule {
    PolicyRule {
        api_groups: Some(vec![String::new()]),
        resources: Some(vec![resource.into()]),
        resource_names: name.map(|name| vec![name.into()]),
        verbs: vec!["get".into()],
        non_resource_urls: None,
    }
}

fn role_ref(kind: &str, name: &str) -> RoleRef {
    RoleRef { api_group: RBAC_GROUP.into(), kind: kind.into(), name: name.into() }
}

pub(super) fn group(name: &str) -> Subject {
    Subject { api_group: Some(RBAC_GROUP.into()), kind: "Group".into(), name: name.into(), namespace: None }
}

pub(super) fn user(name: &str) -> Subject {
    Subject { kind: "User".into(), ..group(name) }
}

pub(super) fn service_account_subject(name: &str) -> Subject {
    Subject { api_group: None, kind: "ServiceAccount".into(), name: name.into(), namespace: Some(SYSTEM.into()) }
}

pub(super) fn tcp_port(name: &str, number: u16) -> Value {
    let (name, protocol) = (Some(name.into()), Some("TCP".into()));
    json!(ContainerPort { name, container_port: number.into(), protocol, ..ContainerPort::default() })
}

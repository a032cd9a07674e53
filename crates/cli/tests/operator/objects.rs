//! A small add-on, and ways to change it.

use serde_json::{Value, json};

pub(crate) const RBAC: &str = "rbac.authorization.k8s.io/v1";

/// An account, a role, their binding and a Deployment, each called `app`. No controller runs it, so it stays `Progressing`.
pub(crate) struct App {
    pub(crate) name: &'static str,
    pub(crate) rules: Value,
    pub(crate) subjects: Value,
    pub(crate) pod: Value,
    pub(crate) more: Vec<Value>,
}

impl App {
    pub(crate) fn new(name: &'static str) -> Self {
        Self {
            name,
            rules: json!([rule("get", "pods")]),
            subjects: json!([{"kind": "ServiceAccount", "name": "app", "namespace": name}]),
            pod: json!({"serviceAccountName": "app", "containers": [{"name": "main", "image": "app:1"}]}),
            more: Vec::new(),
        }
    }

    /// In a namespace of its name.
    pub(crate) fn spec(&self) -> Value {
        let labels = json!({"app": "app"});
        let template = json!({"metadata": {"labels": labels}, "spec": self.pod});
        let objects = [
            json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "app"}}),
            json!({"apiVersion": RBAC, "kind": "Role", "metadata": {"name": "app"}, "rules": self.rules}),
            json!({
                "apiVersion": RBAC, "kind": "RoleBinding", "metadata": {"name": "app"},
                "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": "app"}, "subjects": self.subjects,
            }),
            json!({
                "apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "app"},
                "spec": {"selector": {"matchLabels": labels}, "template": template},
            }),
        ];
        inline(self.name, objects.into_iter().chain(self.more.iter().cloned()))
    }

    pub(crate) fn deployment(&self) -> String {
        format!("/apis/apps/v1/namespaces/{}/deployments/app", self.name)
    }

    pub(crate) fn role(&self) -> String {
        format!("/apis/{RBAC}/namespaces/{}/roles/app", self.name)
    }
}

pub(crate) fn inline(namespace: &str, objects: impl IntoIterator<Item = Value>) -> Value {
    json!({"namespace": namespace, "source": {"inline": careen_api::yaml::stream(objects)}})
}

pub(crate) fn rule(verb: &str, resource: &str) -> Value {
    let (resource, group) = resource.split_once('.').unwrap_or((resource, ""));
    json!({"apiGroups": [group], "resources": [resource], "verbs": verb.split(',').collect::<Vec<_>>()})
}

pub(crate) fn config_map(name: &str, value: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": {"key": value}})
}

pub(crate) fn config_map_path(namespace: &str, name: &str) -> String {
    format!("/api/v1/namespaces/{namespace}/configmaps/{name}")
}

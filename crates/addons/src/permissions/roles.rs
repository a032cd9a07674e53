//! Permissions as RBAC objects.

use std::collections::{BTreeMap, BTreeSet};

use careen_kube::metadata;
use k8s_openapi::api::rbac::v1::{ClusterRole, ClusterRoleBinding, PolicyRule, Role, RoleBinding, RoleRef, Subject};
use serde_json::{Value, json};

use super::Rule;
use crate::object::{Fields, RBAC};

/// A ClusterRole, a Role for each namespace, and their bindings to `subject`, all called `name`.
/// The namespaces must exist.
pub(crate) fn roles_and_bindings(rules: &BTreeSet<Rule>, name: &str, subject: &Subject) -> Vec<Value> {
    let mut objects = Vec::new();
    for (namespace, rules) in by_namespace(rules) {
        let (metadata, rules) = (metadata(namespace, name), Some(rules));
        let role = match namespace {
            Some(_) => json!(Role { metadata, rules }),
            None => json!(ClusterRole { metadata, rules, aggregation_rule: None }),
        };
        let binding = binding(namespace, role["kind"].text(), name, subject);
        objects.extend([role, binding]);
    }
    objects
}

pub(crate) fn service_account(namespace: &str, name: &str) -> Subject {
    Subject { kind: "ServiceAccount".into(), namespace: Some(namespace.into()), name: name.into(), api_group: None }
}

/// It has the name of its role.
pub(crate) fn binding(namespace: Option<&str>, role_kind: &str, name: &str, subject: &Subject) -> Value {
    let role_ref = RoleRef { api_group: RBAC.into(), kind: role_kind.into(), name: name.into() };
    let (metadata, subjects) = (metadata(namespace, name), Some(vec![subject.clone()]));
    match namespace {
        Some(_) => json!(RoleBinding { metadata, role_ref, subjects }),
        None => json!(ClusterRoleBinding { metadata, role_ref, subjects }),
    }
}

pub(crate) fn namespaces(rules: &BTreeSet<Rule>) -> BTreeSet<&str> {
    rules.iter().filter_map(|rule| rule.namespace.as_deref()).collect()
}

/// The `rules` of a role for each namespace, and of a cluster role for none.
pub(crate) fn by_namespace(rules: &BTreeSet<Rule>) -> BTreeMap<Option<&str>, Vec<PolicyRule>> {
    let groups = grouped(rules.iter().map(|rule| (rule.namespace.as_deref(), rule)));
    groups.into_iter().map(|(namespace, rules)| (namespace, merged(&rules))).collect()
}

pub(super) fn grouped<K: Ord, V: Ord>(pairs: impl IntoIterator<Item = (K, V)>) -> BTreeMap<K, BTreeSet<V>> {
    let mut groups: BTreeMap<K, BTreeSet<V>> = BTreeMap::new();
    for (key, value) in pairs {
        groups.entry(key).or_default().insert(value);
    }
    groups
}

/// Joins verbs, then names, then resources, each only where all else is equal, so that nothing more is allowed.
fn merged(rules: &BTreeSet<&Rule>) -> Vec<PolicyRule> {
    let owned = |texts: BTreeSet<&String>| texts.into_iter().cloned().collect();
    let on_resources = rules.iter().filter(|rule| rule.url.is_none());
    let verbs = grouped(on_resources.map(|rule| ((&rule.group, &rule.resource, &rule.name), &rule.verb)));
    let names = grouped(
        verbs.into_iter().map(|((group, resource, name), verbs)| ((group, resource, name.is_some(), verbs), name)),
    );
    let resources =
        grouped(names.into_iter().map(|((group, resource, _, verbs), names)| ((group, names, verbs), resource)));
    let on_resources = resources.into_iter().map(|((group, names, verbs), resources)| PolicyRule {
        api_groups: Some(vec![group.clone()]),
        resources: Some(owned(resources)),
        resource_names: names.into_iter().cloned().collect(),
        verbs: owned(verbs),
        non_resource_urls: None,
    });
    let urls = grouped(rules.iter().filter_map(|rule| Some((&rule.verb, rule.url.as_ref()?))));
    let on_urls = urls.into_iter().map(|(verb, urls)| PolicyRule {
        non_resource_urls: Some(owned(urls)),
        verbs: vec![verb.clone()],
        ..PolicyRule::default()
    });
    on_resources.chain(on_urls).collect()
}

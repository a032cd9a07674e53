//! The RBAC objects behind an approval.

use std::collections::BTreeSet;

use careen_api::addon::ObjectName;
use careen_core::{Context, Result};
use k8s_openapi::api::rbac::v1::Subject;
use serde_json::{Value, json};

use super::grant::narrowed;
use super::{ACCOUNT, NAMESPACE};
use crate::Rule;
use crate::api::{Api, version_of};
use crate::object::{Address, Fields, ObjectId, RBAC};
use crate::permissions::{by_namespace, namespaces, roles_and_bindings, service_account};

pub(super) fn operator() -> Subject {
    service_account(NAMESPACE, ACCOUNT)
}

fn role(kind: &str, namespace: Option<&str>, name: &str) -> Address {
    Address::of(ObjectId::new(RBAC, kind, namespace, name))
}

pub(super) fn address_of(object: &Value) -> Address {
    role(object["kind"].text(), object["metadata"]["namespace"].as_str(), object["metadata"]["name"].text())
}

/// Lets a user cut down its own roles. It cannot add to them, since RBAC lets nobody grant what they do not hold.
fn bookkeeping_rules(user: &str) -> BTreeSet<Rule> {
    let kinds =
        [("ClusterRole", &["get", "patch"][..]), ("Role", &["get", "patch", "delete"]), ("RoleBinding", &["delete"])];
    kinds
        .into_iter()
        .flat_map(|(kind, verbs)| verbs.iter().map(move |verb| Rule::on(&role(kind, None, user), verb)))
        .collect()
}

/// Lets it cut down, and not delete, its Role in each of the namespaces of `rules`.
fn local_bookkeeping_rules(user: &str, rules: &BTreeSet<Rule>) -> BTreeSet<Rule> {
    let on_role = |namespace| ["get", "patch"].map(|verb| Rule::on(&role("Role", Some(namespace), user), verb));
    namespaces(rules).into_iter().flat_map(on_role).collect()
}

fn has_cluster_rules(rules: &BTreeSet<Rule>) -> bool {
    rules.iter().any(|rule| rule.namespace.is_none())
}

fn impersonation(kind: &str, namespace: Option<&str>, name: &str) -> BTreeSet<Rule> {
    [Rule::on(&Address::core(kind, namespace, name), "impersonate")].into()
}

/// Gives `user` exactly `rules`, and lets the operator act as that user.
///
/// The API server goes through every ClusterRoleBinding for each request of anyone's. So a user gets none if it has no
/// earlier one to replace, and works in only one namespace beside its record's.
pub(super) fn for_user(user: &str, rules: &BTreeSet<Rule>, is_first: bool) -> Vec<Value> {
    let subject = Subject { api_group: Some(RBAC.into()), kind: "User".into(), name: user.into(), namespace: None };
    let is_local = is_first && !has_cluster_rules(rules) && namespaces(rules).len() <= 2;
    let bookkeeping = if is_local { local_bookkeeping_rules(user, rules) } else { bookkeeping_rules(user) };
    let own = roles_and_bindings(&(rules | &bookkeeping), user, &subject);
    [own, roles_and_bindings(&impersonation("User", None, user), &format!("{user}:impersonate"), &operator())].concat()
}

/// Lets the operator act as an account.
pub(super) fn for_account(account: &ObjectName) -> Vec<Value> {
    let rule = impersonation("ServiceAccount", Some(&account.namespace), &account.name);
    roles_and_bindings(&rule, &format!("careen:impersonate:{}", account.name), &operator())
}

/// All that someone must hold to write `objects`.
pub(super) fn needed_to_write(objects: &[Value]) -> BTreeSet<Rule> {
    let mut rules = BTreeSet::new();
    for object in objects {
        let address = address_of(object);
        rules.extend(["create", "patch"].map(|verb| Rule::on(&address, verb)));
        rules.extend(Rule::of_role(object, address.id.namespace.as_deref()));
    }
    rules
}

pub(super) async fn delete_in(api: &Api, namespace: &str, user: &str) -> Result<()> {
    for address in ["RoleBinding", "Role"].map(|kind| role(kind, Some(namespace), user)) {
        api.delete(&address, None).await.with_context(|| format!("could not delete {}", address.id))?;
    }
    Ok(())
}

/// As `user`, takes from its roles what is not `needed`. It starts from the roles as they are, so an approval that is
/// being written loses nothing that is needed.
pub(super) async fn shrink(api: &Api, user: &str, granted: &BTreeSet<Rule>, needed: &BTreeSet<Rule>) -> Result<()> {
    let needed = &(needed | &bookkeeping_rules(user)) | &local_bookkeeping_rules(user, granted);
    for namespace in namespaces(granted).into_iter().map(Some).chain(has_cluster_rules(granted).then_some(None)) {
        let address = role(if namespace.is_some() { "Role" } else { "ClusterRole" }, namespace, user);
        let Some(live) = api.get(&address).await? else { continue };
        let held = BTreeSet::from_iter(Rule::of_role(&live, namespace));
        let kept = narrowed(&held, &needed);
        match (by_namespace(&kept).pop_first(), namespace) {
            _ if kept == held => {}
            (None, Some(namespace)) => delete_in(api, namespace, user).await?,
            (rules, _) => {
                let rules = rules.unwrap_or_default().1;
                let patch = json!({"metadata": {"resourceVersion": version_of(&live)}, "rules": rules});
                api.merge(&address, &patch).await.with_context(|| format!("could not cut down {}", address.id))?;
            }
        }
    }
    Ok(())
}

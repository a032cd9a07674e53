//! Lays the implied values under the user's documents, and remembers which were used.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::{ClusterFile, Resolved, UserDocuments, implied};
use crate::check::Kind;
use crate::kubeadm::read::is_arg_list;
use crate::patches::Patch;

/// A value, or a whole subtree, that careen put in.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Implied {
    pub(super) kind: Kind,
    /// Keys and indices.
    pub(super) path: Vec<String>,
    pub(super) by: &'static str,
    pub(super) reason: &'static str,
}

/// The user's document without the flags that are there only to unset an implied one.
pub(super) fn stated(file: &ClusterFile, kind: Kind) -> Value {
    let mut document = Some(file.documents.get(kind).clone()).filter(Value::is_object).unwrap_or_else(|| json!({}));
    remove_unset_args(&mut document);
    document
}

fn remove_unset_args(value: &mut Value) {
    for (key, field) in value.as_object_mut().into_iter().flatten() {
        match field {
            Value::Array(args) if is_arg_list(key) => args.retain(|arg| arg.get("value") != Some(&Value::Null)),
            _ => remove_unset_args(field),
        }
    }
}

pub(super) fn documents(file: &ClusterFile, resolved: &Resolved, used: &mut Vec<Implied>) -> BTreeMap<Kind, Value> {
    if let Some(reason) = file.spec.provider.reason_to_attest() {
        let path = vec!["spec".into(), "join".into()];
        used.push(Implied { kind: Kind::Cluster, path, by: file.spec.provider.field(), reason });
    }
    let mut documents = BTreeMap::from(UserDocuments::KINDS.map(|kind| (kind, stated(file, kind))));
    for (kind, path, value, cause, reason) in implied::values(file, resolved) {
        let steps: Vec<&str> = path.split('/').collect();
        if let Some(by) = cause
            && !value.is_null()
            && !names_flag(file.documents.get(kind), &steps)
            && let Some(path) = documents.get_mut(&kind).and_then(|document| insert(document, &steps, value))
        {
            used.push(Implied { kind, path, by, reason });
        }
    }
    documents
}

/// Whether the path is that of a flag which the document sets or unsets.
fn names_flag(document: &Value, steps: &[&str]) -> bool {
    match steps {
        [list, name] if is_arg_list(list) => {
            document[list].as_array().is_some_and(|args| args.iter().any(|arg| arg["name"] == *name))
        }
        [key, rest @ ..] => names_flag(&document[key], rest),
        [] => false,
    }
}

/// Gives the path at which the value went in. `None` if a value, or a null on the way, was there first.
fn insert(document: &mut Value, steps: &[&str], value: Value) -> Option<Vec<String>> {
    let (key, rest) = steps.split_first()?;
    let fields = document.as_object_mut()?;
    let mut path = match rest {
        [] if fields.get(*key).is_some_and(|given| given != "") => return None,
        [] => {
            fields.insert((*key).to_owned(), value);
            Vec::new()
        }
        [last] if *last == "-" || is_arg_list(key) => {
            let items = fields.entry(*key).or_insert_with(|| json!([])).as_array_mut()?;
            let item = if *last == "-" { value } else { json!({"name": last, "value": value}) };
            if items.iter().any(|other| *other == item || (item["name"].is_string() && other["name"] == item["name"])) {
                return None;
            }
            items.push(item);
            vec![(items.len() - 1).to_string()]
        }
        _ => insert(fields.entry(*key).or_insert_with(|| json!({})), rest, value)?,
    };
    path.insert(0, (*key).to_owned());
    Some(path)
}

pub(super) fn patches(file: &ClusterFile, used: &mut Vec<Implied>) -> Vec<Patch> {
    let mut patches = Vec::new();
    for (patch, reason) in file.spec.provider.implied_patches(file) {
        if !file.spec.patches.contains(&patch) {
            let path = vec!["spec".into(), "patches".into(), patches.len().to_string()];
            used.push(Implied { kind: Kind::Cluster, path, by: file.spec.provider.field(), reason });
            patches.push(patch);
        }
    }
    patches.extend(file.spec.patches.iter().cloned());
    patches
}

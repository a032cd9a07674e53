//! What a chart reads with `lookup`. Each is a request as the applying user, and one of the add-on's permissions.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use careen_components::sha256;
use careen_core::{Context, Result};
use serde_json::Value;

use crate::Rule;
use crate::api::{Api, unless};
use crate::object::{Fields, Object, take};
use crate::store;

/// What changes by itself, and is no reason to generate a chart's passwords anew.
const RESTLESS: [(&str, &str); 5] = [
    ("/metadata", "generation"),
    ("/metadata", "managedFields"),
    ("/metadata", "resourceVersion"),
    ("/status", "conditions"),
    ("/status", "images"),
];

/// The answers for one add-on, by path. A path is asked once, so that every run of Helm sees the same.
#[derive(Clone, Default)]
pub(crate) struct Lookups(Arc<Mutex<BTreeMap<String, Result<Option<Value>>>>>);

impl Lookups {
    fn answers(&self) -> MutexGuard<'_, BTreeMap<String, Result<Option<Value>>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Without a cluster, nothing exists. Nor does what could not be read, until [`Self::require_answers`] says so.
    pub(crate) async fn ask(&self, api: Option<&Api>, path: &str) -> Option<Value> {
        let rule = rule_for(path)?;
        if let Some(known) = self.answers().get(path) {
            return known.clone().ok().flatten();
        }
        let answer = match api {
            Some(api) => unless(404, api.read(path, "application/json").await),
            None => Ok(None),
        };
        let answer = answer.with_context(|| format!("the chart must be able to {rule}"));
        self.answers().insert(path.to_owned(), answer.clone());
        answer.ok().flatten()
    }

    /// An empty answer in place of a refusal would have a chart make a new password.
    pub(crate) fn require_answers(&self) -> Result<()> {
        self.answers().values().find_map(|answer| answer.clone().err()).map_or(Ok(()), Err)
    }

    pub(crate) fn paths(&self) -> BTreeSet<String> {
        self.answers().keys().cloned().collect()
    }

    /// Of what was found that is not the add-on's own. `None` if that is nothing.
    pub(crate) fn digest(&self, addon: &str, objects: &[Object]) -> Option<String> {
        let own = BTreeSet::from_iter(objects.iter().map(|object| object.address.path()));
        let mut found = Vec::new();
        for (_, answer) in self.answers().iter().filter(|(path, _)| !own.contains(*path)) {
            let Ok(Some(answer)) = answer else { continue };
            found.extend(answer["items"].as_array().cloned().unwrap_or_else(|| vec![answer.clone()]));
        }
        found.retain(|object| object.owner() != Some(addon) && object["metadata"]["namespace"] != store::NAMESPACE);
        for (object, (parent, field)) in (0..found.len()).flat_map(|at| RESTLESS.map(|field| (at, field))) {
            take(&mut found[object], parent, field);
        }
        (!found.is_empty()).then(|| sha256(Value::from(found).to_string().as_bytes()))
    }
}

/// What RBAC checks for a read of this path. `None` if it is neither an object's nor a list's.
pub(crate) fn rule_for(path: &str) -> Option<Rule> {
    let parts = Vec::from_iter(path.strip_prefix('/')?.split('/'));
    if parts.iter().any(|part| ["", ".", ".."].contains(part) || part.contains(['%', '?', '#'])) {
        return None;
    }
    let (group, rest) = match &parts[..] {
        ["api", _, rest @ ..] => ("", rest),
        ["apis", group, _, rest @ ..] => (*group, rest),
        _ => return None,
    };
    let (namespace, resource, name) = match rest {
        ["namespaces", namespace, resource] => (Some(namespace), resource, None),
        ["namespaces", namespace, resource, name] => (Some(namespace), resource, Some(name)),
        [resource] => (None, resource, None),
        [resource, name] => (None, resource, Some(name)),
        _ => return None,
    };
    Some(Rule {
        namespace: namespace.map(|it| (*it).into()),
        group: group.into(),
        resource: (*resource).into(),
        name: name.map(|it| (*it).into()),
        url: None,
        verb: if name.is_some() { "get" } else { "list" }.into(),
    })
}

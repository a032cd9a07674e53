//! What a chart reads with `lookup`. Each is a request as the applying user, and one of the add-on's permissions.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use careen_components::sha256;
use careen_core::{Context, Result};
use serde_json::Value;

use crate::api::{Api, unless};
use crate::object::{Fields, Object, take};
use crate::permissions::rule_for;
use crate::store;

/// What changes by itself, and is no reason to generate a chart's passwords anew.
const VOLATILE: [(&str, &str); 5] = [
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
        for (object, (parent, field)) in (0..found.len()).flat_map(|at| VOLATILE.map(|field| (at, field))) {
            take(&mut found[object], parent, field);
        }
        (!found.is_empty()).then(|| sha256(Value::from(found).to_string().as_bytes()))
    }
}

//! How an object would change, with the values of Secrets hidden.

use careen_api::yaml;
use serde_json::Value;
use similar::TextDiff;

use crate::object::{Fields, LAST_APPLIED, take};

const BOOKKEEPING: [&str; 5] = ["creationTimestamp", "generation", "managedFields", "resourceVersion", "uid"];
/// Past this, a diff is longer than it need be, but still right.
const PATIENCE: std::time::Duration = std::time::Duration::from_secs(1);

fn essence(object: &Value) -> Value {
    let mut object = object.clone();
    take(&mut object, "", "status");
    BOOKKEEPING.iter().for_each(|field| drop(take(&mut object, "/metadata", field)));
    // For a Secret this holds the values.
    take(&mut object, "/metadata/annotations", LAST_APPLIED);
    if object["metadata"]["annotations"].entries().next().is_none() {
        take(&mut object, "/metadata", "annotations");
    }
    object
}

pub(super) fn is_same(live: &Value, result: &Value) -> bool {
    essence(live) == essence(result)
}

/// `before` is null for a new object.
pub(super) fn unified(before: &Value, after: &Value) -> String {
    let (mut before, mut after) = (essence(before), essence(after));
    if after["kind"] == "Secret" {
        hide_values(&mut before, &mut after);
    }
    let [before, after] =
        [before, after].map(|object| if object.is_null() { String::new() } else { yaml::stream([object]) });
    let diff = TextDiff::configure().timeout(PATIENCE).diff_lines(&before, &after);
    diff.unified_diff().context_radius(2).to_string()
}

fn hide_values(before: &mut Value, after: &mut Value) {
    fn values(secret: &mut Value) -> impl Iterator<Item = (&String, &mut Value)> {
        secret.get_mut("data").and_then(Value::as_object_mut).into_iter().flatten()
    }
    for (key, value) in values(after) {
        let is_changed = before["data"].get(key).is_some_and(|old| old != value);
        *value = if is_changed { "(hidden, changed)" } else { "(hidden)" }.into();
    }
    values(before).for_each(|(_, value)| *value = "(hidden)".into());
    // Other tools leave copies of the whole object in annotations too.
    for secret in [before, after] {
        let annotations =
            secret.pointer_mut("/metadata/annotations").and_then(Value::as_object_mut).into_iter().flatten();
        annotations
            .filter(|(_, value)| value.text().starts_with('{'))
            .for_each(|(_, value)| *value = "(hidden)".into());
    }
}

/// What an apply would leave, for when the server cannot be asked. What the server has filled in stays.
pub(super) fn estimate(live: &Value, wanted: &Value) -> Value {
    match (live, wanted) {
        (Value::Object(fields), Value::Object(changes)) => {
            let mut fields = fields.clone();
            fields.extend(changes.iter().map(|(key, value)| (key.clone(), estimate(&live[key], value))));
            fields.into()
        }
        (Value::Array(_), Value::Array(items)) => {
            items.iter().enumerate().map(|(index, item)| estimate(&live[index], item)).collect()
        }
        _ => wanted.clone(),
    }
}

/// A dry run leaves the fields that kubectl set and the add-on does not, which adoption removes.
pub(super) fn after_adoption(result: &Value, wanted: &Value) -> Value {
    let last: Value = serde_json::from_str(result.annotation(LAST_APPLIED)).unwrap_or_default();
    let mut result = result.clone();
    drop_unwanted(&mut result, &last, wanted);
    result
}

fn drop_unwanted(result: &mut Value, last: &Value, wanted: &Value) {
    match result {
        Value::Object(fields) => fields.retain(|key, value| {
            if last[key].is_object() || wanted.get(key).is_some() {
                drop_unwanted(value, &last[key], &wanted[key]);
                return wanted.get(key).is_some() || value.entries().next().is_some();
            }
            last[key].is_null()
        }),
        Value::Array(items) => items.retain_mut(|item| {
            let namesake = |list| {
                Value::items(list).iter().find(|other| item["name"].is_string() && other["name"] == item["name"])
            };
            match (namesake(last), namesake(wanted)) {
                (Some(_), None) => return false,
                (Some(last), Some(wanted)) => drop_unwanted(item, last, wanted),
                (None, _) => {}
            }
            true
        }),
        _ => {}
    }
}

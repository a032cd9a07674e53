//! The conditions and events of a controller's resources. `object` is the resource with its status as last written.

use std::fmt::Display;

use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};

const LONGEST_MESSAGE: usize = 1000;

pub fn now() -> String {
    format!("{:.0}", Timestamp::now())
}

pub fn shortened(message: impl Display) -> String {
    let mut message = message.to_string();
    message.truncate(message.floor_char_boundary(LONGEST_MESSAGE));
    message
}

/// Null if it has none of this type.
pub fn condition_of<'a>(object: &'a Value, kind: &str) -> &'a Value {
    let mut conditions = object["status"]["conditions"].as_array().into_iter().flatten();
    conditions.find(|condition| condition["type"] == kind).unwrap_or(&Value::Null)
}

/// Whether its controller has seen this version of the resource.
pub fn is_observed(object: &Value) -> bool {
    object["status"]["observedGeneration"].as_i64() == Some(object["metadata"]["generation"].as_i64().unwrap_or(0))
}

/// It keeps its time for as long as its status stays the same. `None` is `Unknown`.
pub fn condition(object: &Value, kind: &str, holds: Option<bool>, reason: &str, message: &str) -> Value {
    let (status, old) =
        (holds.map_or("Unknown", |holds| if holds { "True" } else { "False" }), condition_of(object, kind));
    let since = if old["status"] == status { old["lastTransitionTime"].clone() } else { now().into() };
    json!({
        "type": kind, "status": status, "reason": reason, "message": message,
        "lastTransitionTime": since, "observedGeneration": object["metadata"]["generation"],
    })
}

pub fn event(object: &Value, component: &str, is_warning: bool, reason: &str, message: &str) -> Value {
    let metadata = &object["metadata"];
    json!({
        "metadata": {"generateName": format!("{}.", metadata["name"].as_str().unwrap_or_default())},
        "involvedObject": {
            "apiVersion": object["apiVersion"], "kind": object["kind"],
            "namespace": metadata["namespace"], "name": metadata["name"], "uid": metadata["uid"],
        },
        "type": if is_warning { "Warning" } else { "Normal" },
        "reason": reason, "message": message, "source": {"component": component},
        "firstTimestamp": now(), "lastTimestamp": now(), "count": 1,
    })
}

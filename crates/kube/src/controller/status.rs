//! The conditions and events of a controller's resources. `object` is the resource with its status as last written.

use std::fmt::Display;

use k8s_openapi::api::core::v1::{Event, EventSource, ObjectReference};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, ObjectMeta, Time};
use k8s_openapi::jiff::Timestamp;
use serde::Deserialize;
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
    let since = Time::deserialize(&old["lastTransitionTime"]).ok().filter(|_| old["status"] == status);
    json!(Condition {
        type_: kind.into(),
        status: status.into(),
        reason: reason.into(),
        message: message.into(),
        last_transition_time: since.unwrap_or_else(|| Time(Timestamp::now())),
        observed_generation: object["metadata"]["generation"].as_i64(),
    })
}

pub fn event(object: &Value, component: &str, is_warning: bool, reason: &str, message: &str) -> Event {
    let [api_version, kind, namespace, name, uid] =
        ["/apiVersion", "/kind", "/metadata/namespace", "/metadata/name", "/metadata/uid"]
            .map(|field| Some(object.pointer(field)?.as_str()?.to_owned()));
    let about = ObjectReference { api_version, kind, namespace, name, uid, ..ObjectReference::default() };
    event_about(about, component, is_warning, reason, message)
}

pub fn event_about(about: ObjectReference, component: &str, is_warning: bool, reason: &str, message: &str) -> Event {
    let now = Some(Time(Timestamp::now()));
    Event {
        metadata: ObjectMeta {
            generate_name: about.name.as_ref().map(|name| format!("{name}.")),
            ..Default::default()
        },
        involved_object: about,
        type_: Some(if is_warning { "Warning" } else { "Normal" }.into()),
        reason: Some(reason.into()),
        message: Some(message.into()),
        source: Some(EventSource { component: Some(component.into()), host: None }),
        first_timestamp: now.clone(),
        last_timestamp: now,
        count: Some(1),
        ..Event::default()
    }
}

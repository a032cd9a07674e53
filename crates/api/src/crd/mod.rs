//! What careen's CRDs have in common.

use schemars::{JsonSchema, schema_for};
use serde_json::{Map, Value, json};

use crate::yaml;

const KEPT: [&str; 10] = [
    "description",
    "enum",
    "required",
    "pattern",
    "minimum",
    "maximum",
    "minLength",
    "maxLength",
    "minItems",
    "maxItems",
];
/// No more digits than a Go duration can hold.
const DURATION: &str = "^([1-9][0-9]{0,4}[hms])([0-9]{1,5}[ms]){0,2}$";

/// `text` is `parts.yaml`, and then a file that uses its anchors.
pub(crate) fn read(text: &str) -> Result<Vec<Value>, yaml::Error> {
    Ok(yaml::from_str::<Value>(text)?["definitions"].as_array().cloned().unwrap_or_default())
}

pub(crate) fn schema_of<T: JsonSchema>() -> Value {
    let root = schema_for!(T).to_value();
    structural(&root, &root)
}

/// Kubernetes takes no references, no choice between types and no closed maps.
fn structural(root: &Value, schema: &Value) -> Value {
    let referred = schema["$ref"].as_str().and_then(|to| root.pointer(to.strip_prefix('#')?));
    let kind = schema["type"].as_str().or(schema["type"][0].as_str());
    let mut result = match (referred.or(schema["anyOf"].get(0)), kind) {
        (Some(inner), _) => structural(root, inner),
        (None, None) => json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true}),
        (None, Some(kind)) => json!({"type": kind}),
    };
    for key in KEPT.into_iter().filter(|key| !schema[key].is_null()) {
        result[key] = schema[key].clone();
    }
    if schema["format"] == "go-duration" {
        result["pattern"] = DURATION.into();
    }
    if let Some(items) = schema.get("items") {
        result["items"] = structural(root, items);
    }
    if let Some(fields) = schema["properties"].as_object() {
        result["properties"] =
            fields.iter().map(|(name, field)| (name.clone(), structural(root, field))).collect::<Map<_, _>>().into();
    }
    result
}

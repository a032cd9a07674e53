//! The CRDs of `Addon`, `AddonApproval` and `AddonSet`. An add-on's spec has the same schema as in a file.

use schemars::schema_for;
use serde_json::{Map, Value, json};

use super::AddonSpec;
use crate::yaml;

const SOURCES: [&str; 7] = ["url", "git", "oci", "helmRepository", "configMap", "secret", "inline"];

pub fn resource_definitions() -> Result<Vec<Value>, yaml::Error> {
    let root = schema_for!(AddonSpec).to_value();
    let mut spec = structural(&root, &root);
    let present = SOURCES.map(|field| format!("has(self.{field})")).join(", ");
    spec["properties"]["source"]["x-kubernetes-validations"] = json!([{
        "rule": format!("!has(self.path) && [{present}].exists_one(is, is)"),
        "message": format!("needs exactly one of {}; path is for files only", SOURCES.join(", ")),
    }]);
    let mut in_set = spec.clone();
    if let Some(fields) = in_set["properties"].as_object_mut() {
        fields.retain(|name, _| !["serviceAccount", "autoApprove"].contains(&name.as_str()));
    }
    let template: Value = yaml::from_str(include_str!("resources.yaml"))?;
    let mut definitions = template["definitions"].as_array().cloned().unwrap_or_default();
    let places = [(0, "", spec), (2, "/properties/addons/items/properties/spec", in_set)];
    for (index, below, schema) in places {
        let pointer = format!("/spec/versions/0/schema/openAPIV3Schema/properties/spec{below}");
        if let Some(place) = definitions.get_mut(index).and_then(|definition| definition.pointer_mut(&pointer)) {
            *place = schema;
        }
    }
    Ok(definitions)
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
    for key in ["description", "enum", "required"].into_iter().filter(|key| !schema[key].is_null()) {
        result[key] = schema[key].clone();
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

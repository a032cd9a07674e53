//! The CRDs of `Addon`, `AddonApproval` and `AddonSet`. An add-on's spec has the same schema as in a file.

use serde_json::Value;

use super::AddonSpec;
use crate::{crd, yaml};

pub fn resource_definitions() -> Result<Vec<Value>, yaml::Error> {
    let mut spec = crd::schema_of::<AddonSpec>();
    spec["properties"]["source"]["x-kubernetes-validations"] = yaml::from_str(include_str!("source_rules.yaml"))?;
    let mut in_set = spec.clone();
    if let Some(fields) = in_set["properties"].as_object_mut() {
        fields.retain(|name, _| !["serviceAccount", "autoApprove"].contains(&name.as_str()));
    }
    let mut definitions = crd::read(concat!(include_str!("../crd/parts.yaml"), include_str!("resources.yaml")))?;
    let places = [(0, "", spec), (2, "/properties/addons/items/properties/spec", in_set)];
    for (index, below, schema) in places {
        let pointer = format!("/spec/versions/0/schema/openAPIV3Schema/properties/spec{below}");
        if let Some(place) = definitions.get_mut(index).and_then(|definition| definition.pointer_mut(&pointer)) {
            *place = schema;
        }
    }
    Ok(definitions)
}

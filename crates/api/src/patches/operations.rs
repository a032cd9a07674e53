//! JSON patches (RFC 6902) that were written for a file of kind's, which has fields that careen's lacks.

use json_patch::PatchOperation::{Add, Remove, Replace};
use json_patch::{AddOperation, Patch};
use serde_json::{Value, json};

use crate::yaml;

pub(crate) fn parse(text: &str) -> Result<Patch, String> {
    let first = yaml::documents(text).map_err(|error| error.to_string())?.into_iter().next();
    serde_json::from_value(first.unwrap_or(json!([]))).map_err(|error| format!("not a JSON patch: {error}"))
}

/// What is absent can be replaced or removed, and a value brings the maps and the list that it is in.
pub(crate) fn apply(document: &mut Value, patch: Patch) -> Result<(), String> {
    for operation in patch.0 {
        let path = operation.path().to_string();
        let operation = match operation {
            Remove(_) if document.pointer(&path).is_none() => continue,
            Replace(it) if document.pointer(&path).is_none() => Add(AddOperation { path: it.path, value: it.value }),
            other => other,
        };
        if let Add(AddOperation { path, .. }) = &operation {
            let steps: Vec<String> = path.tokens().map(|token| token.decoded().into_owned()).collect();
            make_parents(document, &steps);
        }
        json_patch::patch(document, &[operation]).map_err(|error| format!("{path}: {}", error.kind))?;
    }
    Ok(())
}

fn make_parents(document: &mut Value, steps: &[String]) {
    if let (Value::Object(fields), [key, next, ..]) = (document, steps) {
        let empty = if next == "-" || next == "0" { json!([]) } else { json!({}) };
        make_parents(fields.entry(key).or_insert(empty), &steps[1..]);
    }
}

//! Objects written as YAML, with a `$name` wherever a value is filled in.

use careen_api::yaml;
use careen_core::{Context, Result};
use k8s_openapi::api::core::v1::EnvVar;
use serde::de::DeserializeOwned;
use serde_json::Value;

/// Reads the file beside the caller's as any type, with each `$name` in it replaced. Values stay data, whatever they hold.
#[macro_export]
macro_rules! manifest {
    ($file:literal $(, $name:ident = $value:expr)* $(,)?) => {
        $crate::manifest::fill(include_str!($file), &[$((stringify!($name), serde_json::to_value(&$value)?)),*])
    };
}

pub fn fill<T: DeserializeOwned>(text: &str, values: &[(&str, Value)]) -> Result<T> {
    let mut document = yaml::from_str(text)?;
    replace(&mut document, values)?;
    Ok(serde_json::from_value(document)?)
}

/// For a container's command or variables, where the kubelet would expand `$(NAME)` and turn `$$` into `$`.
pub fn literal(text: &str) -> String {
    text.replace('$', "$$")
}

pub fn variable(name: &str, value: &str) -> EnvVar {
    EnvVar { name: name.into(), value: Some(literal(value)), value_from: None }
}

fn replace(node: &mut Value, values: &[(&str, Value)]) -> Result<()> {
    match node {
        Value::Array(items) => items.iter_mut().try_for_each(|item| replace(item, values)),
        Value::Object(fields) => fields.values_mut().try_for_each(|field| replace(field, values)),
        Value::String(text) if text.starts_with('$') => {
            let found = values.iter().find(|(name, _)| *name == &text[1..]);
            *node = found.with_context(|| format!("a manifest has no value for {text}"))?.1.clone();
            Ok(())
        }
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_value_is_never_read_as_yaml_or_as_a_name() {
        let values = [("a", json!(["$b", "x: y\n"])), ("b", json!(1))];
        let filled: Value = fill("{list: $a, more: [$b, cost $b]}", &values).unwrap();
        assert_eq!(filled, json!({"list": ["$b", "x: y\n"], "more": [1, "cost $b"]}));
        assert!(fill::<Value>("a: $c", &values).unwrap_err().to_string().contains("$c"));
    }
}

//! Lists in a pod's spec that repeat a key. kubectl and Helm take them, and a server-side apply does not.

use itertools::Itertools;
use serde_json::Value;

use crate::object::Fields;

const POD_SPECS: [&str; 4] = ["/spec", "/template/spec", "/spec/template/spec", "/spec/jobTemplate/spec/template/spec"];

/// The pods run as they would have with the repeats.
pub(super) fn merge(object: &mut Value) {
    for pointer in POD_SPECS {
        let Some(pod) = object.pointer_mut(pointer).filter(|spec| spec["containers"].is_array()) else { continue };
        with_list(pod, "imagePullSecrets", drop_copies);
        with_list(pod, "hostAliases", merge_aliases);
        for list in ["containers", "initContainers"] {
            for container in pod.get_mut(list).and_then(Value::as_array_mut).into_iter().flatten() {
                with_list(container, "env", keep_last_values);
                with_list(container, "ports", drop_copies);
            }
        }
    }
}

fn with_list(holder: &mut Value, field: &str, change: fn(&mut Vec<Value>)) {
    holder.get_mut(field).and_then(Value::as_array_mut).map(change);
}

fn drop_copies(items: &mut Vec<Value>) {
    *items = items.iter().unique().cloned().collect();
}

fn merge_aliases(aliases: &mut Vec<Value>) {
    for alias in std::mem::take(aliases) {
        match aliases.iter_mut().find(|earlier| earlier.is_object() && earlier["ip"] == alias["ip"]) {
            Some(earlier) => {
                earlier["hostnames"] = [earlier["hostnames"].items(), alias["hostnames"].items()].concat().into()
            }
            None => aliases.push(alias),
        }
    }
}

/// A value that `$(NAME)` uses before a later one replaces it stays, under another name.
fn keep_last_values(variables: &mut Vec<Value>) {
    for index in (0..variables.len()).rev() {
        let (name, later) = (variables[index]["name"].text().to_owned(), &mut variables[index + 1..]);
        let Some(next) = later.iter().position(|other| other["name"] == *name) else { continue };
        let (new_name, mut is_used) = (format!("{name}_EARLIER_{index}"), false);
        for value in
            later[..=next].iter_mut().filter_map(|variable| variable.get_mut("value")).filter(|it| it.is_string())
        {
            // `$$` stands for a plain `$`.
            let renamed = |piece: &str| piece.replace(&format!("$({name})"), &format!("$({new_name})"));
            let text = value.text().split("$$").map(renamed).join("$$");
            is_used |= *value != text;
            *value = text.into();
        }
        match is_used {
            true => variables[index]["name"] = new_name.into(),
            false => drop(variables.remove(index)),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_last_value_wins_and_references_keep_their_meaning() {
        let pod = |pairs: &[(&str, &str)]| {
            let env = Vec::from_iter(pairs.iter().map(|(name, value)| json!({"name": name, "value": value})));
            json!({"spec": {"containers": [{"env": env}]}})
        };
        let mut given = pod(&[("A", "1"), ("P", "a"), ("B", "$$(A)"), ("A", "2"), ("P", "$(P):b"), ("C", "$(P)")]);
        merge(&mut given);
        let expected = [("P_EARLIER_1", "a"), ("B", "$$(A)"), ("A", "2"), ("P", "$(P_EARLIER_1):b"), ("C", "$(P)")];
        assert_eq!(given, pod(&expected));
    }
}

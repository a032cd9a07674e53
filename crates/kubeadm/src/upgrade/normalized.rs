//! What a manifest or a kubelet's configuration says, apart from how it is written. No I/O.

use std::collections::BTreeSet;

use serde_json::Value;

use super::interim_manifest;

/// A line for each setting. Two files that mean the same have the same lines, whichever kubeadm wrote them.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Normalized(BTreeSet<String>);

impl Normalized {
    pub(super) fn of(document: &Value) -> Self {
        let (mut document, mut lines) = (document.clone(), BTreeSet::new());
        let containers = document.pointer_mut("/spec/containers").and_then(Value::as_array_mut);
        containers.into_iter().flatten().for_each(number_probe_ports);
        // From 1.34 on the kubelet's file has what a flag had.
        document.as_object_mut().map(|fields| fields.remove("containerRuntimeEndpoint"));
        let annotations = document.pointer_mut("/metadata/annotations").and_then(Value::as_object_mut);
        annotations.map(|annotations| annotations.remove(interim_manifest::ANNOTATION));
        flatten("", &document, &mut lines);
        Self(lines)
    }

    /// What `self` has that `expected` lacks, or the reverse, and that `new` would undo.
    pub(super) fn lost_edits(&self, expected: &Self, new: &Self) -> Vec<String> {
        let added = self.0.difference(&expected.0).filter(|line| !new.0.contains(*line));
        let removed = expected.0.difference(&self.0).filter(|line| new.0.contains(*line));
        added.map(|line| format!("+ {line}")).chain(removed.map(|line| format!("- {line}"))).collect()
    }
}

/// From 1.34 on, probes name their port.
fn number_probe_ports(container: &mut Value) {
    let Some(ports) = container.get_mut("ports").and_then(Value::as_array_mut) else { return };
    let Some(index) = ports.iter().position(|port| port["name"] == "probe-port") else { return };
    let number = ports.remove(index)["containerPort"].take();
    for probe in ["livenessProbe", "readinessProbe", "startupProbe"] {
        if let Some(port) =
            container.pointer_mut(&format!("/{probe}/httpGet/port")).filter(|port| *port == "probe-port")
        {
            port.clone_from(&number);
        }
    }
}

fn flatten(path: &str, value: &Value, lines: &mut BTreeSet<String>) {
    match value {
        Value::Null => {}
        Value::Object(fields) => fields.iter().for_each(|(key, field)| flatten(&format!("{path}.{key}"), field, lines)),
        Value::Array(items) => {
            for (index, item) in items.iter().enumerate() {
                let earlier = items[..index].iter().filter(|other| key_of(other) == key_of(item)).count();
                let place = match (key_of(item), earlier) {
                    (None, _) => format!("[{index}]"),
                    (Some(key), 0) if key.starts_with("--") => String::new(),
                    (Some(key), 0) => format!("[{key}]"),
                    (Some(key), _) => format!("[{key}, {earlier}]"),
                };
                flatten(&format!("{path}{place}"), item, lines);
            }
        }
        _ => drop(lines.insert(format!("{}: {value}", path.trim_start_matches('.')))),
    }
}

/// Flags and named items may come in any order, except that of two with one name the later counts.
fn key_of(item: &Value) -> Option<&str> {
    let flag = || item.as_str().filter(|word| word.starts_with("--"))?.split('=').next();
    item["name"].as_str().or_else(flag)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn pod(command: &[&str]) -> Normalized {
        Normalized::of(&json!({"spec": {"containers": [{"name": "c", "command": command}]}}))
    }

    #[test]
    fn order_matters_only_among_repeats_of_a_flag() {
        assert_eq!(pod(&["etcd", "--a=1", "--b=2"]), pod(&["etcd", "--b=2", "--a=1"]));
        assert_ne!(pod(&["etcd", "--a=1", "--a=2"]), pod(&["etcd", "--a=2", "--a=1"]));
    }

    #[test]
    fn a_probe_s_port_may_have_a_name() {
        let with = |port: Value, ports: Value| {
            Normalized::of(
                &json!({"spec": {"containers": [{"ports": ports, "livenessProbe": {"httpGet": {"port": port}}}]}}),
            )
        };
        assert_eq!(
            with(json!(1), Value::Null),
            with(json!("probe-port"), json!([{"name": "probe-port", "containerPort": 1}]))
        );
    }

    #[test]
    fn an_interim_manifest_that_a_kill_left_means_the_same() {
        let interim = json!({"metadata": {"name": "a", "annotations": {interim_manifest::ANNOTATION: "true"}}});
        assert_eq!(Normalized::of(&interim), Normalized::of(&json!({"metadata": {"name": "a"}})));
    }

    #[test]
    fn an_edit_is_lost_unless_the_new_file_has_it_too() {
        let (expected, edited) = (pod(&["x", "--a=1", "--gone=1"]), pod(&["x", "--a=1", "--b=2", "--kept=3"]));
        assert_eq!(
            edited.lost_edits(&expected, &pod(&["x", "--a=9", "--gone=1", "--kept=3"])),
            [r#"+ spec.containers[c].command: "--b=2""#, r#"- spec.containers[c].command: "--gone=1""#]
        );
    }
}

//! Takes out of objects every value that a user could have put a credential in.

use std::collections::BTreeSet;
use std::net::IpAddr;

use careen_api::yaml;
use serde_json::Value;

pub(super) const REDACTED: &str = "REDACTED";
/// Kubernetes and careen write these. Any other annotation may hold a whole manifest or command line.
const PLAIN_ANNOTATIONS: [&str; 9] = [
    "careen.dev/",
    "deployment.kubernetes.io/",
    "endpoints.kubernetes.io/",
    "kubeadm.kubernetes.io/",
    "kubernetes.io/config.",
    "node.alpha.kubernetes.io/",
    "pv.kubernetes.io/",
    "volume.kubernetes.io/",
    "volumes.kubernetes.io/",
];
const CONTROL_PLANE: [&str; 4] = ["etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler"];
const SECRET_WORDS: [&str; 6] = ["pass", "pwd", "secret", "token", "key", "credential"];
/// Anything shorter would be found all over the logs.
const SHORTEST_SECRET: usize = 4;
const SHORTEST_VALUE: usize = 6;

/// Remembers what it has taken out, since logs and events may quote it.
#[derive(Default)]
pub(super) struct Redactor {
    secrets: BTreeSet<String>,
    /// Names, labels and images, which a dump shows anyway.
    identifiers: BTreeSet<String>,
}

impl Redactor {
    pub(super) fn documents(&mut self, text: &str) -> String {
        let Ok(mut documents) = yaml::documents(text) else {
            return "# Left out: it is not valid YAML, so its credentials could not be found.\n".into();
        };
        documents.iter_mut().for_each(|document| self.redact(document, false));
        yaml::stream(documents)
    }

    pub(super) fn secrets(&self) -> impl Iterator<Item = &String> {
        self.secrets.iter().filter(|secret| !self.identifiers.iter().any(|it| it.contains(secret.as_str())))
    }

    pub(super) fn note_secret(&mut self, text: &str) {
        self.secrets.extend(Some(text.trim().to_owned()).filter(|text| text.len() >= SHORTEST_SECRET));
    }

    fn redact(&mut self, value: &mut Value, is_control_plane: bool) {
        let labels = &value["metadata"]["labels"];
        let is_control_plane = is_control_plane
            || (labels["tier"] == "control-plane" && CONTROL_PLANE.iter().any(|name| labels["component"] == *name));
        if let Value::Array(items) = value {
            return items.iter_mut().for_each(|item| self.redact(item, is_control_plane));
        }
        let Value::Object(fields) = value else { return };
        fields.shift_remove("managedFields");
        for (key, field) in fields {
            match (key.as_str(), field) {
                ("name" | "namespace" | "image", Value::String(text)) => drop(self.identifiers.insert(text.clone())),
                ("labels", Value::Object(labels)) => {
                    self.identifiers.extend(labels.values().filter_map(Value::as_str).map(Into::into))
                }
                ("env" | "httpHeaders", Value::Array(items)) => items.iter_mut().for_each(|item| self.variable(item)),
                ("command" | "args", Value::Array(words)) => self.arguments(words, key == "command", is_control_plane),
                ("annotations", Value::Object(annotations)) => {
                    let is_plain = |key: &str| PLAIN_ANNOTATIONS.iter().any(|start| key.starts_with(start));
                    annotations.iter_mut().filter(|(key, _)| !is_plain(key)).for_each(|(key, it)| self.hide(key, it));
                }
                ("volumeAttributes" | "options" | "staticPodURLHeader", Value::Object(options)) => {
                    options.iter_mut().for_each(|(key, option)| self.hide(key, option))
                }
                ("mountOptions", field) => self.hide(key, field),
                ("path" | "staticPodURL", Value::String(url)) => url.truncate(url.find('?').unwrap_or(url.len())),
                (_, field) => self.redact(field, is_control_plane),
            }
        }
    }

    fn hide(&mut self, name: &str, value: &mut Value) {
        let old = std::mem::replace(value, REDACTED.into());
        if let Some(text) = old.as_str().filter(|_| names_secret(name)) {
            self.note(name, text);
        }
    }

    fn variable(&mut self, variable: &mut Value) {
        if let Some(value) = variable.get_mut("value").map(|value| std::mem::replace(value, REDACTED.into())) {
            self.note(variable["name"].as_str().unwrap_or_default(), value.as_str().unwrap_or_default());
        }
    }

    /// Only the program and the names of flags stay. The control plane's flags are known, and tell too much to lose.
    fn arguments(&mut self, words: &mut [Value], has_program: bool, is_control_plane: bool) {
        let is_word = |text: &str| text.chars().all(|it| it.is_ascii_alphanumeric() || "-_./".contains(it));
        let is_flag =
            |text: &str| is_word(text) && (text.starts_with("--") || (text.starts_with('-') && text.len() == 2));
        let mut last_flag = String::new();
        for (index, word) in words.iter_mut().enumerate() {
            let text = word.as_str().map_or_else(|| word.to_string(), str::to_owned);
            let takes_it = std::mem::take(&mut last_flag);
            let (name, value, shown) = match text.split_once('=') {
                Some((name, value)) if is_word(name) && name.starts_with('-') => (name, value, format!("{name}=")),
                _ if index == 0 && has_program && is_word(&text) => continue,
                _ if is_flag(&text) => {
                    last_flag = text;
                    continue;
                }
                _ => (takes_it.as_str(), text.as_str(), String::new()),
            };
            let is_setting = value.starts_with('/') || ["true", "false"].contains(&value) || !names_secret(name);
            if is_control_plane && is_setting && !name.is_empty() {
                continue;
            }
            // A subcommand is a word of the language, and so is all over the logs.
            if names_secret(name) || !value.chars().all(|it| it.is_ascii_lowercase() || "-/.".contains(it)) {
                self.note(name, value);
            }
            *word = (shown + REDACTED).into();
        }
    }

    fn note(&mut self, name: &str, text: &str) {
        let is_plain = text.len() < SHORTEST_VALUE || text.parse::<f64>().is_ok() || text.parse::<IpAddr>().is_ok();
        if (names_secret(name) || !is_plain) && !["true", "false"].contains(&text) {
            self.note_secret(text);
        }
    }
}

fn names_secret(name: &str) -> bool {
    let name = name.to_lowercase();
    SECRET_WORDS.iter().any(|word| name.contains(word))
}

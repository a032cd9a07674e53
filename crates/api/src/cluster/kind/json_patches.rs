//! `kubeadmConfigPatchesJSON6902`. They point into the documents that kind generates, so each is applied to what the
//! file has said so far, and the difference goes on as a merge patch.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::Translator;
use super::config::JsonPatch;
use crate::Position;
use crate::check::Kind;
use crate::cluster::UserDocuments;
use crate::patches::operations;
use crate::yaml::{Entry, Node};

pub(super) type Merged = BTreeMap<Kind, Value>;

impl Translator<'_> {
    pub(super) fn as_merge_patches(
        &mut self,
        patches: &[JsonPatch],
        path: &str,
        merged: &mut Merged,
    ) -> Vec<(Kind, Node)> {
        let mut converted = Vec::new();
        for (index, JsonPatch { group, version, kind, patch }) in patches.iter().enumerate() {
            let path = format!("{path}[{index}]");
            let Some(kind) = UserDocuments::KINDS.into_iter().find(|known| known.name() == kind) else {
                self.warn(&path, format!("a patch for {kind:?} has no effect, as in kind"));
                continue;
            };
            let document = merged.entry(kind).or_insert(json!({}));
            if kind == Kind::ClusterConfiguration && document["apiServer"]["certSANs"].is_null() {
                json_patch::merge(document, &json!({"apiServer": {"certSANs": ["localhost", "127.0.0.1"]}}));
            }
            let before = document.clone();
            if let Err(problem) = operations::parse(patch).and_then(|patch| operations::apply(document, patch)) {
                self.error(&format!("{path}.patch"), problem);
                continue;
            }
            let mut changes = difference(&before, document);
            let mut type_fields = json!({"kind": kind.name()});
            if !version.is_empty() {
                let usual = kind.api_version().split_once('/').map_or("", |(group, _)| group);
                type_fields["apiVersion"] =
                    format!("{}/{version}", if group.is_empty() { usual } else { group }).into();
            }
            json_patch::merge(&mut changes, &type_fields);
            converted.push((kind, node_of(&changes, self.source.locate(&path).at)));
        }
        converted
    }
}

/// The merge patch that leads from one to the other.
fn difference(before: &Value, after: &Value) -> Value {
    let (Value::Object(before), Value::Object(after)) = (before, after) else { return after.clone() };
    let removed = before.keys().filter(|key| !after.contains_key(*key)).map(|key| (key, Value::Null));
    let changed = after.iter().filter(|(key, value)| before.get(*key) != Some(value));
    let changed = changed.map(|(key, value)| (key, difference(before.get(key).unwrap_or(&Value::Null), value)));
    changed.chain(removed).collect()
}

fn node_of(value: &Value, at: Position) -> Node {
    let entry = |(key, value): (&String, _)| Entry { key: key.as_str().into(), at, value: node_of(value, at) };
    match value {
        Value::String(text) => Node::string(at, text),
        Value::Array(items) => Node::list(at, items.iter().map(|item| node_of(item, at)).collect()),
        Value::Object(fields) => Node::map(at, fields.iter().map(entry).collect()),
        scalar => Node::plain(at, &scalar.to_string()),
    }
}

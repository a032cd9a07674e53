//! Kubernetes objects from a file, each with its line.

use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

use crate::check::{MAX_PROBLEMS, add_problem};
use crate::yaml::{self, Content, Node};
use crate::{Position, Problems, input};

/// No kind or apiVersion is longer, and each item of a list gets a copy of them.
const LONGEST_TYPE: usize = 320;

/// An object that has an `apiVersion`, a `kind` and a name.
#[derive(Clone, Debug, PartialEq)]
pub struct Manifest {
    pub value: Value,
    pub file: String,
    pub position: Position,
}

pub fn is_manifest_name(path: &Path) -> bool {
    path.extension().is_some_and(|found| ["yaml", "yml", "json"].iter().any(|known| found.eq_ignore_ascii_case(known)))
}

/// Reads YAML or JSON. Lists are replaced by their items, and empty documents are passed over.
pub fn read_manifests(file: &str, bytes: Vec<u8>) -> Result<Vec<Manifest>, Problems> {
    read_manifest_files([(file.to_owned(), bytes)])
}

/// As [`read_manifests`], for the names and contents of one add-on's files, which share the limits on YAML.
pub fn read_manifest_files(files: impl IntoIterator<Item = (String, Vec<u8>)>) -> Result<Vec<Manifest>, Problems> {
    let (mut reader, mut manifests, mut problems) = (yaml::Reader::default(), Vec::new(), Vec::new());
    for (file, bytes) in files {
        let documents = match input::decode(&file, bytes).map(|text| reader.parse_objects(&text)) {
            Ok(Ok(parsed)) => parsed.documents,
            Ok(Err(error)) => {
                add_problem(&mut problems, &file, error.position, error.message);
                Vec::new()
            }
            Err(found) => {
                found.iter().for_each(|problem| add_problem(&mut problems, &file, None, &problem.message));
                Vec::new()
            }
        };
        for object in documents.into_iter().flat_map(unlisted) {
            match check(&object) {
                Ok(()) => {
                    manifests.push(Manifest { value: object.to_value(), file: file.clone(), position: object.at })
                }
                Err((at, message)) => add_problem(&mut problems, &file, Some(at), message),
            }
        }
        if problems.len() > MAX_PROBLEMS || reader.passed_limit().is_some() {
            break;
        }
    }
    if problems.is_empty() { Ok(manifests) } else { Err(problems.into()) }
}

pub(super) fn unlisted(document: Node) -> Vec<Node> {
    let kind = document.text_of("kind").unwrap_or_default();
    let Some(items) = document.get("items").filter(|_| kind.ends_with("List")) else { return vec![document] };
    let is_short = |text: &str| text.len() <= LONGEST_TYPE;
    let version = document.get("apiVersion").filter(|version| is_short(kind) && version.text().is_some_and(is_short));
    let completed = |item: &Node| {
        // The API server leaves these out of the items of a typed list.
        let mut item = item.clone();
        if let (None, Some(version), false) = (item.get("kind"), version, kind == "List") {
            item.set("kind", Node::string(item.at, kind.trim_end_matches("List")));
            item.set("apiVersion", version.clone());
        }
        unlisted(item)
    };
    items.items().iter().filter(|item| !item.is_null()).flat_map(completed).collect()
}

pub(super) fn check(object: &Node) -> Result<(), (Position, String)> {
    if !matches!(object.content, Content::Map(_)) {
        return Err((object.at, "expected a Kubernetes object: a map with apiVersion, kind and metadata".into()));
    }
    let kind = word(object, "kind", "")?;
    word(object, "apiVersion", "")?;
    let metadata = object.get("metadata").ok_or((object.at, format!("this {kind} needs metadata.name")))?;
    if let Some(entry) = metadata.entry("generateName").filter(|_| metadata.get("name").is_none()) {
        return Err((entry.at, "an add-on's objects need fixed names; use name in place of generateName".into()));
    }
    word(metadata, "name", "metadata.")?;
    if metadata.get("namespace").is_some_and(|namespace| !namespace.is_null() && namespace.text() != Some("")) {
        word(metadata, "namespace", "metadata.")?;
    }
    for field in ["labels", "annotations"] {
        strings_in(metadata, field, "metadata.", |_| true)?;
    }
    if kind == "Secret" {
        // The API server's own complaint would quote the value.
        strings_in(object, "stringData", "", |_| true)?;
        strings_in(object, "data", "", |text| BASE64_STANDARD.decode(text.replace(['\n', '\r'], "")).is_ok())?;
    }
    Ok(())
}

/// A string that can be part of a request's path.
fn word<'a>(map: &'a Node, key: &str, parent: &str) -> Result<&'a str, (Position, String)> {
    let found = map.get(key).and_then(|node| Some((node, node.text().filter(|text| !text.is_empty())?)));
    let (node, text) = found.ok_or_else(|| (map.at, format!("this object needs {parent}{key}")))?;
    let mut parts = text.splitn(if key == "apiVersion" { 2 } else { 1 }, '/');
    if !node.to_value().is_string() {
        Err((node.at, format!("{parent}{key}: expected a string; put {text} in quotes")))
    } else if parts
        .any(|part| matches!(part, "" | "." | "..") || part.contains(|c: char| "/%".contains(c) || c.is_control()))
    {
        Err((node.at, format!("{parent}{key}: {text:?} is not valid")))
    } else {
        Ok(text)
    }
}

fn strings_in(map: &Node, field: &str, parent: &str, is_encoded: fn(&str) -> bool) -> Result<(), (Position, String)> {
    let Some(node) = map.get(field).filter(|node| !node.is_null()) else { return Ok(()) };
    if !matches!(node.content, Content::Map(_)) {
        return Err((node.at, format!("{parent}{field}: expected a map")));
    }
    for entry in node.entries() {
        let complaint = match entry.value.to_value() {
            Value::String(text) if !is_encoded(&text) => "expected base64; plain text goes under stringData",
            Value::String(_) | Value::Null => continue,
            _ => "expected a string; put the value in quotes",
        };
        return Err((entry.value.at, format!("{parent}{field}.{}: {complaint}", entry.key)));
    }
    Ok(())
}

//! kubeadm's documents from a tree to checked values, wherever they are written.

use std::collections::HashSet;
use std::sync::LazyLock;

use schemars::schema_for;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

use super::{
    ClusterConfiguration, InitConfiguration, JoinConfiguration, ResetConfiguration, UpgradeConfiguration, v1beta3,
};
use crate::check::{Blanks, Findings, KEEPS_UNKNOWN, Kind, Report, Source, suggestion};
use crate::yaml::{self, Node};
use crate::{HostKubelet, KubernetesVersion};

/// Reads the documents of the wanted kinds, and passes over kubeadm's other ones.
pub(crate) fn sources(documents: Vec<Node>, wanted: &[Kind], report: &mut Report) -> Vec<Source> {
    let mut seen = Vec::new();
    let mut sources = Vec::new();
    for document in documents {
        let Some(kind) = kind_of(&document, report).filter(|kind| wanted.contains(kind)) else { continue };
        if let Some((_, line)) = seen.iter().find(|(other, _)| *other == kind) {
            report.error(document.at, format!("a second {}; merge it into the one on line {line}", kind.name()));
            continue;
        }
        seen.push((kind, document.at.line));
        let Some(given) = document.text_of("apiVersion") else {
            report.error(document.at, format!("{} needs apiVersion: {}", kind.name(), kind.api_version()));
            continue;
        };
        if given == kind.api_version() {
            sources.push(source(kind, document, report));
        } else if given == v1beta3::API_VERSION
            && kind != Kind::UpgradeConfiguration
            && kind.api_version() == super::API_VERSION
        {
            v1beta3::check(kind, document, report, &mut sources);
        } else {
            let at = document.entry("apiVersion").map(|entry| entry.at);
            report.error(at, format!("{} of {given} is not supported; use {}", kind.name(), kind.api_version()));
        }
    }
    sources
}

/// `None` if the document has been reported as having no kind, or an unknown one.
pub(crate) fn kind_of(document: &Node, report: &mut Report) -> Option<Kind> {
    let Some((entry, name)) = document.entry("kind").and_then(|entry| Some((entry, entry.value.text()?))) else {
        report.error(document.at, "a document must be a map with apiVersion and kind");
        return None;
    };
    let kind = Kind::KUBEADM.into_iter().find(|kind| kind.name() == name);
    if kind.is_none() {
        let hint = suggestion(name, Kind::KUBEADM.map(Kind::name)).unwrap_or_default();
        report.unexpected(entry.at, format!("unknown kind {name:?}{hint}"));
    }
    kind
}

/// Checks a document that has the shape of v1beta4.
pub(crate) fn source(kind: Kind, mut document: Node, report: &mut Report) -> Source {
    // What is stored with a cluster must mean the same to a later careen.
    if let Some(given) = document.get("kubernetesVersion")
        && let Some(Ok(version)) = given.text().map(KubernetesVersion::from_label)
    {
        set_version(&mut document, &version, report);
    }
    Source::check(kind, document, &SCHEMAS[kind.name()], Blanks::Go, report)
}

/// Gives a `ClusterConfiguration` the version that it means on this host.
pub(super) fn fit_version_to_host(document: &mut Node, kubelet: HostKubelet<'_>, report: &mut Report) {
    let given = document.get("kubernetesVersion").filter(|given| !given.is_null());
    if let Some(Ok(version)) = given.map_or(Some(""), Node::text).map(|text| KubernetesVersion::on_host(text, kubelet))
    {
        set_version(document, &version, report);
    }
}

fn set_version(document: &mut Node, version: &KubernetesVersion, report: &mut Report) {
    let Some(given) = document.get_mut(&["kubernetesVersion"]) else {
        return document.set("kubernetesVersion", Node::string(document.at, &version.to_string()));
    };
    if let Some(label) = given.text().filter(|text| text.contains("stable") || text.contains("latest")) {
        report.warn(given.at, format!("kubernetesVersion: {label:?} is taken as {version}, without looking it up"));
    }
    *given = Node::string(given.at, &version.to_string());
}

static SCHEMAS: LazyLock<Value> = LazyLock::new(|| {
    let components: Value = yaml::from_str(include_str!("component_fields.yaml")).expect("the table is valid YAML");
    let component = |kind: &str| {
        let mut schema = schema_of_shape(&components[kind]);
        schema[KEEPS_UNKNOWN] = true.into();
        schema
    };
    json!({
        "InitConfiguration": schema_for!(InitConfiguration),
        "ClusterConfiguration": schema_for!(ClusterConfiguration),
        "JoinConfiguration": schema_for!(JoinConfiguration),
        "ResetConfiguration": schema_for!(ResetConfiguration),
        "UpgradeConfiguration": schema_for!(UpgradeConfiguration),
        "KubeletConfiguration": component("KubeletConfiguration"),
        "KubeProxyConfiguration": component("KubeProxyConfiguration"),
    })
});

fn schema_of_shape(shape: &Value) -> Value {
    match shape {
        Value::Array(_) => json!({"type": "array", "items": schema_of_shape(&shape[0])}),
        Value::Object(fields) if fields.contains_key("*") => {
            json!({"type": "object", "additionalProperties": schema_of_shape(&shape["*"])})
        }
        Value::Object(fields) => {
            let properties: Value = fields.iter().map(|(name, shape)| (name, schema_of_shape(shape))).collect();
            json!({"type": "object", "properties": properties})
        }
        _ if shape == "any" => json!(true),
        _ if shape == "duration" => json!({"type": "string", "format": "go-duration"}),
        _ => json!({"type": shape}),
    }
}

/// All that the sources say about one kind; a later one holds over an earlier.
pub(crate) fn merged(sources: &[Source], kind: Kind) -> Option<Value> {
    let values = sources.iter().filter(|source| source.kind == kind).map(|source| source.value.clone());
    values.reduce(|mut base, later| {
        overlay(&mut base, later);
        base
    })
}

pub(crate) fn is_arg_list(field: &str) -> bool {
    matches!(field, "extraArgs" | "kubeletExtraArgs")
}

/// A merge patch that keeps its nulls, and in which flags merge by name.
pub(crate) fn overlay(base: &mut Value, later: Value) {
    match (base, later) {
        (Value::Object(base), Value::Object(later)) => {
            for (key, value) in later {
                let merges_by_name = is_arg_list(&key);
                match (base.entry(key).or_insert(Value::Null), value) {
                    (Value::Array(args), Value::Array(later)) if merges_by_name => {
                        let replaced: HashSet<&Value> = later.iter().map(|arg| &arg["name"]).collect();
                        args.retain(|arg| !replaced.contains(&arg["name"]));
                        args.extend(later);
                    }
                    (field, value) => overlay(field, value),
                }
            }
        }
        (base, later) => *base = later,
    }
}

/// Takes out every field for which the test holds, at any depth.
pub(crate) fn prune(value: &mut Value, is_unwanted: &impl Fn(&str, &Value) -> bool) {
    let prune_fields = |fields: &mut Map<String, Value>| {
        fields.retain(|key, value| !is_unwanted(key, value));
        fields.values_mut().for_each(|value| prune(value, is_unwanted));
    };
    match value {
        Value::Object(fields) => prune_fields(fields),
        Value::Array(items) => items.iter_mut().for_each(|item| prune(item, is_unwanted)),
        _ => {}
    }
}

/// The kubelet's or kube-proxy's document. Their zero values mean something, so only nulls go.
pub(crate) fn component(kind: Kind, mut fields: Value) -> Value {
    prune(&mut fields, &|_, value| value.is_null());
    kind.document(fields)
}

/// One of kubeadm's own kinds, where, as in Go, a zero value asks for the default.
pub(crate) fn decode<T: DeserializeOwned + Default>(kind: Kind, mut fields: Value, findings: &mut Findings) -> T {
    prune(&mut fields, &|key, value| match value {
        Value::Array(items) => items.is_empty() && key != "taints",
        _ => value.is_null() || value == "" || (key == "bindPort" && value == 0),
    });
    serde_json::from_value(fields).unwrap_or_else(|error| {
        findings.about(kind).error("", error);
        T::default()
    })
}

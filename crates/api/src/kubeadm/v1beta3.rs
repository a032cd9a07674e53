//! Converts v1beta3 to v1beta4. It works on the tree, so that problems keep the lines of the file.

use super::read;
use crate::Position;
use crate::check::{Kind, Report, Source};
use crate::yaml::{Content, Entry, Node};

pub(crate) const API_VERSION: &str = "kubeadm.k8s.io/v1beta3";

/// Maps in v1beta3, lists in v1beta4.
pub(super) const ARG_LISTS: [&[&str]; 5] = [
    &["nodeRegistration", "kubeletExtraArgs"],
    &["apiServer", "extraArgs"],
    &["controllerManager", "extraArgs"],
    &["scheduler", "extraArgs"],
    &["etcd", "local", "extraArgs"],
];

/// The kind, parent and name of a field, then its kind and name under `timeouts`.
pub(super) const MOVED_TIMEOUTS: [(Kind, &str, &str, Kind, &str); 2] = [
    (
        Kind::ClusterConfiguration,
        "apiServer",
        "timeoutForControlPlane",
        Kind::InitConfiguration,
        "controlPlaneComponentHealthCheck",
    ),
    (Kind::JoinConfiguration, "discovery", "timeout", Kind::JoinConfiguration, "discovery"),
];

pub(super) const NEW_IN_V1BETA4: [(&[&str], &str); 13] = [
    (&[], "dryRun"),
    (&[], "timeouts"),
    (&[], "proxy"),
    (&[], "encryptionAlgorithm"),
    (&[], "certificateValidityPeriod"),
    (&[], "caCertificateValidityPeriod"),
    (&["nodeRegistration"], "imagePullSerial"),
    (&["apiServer"], "extraEnvs"),
    (&["controllerManager"], "extraEnvs"),
    (&["scheduler"], "extraEnvs"),
    (&["etcd", "local"], "extraEnvs"),
    (&["etcd", "external"], "httpEndpoints"),
    (&["dns"], "disabled"),
];

/// Reports what only v1beta4 allows, and then converts.
pub(super) fn check(kind: Kind, mut document: Node, report: &mut Report, sources: &mut Vec<Source>) {
    if kind == Kind::ResetConfiguration {
        return report.error(document.at, format!("ResetConfiguration needs apiVersion: {}", super::API_VERSION));
    }
    for (parent, key) in NEW_IN_V1BETA4 {
        if let Some(entry) = document.get_mut(parent).and_then(|parent| parent.remove(key)) {
            report.unexpected(entry.at, format!("v1beta3 has no field {key:?}; it needs {}", super::API_VERSION));
        }
    }
    for path in ARG_LISTS {
        if let Some(Node { at, content: Content::List(_) }) = document.get_mut(path) {
            let newer = super::API_VERSION;
            report.error(*at, format!("{}: v1beta3 takes a map of name: value; a list needs {newer}", path.join(".")));
        }
    }
    convert(kind, document, report, sources);
}

/// Leaves alone whatever already has the shape of v1beta4.
pub(crate) fn convert(kind: Kind, mut document: Node, report: &mut Report, sources: &mut Vec<Source>) {
    for path in ARG_LISTS {
        if let Some(args) = document.get_mut(path).filter(|args| matches!(args.content, Content::Map(_))) {
            *args = arg_list(args);
        }
    }
    for (from, parent, old, to, new) in MOVED_TIMEOUTS {
        if from == kind
            && let Some(Entry { value, .. }) = document.get_mut(&[parent]).and_then(|parent| parent.remove(old))
        {
            let at = value.at;
            sources.push(read::source(to, map_of(at, [("timeouts", map_of(at, [(new, value)]))]), report));
        }
    }
    sources.push(read::source(kind, document, report));
}

/// Sorted by name, as kubeadm does it.
fn arg_list(args: &Node) -> Node {
    let mut entries: Vec<&Entry> = args.entries().iter().collect();
    entries.sort_by_key(|entry| &entry.key);
    let arg =
        |Entry { key, at, value }: &Entry| map_of(*at, [("name", Node::string(*at, key)), ("value", value.clone())]);
    Node::list(args.at, entries.into_iter().map(arg).collect())
}

fn map_of<const N: usize>(at: Position, fields: [(&str, Node); N]) -> Node {
    Node::map(at, fields.map(|(key, value)| Entry { key: key.into(), at: value.at, value }).into())
}

//! `kubeadmConfigPatches`: merge patches to the documents that kind would generate.

use std::collections::HashSet;

use serde_json::Value;

use super::Translator;
use super::config::{self, Config, JsonPatch};
use super::json_patches::Merged;
use crate::check::{Findings, Kind, Source};
use crate::cluster::{NodeSettings, UserDocuments};
use crate::kubeadm::{Arg, NodeRegistration, Taint, read, v1beta3, validate_node};
use crate::yaml::Node;

/// Taints from cluster-wide patches. They go to each node, since they hold over the control planes' usual taint.
pub(super) struct SharedTaints {
    pub(super) init: Option<Vec<Taint>>,
    pub(super) join: Option<Vec<Taint>>,
}

impl Translator<'_> {
    pub(super) fn cluster_patches(&mut self, config: &Config) -> SharedTaints {
        let (mut shared, mut merged) = (SharedTaints { init: None, join: None }, Merged::new());
        let patches =
            self.all_patches("", config.kubeadm_config_patches.len(), &config.kubeadm_json_patches, &mut merged);
        self.merged = merged;
        for (kind, patch) in patches {
            for mut source in self.check(kind, patch) {
                let taints = if source.kind == Kind::InitConfiguration { &mut shared.init } else { &mut shared.join };
                *taints = self.take_registration(&mut source, &["taints"]).taints.or(taints.take());
                self.sources.push(source);
            }
        }
        shared
    }

    /// kind runs `kubeadm init` on the first control plane, whose documents then hold for the cluster. Any other
    /// node reads only its `JoinConfiguration`.
    pub(super) fn node_patches(&mut self, node: &config::Node, path: &str, runs_init: bool, own: &mut NodeSettings) {
        let (count, merged) = (node.kubeadm_config_patches.len(), &mut self.merged.clone());
        for (kind, patch) in self.all_patches(&format!("{path}."), count, &node.kubeadm_json_patches, merged) {
            if runs_init == (kind == Kind::JoinConfiguration) {
                let reads = if runs_init { "InitConfiguration" } else { "only JoinConfiguration" };
                let message = format!("{} has no effect, as in kind: {} reads {reads}", kind.name(), own.name);
                self.report.warn(patch.at, message);
                continue;
            }
            for mut source in self.check(kind, patch) {
                let registration = self.take_registration(&mut source, &["taints", "kubeletExtraArgs"]);
                own.taints = registration.taints.or(own.taints.take());
                self.kubelet_args(registration.kubelet_extra_args, &source, own);
                if runs_init {
                    self.sources.push(source);
                } else {
                    self.refuse_rest(&source);
                }
            }
        }
    }

    /// The merge patches of the cluster or of a node, and then its JSON patches in the same form.
    fn all_patches(
        &mut self,
        parent: &str,
        count: usize,
        json: &[JsonPatch],
        merged: &mut Merged,
    ) -> Vec<(Kind, Node)> {
        let mut patches = self.parse(count, &format!("{parent}kubeadmConfigPatches"));
        for (kind, patch) in &patches {
            json_patch::merge(merged.entry(*kind).or_default(), &patch.to_value());
        }
        patches.extend(self.as_merge_patches(json, &format!("{parent}kubeadmConfigPatchesJSON6902"), merged));
        patches
    }

    /// The documents in a list of strings.
    fn parse(&mut self, count: usize, path: &str) -> Vec<(Kind, Node)> {
        let mut patches = Vec::new();
        for index in 0..count {
            let string = self.source.locate(&format!("{path}[{index}]")).node;
            for patch in self.report.embedded(string).unwrap_or_default() {
                match read::kind_of(&patch, self.report) {
                    Some(kind) if UserDocuments::KINDS.contains(&kind) => patches.push((kind, patch)),
                    Some(kind) => self.report.warn(patch.at, format!("{} has no effect, as in kind", kind.name())),
                    None => {}
                }
            }
        }
        patches
    }

    fn check(&mut self, kind: Kind, mut patch: Node) -> Vec<Source> {
        let mut sources = Vec::new();
        // Old versions of kind needed `metadata.name` to match a patch to its document.
        patch.remove("metadata");
        match patch.text_of("apiVersion") {
            Some(given) if given != kind.api_version() && given != v1beta3::API_VERSION => {
                let message = format!("a patch for {given} has no effect, as in kind; use {}", kind.api_version());
                self.report.warn(patch.at, message);
            }
            _ => v1beta3::convert(kind, patch, self.report, &mut sources),
        }
        sources
    }

    /// Moves some fields of `nodeRegistration` out of a patch.
    fn take_registration(&mut self, source: &mut Source, fields: &[&str]) -> NodeRegistration {
        let Some(Value::Object(registration)) = source.value.get_mut("nodeRegistration") else {
            return NodeRegistration::default();
        };
        let taken = fields.iter().filter_map(|field| registration.shift_remove_entry(*field)).collect();
        let mut findings = Findings::default();
        let mut registration: NodeRegistration = read::decode(source.kind, Value::Object(taken), &mut findings);
        let taints = registration.taints.as_deref().unwrap_or_default();
        validate_node::taints(taints, "nodeRegistration.taints", findings.about(source.kind));
        // Otherwise every node that gets them would report them again.
        registration.taints.take_if(|_| findings.has_errors());
        self.report.place(findings, std::slice::from_ref(source));
        registration
    }

    /// `node-labels` becomes labels, which can change on a live node.
    fn kubelet_args(&mut self, args: Vec<Arg>, source: &Source, own: &mut NodeSettings) {
        let replaced: HashSet<&String> = args.iter().map(|arg| &arg.name).collect();
        own.kubelet_extra_args.retain(|earlier| !replaced.contains(&earlier.name));
        for (index, arg) in args.into_iter().enumerate() {
            if arg.name != "node-labels" {
                own.kubelet_extra_args.push(arg);
                continue;
            }
            for label in arg.value.split(',').filter(|label| !label.trim().is_empty()) {
                let Some((key, value)) = label.split_once('=') else {
                    let at = source.locate(&format!("nodeRegistration.kubeletExtraArgs[{index}]")).at;
                    self.report.error(at, format!("node-labels: {label:?} is not key=value"));
                    continue;
                };
                own.labels.insert(key.trim().to_owned(), value.trim().to_owned());
            }
        }
    }

    fn refuse_rest(&mut self, source: &Source) {
        let keys = |value: &Value| value.as_object().into_iter().flat_map(|o| o.keys().cloned()).collect::<Vec<_>>();
        let nested = keys(&source.value["nodeRegistration"]).into_iter().map(|key| format!("nodeRegistration.{key}"));
        for path in keys(&source.value).into_iter().filter(|key| key != "nodeRegistration").chain(nested) {
            let message = "on one joining node careen sets only kubeletExtraArgs and taints; patch the whole cluster";
            self.report.error(source.locate(&path).at, format!("{path}: {message}"));
        }
    }
}

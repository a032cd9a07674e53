//! Converts v1beta4 back to v1beta3, and refuses what would be lost.

use serde_json::{Map, Value, json};

use super::v1beta3::{API_VERSION, ARG_LISTS, MOVED_TIMEOUTS, NEW_IN_V1BETA4};
use super::{ClusterConfiguration, Documents, InitConfiguration, JoinConfiguration, Timeouts};
use crate::check::{Findings, Kind};
use crate::{Problem, Problems, yaml};

const KINDS: [Kind; 3] = [Kind::InitConfiguration, Kind::ClusterConfiguration, Kind::JoinConfiguration];

impl Documents {
    /// Reading the result gives these documents again, except that flags are then sorted by name.
    pub fn to_v1beta3_yaml(&self) -> Result<String, Problems> {
        let mut documents = [value(&self.init)?, value(&self.cluster)?, value(&self.join)?];
        let defaults = [
            value(&InitConfiguration::default())?,
            value(&ClusterConfiguration::default())?,
            value(&JoinConfiguration::default())?,
        ];
        move_timeouts(&mut documents, &value(&Timeouts::default())?);
        let mut findings = Findings::default();
        for ((kind, document), default) in KINDS.into_iter().zip(&mut documents).zip(&defaults) {
            if !document.is_null() {
                document["apiVersion"] = json!(API_VERSION);
                document["kind"] = json!(kind.name());
                remove_new_fields(document, default, findings.about(kind));
                args_to_maps(document, findings.about(kind));
            }
        }
        let newer_kinds =
            [("ResetConfiguration", self.reset.is_some()), ("UpgradeConfiguration", self.upgrade.is_some())];
        let mut problems: Vec<_> = findings.finish().err().iter().flat_map(Problems::iter).cloned().collect();
        for (name, _) in newer_kinds.into_iter().filter(|(_, is_present)| *is_present) {
            problems.push(Problem::new(format!("{name}: v1beta3 has no such kind")));
        }
        if let Some(release) = self.cluster.as_ref().map(ClusterConfiguration::release).filter(|it| !it.reads_v1beta3) {
            problems.push(Problem::new(format!("kubeadm {release} no longer reads v1beta3")));
        }
        if !problems.is_empty() {
            return Err(problems.into());
        }
        let components = [&self.kubelet, &self.kube_proxy].into_iter().flatten().cloned();
        let components = components.chain(self.addons.iter().map(crate::addon::Addon::to_document));
        Ok(yaml::stream(documents.into_iter().filter(|document| !document.is_null()).chain(components)))
    }
}

fn value(document: &impl serde::Serialize) -> Result<Value, Problem> {
    yaml::to_value(document).map_err(|error| Problem::new(error.message))
}

fn move_timeouts(documents: &mut [Value; 3], defaults: &Value) {
    let index = |kind| KINDS.iter().position(|other| *other == kind).unwrap_or_default();
    for (old_kind, parent, old, new_kind, new) in MOVED_TIMEOUTS {
        let timeouts = documents[index(new_kind)].get_mut("timeouts");
        if let Some(slot) = timeouts.and_then(|timeouts| timeouts.get_mut(new)).filter(|slot| **slot != defaults[new]) {
            let given = std::mem::replace(slot, defaults[new].clone());
            documents[index(old_kind)][parent][old] = given;
        }
    }
}

fn pointer(path: &[&str]) -> String {
    path.iter().flat_map(|step| ["/", step]).collect()
}

fn remove_new_fields(document: &mut Value, defaults: &Value, findings: &mut Findings) {
    for (parent, key) in NEW_IN_V1BETA4 {
        let path = [parent, &[key]].concat();
        let fields = document.pointer_mut(&pointer(parent)).and_then(Value::as_object_mut);
        if let Some(given) = fields.and_then(|fields| fields.remove(key)) {
            report_changes(&given, defaults.pointer(&pointer(&path)), &path.join("."), findings);
        }
    }
}

fn report_changes(given: &Value, default: Option<&Value>, path: &str, findings: &mut Findings) {
    match (given, default) {
        (Value::Object(fields), Some(default)) => {
            for (key, field) in fields {
                report_changes(field, default.get(key), &format!("{path}.{key}"), findings);
            }
        }
        _ if Some(given) == default => {}
        _ => findings.error(path, "v1beta3 has no such field; remove it, or stay with v1beta4"),
    }
}

fn args_to_maps(document: &mut Value, findings: &mut Findings) {
    for path in ARG_LISTS {
        let Some(list) = document.pointer_mut(&pointer(path)) else { continue };
        let mut map = Map::new();
        for arg in list.as_array().into_iter().flatten() {
            let name = arg["name"].as_str().unwrap_or_default();
            if map.insert(name.to_owned(), arg["value"].clone()).is_some() {
                findings.error(path.join("."), format!("v1beta3 cannot give the flag {name:?} more than once"));
            }
        }
        *list = map.into();
    }
}

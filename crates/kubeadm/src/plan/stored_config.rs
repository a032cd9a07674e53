//! The configuration that a cluster keeps for the nodes that join it later.

use aws_lc_rs::digest::{Context as Digest, SHA256};
use careen_api::kubeadm::ClusterConfiguration;
use careen_api::yaml;
use careen_core::Result;
use serde_json::{Value, json};

use super::kubeconfigs::NODES_GROUP;
use super::objects::{JOINING_GROUP, SYSTEM, config_map, group, readable_by};
use crate::settings::ControlPlane;

/// A ConfigMap in `kube-system`, and the key that holds its document.
pub(crate) struct Place {
    pub config_map: &'static str,
    pub key: &'static str,
}

pub(crate) const CLUSTER: Place = Place { config_map: "kubeadm-config", key: "ClusterConfiguration" };
pub(crate) const KUBELET: Place = Place { config_map: "kubelet-config", key: "kubelet" };
pub(crate) const KUBE_PROXY: Place = Place { config_map: "kube-proxy", key: "config.conf" };
/// The cluster's and the kubelet's, as they were before the last upgrade.
pub(crate) const PREVIOUS: [Place; 2] = [
    Place { config_map: "careen-previous-config", ..CLUSTER },
    Place { config_map: "careen-previous-config", ..KUBELET },
];

/// The configuration document of the kubelet or of kube-proxy.
pub(crate) struct ComponentConfig {
    pub document: Value,
    /// One for each value of the user's that differs from the recommended one.
    pub warnings: Vec<String>,
    user_supplied: bool,
}

impl ComponentConfig {
    /// Lays `given` over `template`, then fills each JSON pointer of `recommended` that is still empty.
    pub(super) fn new(template: &str, recommended: &[(&str, Value)], given: Option<&Value>) -> Result<Self> {
        let (mut document, mut warnings) = (yaml::from_str::<Value>(template)?, Vec::new());
        let kind = document["kind"].clone();
        overlay(&mut document, given.unwrap_or(&Value::Null));
        for (pointer, value) in recommended {
            match document.pointer_mut(pointer) {
                Some(slot) if [json!(null), json!(""), json!([])].contains(slot) => *slot = value.clone(),
                Some(slot) if slot != value => {
                    let field = pointer.trim_start_matches('/').replace('/', ".");
                    warnings.push(format!(
                        "The recommended value for {field:?} in {kind} is: {value}; the provided value is: {slot}"
                    ));
                }
                _ => {}
            }
        }
        Ok(Self { document, warnings, user_supplied: given.is_some() })
    }

    /// An upgrade may regenerate a ConfigMap whose hash shows that no user had a hand in it.
    pub(super) fn config_map(&self, name: &str, data: &mut [(&str, String)]) -> Value {
        data.sort();
        let mut hash = Digest::new(&SHA256);
        data.iter().for_each(|(_, text)| hash.update(text.as_bytes()));
        let mut object = config_map(SYSTEM, name, data);
        if !self.user_supplied {
            let hash = format!("sha256:{}", hex::encode(hash.finish()));
            object["metadata"]["annotations"]["kubeadm.kubernetes.io/component-config.hash"] = hash.into();
        }
        object
    }
}

/// A null leaves the default, as it does in Go.
fn overlay(base: &mut Value, over: &Value) {
    match (base, over) {
        (_, Value::Null) => {}
        (Value::Object(base), Value::Object(over)) => {
            for (key, value) in over.iter().filter(|(_, value)| !value.is_null()) {
                overlay(base.entry(key).or_insert(Value::Null), value);
            }
        }
        (Value::Object(_), _) => {}
        (base, over) => *base = over.clone(),
    }
}

pub(crate) fn cluster_objects(plane: ControlPlane<'_>) -> Result<Vec<Value>> {
    let mut cluster = plane.cluster.clone();
    // A control plane that joins with another port of its own must still find the endpoint.
    if !cluster.control_plane_endpoint.is_empty() {
        cluster.control_plane_endpoint = plane.endpoint();
    }
    let object = config_map(SYSTEM, CLUSTER.config_map, &[(CLUSTER.key, yaml::to_string(&cluster)?)]);
    Ok(readable_by(object, "kubeadm:nodes-kubeadm-config", &[group(JOINING_GROUP), group(NODES_GROUP)]))
}

pub(crate) fn kubelet_objects(config: &ComponentConfig) -> Result<Vec<Value>> {
    let object = config.config_map(KUBELET.config_map, &mut [(KUBELET.key, yaml::to_string(&config.document)?)]);
    Ok(readable_by(object, "kubeadm:kubelet-config", &[group(NODES_GROUP), group(JOINING_GROUP)]))
}

pub(crate) fn previous_objects(cluster: &ClusterConfiguration, kubelet: &Value) -> Result<Vec<Value>> {
    let data = &[(CLUSTER.key, yaml::to_string(cluster)?), (KUBELET.key, yaml::to_string(kubelet)?)];
    Ok(readable_by(config_map(SYSTEM, PREVIOUS[0].config_map, data), "careen:previous-config", &[group(NODES_GROUP)]))
}

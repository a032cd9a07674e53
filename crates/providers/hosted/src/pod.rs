//! The objects that host one cluster.

use std::collections::BTreeMap;
use std::time::Duration;

use careen_api::cluster::ClusterFile;
use careen_core::Result;
use k8s_openapi::api::core::v1::{Pod, ResourceRequirements, Secret, Toleration};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use serde_json::{Value, json};

use super::channel;

/// On every pod and Secret that hosts a cluster.
pub(super) const LABEL: &str = "careen.dev/hosted-cluster";

pub(super) const API_PORT: u16 = 6443;
pub(super) const CHANNEL_PORT: u16 = 6444;
/// Open once the cluster is up.
pub(super) const READY_PORT: u16 = 6445;
pub(super) const SECRET_FOLDER: &str = "/etc/careen/host";
pub(super) const CLUSTER_FILE: &str = "cluster.yaml";
/// A volume, because the container's own root is an overlay, which cannot hold the upper layer of another.
pub(super) const STATE: &str = "/var/lib/careen";

/// The administrator's choices for the pods that host clusters.
#[derive(Clone, Debug, PartialEq)]
pub struct PodSettings {
    /// Made by `careen image build --host-clusters`.
    pub image: String,
    /// Names of Secrets in the pod's namespace.
    pub image_pull_secrets: Vec<String>,
    pub node_selector: BTreeMap<String, String>,
    pub tolerations: Vec<Toleration>,
    /// Unless given, requests that grow with the number of nodes, and no limits.
    pub resources: Option<ResourceRequirements>,
    /// Use only the components in the image, and give the cluster no egress.
    pub offline: bool,
    /// Where other components come from: `CAREEN_MIRROR`, `CAREEN_REGISTRY_MIRROR`, `HTTPS_PROXY` and the like.
    pub environment: BTreeMap<String, String>,
    /// How long the pod may take to start, and then each of the waits of `up`.
    pub timeout: Duration,
}

impl PodSettings {
    pub fn new(image: impl Into<String>) -> Self {
        Self {
            image: image.into(),
            image_pull_secrets: Vec::new(),
            node_selector: BTreeMap::new(),
            tolerations: Vec::new(),
            resources: None,
            offline: false,
            environment: BTreeMap::new(),
            timeout: Duration::from_mins(5),
        }
    }
}

pub(super) fn secret(name: &str, owner: &OwnerReference, file: &ClusterFile) -> Result<Secret> {
    let mut data = channel::new_keys()?;
    data.insert(CLUSTER_FILE, ClusterFile { addons: Vec::new(), ..file.clone() }.to_yaml()?);
    Ok(serde_json::from_value(json!({"metadata": metadata(name, owner), "immutable": true, "stringData": data}))?)
}

pub(super) fn pod(name: &str, owner: &OwnerReference, file: &ClusterFile, settings: &PodSettings) -> Result<Pod> {
    let mut variables = settings.environment.clone();
    for (variable, folder) in [("CAREEN_HOME", "home"), ("CAREEN_CACHE", "cache")] {
        variables.insert(variable.into(), format!("{STATE}/{folder}"));
    }
    variables.insert("CAREEN_OFFLINE".into(), settings.offline.to_string());
    // The kubelet would expand $(NAME).
    let plain = variables.iter().map(|(name, value)| json!({"name": name, "value": value.replace('$', "$$")}));
    let address = json!({"name": "POD_IP", "valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}});
    let timeout = format!("--timeout={}s", settings.timeout.as_secs());
    let container = json!({
        "name": "cluster",
        "image": settings.image,
        "imagePullPolicy": "IfNotPresent",
        "command": ["careen", "internal", "host", "--address=$(POD_IP)", timeout],
        "env": plain.chain([address]).collect::<Vec<_>>(),
        "ports": [{"name": "api", "containerPort": API_PORT}, {"name": "operator", "containerPort": CHANNEL_PORT}],
        "readinessProbe": {"tcpSocket": {"port": READY_PORT}, "periodSeconds": 2, "timeoutSeconds": 5},
        "resources": settings.resources.as_ref().map_or_else(|| requests(file), |given| json!(given)),
        "securityContext": {"privileged": true, "runAsUser": 0, "runAsGroup": 0},
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "volumeMounts": [
            {"name": "secret", "mountPath": SECRET_FOLDER, "readOnly": true},
            {"name": "state", "mountPath": STATE},
        ],
    });
    let shown = channel::POD_KEYS.into_iter().chain([CLUSTER_FILE]).map(|key| json!({"key": key, "path": key}));
    let spec = json!({
        "containers": [container],
        "restartPolicy": "Never",
        "automountServiceAccountToken": false,
        "enableServiceLinks": false,
        "imagePullSecrets": settings.image_pull_secrets.iter().map(|name| json!({"name": name})).collect::<Vec<_>>(),
        "nodeSelector": settings.node_selector,
        "tolerations": settings.tolerations,
        "topologySpreadConstraints": [{
            "topologyKey": "kubernetes.io/hostname",
            "maxSkew": 1,
            "whenUnsatisfiable": "ScheduleAnyway",
            "labelSelector": {"matchLabels": {LABEL: "true"}},
        }],
        "volumes": [
            {"name": "secret", "secret": {"secretName": name, "defaultMode": 0o400, "items": shown.collect::<Vec<_>>()}},
            {"name": "state", "emptyDir": {}},
        ],
    });
    Ok(serde_json::from_value(json!({"metadata": metadata(name, owner), "spec": spec}))?)
}

fn metadata(name: &str, owner: &OwnerReference) -> Value {
    json!({"name": name, "labels": {LABEL: "true"}, "ownerReferences": [owner]})
}

/// Without requests, the scheduler would put any number of clusters on one node.
fn requests(file: &ClusterFile) -> Value {
    let control_planes = u64::from(file.spec.control_plane.count);
    let workers: u64 = file.spec.workers.iter().map(|group| u64::from(group.count)).sum();
    let (cpu, memory) = (400 * control_planes + 100 * workers, 1024 * control_planes + 256 * workers);
    json!({"requests": {"cpu": format!("{cpu}m"), "memory": format!("{memory}Mi")}})
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_pod_gets_nothing_of_the_management_cluster_nor_the_operators_key() {
        let mut settings = PodSettings { offline: true, ..PodSettings::new("careen") };
        settings.environment =
            [("CAREEN_OFFLINE", "0"), ("HTTPS_PROXY", "a$(POD_IP)")].map(|(a, b)| (a.into(), b.into())).into();
        let spec = json!(pod("a", &OwnerReference::default(), &ClusterFile::default(), &settings).unwrap().spec);
        assert_eq!((&spec["automountServiceAccountToken"], &spec["restartPolicy"]), (&json!(false), &json!("Never")));
        let volumes = spec["volumes"].to_string();
        assert!(volumes.contains("pod.key") && !volumes.contains("operator.key") && !volumes.contains("hostPath"));
        let variables = spec["containers"][0]["env"].as_array().unwrap();
        assert!(variables.contains(&json!({"name": "CAREEN_OFFLINE", "value": "true"})));
        assert!(variables.contains(&json!({"name": "HTTPS_PROXY", "value": "a$$(POD_IP)"})));
    }
}

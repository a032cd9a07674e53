//! The objects that host one cluster.

use std::time::Duration;

use careen_api::cluster::ClusterFile;
use careen_api::test_cluster::{Hosted, Resources};
use careen_core::{Failure, Result};
use careen_kube::manifest;
use careen_kube::manifest::variable;
use k8s_openapi::api::core::v1::{
    EnvVar, EnvVarSource, KeyToPath, LocalObjectReference, ObjectFieldSelector, Pod, Secret,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference};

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

pub(super) fn secret(name: &str, owner: &OwnerReference, file: &ClusterFile) -> Result<Secret> {
    let mut data = channel::new_keys()?;
    data.insert(CLUSTER_FILE, ClusterFile { addons: Vec::new(), ..file.clone() }.to_yaml()?);
    let string_data = Some(data.into_iter().map(|(key, text)| (key.to_owned(), text)).collect());
    Ok(Secret { metadata: metadata(name, owner), immutable: Some(true), string_data, ..Secret::default() })
}

pub(super) fn pod(
    name: &str,
    owner: &OwnerReference,
    file: &ClusterFile,
    settings: &Hosted,
    timeout: Duration,
) -> Result<Pod> {
    let mut variables = settings.env.clone();
    for (variable, folder) in [("CAREEN_HOME", "home"), ("CAREEN_CACHE", "cache")] {
        variables.insert(variable.into(), format!("{STATE}/{folder}"));
    }
    variables.insert("CAREEN_OFFLINE".into(), settings.offline.to_string());
    let field_ref = Some(ObjectFieldSelector { field_path: "status.podIP".into(), api_version: None });
    let value_from = Some(EnvVarSource { field_ref, ..EnvVarSource::default() });
    let address = EnvVar { name: "POD_IP".into(), value_from, value: None };
    let key = |key: &str| KeyToPath { key: key.into(), path: key.into(), mode: None };
    let pull_secret = |name: &String| LocalObjectReference { name: name.clone() };
    let metadata = metadata(name, owner);
    manifest!(
        "pod.yaml",
        name = name,
        labels = metadata.labels,
        metadata = metadata,
        image =
            settings.image.as_ref().ok_or_else(|| Failure::bad_input("testClusters.hosted.image is not configured"))?,
        pull_secrets = Vec::from_iter(settings.image_pull_secrets.iter().map(pull_secret)),
        node_selector = settings.node_selector,
        tolerations = settings.tolerations,
        resources = settings.resources.clone().unwrap_or_else(|| requests(file)),
        env = Vec::from_iter(variables.iter().map(|(name, value)| variable(name, value)).chain([address])),
        timeout = format!("--timeout={}s", timeout.as_secs()),
        keys = Vec::from_iter(channel::POD_KEYS.into_iter().chain([CLUSTER_FILE]).map(key)),
        api_port = API_PORT,
        channel_port = CHANNEL_PORT,
        ready_port = READY_PORT,
        secret_folder = SECRET_FOLDER,
        state = STATE,
    )
}

fn metadata(name: &str, owner: &OwnerReference) -> ObjectMeta {
    let (labels, owner_references) = (Some([(LABEL.into(), "true".into())].into()), Some(vec![owner.clone()]));
    ObjectMeta { name: Some(name.into()), labels, owner_references, ..ObjectMeta::default() }
}

/// Without requests, the scheduler would put any number of clusters on one node.
fn requests(file: &ClusterFile) -> Resources {
    let control_planes = u64::from(file.spec.control_plane.count);
    let workers: u64 = file.spec.workers.iter().map(|group| u64::from(group.count)).sum();
    let (cpu, memory) = (400 * control_planes + 100 * workers, 1024 * control_planes + 256 * workers);
    let requests = [("cpu".into(), format!("{cpu}m")), ("memory".into(), format!("{memory}Mi"))];
    Resources { requests: requests.into(), ..Resources::default() }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_pod_gets_nothing_of_the_management_cluster_nor_the_operators_key() {
        let mut settings = Hosted { offline: true, image: Some("careen".into()), ..Hosted::default() };
        settings.env =
            [("CAREEN_OFFLINE", "0"), ("HTTPS_PROXY", "a$(POD_IP)")].map(|(a, b)| (a.into(), b.into())).into();
        let pod = pod("a", &OwnerReference::default(), &ClusterFile::default(), &settings, Duration::ZERO);
        let spec = json!(pod.unwrap().spec);
        assert_eq!((&spec["automountServiceAccountToken"], &spec["restartPolicy"]), (&json!(false), &json!("Never")));
        let volumes = spec["volumes"].to_string();
        assert!(volumes.contains("pod.key") && !volumes.contains("operator.key") && !volumes.contains("hostPath"));
        assert_eq!(spec["volumes"][0]["secret"]["defaultMode"], 0o400);
        let variables = spec["containers"][0]["env"].as_array().unwrap();
        assert!(variables.contains(&json!({"name": "CAREEN_OFFLINE", "value": "true"})));
        assert!(variables.contains(&json!({"name": "HTTPS_PROXY", "value": "a$$(POD_IP)"})));
    }
}

//! What `careen operator manifests --test-clusters` adds.

use careen_addons::operator::{ManifestOptions, workload};
use careen_api::test_cluster::{admission_policy, resource_definitions};
use careen_api::yaml;
use careen_core::Result;
use careen_kube::manifest;
use serde_json::{Value, json};

use super::{ACCOUNT, job};

const LOG_CLAIM: &str = "careen-test-logs";

/// Nothing, unless the configuration names a namespace. Those namespaces are the user's, and are not among these.
pub fn manifests(options: &ManifestOptions) -> Result<Vec<Value>> {
    let settings = &options.config.test_clusters;
    if settings.namespaces.is_empty() {
        return Ok(Vec::new());
    }
    let mut objects = admission_policy()?;
    objects.extend(yaml::documents(include_str!("common.yaml"))?);
    objects.extend(resource_definitions()?);
    for namespace in &settings.namespaces {
        objects.push(manifest!("binding.yaml", role = ACCOUNT, namespace = namespace)?);
        for name in [job::ACCOUNT].into_iter().chain(careen_lifecycle::service_accounts()) {
            objects.push(manifest!("account.yaml", name = name, namespace = namespace)?);
        }
    }
    let (role, rules, namespaces) = careen_lifecycle::provider_role(settings);
    if !namespaces.is_empty() {
        objects.push(manifest!("role.yaml", name = role, rules = rules)?);
    }
    for namespace in namespaces {
        objects.push(manifest!("binding.yaml", role = role, namespace = namespace)?);
    }
    if settings.logs.folder().is_some() && settings.logs.volume_claim.is_none() {
        objects.push(manifest!("logs.yaml", name = LOG_CLAIM)?);
    }
    objects.extend(deployment(options)?);
    Ok(objects)
}

/// As the add-on operator's, but an ordinary pod: nothing that a cluster needs to start depends on it.
fn deployment(options: &ManifestOptions) -> Result<[Value; 2]> {
    let mut config = options.config.clone();
    config.test_clusters.default_to_image(&options.image);
    for listener in [&mut config.health, &mut config.metrics] {
        listener.address =
            listener.socket().ok().flatten().map_or("0".into(), |address| format!(":{}", address.port()));
    }
    let [config_map, mut deployment] = workload(ACCOUNT, &["operator", "--test-clusters"], config, options)?;
    let pod = &mut deployment["spec"]["template"]["spec"];
    let remove = |object: Option<&mut Value>, fields: &[&str]| {
        object
            .and_then(Value::as_object_mut)
            .into_iter()
            .for_each(|all| all.retain(|name, _| !fields.contains(&name.as_str())));
    };
    remove(Some(pod), &["hostNetwork", "dnsPolicy", "priorityClassName", "tolerations"]);
    for probe in ["livenessProbe", "readinessProbe"] {
        remove(pod.pointer_mut(&format!("/containers/0/{probe}/httpGet")), &["host"]);
    }
    let logs = &options.config.test_clusters.logs;
    if let Some(folder) = logs.folder() {
        pod["securityContext"]["fsGroup"] = pod["securityContext"]["runAsGroup"].clone();
        pod["securityContext"]["fsGroupChangePolicy"] = "OnRootMismatch".into();
        let claim = json!({"claimName": logs.volume_claim.as_deref().unwrap_or(LOG_CLAIM)});
        let volume = ("/volumes", json!({"name": "logs", "persistentVolumeClaim": claim}));
        for (list, item) in [volume, ("/containers/0/volumeMounts", json!({"name": "logs", "mountPath": folder}))] {
            pod.pointer_mut(list).and_then(Value::as_array_mut).into_iter().for_each(|list| list.push(item.clone()));
        }
    }
    Ok([config_map, deployment])
}

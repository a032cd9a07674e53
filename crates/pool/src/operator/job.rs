//! The pod of a `TestCluster`'s job. A bare pod runs at most once, as a test on a cluster that is used once must.

use std::collections::BTreeMap;

use careen_api::test_cluster::{InstanceSpec, Job};
use careen_core::Result;
use careen_kube::manifest;
use careen_kube::manifest::{literal, variable};
use itertools::Itertools;
use k8s_openapi::api::core::v1::Pod;
use serde_json::json;

use super::TEST_LABEL;
use super::instance::kubeconfig_secret;
use super::place::Live;

/// It has no rights. The namespace's `default` might, or a cloud identity.
pub(super) const ACCOUNT: &str = "careen-test-job";
const KUBECONFIG_FOLDER: &str = "/var/run/careen";

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum JobState {
    /// With the reason.
    Waiting(String),
    /// Its image or its container is at fault, which more waiting seldom mends.
    CannotStart(String),
    Running,
    Exited(i32),
    /// By Kubernetes, for this reason.
    Stopped(String),
}

pub(super) fn pod_name(instance: &str) -> String {
    format!("{instance}-job")
}

/// `deadline` ends a hung job even while there is no operator.
pub(super) fn pod(job: &Job, test: &str, instance: &Live<InstanceSpec>, deadline: std::time::Duration) -> Result<Pod> {
    let given = job.env.iter().map(|given| variable(&given.name, &given.value));
    let kubeconfig = variable("KUBECONFIG", &format!("{KUBECONFIG_FOLDER}/kubeconfig"));
    manifest!(
        "job.yaml",
        name = pod_name(&instance.name),
        labels = BTreeMap::from([(TEST_LABEL, test)]),
        owner = instance.as_owner(),
        deadline = deadline.as_secs().clamp(1, i32::MAX.unsigned_abs().into()),
        account = ACCOUNT,
        image = job.image,
        command = Vec::from_iter(job.command.iter().map(|word| literal(word))),
        env = Vec::from_iter(given.chain([kubeconfig, variable("CAREEN_CLUSTER", &instance.name)])),
        resources = job.resources,
        folder = KUBECONFIG_FOLDER,
        secret = kubeconfig_secret(test),
    )
}

pub(super) fn state(pod: &Pod) -> JobState {
    let status = json!(pod.status);
    let listed = |field: &str| status[field].as_array().into_iter().flatten();
    let words = |of: &serde_json::Value| ["reason", "message"].iter().filter_map(|field| of[field].as_str()).join(": ");
    // A webhook may have added other containers.
    let state = listed("containerStatuses").find(|it| it["name"] == "job").map(|it| &it["state"]).unwrap_or_default();
    let exit_code = state["terminated"]["exitCode"].as_i64().and_then(|code| i32::try_from(code).ok());
    let is_usual = |reason: &str| ["Completed", "Error", "ContainerCreating", "PodInitializing"].contains(&reason);
    let is_odd = |part: &str| state[part]["reason"].as_str().is_some_and(|reason| !is_usual(reason));
    match exit_code {
        // A job that is told to stop may well exit with 0.
        _ if pod.metadata.deletion_timestamp.is_some() => JobState::Stopped("its pod was deleted".into()),
        _ if status["phase"] == "Failed" && status["reason"].is_string() => JobState::Stopped(words(&status)),
        Some(1..) if is_odd("terminated") => JobState::Stopped(words(&state["terminated"])),
        Some(code) => JobState::Exited(code),
        None if status["phase"] == "Failed" => JobState::Stopped("its pod failed".into()),
        None if state["running"].is_object() => JobState::Running,
        None if is_odd("waiting") => JobState::CannotStart(words(&state["waiting"])),
        None => {
            let unscheduled = listed("conditions").find(|it| it["type"] == "PodScheduled" && it["status"] == "False");
            JobState::Waiting(unscheduled.map_or("its pod is starting".into(), words))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_undisturbed_exit_is_the_jobs_own() {
        let of = |metadata, mut status: serde_json::Value, state| {
            let container = |name, state| json!({"name": name, "state": state, "image": "", "imageID": "", "ready": false, "restartCount": 0});
            status["containerStatuses"] =
                json!([container("sidecar", json!({"running": {}})), container("job", state)]);
            super::state(&serde_json::from_value(json!({"metadata": metadata, "status": status})).unwrap())
        };
        let exit = |code, reason| json!({"terminated": {"exitCode": code, "reason": reason}});
        let stopped = |reason: &str| JobState::Stopped(reason.into());
        assert_eq!(of(json!({}), json!({"phase": "Running"}), exit(0, "Completed")), JobState::Exited(0));
        assert_eq!(of(json!({}), json!({"phase": "Failed"}), exit(3, "Error")), JobState::Exited(3));
        assert_eq!(of(json!({}), json!({"phase": "Failed"}), exit(137, "OOMKilled")), stopped("OOMKilled"));
        let evicted = json!({"phase": "Failed", "reason": "Evicted"});
        assert_eq!(of(json!({}), evicted, exit(0, "Completed")), stopped("Evicted"));
        let going = json!({"deletionTimestamp": "2026-01-01T00:00:00Z"});
        assert_eq!(of(going, json!({}), exit(0, "Completed")), stopped("its pod was deleted"));
        let pulling = json!({"waiting": {"reason": "ErrImagePull", "message": "not found"}});
        assert_eq!(of(json!({}), json!({}), pulling), JobState::CannotStart("ErrImagePull: not found".into()));
    }
}

//! Whether an object has become what it was asked to be.

use careen_core::{Check, Failure, Result};
use careen_kube::controller::status::condition_of;
use itertools::Itertools;
use serde_json::Value;

use crate::object::{Fields, Object, ObjectId, Phase};

/// Whether objects of this kind are waited for.
pub(crate) fn is_awaited(id: &ObjectId) -> bool {
    matches!(
        id.group_kind(),
        ("apps", "Deployment" | "DaemonSet" | "StatefulSet" | "ReplicaSet")
            | ("batch", "Job")
            | ("", "Pod")
            | ("apiextensions.k8s.io" | "apiregistration.k8s.io", _)
    ) || (id.phase() == Phase::CustomResources && id.group != "networking.k8s.io")
}

/// Whether it is waited for until it has run to its end.
pub(crate) fn runs_once(object: &Object) -> bool {
    object.id().is_job() || (object.hook.is_some() && object.id().group_kind() == ("", "Pod"))
}

/// An error if waiting is of no use.
pub(crate) fn check(object: &Object, live: &Value) -> Result<Check<()>> {
    let (spec, status) = (&live["spec"], &live["status"]);
    let count = |field: &str| status[field].as_i64().unwrap_or(0);
    let replicas = spec["replicas"].as_i64().unwrap_or(1);
    let short_of = |field: &str, wanted: i64, state: &str| {
        (count(field) < wanted).then(|| format!("{} of {wanted} pods are {state}", count(field)))
    };
    let updates_itself = spec["updateStrategy"]["type"] != "OnDelete";
    let is_unseen = count("observedGeneration") < live["metadata"]["generation"].as_i64().unwrap_or(0);
    let unseen = || Some("its controller has not seen it yet".to_owned());
    let missing = match object.id().group_kind() {
        ("apps", _) if is_unseen => unseen(),
        ("apps", "Deployment") if spec["paused"] == true => None,
        ("apps", "Deployment") => {
            let progress = condition_of(live, "Progressing");
            if progress["reason"] == "ProgressDeadlineExceeded" {
                return Err(Failure::new(progress["message"].text()));
            }
            short_of("updatedReplicas", replicas, "updated")
                .or_else(|| (count("replicas") > count("updatedReplicas")).then(|| "old pods are still running".into()))
                .or_else(|| short_of("availableReplicas", replicas, "available"))
        }
        ("apps", "DaemonSet") => short_of("updatedNumberScheduled", count("desiredNumberScheduled"), "updated")
            .filter(|_| updates_itself)
            .or_else(|| short_of("numberAvailable", count("desiredNumberScheduled"), "available")),
        ("apps", "StatefulSet") => {
            let held_back = spec["updateStrategy"]["rollingUpdate"]["partition"].as_i64().unwrap_or(0);
            short_of("updatedReplicas", replicas - held_back, "updated")
                .filter(|_| updates_itself)
                .or_else(|| short_of("readyReplicas", replicas, "ready"))
        }
        ("apps", _) => short_of("availableReplicas", replicas, "available"),
        ("batch", _) => match condition_of(live, "Failed") {
            failed if failed["status"] == "True" => {
                return Err(Failure::new(format!("it failed: {}", explanation(failed))));
            }
            _ => (spec["suspend"] != true && unmet(live, "Complete").is_some()).then(|| "it has not finished".into()),
        },
        ("", _) => match status["phase"].text() {
            "Succeeded" => None,
            "Failed" => return Err(Failure::new(format!("it failed: {}", pod_trouble(live).unwrap_or_default()))),
            _ if !runs_once(object) && unmet(live, "Ready").is_none() => None,
            phase => pod_trouble(live).or_else(|| Some(format!("it is {phase}"))),
        },
        ("apiextensions.k8s.io", _) => unmet(live, "NamesAccepted").or_else(|| unmet(live, "Established")),
        ("apiregistration.k8s.io", _) => unmet(live, "Available"),
        // A custom resource need not report anything, so it is held only to what it does report.
        _ if is_unseen && status["observedGeneration"].is_number() => unseen(),
        _ if condition_of(live, "Ready").is_null() => None,
        _ => unmet(live, "Ready"),
    };
    Ok(missing.map_or(Check::Ready(()), Check::Pending))
}

/// Why a pod does not run, if it says.
pub(crate) fn pod_trouble(pod: &Value) -> Option<String> {
    let containers = ["initContainerStatuses", "containerStatuses"].map(|field| pod["status"][field].items());
    let of_container = |container: &Value| {
        let (state, name) = (&container["state"], container["name"].text());
        match state["terminated"]["exitCode"].as_i64() {
            Some(code) => (code != 0).then(|| format!("{name} exited with {code}")),
            None => state.get("waiting").map(|waiting| format!("{name}: {}", explanation(waiting))),
        }
    };
    let mut unmet = pod["status"]["conditions"].items().iter().filter(|found| found["status"] == "False");
    let of_pod = || unmet.find(|found| found["reason"] != "PodCompleted").map(explanation);
    containers.into_iter().flatten().find_map(of_container).or_else(of_pod)
}

fn unmet(live: &Value, name: &str) -> Option<String> {
    match condition_of(live, name) {
        Value::Null => Some(format!("it is not {name} yet")),
        found if found["status"] == "True" => None,
        found => Some(format!("it is not {name}: {}", explanation(found))),
    }
}

fn explanation(state: &Value) -> String {
    [&state["reason"], &state["message"]].iter().filter_map(|part| part.as_str()).join(": ")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::object::{Address, ObjectId};

    #[test]
    fn each_kind_is_held_to_its_own_status() {
        let verdict = |group: &str, kind: &str, spec: Value, mut status: Value| {
            let object =
                Object::new(Address::of(ObjectId::new(group, kind, None, "x")), json!({}), None, String::new());
            json_patch::merge(&mut status, &json!({"observedGeneration": 2}));
            match check(&object, &json!({"metadata": {"generation": 2}, "spec": spec, "status": status})) {
                Ok(Check::Ready(())) => "ready".to_owned(),
                Ok(Check::Pending(reason)) => reason,
                Err(failure) => format!("error: {failure}"),
            }
        };
        let rolling = json!({"replicas": 2, "updatedReplicas": 1, "availableReplicas": 1});
        assert_eq!(verdict("apps", "Deployment", json!({}), rolling), "old pods are still running");
        let stuck =
            json!({"conditions": [{"type": "Progressing", "reason": "ProgressDeadlineExceeded", "message": "m"}]});
        assert_eq!(verdict("apps", "Deployment", json!({}), stuck), "error: m");
        let old = json!({"desiredNumberScheduled": 3, "numberAvailable": 3});
        assert_eq!(verdict("apps", "DaemonSet", json!({}), old.clone()), "0 of 3 pods are updated");
        assert_eq!(verdict("apps", "DaemonSet", json!({"updateStrategy": {"type": "OnDelete"}}), old), "ready");
        let canary = json!({"replicas": 3, "updateStrategy": {"rollingUpdate": {"partition": 2}}});
        assert_eq!(verdict("apps", "StatefulSet", canary, json!({"updatedReplicas": 1, "readyReplicas": 3})), "ready");
        let pulling = json!({"containerStatuses": [{"name": "c", "state": {"waiting": {"reason": "ErrImagePull"}}}]});
        assert_eq!(verdict("", "Pod", json!({}), pulling), "c: ErrImagePull");
        assert_eq!(verdict("example.com", "Thing", json!({}), json!({})), "ready");
        let unready = json!({"conditions": [{"type": "Ready", "status": "False", "reason": "NoIssuer"}]});
        assert_eq!(verdict("example.com", "Thing", json!({}), unready), "it is not Ready: NoIssuer");
    }
}

//! From what Kubernetes says about a pod to how its cluster is.

use std::net::IpAddr;
use std::time::Duration;

use itertools::Itertools;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Event, Pod};
use serde::{Deserialize, Serialize};

/// Reasons for which a container waits, and that more waiting seldom mends.
const HOPELESS: [&str; 6] = [
    "ErrImagePull",
    "ImagePullBackOff",
    "ErrImageNeverPull",
    "InvalidImageName",
    "CreateContainerError",
    "RunContainerError",
];

#[derive(Clone, derive_more::Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Health {
    /// Not usable now, for this reason. A cluster that was ready is back here while its API server is away.
    Starting(String),
    /// The kubeconfig is the administrator's, and names the pod's address. It must reach no log.
    #[debug("Ready")]
    Ready { kubeconfig: String },
    /// With the cause. Only deleting it helps.
    Broken(String),
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Stage {
    Waiting(String),
    Running { address: IpAddr, is_ready: bool },
    Over(String),
}

impl Stage {
    pub(super) fn of(pod: &Pod) -> Self {
        let status = pod.status.clone().unwrap_or_default();
        let condition = |kind: &str, value: &str| {
            status.conditions.iter().flatten().find(|found| found.type_ == kind && found.status == value)
        };
        let container = status.container_statuses.iter().flatten().find(|container| container.name == "cluster");
        let state = container.and_then(|container| container.state.clone()).unwrap_or_default();
        if let Some(disruption) = condition("DisruptionTarget", "True").filter(|_| state.running.is_none()) {
            return Self::Over(told("the pod was evicted", [&disruption.reason, &disruption.message]));
        }
        if pod.metadata.deletion_timestamp.is_some() {
            return Self::Over("the pod is being deleted".into());
        }
        if status.phase.as_deref() == Some("Failed") && status.reason.is_some() {
            return Self::Over(told("the pod failed", [&status.reason, &status.message]));
        }
        if let Some(end) = state.terminated {
            return Self::Over(told(
                &format!("the pod ended with code {}", end.exit_code),
                [&end.reason, &end.message],
            ));
        }
        if container.is_some_and(|container| container.restart_count > 0) {
            return Self::Over(RESTARTED.into());
        }
        if let Some(wait) = state.waiting {
            let is_hopeless = wait.reason.as_deref().is_some_and(|reason| HOPELESS.contains(&reason));
            return match is_hopeless {
                true => Self::Over(told("the pod cannot start", [&wait.reason, &wait.message])),
                false => Self::Waiting(told("the pod is starting", [&wait.reason, &wait.message])),
            };
        }
        match (status.pod_ip.as_ref().and_then(|address| address.parse().ok()), condition("PodScheduled", "False")) {
            (Some(address), _) => Self::Running { address, is_ready: condition("Ready", "True").is_some() },
            // Another cluster may end, or an autoscaler add a node.
            (None, Some(refusal)) => Self::Waiting(told("the pod has no node", [&refusal.reason, &refusal.message])),
            (None, None) => Self::Waiting("the pod is starting".into()),
        }
    }
}

pub(super) const RESTARTED: &str = "the pod was restarted, and its cluster ended with it";

pub(super) fn is_overdue(pod: &Pod, timeout: Duration, now: Timestamp) -> bool {
    let age = pod.metadata.creation_timestamp.as_ref().map(|created| now.duration_since(created.0));
    age.is_some_and(|age| age.as_secs_f64() > timeout.as_secs_f64())
}

/// Some causes, such as a failure of the pod network, are only in events.
pub(super) fn overdue(obstacle: String, timeout: Duration, events: &[Event]) -> Health {
    let warnings = events.iter().filter(|event| event.type_.as_deref() == Some("Warning"));
    let latest = warnings.max_by_key(|event| &event.last_timestamp).and_then(|event| event.message.clone());
    let news = latest.filter(|message| !obstacle.contains(message));
    Health::Broken(told(&format!("the pod did not start in {timeout:?}"), [&Some(obstacle), &news]))
}

fn told(what: &str, details: [&Option<String>; 2]) -> String {
    let details = details.into_iter().flatten().map(|detail| detail.trim());
    [what].into_iter().chain(details).join(": ")
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn stage(status: Value) -> Stage {
        Stage::of(&serde_json::from_value(json!({"status": status})).unwrap())
    }

    fn container(state: Value, restarts: u32) -> Stage {
        let container = json!({"name": "cluster", "state": state, "restartCount": restarts});
        stage(json!({"podIP": "10.244.0.5", "containerStatuses": [container]}))
    }

    #[test]
    fn each_end_has_its_cause() {
        let over = |cause: &str| Stage::Over(cause.into());
        let pull = json!({"waiting": {"reason": "ErrImagePull", "message": "not found"}});
        assert_eq!(container(pull, 0), over("the pod cannot start: ErrImagePull: not found"));
        let killed = json!({"terminated": {"exitCode": 137, "reason": "OOMKilled"}});
        assert_eq!(container(killed, 0), over("the pod ended with code 137: OOMKilled"));
        assert_eq!(container(json!({"running": {}}), 1), over(RESTARTED));
        let evicted = json!({"phase": "Failed", "reason": "Evicted", "message": "low on memory"});
        assert_eq!(stage(evicted), over("the pod failed: Evicted: low on memory"));
        assert!(matches!(container(json!({"running": {}}), 0), Stage::Running { is_ready: false, .. }));
    }

    #[test]
    fn a_pod_without_a_node_is_broken_only_after_the_timeout() {
        let refusal =
            json!({"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": "no cpu"});
        let pod =
            json!({"metadata": {"creationTimestamp": Timestamp::UNIX_EPOCH}, "status": {"conditions": [refusal]}});
        let (pod, timeout) = (serde_json::from_value(pod).unwrap(), Duration::from_secs(60));
        let Stage::Waiting(obstacle) = Stage::of(&pod) else { panic!("it does not wait") };
        assert_eq!([59, 61].map(|age| is_overdue(&pod, timeout, Timestamp::constant(age, 0))), [false, true]);
        let event = Event { type_: Some("Warning".into()), message: Some("quota".into()), ..Event::default() };
        let cause = "the pod did not start in 60s: the pod has no node: Unschedulable: no cpu: quota";
        assert_eq!(overdue(obstacle, timeout, &[event]), Health::Broken(cause.into()));
    }
}

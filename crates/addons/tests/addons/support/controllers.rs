//! Reports one namespace's Jobs and Deployments as done, since there are no nodes to run them.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use http::Method;
use serde_json::{Value, json};
use tokio::task::JoinSet;

use super::User;

/// It stops when it is dropped.
pub(crate) struct Controllers {
    log: Arc<Mutex<Vec<String>>>,
    _task: JoinSet<()>,
}

impl Controllers {
    /// A Job whose image is `failing` fails.
    pub(crate) async fn start(namespace: &str) -> Self {
        let (admin, namespace, log) = (User::admin().await, namespace.to_owned(), Arc::<Mutex<Vec<String>>>::default());
        let (mut task, shared) = (JoinSet::new(), log.clone());
        task.spawn(async move {
            loop {
                for (group, resource) in [("batch", "jobs"), ("apps", "deployments")] {
                    let collection = format!("/apis/{group}/v1/namespaces/{namespace}/{resource}");
                    for object in admin.get(&collection).await["items"].as_array().unwrap() {
                        let Some(status) =
                            (if group == "batch" { job_status(object) } else { deployment_status(object) })
                        else {
                            continue;
                        };
                        let name = object["metadata"]["name"].as_str().unwrap();
                        shared.lock().unwrap().push(name.into());
                        // The object may have been replaced since it was listed.
                        let patch = json!({"metadata": {"uid": object["metadata"]["uid"]}, "status": status});
                        let is_done =
                            admin.send(Method::PATCH, &format!("{collection}/{name}/status"), patch).await.is_ok();
                        if is_done && object["spec"]["ttlSecondsAfterFinished"] == 0 {
                            drop(
                                admin
                                    .send(
                                        Method::DELETE,
                                        &format!("{collection}/{name}"),
                                        json!({"propagationPolicy": "Background"}),
                                    )
                                    .await,
                            );
                        }
                    }
                }
                tokio::time::sleep(Duration::from_millis(50)).await;
            }
        });
        Self { log, _task: task }
    }

    /// The names of what has run since the last call, in order.
    pub(crate) fn ran(&self) -> Vec<String> {
        std::mem::take(&mut self.log.lock().unwrap())
    }
}

fn job_status(job: &Value) -> Option<Value> {
    let time = &job["metadata"]["creationTimestamp"];
    let conditions =
        |types: [&str; 2]| types.map(|kind| json!({"type": kind, "status": "True", "reason": "BackoffLimitExceeded"}));
    job["status"]["conditions"].is_null().then(|| match job["spec"]["template"]["spec"]["containers"][0]["image"].as_str() {
        Some("failing") => json!({"startTime": time, "conditions": conditions(["FailureTarget", "Failed"])}),
        _ => json!({"startTime": time, "completionTime": time, "succeeded": 1, "conditions": conditions(["SuccessCriteriaMet", "Complete"])}),
    })
}

fn deployment_status(deployment: &Value) -> Option<Value> {
    let (generation, count) = (&deployment["metadata"]["generation"], &deployment["spec"]["replicas"]);
    (deployment["status"]["observedGeneration"] != *generation).then(|| {
        json!({"observedGeneration": generation, "replicas": count, "updatedReplicas": count, "readyReplicas": count, "availableReplicas": count})
    })
}

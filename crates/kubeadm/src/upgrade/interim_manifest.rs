//! The kubelet starts no static pod while one of the same name is ending, and tries again only 10 to 15 s later. So a
//! changed manifest is first written with an annotation, which ends the old pod, and then without it. To the kubelet that
//! is yet another pod, which it starts at once. If careen is killed in between, the first runs just as well.

use std::path::Path;
use std::time::Duration;

use careen_api::yaml;
use careen_core::{Check, Result, Wait};
use serde_json::Value;

use crate::cri::Runtime;
use crate::plan::Plan;

pub(super) const ANNOTATION: &str = "careen.dev/interim";
const SANDBOX_LIMIT: Duration = Duration::from_secs(3);
/// The kubelet looks at its pods once a second, and nothing shows when it has.
const NOTICED: Duration = Duration::from_millis(1400);

pub(super) fn mark(mut plan: Plan, manifest: &Path) -> Result<Plan> {
    let Some(text) = plan.written(manifest) else { return Ok(plan) };
    let mut pod: Value = yaml::from_str(text)?;
    pod["metadata"]["annotations"][ANNOTATION] = "true".into();
    drop(plan.postpone(manifest));
    plan.write(manifest, yaml::to_string(&pod)?, 0o600);
    Ok(plan)
}

/// Going on too soon costs only the kubelet's pause.
pub(super) async fn wait_until_ended(pod_uid: &str, runtime: &Runtime) {
    let has_stopped = async || {
        let runs = runtime.kubelet_pods().await?.iter().any(|pod| pod.uid() == pod_uid && pod.is_ready());
        Ok(Check::when(!runs, "its sandbox still runs"))
    };
    drop(Wait::new("the old pod to end", SANDBOX_LIMIT).poll(has_stopped).await);
    tokio::time::sleep(NOTICED).await;
}

//! Ending the kubelet's pods.

use std::time::Duration;

use careen_core::{Result, Wait};
use futures::{StreamExt, stream};

use crate::cri::{Runtime, Sandbox};

const RUNTIME_LIMIT: Duration = Duration::from_secs(5);
const POD_LIMIT: Duration = Duration::from_secs(20);
const AT_ONCE: usize = 16;

/// Static pods go last, because a network plugin may need the API server to release a pod's address.
pub(super) async fn remove_all(runtime_endpoint: &str) -> Result<()> {
    let runtime = Runtime::at(runtime_endpoint)?;
    runtime.wait_until_ready(RUNTIME_LIMIT).await?;
    let (statics, others): (Vec<_>, Vec<_>) = runtime.kubelet_pods().await?.into_iter().partition(Sandbox::is_static);
    let remove = async |pod: &Sandbox| {
        Wait::new(format!("the pod {} to be removed", pod.name()), POD_LIMIT).retry(|| runtime.remove_pod(pod)).await
    };
    let mut outcomes: Vec<Result<()>> = Vec::new();
    for batch in [others, statics] {
        outcomes.extend(stream::iter(&batch).map(remove).buffer_unordered(AT_ONCE).collect::<Vec<_>>().await);
    }
    outcomes.into_iter().collect()
}

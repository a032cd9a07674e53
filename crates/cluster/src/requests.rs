//! Deadlines for a controller's requests, and what their refusals mean.

use std::time::Duration;

use careen_core::{Context, Failure, Result};
use careen_kube::Reason;

/// The code for a pod that its namespace does not admit.
pub const POD_SECURITY: &str = "PodSecurity";
const ANSWER_LIMIT: Duration = Duration::from_secs(70);

/// The limit is longer than the API server's own, so that its reason is seen. What it calls invalid is bad input.
pub async fn answer<T>(request: impl Future<Output = kube::Result<T>>) -> Result<T> {
    within(ANSWER_LIMIT, async {
        request.await.map_err(|error| match error {
            kube::Error::Api(status) if [400, 413, 422].contains(&status.code) => Failure::bad_input(status.message),
            kube::Error::Api(status) if Reason::PodSecurity.is_in(&status) => {
                Failure::new(status.message).with_code(POD_SECURITY)
            }
            kube::Error::Api(status) => Failure::new(status.message),
            other => other.into(),
        })
    })
    .await
}

pub async fn within<T>(limit: Duration, work: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::time::timeout(limit, work).await.ok().with_context(|| format!("no answer in {limit:?}"))?
}

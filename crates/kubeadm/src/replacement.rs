//! Waiting for the kubelet to replace a static pod whose manifest has changed. Until it has, a health check is
//! answered by the old process, and says nothing of the new settings.

use std::time::Duration;

use careen_core::{Check, Reporter, Result, Wait};
use jiff::Timestamp;

use crate::cri::{Container, Runtime};
use crate::layout::Component;

/// The kubelet gives a pod 30 s to end.
const LIMIT: Duration = Duration::from_secs(60);

/// A manifest can be newer and mean the same, and then the kubelet does nothing. So running out of time only warns.
pub(crate) async fn wait(runtime_endpoint: &str, reporter: &Reporter) -> Result<()> {
    let runtime = Runtime::at(runtime_endpoint)?;
    let replaced = async || {
        let containers = runtime.system_containers().await?;
        let is_outdated = |component: &Component| containers.iter().any(|it| predates_manifest(it, *component));
        Ok(Component::ALL.into_iter().find(is_outdated).map_or(Check::Ready(()), |component| {
            Check::Pending(format!("{} is older than its manifest", component.name()))
        }))
    };
    if let Err(failure) = Wait::new("the kubelet to replace changed static pods", LIMIT).poll(replaced).await {
        reporter.warn(failure.to_string());
    }
    Ok(())
}

fn predates_manifest(container: &Container, component: Component) -> bool {
    let written = || Timestamp::try_from(component.manifest().metadata().ok()?.modified().ok()?).ok();
    container.runs(component)
        && written().is_some_and(|written| i128::from(container.created_at) < written.as_nanosecond())
}

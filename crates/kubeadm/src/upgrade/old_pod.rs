//! Waiting for a static pod whose manifest has changed to make way.

use std::time::Duration;

use careen_core::{Check, Result, Wait};
use tokio::time::Instant;

use crate::cri::Runtime;
use crate::installed::Installed;
use crate::layout::Component;
use crate::plan::Disk;
use crate::pod_file::PodFile;

/// An API server closes its port at once and ends its requests in this time. It then waits for watches, which never
/// end, until the kubelet kills it after 30 s.
const LAST_REQUESTS: Duration = Duration::from_secs(5);
const SANDBOX_LIMIT: Duration = Duration::from_secs(3);
/// The kubelet looks at its pods once a second, and nothing shows when it has.
const NOTICED: Duration = Duration::from_millis(1400);

/// Until the kubelet knows it too. Going on before that costs only the kubelet's pause.
pub(super) async fn wait_until_ended(component: Component, pod: &str, installed: &Installed) -> Result<()> {
    wait_until_gone(component, pod, installed).await?;
    let runtime = Runtime::at(&installed.node.runtime_endpoint)?;
    let has_stopped = async || {
        let runs = runtime.kubelet_pods().await?.iter().any(|it| it.uid() == pod && it.is_ready());
        Ok(Check::when(!runs, "its sandbox still runs"))
    };
    drop(Wait::new("the old pod to end", SANDBOX_LIMIT).poll(has_stopped).await);
    tokio::time::sleep(NOTICED).await;
    Ok(())
}

/// Until then, a health check is answered by the old process.
pub(super) async fn wait_until_gone(component: Component, pod: &str, installed: &Installed) -> Result<()> {
    let (runtime, start) = (Runtime::at(&installed.node.runtime_endpoint)?, Instant::now());
    let file = PodFile::of(component, &Disk::at("/"))?.unwrap_or_default();
    let lingers = component == Component::ApiServer && !file.delays_shutdown();
    let is_gone = async || {
        let containers = runtime.system_containers().await?;
        let Some(old) = containers.iter().find(|it| it.runs(component) && it.pod_uid() == pod) else {
            return Ok(Check::Ready(()));
        };
        let has_closed = async |address| tokio::net::TcpStream::connect(address).await.is_err();
        if let Some(address) = installed.address.filter(|_| lingers && start.elapsed() > LAST_REQUESTS)
            && has_closed(address).await
        {
            runtime.stop(old, Duration::ZERO).await?;
        }
        Ok(Check::Pending("the old one still runs".into()))
    };
    Wait::new(format!("the kubelet to replace {}", component.name()), installed.node.timeouts.upgrade_manifests.0)
        .poll(is_gone)
        .await
}

//! A kubelet of another minor takes each static pod for a new one. It starts those at once, and stops the old ones only
//! two seconds later. A new one that has met a taken port twice by then backs off, and the API is away for a minute.

use std::time::Duration;

use careen_core::Result;
use futures::future::join_all;

use crate::cri::{Container, Runtime};
use crate::layout::Component;

const INTERVAL: Duration = Duration::from_millis(100);
/// The kubelet tries the new one again about this soon.
const GRACE: Duration = Duration::from_secs(1);

/// The containers of `component` that still run, although a later pod has taken their place.
pub(crate) fn of(component: Component, containers: &[Container]) -> impl Iterator<Item = &Container> {
    let newest = containers.iter().filter(|it| it.is_static(component.name())).max_by_key(|it| it.created_at);
    containers.iter().filter(move |it| it.runs(component) && Some(it.pod_uid()) != newest.map(Container::pod_uid))
}

/// Never ends. A failure only leaves them to the kubelet.
pub(super) async fn stop_all(runtime_endpoint: &str) {
    loop {
        drop(stop_those_of_now(runtime_endpoint).await);
        tokio::time::sleep(INTERVAL).await;
    }
}

async fn stop_those_of_now(runtime_endpoint: &str) -> Result<()> {
    let runtime = Runtime::at(runtime_endpoint)?;
    let containers = runtime.system_containers().await?;
    let superseded = Component::ALL.into_iter().flat_map(|component| of(component, &containers));
    join_all(superseded.map(|old| runtime.stop(old, GRACE))).await.into_iter().collect()
}

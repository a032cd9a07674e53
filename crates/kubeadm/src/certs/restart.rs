//! Restarting the components that read a certificate only when they start.

use std::time::Duration;

use careen_api::kubeadm::Timeouts;
use careen_core::{Reporter, Result};
use futures::future::try_join_all;
use tokio::time::timeout;

use super::Renewable;
use crate::cri::Runtime;
use crate::installed::Installed;
use crate::layout::Component;
use crate::node::start_kubelet;
use crate::plan::Disk;
use crate::pod_file::PodFile;
use crate::services::Manager;
use crate::upgrade::leader_leases;
use crate::{health, kubelet};

const GRACE: Duration = Duration::from_secs(5);
/// An API server closes its port at once. After its last requests it waits for watches, which never end.
const SHORT_GRACE: Duration = Duration::from_secs(1);
/// What the kubelet gives a static pod.
const FULL_GRACE: Duration = Duration::from_secs(30);
const RELEASE_LIMIT: Duration = Duration::from_secs(2);

/// One at a time, each once the last is healthy again.
pub async fn restart_readers(renewed: &[Renewable], reporter: &Reporter) -> Result<()> {
    let installed = Installed::observe(Timeouts::default())?;
    let needs_it = |component: &Component| renewed.iter().any(|one| one.reader() == Some(*component));
    // etcd reads its files for each connection, so its quorum need not be risked.
    for component in Component::KUBERNETES.into_iter().filter(needs_it).filter(|it| it.manifest().exists()) {
        stop(component, GRACE, &installed).await?;
        health::wait_for_component(component, &installed, reporter).await?;
        reporter.detail(format!("[certs] Restarted {}", component.name()));
    }
    Ok(())
}

/// Runs `change` while the kubelet is stopped, and then restarts it and those of `components` that this node has. A new
/// kubelet has forgotten how long it meant to wait before starting a container that has ended several times.
pub(crate) async fn with_kubelet(
    components: &[Component],
    installed: &Installed,
    change: impl FnOnce() -> Result<()>,
    reporter: &Reporter,
) -> Result<()> {
    if let Some(manager) = Manager::find() {
        manager.stop(kubelet::NAME).await?;
    }
    let changed = change();
    for &component in components.iter().rev().filter(|_| changed.is_ok()) {
        stop(component, GRACE, installed).await?;
    }
    start_kubelet(&installed.node, reporter).await?;
    changed?;
    health::wait_for_kubelet(&installed.node, &Disk::at("/"), reporter).await
}

/// Until the kubelet is started again.
pub async fn stop_control_plane() -> Result<()> {
    let installed = Installed::observe(Timeouts::default())?;
    if let Some(manager) = Manager::find() {
        manager.stop(kubelet::NAME).await?;
    }
    try_join_all(Component::LEADERS.map(|component| stop(component, SHORT_GRACE, &installed))).await?;
    // A failure only leaves the leases to expire.
    drop(timeout(RELEASE_LIMIT, leader_leases::release_if_alone(&installed)).await);
    let api_server = PodFile::of(Component::ApiServer, &Disk::at("/"))?.unwrap_or_default();
    let grace = if api_server.delays_shutdown() { FULL_GRACE } else { SHORT_GRACE };
    stop(Component::ApiServer, grace, &installed).await?;
    // etcd hands its leadership on only once its clients have gone.
    stop(Component::Etcd, GRACE, &installed).await
}

/// The kubelet starts it again.
async fn stop(component: Component, grace: Duration, installed: &Installed) -> Result<()> {
    let runtime = Runtime::at(&installed.node.runtime_endpoint)?;
    for container in runtime.system_containers().await?.iter().filter(|it| it.runs(component)) {
        runtime.stop(container, grace).await?;
    }
    Ok(())
}

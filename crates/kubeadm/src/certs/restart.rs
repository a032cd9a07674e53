//! Restarting the components that read a certificate only when they start.

use std::time::Duration;

use careen_api::kubeadm::Timeouts;
use careen_core::{Reporter, Result};

use super::Renewable;
use crate::cri::Runtime;
use crate::installed::Installed;
use crate::layout::Component;
use crate::node::start_kubelet;
use crate::plan::Disk;
use crate::services::Manager;
use crate::{health, kubelet};

const GRACE: Duration = Duration::from_secs(5);

/// One at a time, each once the last is healthy again.
pub async fn restart_readers(renewed: &[Renewable], reporter: &Reporter) -> Result<()> {
    let installed = Installed::observe(Timeouts::default())?;
    let needs_it = |component: &Component| renewed.iter().any(|one| one.reader() == Some(*component));
    // etcd reads its files for each connection, so its quorum need not be risked.
    for component in Component::KUBERNETES.into_iter().filter(needs_it).filter(|it| it.manifest().exists()) {
        stop(component, &installed).await?;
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
        stop(component, installed).await?;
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
    for component in Component::ALL.into_iter().rev() {
        stop(component, &installed).await?;
    }
    Ok(())
}

/// The kubelet starts it again.
async fn stop(component: Component, installed: &Installed) -> Result<()> {
    let runtime = Runtime::at(&installed.node.runtime_endpoint)?;
    for container in runtime.system_containers().await?.iter().filter(|it| it.runs(component)) {
        runtime.stop(container, GRACE).await?;
    }
    Ok(())
}

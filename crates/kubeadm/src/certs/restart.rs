//! Restarting the components that read a certificate only when they start.

use std::time::Duration;

use careen_api::kubeadm::Timeouts;
use careen_core::{Reporter, Result};

use super::Renewable;
use crate::cri::Runtime;
use crate::health;
use crate::installed::Installed;
use crate::layout::Component;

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

/// The kubelet starts it again.
pub(super) async fn stop(component: Component, installed: &Installed) -> Result<()> {
    let runtime = Runtime::at(&installed.node.runtime_endpoint)?;
    for container in runtime.system_containers().await?.iter().filter(|it| it.runs(component)) {
        runtime.stop(container, GRACE).await?;
    }
    Ok(())
}

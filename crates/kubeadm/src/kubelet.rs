//! Starting the kubelet.

use std::time::Duration;

use careen_core::{Context, Reporter, Result};
use serde_json::Value;

use crate::cri::Runtime;
use crate::host::has_systemd;
use crate::record::Recorder;
use crate::services::Manager;
use crate::settings::Node;

pub(crate) const NAME: &str = "kubelet";
/// How many minor releases a kubelet may be behind.
pub(crate) const KUBELET_SKEW: u32 = 3;
const RUNTIME_START_LIMIT: Duration = Duration::from_secs(60);

/// The cluster's configuration for the kubelet, with a cgroup driver that can work on this host.
pub(crate) fn fit_to_host(shared: &Value, reporter: &Reporter) -> Value {
    let mut config = shared.clone();
    if config["cgroupDriver"] == "systemd" && !has_systemd() {
        reporter.detail("[kubelet-start] Using the cgroupfs driver, as this host has no systemd. The runtime must too");
        config["cgroupDriver"] = "cgroupfs".into();
    }
    config
}

/// Starts the kubelet once the runtime answers. Any earlier, it would exit and wait out a restart timer.
pub(crate) async fn start(node: &Node, recorder: &Recorder, reporter: &Reporter) -> Result<()> {
    if recorder.is_dry_run() {
        reporter.detail("[dryrun] Would start the kubelet");
        return Ok(());
    }
    let runtime = Runtime::at(&node.runtime_endpoint)?;
    reporter
        .step("runtime", "Wait for the container runtime", |_| runtime.wait_until_ready(RUNTIME_START_LIMIT))
        .await?;
    reporter.detail("[kubelet-start] Starting the kubelet");
    if let Some(manager) = Manager::find() {
        return manager.restart(NAME).await.context("could not start the kubelet");
    }
    recorder.update(|record| record.supervises = true)?;
    // It starts a kubelet that has a configuration.
    careen_supervisor::daemon::detach().await?;
    reporter.detail(
        "[kubelet-start] This host has no systemd, so careen supervises the kubelet. Have \"careen supervise --detach\" \
         run at boot",
    );
    Ok(())
}

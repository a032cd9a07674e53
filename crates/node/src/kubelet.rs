//! The kubelet as a service, of systemd or of careen's supervisor.

use std::time::Duration;

use careen_runtime::{Context, Reporter, Result};
use serde_json::Value;

use crate::cri::Runtime;
use crate::host::{has_systemd, run};
use crate::record::Recorder;
use crate::settings::Node;
use crate::{crashes, supervisor};

const NAME: &str = "kubelet";
const RUNTIME_START_LIMIT: Duration = Duration::from_secs(60);

pub(crate) enum Service {
    Systemd,
    Supervised(supervisor::Client),
}

impl Service {
    pub(crate) fn find() -> Option<Self> {
        if has_systemd() {
            return Some(Self::Systemd);
        }
        supervisor::Client::find().map(Self::Supervised)
    }

    async fn restart(&self) -> Result<()> {
        match self {
            Self::Supervised(supervisor) => supervisor.restart(NAME).await,
            Self::Systemd => {
                if property(&systemctl(&["show", NAME, "-p", "NeedDaemonReload"]).await?, "NeedDaemonReload") == "yes" {
                    systemctl(&["daemon-reload"]).await?;
                }
                // A packaged kubelet has been failing since boot, for want of its configuration. This clears the
                // count, and fails only for a unit that was never loaded and so has none.
                systemctl(&["reset-failed", NAME]).await.ok();
                systemctl(&["restart", NAME]).await.map(drop)
            }
        }
    }

    pub(crate) async fn stop(&self) -> Result<()> {
        match self {
            Self::Supervised(supervisor) => supervisor.stop(NAME).await,
            Self::Systemd if systemctl(&["cat", NAME]).await.is_err() => Ok(()),
            Self::Systemd => systemctl(&["stop", NAME]).await.map(drop),
        }
    }

    /// systemd keeps a slice for each pod until the kubelet, or this, removes it. Not every host has any.
    pub(crate) async fn release_pod_cgroups(&self) {
        if matches!(self, Self::Systemd) {
            systemctl(&["stop", "kubepods.slice"]).await.ok();
        }
    }

    /// How it last ended, if it cannot stay up. One exit is forgiven.
    pub(crate) async fn breakdown(&self) -> Result<Option<String>> {
        match self {
            Self::Supervised(supervisor) => {
                let status = supervisor.status(NAME).await?;
                Ok((!status.running && status.failures >= 2).then(|| status.last_exit.unwrap_or_default()))
            }
            Self::Systemd => {
                let unit = systemctl(&["show", NAME, "-p", "SubState,NRestarts,ExecMainStatus"]).await?;
                let broken = match property(&unit, "SubState") {
                    "auto-restart" => property(&unit, "NRestarts") != "0",
                    state => state == "failed",
                };
                Ok(broken.then(|| format!("exit code {}", property(&unit, "ExecMainStatus"))))
            }
        }
    }

    /// The end of its output.
    pub(crate) async fn log(&self) -> String {
        match self {
            Self::Supervised(_) => crashes::tail(&supervisor::log_path(NAME)),
            Self::Systemd => {
                let journal =
                    run("journalctl", &["--unit", NAME, "--lines=200", "--output=cat", "--no-pager"], None).await;
                journal.unwrap_or_else(|failure| failure.to_string())
            }
        }
    }
}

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
    if let Some(service) = Service::find() {
        return service.restart().await.context("could not start the kubelet");
    }
    recorder.update(|record| record.supervises = true)?;
    // It starts a kubelet that has a configuration.
    supervisor::daemon::detach().await?;
    reporter.detail(
        "[kubelet-start] This host has no systemd, so careen supervises the kubelet. Have \"careen supervise --detach\" \
         run at boot",
    );
    Ok(())
}

fn property<'a>(listing: &'a str, name: &str) -> &'a str {
    listing.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix('=')).unwrap_or_default()
}

async fn systemctl(arguments: &[&str]) -> Result<String> {
    run("systemctl", arguments, None).await
}

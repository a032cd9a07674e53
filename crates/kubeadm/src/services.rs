//! Whatever runs this host's services: systemd, or careen's supervisor.

use careen_core::Result;

use crate::host::{has_systemd, run};
use crate::systemd;

pub enum Manager {
    Systemd,
    Supervised(careen_supervisor::Client),
}

impl Manager {
    pub fn find() -> Option<Self> {
        if has_systemd() {
            return Some(Self::Systemd);
        }
        careen_supervisor::Client::find().map(Self::Supervised)
    }

    pub async fn restart(&self, name: &str) -> Result<()> {
        match self {
            Self::Supervised(supervisor) => supervisor.restart(name).await,
            Self::Systemd => {
                if property(&systemd::ctl(&["show", name, "-p", "NeedDaemonReload"]).await?, "NeedDaemonReload")
                    == "yes"
                {
                    systemd::ctl(&["daemon-reload"]).await?;
                }
                // A packaged kubelet has been failing since boot, for want of its configuration. This clears the
                // count, and fails only for a unit that was never loaded and so has none.
                systemd::ctl(&["reset-failed", name]).await.ok();
                systemd::ctl(&["restart", name]).await.map(drop)
            }
        }
    }

    pub(crate) async fn stop(&self, name: &str) -> Result<()> {
        match self {
            Self::Supervised(supervisor) => supervisor.stop(name).await,
            Self::Systemd if systemd::ctl(&["cat", name]).await.is_err() => Ok(()),
            Self::Systemd => systemd::ctl(&["stop", name]).await.map(drop),
        }
    }

    /// systemd keeps a slice for each pod until the kubelet, or this, removes it. Not every host has any.
    pub(crate) async fn release_pod_cgroups(&self) {
        if matches!(self, Self::Systemd) {
            systemd::ctl(&["stop", "kubepods.slice"]).await.ok();
        }
    }

    /// How it last ended, if it cannot stay up. One exit is forgiven.
    pub async fn breakdown(&self, name: &str) -> Result<Option<String>> {
        match self {
            Self::Supervised(supervisor) => {
                let status = supervisor.status(name).await?;
                Ok((!status.running && status.failures >= 2).then(|| status.last_exit.unwrap_or_default()))
            }
            Self::Systemd => {
                let unit = systemd::ctl(&["show", name, "-p", "SubState,NRestarts,ExecMainStatus"]).await?;
                let broken = match property(&unit, "SubState") {
                    "auto-restart" => property(&unit, "NRestarts") != "0",
                    state => state == "failed",
                };
                Ok(broken.then(|| format!("exit code {}", property(&unit, "ExecMainStatus"))))
            }
        }
    }

    /// The end of its output.
    pub async fn log(&self, name: &str) -> String {
        match self {
            Self::Supervised(_) => careen_supervisor::tail(&careen_supervisor::log_path(name)),
            Self::Systemd => {
                let journal =
                    run("journalctl", &["--unit", name, "--lines=200", "--output=cat", "--no-pager"], None).await;
                journal.unwrap_or_else(|failure| failure.to_string())
            }
        }
    }
}

fn property<'a>(listing: &'a str, name: &str) -> &'a str {
    listing.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix('=')).unwrap_or_default()
}

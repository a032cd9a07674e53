//! The kubelet as a service, of systemd or of careen's supervisor.

use std::path::Path;
use std::time::Duration;

use careen_runtime::{Context, Failure, Reporter, Result};
use tokio::process::Command;

use crate::cri::Runtime;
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
        if Path::new("/run/systemd/system").exists() {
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
                let journal = run("journalctl", &["--unit", NAME, "--lines=200", "--output=cat", "--no-pager"]).await;
                journal.unwrap_or_else(|failure| failure.to_string())
            }
        }
    }
}

/// Starts the kubelet once the runtime answers. Any earlier, it would exit and wait out a restart timer.
pub(crate) async fn start(node: &Node, reporter: &Reporter) -> Result<()> {
    let Some(service) = Service::find() else {
        reporter.warn("this host has neither systemd nor careen's supervisor, so (re)start the kubelet yourself");
        return Ok(());
    };
    let runtime = Runtime::at(&node.runtime_endpoint)?;
    reporter
        .step("runtime", "Wait for the container runtime", |_| runtime.wait_until_ready(RUNTIME_START_LIMIT))
        .await?;
    reporter.detail("[kubelet-start] Starting the kubelet");
    service.restart().await.context("could not start the kubelet")
}

fn property<'a>(listing: &'a str, name: &str) -> &'a str {
    listing.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix('=')).unwrap_or_default()
}

async fn systemctl(arguments: &[&str]) -> Result<String> {
    run("systemctl", arguments).await
}

async fn run(program: &str, arguments: &[&str]) -> Result<String> {
    let output = Command::new(program).args(arguments).output().await;
    let output = output.with_context(|| format!("could not run {program}"))?;
    if !output.status.success() {
        let problem = format!("{program} {} failed", arguments.join(" "));
        return Err(Failure::new(problem).because(String::from_utf8_lossy(&output.stderr).trim()));
    }
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

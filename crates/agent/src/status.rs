//! Where an administrator sees how the agent is doing: a file, the console, and an event on the Node.

use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use careen_core::files::{read_versioned, versioned, write_atomically};
use careen_core::{Context, Event, Failure, Reporter, Result};
use careen_kube::RetryingClient;
use careen_kube::controller::status::event;
use careen_kubeadm::node::{has_systemd, kubelet_kubeconfig, write_owned};
use jiff::Timestamp;
use k8s_openapi::api::authentication::v1::SelfSubjectReview;
use rustix::fs::OFlags;
use serde::{Deserialize, Serialize};

use crate::enrol;
use crate::host::is_node;

const PATH: &str = "/var/lib/careen/agent.json";
const FORMAT: u64 = 1;
const EVENT_LIMIT: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
enum State {
    #[default]
    Working,
    Failed,
    Ready,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    state: State,
    /// The last that began.
    step: String,
    updated: Timestamp,
    failure: Option<Failure>,
    /// Some run has finished. The file may be older than an upgrade, so `init` and `join` must not run again.
    has_joined: bool,
}

#[derive(Clone)]
pub(super) struct Progress(Arc<Mutex<Status>>);

impl Progress {
    pub(super) fn begin() -> Result<Self> {
        let earlier: Option<Status> = read_versioned(Path::new(PATH), FORMAT)?;
        // kubeadm's `reset` leaves the file.
        let has_joined = earlier.is_some_and(|earlier| earlier.has_joined) && is_node();
        let status = Status { has_joined, updated: Timestamp::now(), ..Status::default() };
        write_owned(Path::new(PATH), &versioned(FORMAT, &status)?)?;
        Ok(Self(Arc::new(status.into())))
    }

    pub(super) fn has_joined(&self) -> bool {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).has_joined
    }

    pub(super) fn following(&self, reporter: &Reporter) -> Reporter {
        let (progress, reporter) = (self.clone(), reporter.clone());
        Reporter::new(move |event| {
            if let Event::Started { step, title } = &event
                && step.matches('/').count() <= 1
            {
                to_console(title);
                drop(progress.update(|status| status.step.clone_from(step)));
            }
            reporter.emit(event);
        })
    }

    pub(super) async fn end(&self, outcome: &Result<()>, reporter: &Reporter) {
        let is_news = outcome.is_err() || !self.has_joined();
        let written = self.update(|status| {
            status.state = if outcome.is_ok() { State::Ready } else { State::Failed };
            status.failure = outcome.clone().err();
            status.has_joined |= outcome.is_ok();
        });
        if let Err(failure) = written {
            reporter.warn(failure.to_string());
        }
        let (reason, message) = match outcome {
            Ok(()) => ("AgentFinished", "This node is set up".to_owned()),
            Err(failure) => ("AgentFailed", failure.to_string()),
        };
        to_console(&format!("{reason}: {message}"));
        if is_news {
            // A machine that was refused has no credentials. The verifier has logged that.
            drop(tokio::time::timeout(EVENT_LIMIT, send_event(outcome.is_err(), reason, &message)).await);
        }
    }

    fn update(&self, change: impl FnOnce(&mut Status)) -> Result<()> {
        let mut status = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        change(&mut status);
        status.updated = Timestamp::now();
        write_atomically(Path::new(PATH), versioned(FORMAT, &*status)?, 0o600)
    }
}

/// A cloud shows the console of a machine that nobody can log in to.
fn to_console(line: &str) {
    let flags = (OFlags::NOCTTY | OFlags::NONBLOCK).bits().cast_signed();
    if has_systemd()
        && let Ok(mut console) = std::fs::OpenOptions::new().append(true).custom_flags(flags).open("/dev/console")
    {
        drop(writeln!(console, "careen agent: {line}"));
    }
}

async fn send_event(is_warning: bool, reason: &str, message: &str) -> Result<()> {
    let path = Some(Path::new(enrol::DISCOVERY).to_owned()).filter(|path| path.exists());
    let client = RetryingClient::from_file(&path.unwrap_or_else(kubelet_kubeconfig), EVENT_LIMIT).await?;
    let review = SelfSubjectReview::default();
    let own = client.create("/apis/authentication.k8s.io/v1/selfsubjectreviews", &review).await?;
    let user = own["status"]["userInfo"]["username"].as_str();
    let name = user.and_then(|user| user.strip_prefix("system:node:")).context("it is no node")?;
    let event =
        event(&client.get(&format!("/api/v1/nodes/{name}")).await?, "careen-agent", is_warning, reason, message);
    client.create("/api/v1/namespaces/default/events", &event).await.map(drop)
}

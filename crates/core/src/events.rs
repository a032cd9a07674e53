//! Progress as data. Steps emit events, and the terminal, plain and JSON outputs only render them.

use std::sync::Arc;
use std::time::Instant;

use derive_more::Deref;
use serde::{Deserialize, Serialize};
use tracing::debug;

use crate::{Failure, Result};

/// `step` is a path of names joined by `/`, such as `control-plane-1/certs/ca`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "event", rename_all = "camelCase")]
pub enum Event {
    Started {
        step: String,
        title: String,
    },
    /// Bytes transferred so far.
    Progress {
        step: String,
        done: u64,
        total: Option<u64>,
    },
    Finished {
        step: String,
        ok: bool,
    },
    /// Detail that is shown on request, and by the commands that print as kubeadm does.
    Detail {
        step: String,
        message: String,
    },
    /// Something that the user should always see.
    Note {
        step: String,
        message: String,
    },
    Warning {
        step: String,
        message: String,
        /// The preflight check that found it, which the message names.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        check: Option<String>,
    },
    /// A line of the debug log. As an event it reaches the user from a child process too.
    Log {
        step: String,
        message: String,
    },
    /// The last event of a command that failed.
    Failed {
        step: String,
        failure: Failure,
    },
}

impl Event {
    fn step_mut(&mut self) -> &mut String {
        match self {
            Self::Started { step, .. }
            | Self::Progress { step, .. }
            | Self::Finished { step, .. }
            | Self::Detail { step, .. }
            | Self::Note { step, .. }
            | Self::Warning { step, .. }
            | Self::Log { step, .. }
            | Self::Failed { step, .. } => step,
        }
    }
}

/// Where a piece of work sends its events. It knows the step that the work belongs to.
#[derive(Clone)]
pub struct Reporter {
    sink: Arc<dyn Fn(Event) + Send + Sync>,
    path: String,
}

impl Reporter {
    pub fn new(sink: impl Fn(Event) + Send + Sync + 'static) -> Self {
        Self { sink: Arc::new(sink), path: String::new() }
    }

    pub fn silent() -> Self {
        Self::new(drop)
    }

    /// Emits an event whose step is relative to this reporter's, such as one read from a child process.
    pub fn emit(&self, mut event: Event) {
        let step = event.step_mut();
        *step = self.path_to(step);
        (self.sink)(event);
    }

    /// Starts a step, which counts as failed if it is dropped without [`Step::finish`].
    pub fn start(&self, name: &str, title: impl Into<String>) -> Step {
        let (path, title) = (self.path_to(name), title.into());
        debug!("{path} started: {title}");
        self.emit(Event::Started { step: name.to_owned(), title });
        Step { reporter: Self { sink: self.sink.clone(), path }, start: Instant::now(), ok: false }
    }

    /// Runs `work` as a step.
    pub async fn step<T, F>(&self, name: &str, title: impl Into<String>, work: impl FnOnce(Self) -> F) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        let step = self.start(name, title);
        let value = work(step.reporter.clone()).await.inspect_err(|failure| debug!("{}: {failure}", step.path))?;
        step.finish();
        Ok(value)
    }

    pub fn progress(&self, done: u64, total: Option<u64>) {
        self.emit(Event::Progress { step: String::new(), done, total });
    }

    /// Details and notes stay out of the debug log, since some show the user a token or a key.
    pub fn detail(&self, message: impl Into<String>) {
        self.emit(Event::Detail { step: String::new(), message: message.into() });
    }

    pub fn note(&self, message: impl Into<String>) {
        self.emit(Event::Note { step: String::new(), message: message.into() });
    }

    pub fn warn(&self, message: impl Into<String>) {
        self.emit(Event::Warning { step: String::new(), message: message.into(), check: None });
    }

    fn path_to(&self, name: &str) -> String {
        let separator = if self.path.is_empty() || name.is_empty() { "" } else { "/" };
        format!("{}{separator}{name}", self.path)
    }
}

/// A running step. It is the [`Reporter`] for the work inside it.
#[must_use]
#[derive(Deref)]
pub struct Step {
    #[deref]
    reporter: Reporter,
    start: Instant,
    ok: bool,
}

impl Step {
    pub fn finish(mut self) {
        self.ok = true;
    }
}

impl Drop for Step {
    fn drop(&mut self) {
        debug!("{} {} after {:.1?}", self.path, if self.ok { "finished" } else { "failed" }, self.start.elapsed());
        self.reporter.emit(Event::Finished { step: String::new(), ok: self.ok });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn steps_nest_and_an_abandoned_one_fails() {
        let (sender, receiver) = std::sync::mpsc::channel();
        let reporter = Reporter::new(move |event| sender.send(event).unwrap());
        let outer = reporter.start("node", "Node");
        outer.start("certs", "Certificates").finish();
        drop(outer);
        let finished: Vec<_> = receiver
            .try_iter()
            .filter_map(|event| if let Event::Finished { step, ok } = event { Some((step, ok)) } else { None })
            .collect();
        assert_eq!(finished, [("node/certs".to_owned(), true), ("node".to_owned(), false)]);
    }
}

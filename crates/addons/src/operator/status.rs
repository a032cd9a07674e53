//! Conditions and events. Nothing is written unless it has changed.

use std::fmt;

use careen_core::{Context, Failure, Reporter, Result};
use careen_kube::controller::status::{self, shortened};
pub(super) use careen_kube::controller::status::{condition_of, is_observed, now};
use careen_kube::metadata;
use kube::core::ObjectMeta;
use serde_json::Value;
use strum::IntoStaticStr;

use super::resources::{generation_of, uid_of};
use super::{ACCOUNT, resources::Kind};
use crate::COMMAND_HINT;
use crate::api::{Api, unless};
use crate::object::{Address, Fields};

/// The reason of the `Ready` condition.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, IntoStaticStr)]
pub(super) enum State {
    Ready,
    Progressing,
    WaitingForDependency,
    WaitingForApproval,
    Unhealthy,
    Conflict,
    Unreachable,
    Failed,
    SourceFailed,
    Invalid,
}

impl State {
    pub(super) fn name(self) -> &'static str {
        self.into()
    }

    pub(super) fn because(self, message: impl fmt::Display) -> Verdict {
        Verdict { state: self, message: shortened(message) }
    }

    /// The library's hints name commands, which mean nothing here.
    pub(super) fn for_failure(self) -> impl Fn(Failure) -> Verdict {
        move |failure| {
            self.because(if failure.has_code(COMMAND_HINT) { failure.to_string() } else { failure.explained() })
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Verdict {
    pub state: State,
    pub message: String,
}

impl From<Failure> for Verdict {
    fn from(failure: Failure) -> Self {
        State::Failed.for_failure()(failure)
    }
}

/// A step of a reconcile, which may end it with a verdict.
pub(super) type Step<T> = Result<T, Verdict>;

/// Writes to one resource.
pub(super) struct StatusWriter<'a> {
    pub api: &'a Api,
    pub reporter: &'a Reporter,
    pub kind: Kind,
    /// With its status as last written.
    pub object: Value,
}

impl StatusWriter<'_> {
    fn address(&self) -> Address {
        let metadata = &self.object["metadata"];
        self.kind.address(metadata["namespace"].as_str(), metadata["name"].text())
    }

    pub(super) fn condition(&self, kind: &str, holds: bool, reason: &str, message: &str) -> Value {
        status::condition(&self.object, kind, Some(holds), reason, message)
    }

    /// `status` gains the `Ready` condition. A new state is an event too.
    pub(super) async fn write(&mut self, mut status: Value, verdict: &Verdict) -> Result<()> {
        let (reason, message) = (verdict.state.name(), &verdict.message);
        let ready = self.condition("Ready", verdict.state == State::Ready, reason, message);
        status["conditions"] = [ready].into_iter().chain(status["conditions"].items().iter().cloned()).collect();
        status["observedGeneration"] = generation_of(&self.object).into();
        if status == self.object["status"] {
            return Ok(());
        }
        let is_news = condition_of(&self.object, "Ready")["reason"] != reason || !is_observed(&self.object);
        let address = self.address();
        let metadata = ObjectMeta { uid: Some(uid_of(&self.object).into()), ..metadata(None, &address.id.name) };
        let written = self.api.apply_status(&address, &self.kind.object(metadata, "status", status.clone())).await;
        unless(404, written).with_context(|| format!("could not write the status of {}", address.id))?;
        self.object["status"] = status;
        if is_news {
            self.event(verdict.state >= State::WaitingForApproval, reason, message).await;
        }
        Ok(())
    }

    /// An event that cannot be recorded is still in the log.
    pub(super) async fn event(&self, is_warning: bool, reason: &str, message: &str) {
        let id = self.address().id;
        self.reporter.note(format!("{id}: {reason}: {message}"));
        let event = status::event(&self.object, ACCOUNT, is_warning, reason, message);
        let events = Address::core("Event", id.namespace.as_deref().or(Some("default")), "");
        drop(self.api.create(&events.collection(), &serde_json::json!(event)).await);
    }
}

//! The error that reaches a user: what failed, why, and what to do.

use derive_more::Display;
use serde::{Deserialize, Serialize};

pub type Result<T, E = Failure> = std::result::Result<T, E>;

/// Whose fault a failure is. It decides the exit code, except in the kubeadm commands: as kubeadm 1.34 does, they
/// exit with 1 for every kind.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum FailureKind {
    /// The request was sound, and the work failed.
    #[default]
    Failed,
    /// A flag or a file is wrong.
    BadInput,
    /// The host failed a check, before anything was changed.
    Preflight,
}

/// Plain data, because a failure travels from a node, through sudo, to the user's terminal.
///
/// It does not implement [`std::error::Error`], so that `?` can turn every error that does into one.
#[derive(Clone, Debug, Display, PartialEq, Eq, Serialize, Deserialize)]
#[display("{}", chain.join(": "))]
pub struct Failure {
    pub kind: FailureKind,
    /// What failed, then each cause in turn. Never empty.
    pub chain: Vec<String>,
    /// What the user can do about it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hint: Option<String>,
    /// Which failure it is, for callers that act on that. Its text is only for people.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub code: Option<String>,
}

impl Failure {
    pub fn new(message: impl Into<String>) -> Self {
        Self { kind: FailureKind::Failed, chain: vec![message.into()], hint: None, code: None }
    }

    pub fn bad_input(message: impl Into<String>) -> Self {
        Self::new(message).blame_input()
    }

    #[must_use]
    pub fn blame_input(mut self) -> Self {
        self.kind = FailureKind::BadInput;
        self
    }

    #[must_use]
    pub fn preflight(mut self) -> Self {
        self.kind = FailureKind::Preflight;
        self
    }

    /// Adds a deeper cause. It may span lines, as a component's log does.
    #[must_use]
    pub fn because(mut self, cause: impl Into<String>) -> Self {
        self.chain.push(cause.into());
        self
    }

    /// Names the wider step that this failure stopped.
    #[must_use]
    pub fn within(mut self, step: impl Into<String>) -> Self {
        self.chain.insert(0, step.into());
        self
    }

    /// Sets the hint, unless code closer to the cause already did.
    #[must_use]
    pub fn hint(mut self, hint: impl Into<String>) -> Self {
        self.hint.get_or_insert_with(|| hint.into());
        self
    }

    #[must_use]
    pub fn with_code(mut self, code: impl Into<String>) -> Self {
        self.code = Some(code.into());
        self
    }

    /// With its hint, for a status or an event.
    pub fn explained(&self) -> String {
        self.hint.as_ref().map_or_else(|| self.to_string(), |hint| format!("{self}; {hint}"))
    }

    pub fn has_code(&self, code: &str) -> bool {
        self.code.as_deref() == Some(code)
    }
}

impl<E: std::error::Error> From<E> for Failure {
    fn from(error: E) -> Self {
        let mut failure = Self::new(error.to_string());
        for cause in std::iter::successors(error.source(), |cause| cause.source()) {
            let text = cause.to_string();
            // Many libraries both print their cause and expose it.
            if !failure.chain.iter().any(|earlier| earlier.contains(&text)) {
                failure.chain.push(text);
            }
        }
        failure
    }
}

/// Names the step in which an error happened.
pub trait Context<T>: Sized {
    fn with_context(self, step: impl FnOnce() -> String) -> Result<T>;

    fn context(self, step: &str) -> Result<T> {
        self.with_context(|| step.to_owned())
    }
}

impl<T, E: Into<Failure>> Context<T> for Result<T, E> {
    fn with_context(self, step: impl FnOnce() -> String) -> Result<T> {
        self.map_err(|error| error.into().within(step()))
    }
}

impl<T> Context<T> for Option<T> {
    fn with_context(self, step: impl FnOnce() -> String) -> Result<T> {
        self.ok_or_else(|| Failure::new(step()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cause_that_the_error_already_prints_is_not_repeated() {
        let failure = fs_err::read("/no/such/file").context("could not start").unwrap_err();
        assert_eq!(failure.chain[0], "could not start");
        assert_eq!(failure.to_string().matches("No such file").count(), 1);
    }

    #[test]
    fn a_code_is_optional_and_survives_wider_steps_and_json() {
        let travel = |failure| serde_json::from_value::<Failure>(serde_json::json!(failure)).unwrap();
        assert!(travel(Failure::new("x").with_code("Busy").within("y")).has_code("Busy"));
        assert!(!travel(Failure::new("Busy")).has_code("Busy"));
    }

    #[test]
    fn the_hint_closest_to_the_cause_wins() {
        assert_eq!(Failure::new("x").hint("near").hint("far").hint.as_deref(), Some("near"));
    }
}

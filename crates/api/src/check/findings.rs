//! What the rules say about typed values, which no longer know their lines.

use std::fmt::Display;

use super::Kind;
use super::report::MAX_PROBLEMS;
use crate::{Problem, Problems};

pub(super) struct Finding {
    pub(super) kind: Kind,
    /// Such as `spec.workers[0].name`.
    pub(super) path: String,
    pub(super) message: String,
    pub(super) weight: Weight,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Weight {
    Error,
    /// An error in a file that is read strictly, and elsewhere a warning.
    Unexpected,
    Warning,
}

impl Finding {
    fn is_within(&self, kind: Kind, path: &str) -> bool {
        let rest = self.path.strip_prefix(path);
        self.kind == kind && rest.is_some_and(|rest| rest.is_empty() || rest.starts_with(['.', '[']))
    }

    pub(super) fn without_position(&self) -> String {
        format!("{} {}: {}", self.kind.name(), self.path, self.message)
    }
}

#[derive(Default)]
pub(crate) struct Findings {
    kind: Kind,
    pub(super) list: Vec<Finding>,
}

impl Findings {
    /// Says which document the paths that follow are in.
    pub(crate) fn about(&mut self, kind: Kind) -> &mut Self {
        self.kind = kind;
        self
    }

    pub(crate) fn error(&mut self, path: impl Display, message: impl Display) {
        self.add(path, message, Weight::Error);
    }

    pub(crate) fn warn(&mut self, path: impl Display, message: impl Display) {
        self.add(path, message, Weight::Warning);
    }

    pub(crate) fn unexpected(&mut self, path: impl Display, message: impl Display) {
        self.add(path, message, Weight::Unexpected);
    }

    pub(crate) fn check(&mut self, path: impl Display, result: Result<(), impl Display>) {
        if let Err(message) = result {
            self.error(path, message);
        }
    }

    pub(crate) fn has_errors(&self) -> bool {
        self.list.iter().any(|found| found.weight == Weight::Error)
    }

    fn add(&mut self, path: impl Display, message: impl Display, weight: Weight) {
        if self.list.iter().filter(|found| found.weight == weight).count() <= MAX_PROBLEMS {
            self.list.push(Finding { kind: self.kind, path: path.to_string(), message: message.to_string(), weight });
        }
    }

    /// Moves what was found at or below one path to the field that the value came from.
    pub(crate) fn redirect(&mut self, from: (Kind, &str), to: (Kind, &str)) {
        for found in self.list.iter_mut().filter(|found| found.is_within(from.0, from.1)) {
            (found.kind, found.path) = (to.0, to.1.to_owned());
        }
    }

    /// Renames the paths of a document that was made from another. The first pair that matches holds.
    pub(crate) fn translate(&mut self, kind: Kind, pairs: &[(String, String)]) {
        for found in &mut self.list {
            if let Some((_, to)) = pairs.iter().find(|(from, _)| found.is_within(kind, from)) {
                found.path.clone_from(to);
            }
        }
    }

    /// For values that came from no file. `Ok` holds the warnings.
    pub(crate) fn finish(self) -> Result<Vec<Problem>, Problems> {
        let (errors, warnings): (Vec<_>, Vec<_>) = self.list.iter().partition(|found| found.weight == Weight::Error);
        let problems = |list: Vec<&Finding>| list.iter().map(|found| Problem::new(found.without_position())).collect();
        if errors.is_empty() { Ok(problems(warnings)) } else { Err(Problems::from(problems(errors))) }
    }
}

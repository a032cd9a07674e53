//! The errors and warnings of one file.

use std::fmt::Display;

use super::findings::Weight;
use super::{Findings, Source};
use crate::problem::in_file_order;
use crate::yaml::{self, Node};
use crate::{KubernetesVersion, Position, Problem, Problems, input};

/// Past this many, the file is surely not the one that was meant, and locating each would be slow.
pub(crate) const MAX_PROBLEMS: usize = 200;
const MAX_VALUES: usize = 250_000;

/// What becomes of unknown and repeated fields, and of unknown kinds.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Strictness {
    Refuse,
    Warn,
}

pub(crate) struct Report {
    file: String,
    strictness: Strictness,
    reader: yaml::Reader,
    errors: Vec<Problem>,
    warnings: Vec<Problem>,
    /// Unknown fields of the kubelet and kube-proxy, until the version is known.
    kept: Vec<(Position, String)>,
}

impl Report {
    /// Starts on a file, and gives its documents.
    pub(crate) fn open(file: &str, text: &str, strictness: Strictness) -> Result<(Self, Vec<Node>), Problems> {
        input::check_size(file, text.len())?;
        let reader = yaml::Reader::with_limit(MAX_VALUES);
        let mut report = Self {
            file: file.to_owned(),
            strictness,
            reader,
            errors: Vec::new(),
            warnings: Vec::new(),
            kept: Vec::new(),
        };
        let parsed =
            report.reader.parse_objects(text).map_err(|error| Problem::in_file(file, error.position, error.message))?;
        let documents = report.accept(parsed);
        if documents.is_empty() {
            return Err(Problem::in_file(file, None, "holds no YAML document").into());
        }
        Ok((report, documents))
    }

    /// The documents inside a string. `None` if they have been reported as malformed.
    pub(crate) fn embedded(&mut self, string: &Node) -> Option<Vec<Node>> {
        self.parse_embedded(string).map(|parsed| self.accept(parsed))
    }

    /// As [`Self::embedded`], for Kubernetes objects, in which kubectl lets a key be repeated.
    pub(crate) fn embedded_leniently(&mut self, string: &Node) -> Vec<Node> {
        self.parse_embedded(string).unwrap_or_default().documents
    }

    fn parse_embedded(&mut self, string: &Node) -> Option<yaml::Parsed> {
        if self.reader.passed_limit().is_some() {
            return None;
        }
        self.reader.parse_embedded(string).map_err(|error| self.error(error.position, error.message)).ok()
    }

    /// For careen's own kinds, in which an unknown field is an error even in a file of kubeadm's.
    pub(crate) fn strictly<T>(&mut self, check: impl FnOnce(&mut Self) -> T) -> T {
        let usual = std::mem::replace(&mut self.strictness, Strictness::Refuse);
        let checked = check(self);
        self.strictness = usual;
        checked
    }

    fn accept(&mut self, parsed: yaml::Parsed) -> Vec<Node> {
        for duplicate in parsed.duplicates {
            self.unexpected(duplicate.position, duplicate.message);
        }
        parsed.documents
    }

    pub(crate) fn error(&mut self, at: impl Into<Option<Position>>, message: impl Display) {
        add_problem(&mut self.errors, &self.file, at.into(), message);
    }

    pub(crate) fn warn(&mut self, at: impl Into<Option<Position>>, message: impl Display) {
        add_problem(&mut self.warnings, &self.file, at.into(), message);
    }

    /// An error or a warning, by the file's [`Strictness`].
    pub(crate) fn unexpected(&mut self, at: impl Into<Option<Position>>, message: impl Display) {
        match self.strictness {
            Strictness::Refuse => self.error(at, message),
            Strictness::Warn => self.warn(at, message),
        }
    }

    pub(super) fn keep_unknown(&mut self, at: Position, message: impl Display) {
        if self.kept.len() <= MAX_PROBLEMS {
            self.kept.push((at, message.to_string()));
        }
    }

    /// An unknown field of the kubelet or kube-proxy is a mistake only in a version whose fields careen has.
    pub(crate) fn judge_unknown_fields(&mut self, version: impl FnOnce() -> KubernetesVersion) {
        let is_mistake = !self.kept.is_empty() && self.strictness == Strictness::Refuse && !version().is_past_table();
        for (at, message) in std::mem::take(&mut self.kept) {
            if is_mistake {
                self.error(at, message)
            } else {
                self.warn(at, format!("{message} (passed on as written)"))
            }
        }
    }

    /// Gives each finding the line of the source that has most of its path; of several, the last.
    pub(crate) fn place(&mut self, findings: Findings, sources: &[Source]) {
        for found in findings.list {
            let places = sources.iter().filter(|source| source.kind == found.kind).map(|s| s.locate(&found.path));
            let (at, message) = match places.max_by_key(|place| place.depth) {
                Some(place) if place.is_reported => continue,
                Some(place) => (Some(place.at), format!("{}: {}", place.path, found.message)),
                None => (None, found.without_position()),
            };
            match found.weight {
                Weight::Error => self.error(at, message),
                Weight::Unexpected => self.unexpected(at, message),
                Weight::Warning => self.warn(at, message),
            }
        }
    }

    pub(crate) fn finish<T>(self, value: T) -> Result<(T, Vec<Problem>), Problems> {
        if self.errors.is_empty() { Ok((value, in_file_order(self.warnings))) } else { Err(self.refuse()) }
    }

    /// The warnings are listed too, since a misspelt field often explains a missing one.
    pub(crate) fn refuse(self) -> Problems {
        let mark = |warning: Problem| Problem { message: format!("warning: {}", warning.message), ..warning };
        self.errors.into_iter().chain(self.warnings.into_iter().map(mark)).collect::<Vec<_>>().into()
    }
}

pub(crate) fn add_problem(list: &mut Vec<Problem>, file: &str, at: Option<Position>, message: impl Display) {
    match list.len() {
        ..MAX_PROBLEMS => list.push(Problem::in_file(file, at, message.to_string())),
        MAX_PROBLEMS => list.push(Problem::in_file(file, None, format!("only {MAX_PROBLEMS} problems are listed"))),
        _ => {}
    }
}

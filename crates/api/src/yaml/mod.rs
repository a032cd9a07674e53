//! YAML as Kubernetes reads and writes it.
//!
//! Go's YAML is closer to 1.1 than to 1.2: `yes` is a boolean and `0644` is octal. Unlike Go, a string field keeps
//! the text that was written, so `1.30` stays 1.30.

mod de;
mod emit;
mod parse;
mod scalar;
mod tree;
mod typos;

use std::fmt;

use itertools::Itertools;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

pub(crate) use self::emit::emit;
pub(crate) use self::parse::{MAX_NESTING, Parsed, Reader, parse};
pub(crate) use self::tree::{Content, Entry, Node};
pub(crate) use self::typos::{false_blank, is_false_blank};
use crate::Position;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    pub position: Option<Position>,
    pub message: String,
}

impl Error {
    fn at(position: Position, message: impl Into<String>) -> Self {
        Self { position: Some(position), message: message.into() }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(Position { line, column }) = self.position {
            write!(f, "line {line}, column {column}: ")?;
        }
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

/// Writes one document with sorted keys, as kubectl does.
pub fn to_string(value: &impl Serialize) -> Result<String, Error> {
    Ok(stream([to_value(value)?]))
}

pub(crate) fn to_value(value: &impl Serialize) -> Result<Value, Error> {
    serde_json::to_value(value).map_err(serde::de::Error::custom)
}

/// Reads the first document that is not empty. An empty text is null.
pub fn from_str<T: DeserializeOwned>(text: &str) -> Result<T, Error> {
    let first = parse(text)?.documents.into_iter().next();
    T::deserialize(&first.unwrap_or_else(|| Node::plain(Position { line: 1, column: 1 }, "")))
}

/// Reads every document that is not empty.
pub fn documents(text: &str) -> Result<Vec<Value>, Error> {
    Ok(parse(text)?.documents.iter().map(Node::to_value).collect())
}

/// Writes several documents as [`to_string`] does.
pub fn stream(documents: impl IntoIterator<Item = Value>) -> String {
    let write = |mut document: Value| {
        document.sort_all_objects();
        emit(&document, &|_| None)
    };
    documents.into_iter().map(write).join("---\n")
}

//! What careen's own commands print. Data goes to standard output, and all else to standard error.

pub(crate) mod log;
mod printer;
mod timings;

use std::io::{ErrorKind, Write};

use careen_core::{Context, Result};
use serde::Serialize;
use serde_json::{Value, json};

pub(crate) use self::printer::Printer;
use crate::args::{Format, Output};

/// A reader that has seen enough, as `head` has, is no failure.
pub(crate) fn print(text: &str) -> Result<()> {
    match std::io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        outcome => outcome.context("could not write to standard output"),
    }
}

/// Prints `value` in the format that was asked for, or else the text for people.
pub(crate) fn data(output: &Output, value: &impl Serialize, text: impl FnOnce() -> String) -> Result<()> {
    print(&match output.format {
        None => text(),
        Some(Format::Json) => serde_json::to_string_pretty(value)? + "\n",
        Some(Format::Yaml) => careen_api::yaml::to_string(value)?,
    })
}

/// Kubernetes objects: one `List` for programs, or else YAML documents after the comments.
pub(crate) fn objects(output: &Output, objects: Vec<Value>, comments: &str) -> Result<()> {
    let list = json!({"apiVersion": "v1", "kind": "List", "items": objects});
    data(output, &list, || comments.to_owned() + &careen_api::yaml::stream(objects))
}

pub(crate) fn table<const N: usize>(header: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    let rows: Vec<_> = [header.map(str::to_owned)].into_iter().chain(rows).collect();
    let widths: [_; N] =
        std::array::from_fn(|column| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or_default());
    let line = |row: &[String; N]| {
        let cells = row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}   "));
        format!("{}\n", cells.collect::<String>().trim_end())
    };
    rows.iter().map(line).collect()
}

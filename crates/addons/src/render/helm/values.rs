//! A chart's values, read once and handed to Helm as often as it runs.

use std::path::Path;

use careen_api::addon::{self, Assignments, read_values};
use careen_components::sha256;
use careen_core::{Context, Result};
use serde_json::{Value, json};

use crate::fetch::tree;
use crate::{FetchPolicy, MAX_BYTES, bad_input};

pub(super) struct Values {
    /// A later one holds over an earlier.
    pub documents: Vec<Value>,
    /// The same, for Helm. It reads some YAML in its own way, such as the key `n`, and so gets a file as it was written.
    texts: Vec<String>,
    /// Those of `--set-file` name the copies.
    assignments: Assignments,
    copies: Vec<Vec<u8>>,
}

impl Values {
    pub(super) fn read(settings: addon::Helm, policy: FetchPolicy) -> Result<Self> {
        let (mut documents, mut texts) = (Vec::new(), Vec::new());
        for file in &settings.values_files {
            policy.require_local_files("render.helm.valuesFiles")?;
            let (text, values) = read_values(file).map_err(bad_input)?;
            texts.push(text);
            documents.extend(values);
        }
        texts.extend(settings.values.is_object().then(|| settings.values.to_string()));
        documents.extend(Some(settings.values).filter(Value::is_object));
        documents.iter_mut().for_each(Value::sort_all_objects);

        let (mut assignments, mut copies, mut room) = (settings.assignments, Vec::new(), MAX_BYTES as u64);
        for assignment in &mut assignments.files {
            *assignment = replace_paths(assignment, |path| {
                policy.require_local_files("--set-file")?;
                let path = if path.trim() == "-" { "/dev/stdin" } else { path };
                copies.push(tree::read(Path::new(path), &mut room).context("could not use --set-file")?);
                Ok(format!("file-{}", copies.len() - 1))
            })?;
        }
        Ok(Self { documents, texts, assignments, copies })
    }

    /// For the digest of a chart's inputs. `None` without any.
    pub(super) fn assignments(&self) -> Option<Value> {
        let files = Vec::from_iter(self.copies.iter().map(|content| sha256(content)));
        (self.assignments != Assignments::default()).then(|| json!([self.assignments, files]))
    }

    /// Helm's arguments, for when it runs in `folder`.
    pub(super) fn write_to(&self, folder: &Path) -> Result<Vec<String>> {
        let mut arguments = Vec::new();
        for (index, text) in self.texts.iter().enumerate() {
            fs_err::write(folder.join(format!("values-{index}.yaml")), text)?;
            arguments.push(format!("--values=values-{index}.yaml"));
        }
        for (index, content) in self.copies.iter().enumerate() {
            fs_err::write(folder.join(format!("file-{index}")), content)?;
        }
        let Assignments { typed, strings, json, files } = &self.assignments;
        for (flag, texts) in [("set", typed), ("set-string", strings), ("set-json", json), ("set-file", files)] {
            arguments.extend(texts.iter().map(|text| format!("--{flag}={text}")));
        }
        Ok(arguments)
    }
}

/// In `KEY=PATH,KEY={PATH,PATH}`, where a backslash escapes the next character.
fn replace_paths(assignment: &str, mut replace: impl FnMut(&str) -> Result<String>) -> Result<String> {
    let (mut result, mut path, mut is_in_list) = (String::new(), None::<String>, false);
    let mut letters = assignment.chars();
    while let Some(letter) = letters.next() {
        match (&mut path, letter) {
            (None, '\\') => result.extend([letter].into_iter().chain(letters.next())),
            (None, _) => {
                result.push(letter);
                path = (letter == '=').then(String::new);
            }
            (Some(path), '\\') => path.extend(letters.next()),
            (Some(path), '{') if path.is_empty() && !is_in_list => {
                result.push(letter);
                is_in_list = true;
            }
            (Some(whole), _) if letter == ',' || (letter == '}' && is_in_list) => {
                result += &format!("{}{letter}", replace(whole)?);
                is_in_list &= letter == ',';
                path = is_in_list.then(String::new);
            }
            (Some(path), _) => path.push(letter),
        }
    }
    Ok(result + &path.filter(|path| !path.is_empty()).map_or(Ok(String::new()), |path| replace(&path))?)
}

//! The real kustomize, without plugins.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use careen_api::addon::read_manifests;
use careen_api::{input, yaml};
use careen_core::{Failure, Result};
use serde_json::Value;
use tokio::process::Command;

use super::{Rendered, output_of};
use crate::fetch::{Files, tree};
use crate::object::Fields;
use crate::{FetchPolicy, MAX_BYTES, bad_input};

pub(super) const FILE_NAMES: [&str; 3] = ["kustomization.yaml", "kustomization.yml", "Kustomization"];
/// The fields that kustomize loads, in a kustomization or in the settings of a built-in plugin.
const LOADED: &str = "resources bases components crds configurations path paths files envs env patches \
    patchesStrategicMerge targetFilePath generators transformers validators";
const PLUGIN_LISTS: [&str; 3] = ["generators", "transformers", "validators"];

pub(crate) struct Kustomize {
    program: PathBuf,
    files: Files,
    policy: FetchPolicy,
}

impl Kustomize {
    pub(super) fn new(program: PathBuf, files: Files, policy: FetchPolicy) -> Result<Self> {
        if let Some(fetched) = files.fetched.as_deref().filter(|_| !policy.is_trusted()) {
            Confinement { fetched, seen: BTreeSet::new() }.folder(&files.root)?;
        }
        Ok(Self { program, files, policy })
    }

    pub(super) async fn render(&self) -> Result<Vec<Rendered>> {
        let mut command = Command::new(&self.program);
        command.args(["build", "."]).current_dir(&self.files.root).envs(self.policy.proxy_variables());
        if self.policy.offline {
            // SSH uses no proxy, and git's own setting of one holds over the variables.
            command.env("GIT_ALLOW_PROTOCOL", "file:http:https");
            command.env("GIT_CONFIG_PARAMETERS", "'http.proxy=http://127.0.0.1:0'");
        }
        let output = output_of(&mut command).await.map_err(|failure| match self.policy.offline {
            true => failure.hint("CAREEN_OFFLINE is set, so a kustomization can load nothing from other hosts"),
            false => failure,
        })?;
        let manifests = read_manifests("kustomize's output", output.into_bytes()).map_err(bad_input)?;
        Ok(manifests.into_iter().map(Rendered::from).collect())
    }
}

/// kustomize fetches URLs and reads other folders by itself, and has no switch against that. So under a policy,
/// all that a kustomization would load is checked first to be a file of the source.
struct Confinement<'a> {
    fetched: &'a Path,
    /// Each file, with the folder that its references start from.
    seen: BTreeSet<(PathBuf, PathBuf)>,
}

impl Confinement<'_> {
    fn folder(&mut self, folder: &Path) -> Result<()> {
        let mut files = FILE_NAMES.iter().map(|name| folder.join(name)).filter(|file| file.is_file());
        files.try_for_each(|file| self.settings(&file, folder))
    }

    fn settings(&mut self, file: &Path, folder: &Path) -> Result<()> {
        if !self.seen.insert((file.to_owned(), folder.to_owned())) {
            return Ok(());
        }
        let name = file.strip_prefix(self.fetched).unwrap_or(file).display().to_string();
        self.documents(&input::decode(&name, tree::read(file, &mut (MAX_BYTES as u64))?).map_err(bad_input)?, folder)
    }

    fn documents(&mut self, text: &str, folder: &Path) -> Result<()> {
        let documents = yaml::documents(text).map_err(|error| Failure::from(error).blame_input())?;
        documents.iter().try_for_each(|document| self.value("", document, folder))
    }

    /// Go matches field names in any case.
    fn value(&mut self, field: &str, value: &Value, folder: &Path) -> Result<()> {
        match value {
            Value::String(text) if LOADED.split(' ').any(|loaded| loaded.to_uppercase() == field.to_uppercase()) => {
                self.reference(&field.to_uppercase().to_lowercase(), text, folder)
            }
            Value::Array(items) => items.iter().try_for_each(|item| self.value(field, item, folder)),
            _ => value.entries().try_for_each(|(key, value)| self.value(key, value, folder)),
        }
    }

    fn reference(&mut self, field: &str, text: &str, folder: &Path) -> Result<()> {
        let is_plugin = PLUGIN_LISTS.contains(&field);
        let is_inline = yaml::from_str::<Value>(text).is_ok_and(|value| value.is_object());
        if is_inline && (is_plugin || field == "patchesstrategicmerge" || field == "patches") {
            return if is_plugin { self.documents(text, folder) } else { Ok(()) };
        }
        let name = if field == "files" { text.split_once('=').map_or(text, |(_, name)| name) } else { text };
        let looks_remote = name.contains([':', '@']) || name.to_lowercase().starts_with("github.com");
        let refused = || {
            Failure::bad_input(format!(
                "the kustomization loads {name:?}, and here it may load only the source's own files"
            ))
        };
        match folder.join(name).canonicalize() {
            _ if looks_remote => Err(refused()),
            Ok(path) if !path.starts_with(self.fetched) => Err(refused()),
            // What such a folder builds would be a plugin's settings, which cannot be checked beforehand.
            Ok(path) if path.is_dir() && is_plugin => Err(refused()),
            Ok(path) if path.is_dir() => self.folder(&path),
            Ok(path) if is_plugin => self.settings(&path, folder),
            // A `path` may also be a field's, and kustomize names a missing file better.
            _ => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_kustomization_is_passed_over_for_another_file_that_was_checked() {
        let scratch = tempfile::tempdir().unwrap();
        let root = scratch.path().canonicalize().unwrap();
        fs_err::create_dir_all(root.join("a/a")).unwrap();
        for (folder, content) in [
            ("", "{transformers: [a/a/kustomization.yaml], resources: [a]}"),
            ("a/a", "{}"),
            ("a", "resources: [../..]"),
        ] {
            fs_err::write(root.join(folder).join(FILE_NAMES[0]), content).unwrap();
        }
        let failure = Confinement { fetched: &root, seen: BTreeSet::new() }.folder(&root).unwrap_err();
        assert!(failure.to_string().contains(r#"loads "../..""#), "{failure}");
    }
}

//! The subcharts that a chart names but does not hold, as in a chart's git repository.
//!
//! They are not left to `helm dependency build`, which would write to the user's folder and ignore the fetch policy.

use std::path::{Path, PathBuf};

use careen_api::addon::HelmRepository;
use careen_api::{input, yaml};
use careen_components::archive;
use careen_core::files::if_found;
use careen_core::{Context, Failure, Result};
use serde::Deserialize;

use super::credentials::Access;
use super::{FetchPolicy, Files, charts, private_folder, tree};
use crate::MAX_BYTES;

const DEEPEST: usize = 8;
/// What even an empty file is counted as.
const LEAST_FILE_COST: usize = 512;

#[derive(Default, Deserialize)]
#[serde(default)]
struct Chart {
    name: String,
    dependencies: Vec<Dependency>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Dependency {
    name: String,
    version: Option<String>,
    repository: String,
}

/// The chart's own folder if it is whole, and otherwise a completed copy in `scratch`.
pub(crate) async fn with_dependencies(files: &Files, policy: FetchPolicy, scratch: &Path) -> Result<PathBuf> {
    if missing(&files.root)?.is_empty() {
        return Ok(files.root.clone());
    }
    let (copy, mut room) = (scratch.join("chart"), MAX_BYTES);
    complete(files, &copy, policy, 0, &mut room).await.map(|()| copy)
}

/// All levels share `room`, since a few small charts that each name the next many times make a huge copy.
async fn complete(files: &Files, copy: &Path, policy: FetchPolicy, depth: usize, room: &mut usize) -> Result<()> {
    if depth > DEEPEST {
        return Err(Failure::bad_input(format!("its subcharts are nested deeper than {DEEPEST} levels")));
    }
    for (name, content) in tree::contents(&files.root)? {
        *room = room.checked_sub(content.len().max(LEAST_FILE_COST)).ok_or_else(tree::too_large)?;
        archive::write_file(copy, Path::new(&name), &content)?;
    }
    for (index, dependency) in missing(&files.root)?.into_iter().enumerate() {
        let (name, scratch) = (dependency.name.clone(), private_folder()?);
        let subchart = obtain(dependency, files, policy, scratch.path()).await;
        let subchart = subchart.with_context(|| format!("could not get the subchart {name}"))?;
        Box::pin(complete(&subchart, &copy.join(format!("charts/fetched-{index}")), policy, depth + 1, room)).await?;
    }
    Ok(())
}

async fn obtain(dependency: Dependency, parent: &Files, policy: FetchPolicy, scratch: &Path) -> Result<Files> {
    let Dependency { name, version, repository } = dependency;
    if let Some(path) = repository.strip_prefix("file://") {
        let root = fs_err::canonicalize(parent.root.join(path))?;
        if parent.fetched.as_ref().is_some_and(|fetched| !root.starts_with(fetched)) {
            return Err(Failure::bad_input(format!("{repository} is outside the source")));
        }
        return Ok(Files { root, fetched: parent.fetched.clone() });
    }
    if !repository.contains("://") {
        let failure =
            Failure::bad_input(format!("it is not in charts/, and its repository, {repository:?}, is no URL"));
        return Err(failure.hint("run `helm dependency build` in the chart's folder"));
    }
    let into = fs_err::canonicalize(scratch)?;
    charts::download(&HelmRepository { url: repository, chart: name, version }, &Access::anonymous(policy), &into)
        .await?;
    super::select(into, &Default::default()).await
}

/// At the versions of the lock file, if there is one.
fn missing(folder: &Path) -> Result<Vec<Dependency>> {
    let mut present = Vec::new();
    for entry in if_found(fs_err::read_dir(folder.join("charts")))?.into_iter().flatten() {
        let path = entry?.path();
        let file_name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        present.push(if path.is_dir() { read(&path, "Chart.yaml")?.name } else { file_name });
    }
    let is_present = |name: &str| {
        let is_version = |rest: &str| rest.trim_start_matches('v').starts_with(|c: char| c.is_ascii_digit());
        let is_ending = |rest: &str| matches!(rest, "" | ".tgz") || rest.strip_prefix('-').is_some_and(is_version);
        present.iter().any(|found| found.strip_prefix(name).is_some_and(is_ending))
    };
    let listed = |names: [&str; 2]| -> Result<Vec<Dependency>> {
        Ok(read(folder, names[0])?.dependencies.into_iter().chain(read(folder, names[1])?.dependencies).collect())
    };
    let (mut wanted, locked) =
        (listed(["Chart.yaml", "requirements.yaml"])?, listed(["Chart.lock", "requirements.lock"])?);
    for (dependency, lock) in wanted.iter_mut().zip(locked).filter(|(dependency, lock)| dependency.name == lock.name) {
        dependency.version = lock.version;
    }
    wanted.retain(|dependency| !is_present(&dependency.name));
    // One chart may be listed under several aliases.
    wanted.sort_by(|a, b| (&a.name, &a.version).cmp(&(&b.name, &b.version)));
    wanted.dedup_by(|a, b| (&a.name, &a.version) == (&b.name, &b.version));
    Ok(wanted)
}

fn read(folder: &Path, name: &str) -> Result<Chart> {
    let bytes = if_found(fs_err::read(folder.join(name)))?.unwrap_or_default();
    let text = input::decode(name, bytes).map_err(crate::bad_input)?;
    yaml::from_str(&text).map_err(|error| Failure::bad_input(format!("{name}: {error}")))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[tokio::test]
    async fn every_copy_of_a_subchart_counts_towards_the_limit() {
        let folder = tempfile::tempdir().unwrap();
        let twice =
            |next: &str| ["x", "y"].map(|name| json!({"name": name, "repository": format!("file://../{next}")}));
        for (name, dependencies) in [("a", json!(twice("b"))), ("b", json!(twice("c"))), ("c", json!([]))] {
            let chart = json!({"dependencies": dependencies}).to_string();
            archive::write_file(folder.path(), &Path::new(name).join("Chart.yaml"), chart.as_bytes()).unwrap();
        }
        let (files, copy) = (Files { root: folder.path().join("a"), fetched: None }, folder.path().join("copy"));
        for (copies, fits) in [(7, true), (6, false)] {
            let outcome = complete(&files, &copy, FetchPolicy::default(), 0, &mut (copies * LEAST_FILE_COST)).await;
            assert_eq!(outcome.err(), (!fits).then(tree::too_large));
        }
    }
}

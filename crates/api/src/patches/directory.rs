//! Patches as files named `target[suffix][+type].{json,yaml}`.

use std::path::Path;
use std::{fs, io};

use itertools::Itertools;
use strum::VariantArray;

use super::{Patch, PatchType, Target};
use crate::{Problem, Problems, input, yaml};

/// The patches in file-name order, and a note on each file that was skipped.
pub fn read_directory(directory: &Path) -> Result<(Vec<Patch>, Vec<String>), Problems> {
    let mut paths = fs::read_dir(directory)
        .and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>())
        .map_err(|error| input::unreadable(&directory.display().to_string(), &error))?;
    paths.sort();
    let (mut patches, mut notes, mut problems) = (Vec::new(), Vec::new(), Vec::new());
    for path in paths {
        match read_file(&path) {
            Ok(File::Patches(found)) => patches.extend(found),
            Ok(File::Skipped(reason)) => notes.push(format!("skipped {}: {reason}", path.display())),
            Err(found) => problems.extend(found.iter().cloned()),
        }
    }
    if problems.is_empty() { Ok((patches, notes)) } else { Err(problems.into()) }
}

enum File {
    Patches(Vec<Patch>),
    Skipped(String),
}

fn read_file(path: &Path) -> Result<File, Problems> {
    let problem = |at, message| Problem::in_file(&path.display().to_string(), at, message);
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    if path.is_dir() {
        return Ok(File::Skipped("it is a directory".into()));
    }
    let Some(stem) = name.strip_suffix(".yaml").or_else(|| name.strip_suffix(".json")) else {
        return Ok(File::Skipped("its name does not end in .yaml or .json".into()));
    };
    let Some(target) = Target::VARIANTS.iter().copied().find(|target| stem.starts_with(&target.to_string())) else {
        let targets = Target::VARIANTS.iter().join(", ");
        return Ok(File::Skipped(format!("its name does not start with one of {targets}")));
    };
    let kind = match stem.rsplit_once('+') {
        None => PatchType::default(),
        Some((_, given)) => {
            PatchType::VARIANTS.iter().copied().find(|kind| kind.to_string() == given).ok_or_else(|| {
                problem(None, format!("unknown patch type {given:?}; after the + comes strategic, merge or json"))
            })?
        }
    };
    let parsed = yaml::parse(&input::read_file(path)?).map_err(|error| problem(error.position, error.message))?;
    if parsed.documents.is_empty() {
        return Ok(File::Skipped("it is empty".into()));
    }
    let patches = parsed.documents.iter().map(|document| {
        let patch = Patch { target, kind, patch: document.to_value() };
        patch.check().map_err(|reason| problem(Some(document.at), reason))?;
        Ok(patch)
    });
    patches.collect::<Result<_, _>>().map(File::Patches)
}

/// File names and contents from which [`read_directory`], or kubeadm, gets each target's patches in this order.
pub fn to_files(patches: &[Patch]) -> Vec<(String, String)> {
    let width = patches.len().to_string().len().max(3);
    let file = |(index, Patch { target, kind, patch }): (usize, &Patch)| {
        (format!("{target}{index:0width$}+{kind}.yaml"), yaml::stream([patch.clone()]))
    };
    patches.iter().enumerate().map(file).collect()
}

//! The add-ons that a command line means: those of a file, or one made of flags.

use std::io::Read;
use std::path::Path;

use careen_api::addon::{self, Addon, AddonSpec, Assignments, Helm, Source};
use careen_core::{Context, Failure, Reporter, Result};

use crate::args::addon::Addons;
use crate::commands::{bad_input, usable};

/// For the commands that need only names.
pub(super) fn chosen(name: Option<&String>, file: Option<&Path>, reporter: &Reporter) -> Result<Vec<Addon>> {
    let mut addons = match file {
        None => vec![Addon { name: name.cloned().unwrap_or_default(), ..Addon::default() }],
        Some(path) => usable(path, addon::read_file(path), reporter)?,
    };
    if let Some(name) = name {
        let all: Vec<_> = addons.iter().map(|addon| addon.name.clone()).collect();
        addons.retain(|addon| addon.name == *name);
        if addons.is_empty() {
            return Err(Failure::bad_input(format!("the file has no add-on named {name}"))
                .hint(format!("it has: {}", all.join(", "))));
        }
    }
    Ok(addons)
}

pub(super) fn named(flags: &Addons, reporter: &Reporter) -> Result<Vec<Addon>> {
    let mut addons = chosen(flags.name.as_ref(), flags.file.as_deref(), reporter)?;
    for Addon { spec, .. } in &mut addons {
        spec.also_prune.extend(&flags.also_prune);
        spec.recreate |= flags.recreate;
    }
    Ok(addons)
}

pub(super) fn with_sources(flags: &Addons, reporter: &Reporter) -> Result<Vec<Addon>> {
    let mut addons = named(flags, reporter)?;
    if let (None, [addon]) = (&flags.file, &mut addons[..]) {
        describe(&mut addon.spec, flags)?;
        addon.validate().map_err(bad_input)?;
    }
    Ok(addons)
}

fn describe(spec: &mut AddonSpec, flags: &Addons) -> Result<()> {
    let missing = || Failure::bad_input("the add-on has no source").hint("pass --source SOURCE, or -f FILE");
    spec.source = match flags.source.as_deref().filter(|source| !source.is_empty()).ok_or_else(missing)? {
        "-" => Source { inline: Some(standard_input()?), ..Source::default() },
        text => text.parse().map_err(|message| Failure::bad_input(format!("--source: {message}")))?,
    };
    let source = &mut spec.source;
    source.path = source.path.as_ref().map(std::path::absolute).transpose()?;
    source.sub_path = flags.sub_path.clone().or(source.sub_path.take());
    source.digest.clone_from(&flags.digest);
    spec.namespace.clone_from(&flags.namespace);
    spec.depends_on.clone_from(&flags.depends_on);
    let [typed, strings, json, files] =
        [&flags.set, &flags.set_string, &flags.set_json, &flags.set_file].map(Vec::clone);
    let assignments = Assignments { typed, strings, json, files };
    let helm = Helm { values_files: flags.values.clone(), assignments, ..Helm::default() };
    spec.render.helm = Some(helm).filter(|helm| *helm != Helm::default());
    Ok(())
}

/// A byte more than an add-on may have, for the library to refuse.
fn standard_input() -> Result<String> {
    let mut bytes = Vec::new();
    let read = std::io::stdin().take(careen_addons::MAX_BYTES as u64 + 1).read_to_end(&mut bytes);
    read.map_err(|error| Failure::from(error).blame_input()).context("could not read standard input")?;
    if bytes.len() > careen_addons::MAX_BYTES {
        return Ok(String::from_utf8_lossy(&bytes).into_owned());
    }
    careen_api::input::decode("standard input", bytes).map_err(bad_input)
}

//! From files to objects.

mod helm;
mod kustomize;
mod lookups;
mod normalize;
mod plain;
mod repeats;

use std::collections::BTreeSet;
use std::path::Path;
use std::process::Stdio;

use careen_api::addon::{Addon, Manifest};
use careen_components::{Cache, Program, run_program};
use careen_core::{Failure, Reporter, Result};
use futures::future::BoxFuture;
use tokio::process::Command;

pub(crate) use self::lookups::Lookups;
use crate::api::Api;
use crate::fetch::{Files, tree};
use crate::object::{Hook, Object};
use crate::release::Past;
use crate::{Catalog, FetchPolicy, MAX_BYTES, with_command_hint};

/// Where an add-on is going.
pub(crate) struct Target<'a> {
    pub name: &'a str,
    pub namespace: &'a str,
    pub catalog: &'a Catalog,
    pub past: &'a Past,
    /// `None` if there is no cluster yet.
    pub api: Option<&'a Api>,
    pub lookups: &'a Lookups,
}

pub(crate) struct Rendered {
    pub manifest: Manifest,
    pub hook: Option<Hook>,
}

impl From<Manifest> for Rendered {
    fn from(manifest: Manifest) -> Self {
        Self { manifest, hook: None }
    }
}

pub(crate) trait Renderer: Send + Sync {
    fn render<'a>(&'a self, target: &'a Target<'a>) -> BoxFuture<'a, Result<Vec<Rendered>>>;

    /// The last revision of what another tool installed from the same source, if this add-on takes that over.
    fn predecessor<'a>(&'a self, _target: &'a Target<'a>) -> BoxFuture<'a, Result<Option<u32>>> {
        Box::pin(async { Ok(None) })
    }

    /// For a renderer whose output can be random: a digest of all else that `objects` depend on.
    fn inputs(&self, _target: &Target<'_>, _objects: &[Object]) -> Option<String> {
        None
    }
}

/// The renderer that the add-on asks for, or else the one that its files are for.
pub(crate) async fn choose(
    addon: &Addon,
    mut files: Files,
    policy: FetchPolicy,
    cache: &Cache,
    scratch: &Path,
    reporter: &Reporter,
) -> Result<Box<dyn Renderer>> {
    let asked = &addon.spec.render;
    if asked.plain.is_some() {
        return Ok(Box::new(plain::Plain(files)));
    }
    if [helm::CHART_FILE].iter().chain(&kustomize::FILE_NAMES).any(|name| files.root.ends_with(name))
        && files.root.is_file()
    {
        files.root.pop();
    }
    let is_chart = files.root.join(helm::CHART_FILE).is_file();
    let is_kustomization = kustomize::FILE_NAMES.iter().any(|name| files.root.join(name).is_file());
    let lacks =
        |name: &str| Failure::bad_input(format!("it has no {name}")).hint("point subPath at the folder that has");
    match (&asked.helm, &asked.kustomize) {
        (Some(_), _) if !is_chart => Err(lacks(helm::CHART_FILE)),
        (_, Some(_)) if !is_kustomization => Err(lacks(kustomize::FILE_NAMES[0])),
        (settings, None) if is_chart => {
            let program = cache.program(Program::Helm, reporter).await?;
            let settings = settings.clone().unwrap_or_default();
            Ok(Box::new(helm::Helm::new(program, &files, settings, policy, scratch).await?))
        }
        _ if is_kustomization => {
            let program = cache.program(Program::Kustomize, reporter).await?;
            Ok(Box::new(kustomize::Kustomize::new(program, files, policy)?))
        }
        _ => Ok(Box::new(plain::Plain(files))),
    }
}

/// An add-on's objects, and what they were made from.
pub(crate) struct Rendition {
    pub objects: Vec<Object>,
    pub inputs: Option<String>,
    /// The paths that were read.
    pub lookups: BTreeSet<String>,
}

impl Rendition {
    fn new(objects: Vec<Object>, renderer: &dyn Renderer, target: &Target<'_>, lookups: &Lookups) -> Self {
        let found = lookups.digest(target.name, &objects).map(|digest| format!("+{digest}")).unwrap_or_default();
        let inputs = renderer.inputs(target, &objects).map(|own| own + &found);
        Self { objects, inputs, lookups: lookups.paths() }
    }
}

/// The stored objects, if nothing that they were made from has changed.
async fn unchanged(renderer: &dyn Renderer, target: &Target<'_>) -> Option<Rendition> {
    let (current, stored) = (&target.past.record()?.current, target.past.objects.as_ref()?);
    current.inputs.as_ref()?.strip_prefix(&renderer.inputs(target, stored)?)?;
    let lookups = Lookups::default();
    for path in &current.settings.lookups {
        lookups.ask(target.api, path).await;
    }
    lookups.require_answers().ok()?;
    Some(Rendition::new(stored.clone(), renderer, target, &lookups)).filter(|same| same.inputs == current.inputs)
}

pub(crate) async fn render(renderer: &dyn Renderer, target: &Target<'_>) -> Result<Rendition> {
    if let Some(stored) = unchanged(renderer, target).await {
        return Ok(stored);
    }
    let objects = normalize::objects(renderer.render(target).await?, target)?;
    if objects.is_empty() {
        let hint = format!("to delete all that it installed, run `careen addon remove {}`", target.name);
        return Err(with_command_hint(Failure::bad_input("it has no objects"), hint));
    }
    Ok(Rendition::new(objects, renderer, target, target.lookups))
}

/// A renderer that fails has been given bad files.
async fn output_of(command: &mut Command) -> Result<String> {
    match run_program(command.stdin(Stdio::null()).kill_on_drop(true)).await {
        Ok(output) if output.len() > MAX_BYTES => Err(tree::too_large()),
        Ok(output) => Ok(output),
        Err(failure) => Err(failure.blame_input()),
    }
}

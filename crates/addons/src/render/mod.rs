//! From files to objects.

mod helm;
mod kustomize;
mod lookups;
mod normalize;
mod repeats;

use std::collections::BTreeSet;
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use careen_api::addon::{Addon, Manifest, is_manifest_name, read_manifest_files};
use careen_components::{Cache, Program, blocking, run_program};
use careen_core::{Failure, Reporter, Result};
use tokio::process::Command;
use tokio::sync::Semaphore;

pub(crate) use self::lookups::Lookups;
use crate::api::Api;
use crate::fetch::{Files, tree};
use crate::object::{Hook, Object};
use crate::release::Past;
use crate::{Catalog, FetchPolicy, MAX_BYTES, bad_input, with_command_hint};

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

pub(crate) enum Renderer {
    /// A manifest, or the manifests below a folder.
    Plain(Files),
    Kustomize(kustomize::Kustomize),
    Helm(Box<helm::Helm>),
}

impl Renderer {
    /// The last revision of the Helm release that the add-on takes over, if there is one.
    pub(crate) async fn predecessor(&self, target: &Target<'_>) -> Result<Option<u32>> {
        if let Self::Helm(helm) = self { helm.revision_in_helm(target).await } else { Ok(None) }
    }

    /// For a chart, whose output can be random: a digest of all else that `objects` depend on.
    fn inputs(&self, target: &Target<'_>, objects: &[Object]) -> Option<String> {
        if let Self::Helm(helm) = self { helm.inputs(target, objects) } else { None }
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
) -> Result<Renderer> {
    let asked = &addon.spec.render;
    if asked.plain.is_some() {
        return Ok(Renderer::Plain(files));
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
            Ok(Renderer::Helm(helm::Helm::new(program, &files, settings, policy, scratch).await?.into()))
        }
        _ if is_kustomization => {
            let program = cache.program(Program::Kustomize, reporter).await?;
            Ok(Renderer::Kustomize(kustomize::Kustomize::new(program, files, policy)?))
        }
        _ => Ok(Renderer::Plain(files)),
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
    fn new(objects: Vec<Object>, renderer: &Renderer, target: &Target<'_>, lookups: &Lookups) -> Self {
        let found = lookups.digest(target.name, &objects).map(|digest| format!("+{digest}")).unwrap_or_default();
        let inputs = renderer.inputs(target, &objects).map(|own| own + &found);
        Self { objects, inputs, lookups: lookups.paths() }
    }
}

/// The stored objects, if nothing that they were made from has changed.
async fn unchanged(renderer: &Renderer, target: &Target<'_>) -> Option<Rendition> {
    let (current, stored) = (&target.past.record()?.current, target.past.objects.as_ref()?);
    current.inputs.as_ref()?.strip_prefix(&renderer.inputs(target, stored)?)?;
    let lookups = Lookups::default();
    for path in &current.settings.lookups {
        lookups.ask(target.api, path).await;
    }
    lookups.require_answers().ok()?;
    Some(Rendition::new(stored.clone(), renderer, target, &lookups)).filter(|same| same.inputs == current.inputs)
}

pub(crate) async fn render(renderer: &Renderer, target: &Target<'_>) -> Result<Rendition> {
    if let Some(stored) = unchanged(renderer, target).await {
        return Ok(stored);
    }
    let rendered = match renderer {
        Renderer::Plain(files) => read_plain(files.clone()).await?,
        Renderer::Kustomize(kustomize) => kustomize.render().await?,
        Renderer::Helm(helm) => helm.render(target).await?,
    };
    let objects = normalize::objects(rendered, target)?;
    if objects.is_empty() {
        let hint = format!("to delete all that it installed, run `careen addon remove {}`", target.name);
        return Err(with_command_hint(Failure::bad_input("it has no objects"), hint));
    }
    Ok(Rendition::new(objects, renderer, target, target.lookups))
}

async fn read_plain(files: Files) -> Result<Vec<Rendered>> {
    blocking(move || {
        let found = tree::read_all(&files.root, |name| name.starts_with('.'), is_manifest_name)?;
        let named = found.into_iter().map(|(path, content)| (files.name_of(&path), content));
        Ok(read_manifest_files(named).map_err(bad_input)?.into_iter().map(Rendered::from).collect())
    })
    .await
}

/// A renderer that fails has been given bad files.
async fn output_of(command: &mut Command) -> Result<String> {
    // Each can take hundreds of megabytes. Some that hang must not keep all others waiting.
    static RENDERERS: Semaphore = Semaphore::const_new(8);
    let _turn = tokio::time::timeout(Duration::from_secs(10), RENDERERS.acquire()).await;
    match run_program(command.stdin(Stdio::null()).kill_on_drop(true)).await {
        Ok(output) if output.len() > MAX_BYTES => Err(tree::too_large()),
        Ok(output) => Ok(output),
        Err(failure) => Err(failure.blame_input()),
    }
}

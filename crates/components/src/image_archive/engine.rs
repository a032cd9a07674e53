//! Takes an image from Docker or Podman through their own commands, so that the user's contexts and logins apply.

use std::path::Path;
use std::process::Stdio;

use careen_core::files::if_found;
use careen_core::{Context, Failure, Result};
use tempfile::NamedTempFile;
use tokio::process::Command;

use super::{Layout, qualify, temporary_file};
use crate::output_of;

impl Layout {
    /// `source` is an archive, or else the name of an image that Docker or Podman has. The layout is valid while the
    /// files that come with it are kept.
    pub async fn of_user(source: &Path) -> Result<(Self, Vec<NamedTempFile>)> {
        let Some(name) = image_name(source) else {
            return Self::read(source).map(|(layout, copy)| (layout, Vec::from_iter(copy)));
        };
        let saved = save(&name).await?;
        let (mut layout, copy) = Self::read(saved.path()).with_context(|| format!("could not load {name}"))?;
        // Podman calls it localhost/NAME, which is not what a pod that says NAME looks for.
        layout.also_name(&name)?;
        Ok((layout, copy.into_iter().chain([saved]).collect()))
    }
}

/// With its tag, since without one Docker saves every tag. `None` for what is a file, or was meant as one.
fn image_name(source: &Path) -> Option<String> {
    let is_archive = source.extension().is_some_and(|extension| ["tar", "tgz", "gz"].iter().any(|it| extension == *it));
    let is_file = source.metadata().is_ok_and(|found| !found.is_dir());
    let name = source
        .to_str()
        .filter(|name| !is_archive && !is_file && !name.starts_with(['/', '.', '-']) && qualify(name).is_ok())?;
    let has_tag = name.rsplit('/').next().is_some_and(|last| last.contains(':'));
    Some(if has_tag { name.to_owned() } else { format!("{name}:latest") })
}

async fn save(name: &str) -> Result<NamedTempFile> {
    let mut failure = Failure::bad_input(format!("{name} is neither a file nor an image of Docker's or Podman's"));
    for engine in ["docker", "podman"] {
        let command = |arguments: &[&str]| {
            let mut command = Command::new(engine);
            command.args(arguments).arg(name).stdin(Stdio::null()).stderr(Stdio::piped()).kill_on_drop(true);
            command
        };
        let inspected = if_found(command(&["image", "inspect"]).output().await)?;
        if let Err(cause) = inspected.context("it is not installed").and_then(|output| output_of(engine, output)) {
            failure = failure.because(format!("{engine}: {cause}"));
            continue;
        }
        let file = temporary_file()?;
        let saving = command(&["image", "save"]).stdout(file.reopen()?).spawn()?;
        let saved = output_of(engine, saving.wait_with_output().await?);
        return saved.map(|_| file).with_context(|| format!("{engine} could not save {name}"));
    }
    Err(failure.hint("build or pull it first, or give the path of an archive"))
}

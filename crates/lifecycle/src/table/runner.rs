//! Which runner a local cluster has, or is to get.

use std::path::Path;

use careen_cluster::{ClusterFolder, Finding, Home, Runner, UpOptions};
use careen_core::{Failure, Reporter, Result};
use careen_provider_container::{Engine, engine_of};

use super::native;

/// `None` for a cluster that has nothing of either kind yet.
pub fn runner_of(folder: &ClusterFolder) -> Result<Option<Runner>> {
    Ok(engine_of(folder)?.map(|engine| engine.runner).or(native::has_machines(folder).then_some(Runner::Native)))
}

/// The engine that `up` is to use, if any. A cluster keeps its own, and a clone gets its snapshot's.
pub(crate) async fn engine_for(
    folder: &ClusterFolder,
    options: &UpOptions,
    reporter: &Reporter,
) -> Result<Option<Engine>> {
    let saved = options.origin()?.map(|origin| origin.content()).transpose()?;
    for (known, whose) in [(Some(folder), "The cluster"), (saved.as_ref(), "The snapshot")] {
        let Some((known, own)) = known.zip(known.map(runner_of).transpose()?.flatten()) else { continue };
        if ![Runner::Auto, own].contains(&options.runner) {
            reporter.note(format!("{whose} has the runner {own}, so {} is not used", options.runner));
        }
        return engine_of(known);
    }
    choose(&options.home, options.runner, reporter).await
}

/// What `auto` comes to, here and now.
pub async fn settle_runner(home: &Home, wanted: Runner, snapshot: Option<&str>, reporter: &Reporter) -> Result<Runner> {
    match snapshot.map(|name| home.origin(name)).transpose()? {
        Some(origin) => Ok(runner_of(&origin.content()?)?.unwrap_or_default()),
        None if wanted == Runner::Auto => {
            Ok(choose(home, wanted, reporter).await?.map_or(Runner::Native, |it| it.runner))
        }
        None => Ok(wanted),
    }
}

async fn choose(home: &Home, wanted: Runner, reporter: &Reporter) -> Result<Option<Engine>> {
    match wanted {
        Runner::Native => return Ok(None),
        Runner::Docker | Runner::Podman => return Engine::find(wanted).await.map(Some),
        Runner::Auto if native::runs_natively(home).await => {
            reporter.note("Using the runner native");
            return Ok(None);
        }
        Runner::Auto => {}
    }
    let mut refusals = Vec::new();
    for runner in [Runner::Docker, Runner::Podman] {
        match Engine::find(runner).await {
            Ok(engine) => {
                reporter.note(format!("Using the runner {runner}, since careen cannot make namespaces here"));
                return Ok(Some(engine));
            }
            Err(refusal) => refusals.push(refusal.explained()),
        }
    }
    if cfg!(target_os = "linux") {
        // It asks for a password, or says what this machine lacks.
        reporter.note(format!("Using the runner native, since no engine can serve:\n  {}", refusals.join("\n  ")));
        return Ok(None);
    }
    Err(Failure::new("a local cluster needs Docker or Podman here")
        .because(refusals.join("\n"))
        .hint("start one of them"))
}

/// Looks at what a new cluster would run on, and changes nothing.
pub async fn examine(home: &Home, cache: &Path, wanted: Runner, reporter: &Reporter) -> Vec<Finding> {
    match choose(home, wanted, reporter).await {
        Ok(None) => native::examine(home, cache),
        Ok(Some(engine)) => vec![Finding::ok("runner", format!("{} answers; `up` checks its kernel", engine.runner))],
        Err(failure) => {
            vec![Finding::error("runner", failure.to_string(), failure.hint.as_deref().unwrap_or("start the engine"))]
        }
    }
}

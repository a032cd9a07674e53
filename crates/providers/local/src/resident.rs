//! Starting a process that stays, and learning whether it is up.

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, Command, Stdio};

use careen_core::{Context, Failure, Result};
use careen_kubeadm::crashes::{quote, tail};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// Starts a resident process: it reads `settings` from its input, and answers with a line of JSON
/// that says whether it is up.
pub(crate) fn launch(command: &mut Command, settings: &impl Serialize, log: &Path) -> Result<Child> {
    let program = command.get_program().display().to_string();
    let mut child = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .with_context(|| format!("could not run {program}"))?;
    if let Some(mut input) = child.stdin.take() {
        // If it does not read, it has ended, and that is reported below.
        let _ = input.write_all(&serde_json::to_vec(settings)?);
    }
    let lines = child.stdout.take().into_iter().flat_map(|output| BufReader::new(output).lines().map_while(Result::ok));
    match lines.filter_map(|line| serde_json::from_str::<Result<()>>(&line).ok()).next() {
        Some(Ok(())) => Ok(child),
        answer => {
            let status = child.wait()?;
            let silent =
                || Failure::new(format!("{program} ended with {status}")).because(quote("the daemon", &tail(log)));
            Err(answer.and_then(Result::err).unwrap_or_else(silent))
        }
    }
}

/// The resident's side of [`launch`]: runs `start`, and reports how that went.
pub(crate) fn launched<S: DeserializeOwned, T>(start: impl FnOnce(S) -> Result<T>) -> Result<T> {
    let outcome = serde_json::from_reader(std::io::stdin()).map_err(Failure::from).and_then(start);
    writeln!(std::io::stdout(), "{}", serde_json::to_string(&outcome.as_ref().map(drop))?)?;
    outcome
}

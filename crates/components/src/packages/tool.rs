//! Runs other programs: the package managers, and git, Helm and kustomize.

use std::path::PathBuf;
use std::process::{Output, Stdio};
use std::time::Duration;

use careen_core::{Context, Failure, Result};
use tokio::process::Command;
use tracing::debug;

use crate::staging::{CHILD_MARKER, Staging};

const TIME_LIMIT: Duration = Duration::from_secs(30 * 60);
const LINES_SHOWN: usize = 15;

pub(super) struct Tool {
    program: PathBuf,
    staging: PathBuf,
}

impl Tool {
    /// The first of `names` that is on the `PATH`.
    pub(super) fn find(names: &[&str], staging: &Staging) -> Result<Self> {
        let program = names
            .iter()
            .find_map(|name| which::which(name).ok())
            .with_context(|| format!("system packages need {}, which this machine lacks", names.join(" or ")))?;
        Ok(Self { program: std::path::absolute(program)?, staging: staging.folder().to_owned() })
    }

    pub(super) fn command(&self) -> Command {
        let mut command = Command::new(&self.program);
        command.current_dir(&self.staging).env(CHILD_MARKER, &self.staging).env("TMPDIR", &self.staging);
        command.env("LC_ALL", "C.UTF-8").stdin(Stdio::null()).kill_on_drop(true);
        command
    }
}

/// Returns the command's standard output, or a failure that ends with the command's own words.
pub async fn run(command: &mut Command) -> Result<String> {
    let program = command.as_std().get_program().display().to_string();
    // Later arguments may hold a password or a chart's values.
    let verb = command.as_std().get_args().next().unwrap_or_default().display().to_string();
    debug!("running {program} {verb}");
    let output = tokio::time::timeout(TIME_LIMIT, command.output())
        .await
        .with_context(|| format!("{program} did not finish in {} minutes", TIME_LIMIT.as_secs() / 60))?
        .with_context(|| format!("could not run {program}"))?;
    debug!("{program} {verb} ended with {}", output.status);
    let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    if output.status.success() {
        return Ok(stdout);
    }
    let complaint = if stderr.trim().is_empty() { stdout } else { stderr };
    let lines: Vec<_> = complaint.lines().filter(|line| !line.trim().is_empty()).collect();
    let failure = Failure::new(format!("{program} failed ({})", output.status));
    Err(match &lines[lines.len().saturating_sub(LINES_SHOWN)..] {
        [] => failure,
        last => failure.because(last.join("\n")),
    })
}

/// Its standard output, or a failure with the last line of its complaint.
pub fn output_of(program: &str, output: Output) -> Result<Vec<u8>> {
    if output.status.success() {
        return Ok(output.stdout);
    }
    let complaint = String::from_utf8_lossy(&output.stderr);
    Err(Failure::new(
        complaint.lines().last().map_or_else(|| format!("{program} ended with {}", output.status), str::to_owned),
    ))
}

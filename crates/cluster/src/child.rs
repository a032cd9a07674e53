//! Runs another careen, on a node or under sudo, as if its work were done in this process.

use std::io::Read;
use std::process::Stdio;

use careen_core::{Context, Event, Failure, Reporter, Result};
use serde::de::DeserializeOwned;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::process::Command;

pub const LOG_VARIABLE: &str = "CAREEN_LOG";

pub fn is_logging() -> bool {
    tracing::enabled!(tracing::Level::DEBUG)
}

/// Passes the child's events to `reporter`, and returns its output or its own failure.
///
/// The child's standard input carries `input` as one line and then stays open, so the child can
/// take its end as the sign that this process is gone.
pub async fn run(mut command: Command, input: Option<&str>, reporter: &Reporter) -> Result<Vec<u8>> {
    command.stdin(Stdio::piped());
    run_as_it_is(command, input, reporter).await
}

/// For a child that reads a file or a pipe to its end.
pub async fn run_on(mut command: Command, input: impl Into<Stdio>, reporter: &Reporter) -> Result<Vec<u8>> {
    command.stdin(input);
    run_as_it_is(command, None, reporter).await
}

async fn run_as_it_is(mut command: Command, input: Option<&str>, reporter: &Reporter) -> Result<Vec<u8>> {
    command.args(["--progress", "json"]).stdout(Stdio::piped()).stderr(Stdio::piped());
    // Not a flag, which the older careen on a node that is still running would refuse.
    command.envs(is_logging().then_some((LOG_VARIABLE, "1")));
    let program = command.as_std().get_program().display().to_string();
    tracing::debug!("running {program}");
    let mut child = command.kill_on_drop(true).spawn().with_context(|| format!("could not run {program}"))?;
    // It has the reading end of a pipe, whose writer must learn when the child is gone.
    drop(command);
    let (mut stdin, Some(mut stdout), Some(stderr)) = (child.stdin.take(), child.stdout.take(), child.stderr.take())
    else {
        return Err(Failure::new(format!("could not connect to {program}")));
    };

    let write = async {
        if let Some((stdin, input)) = stdin.as_mut().zip(input) {
            // A child that does not read has failed, and says why itself.
            let _ = stdin.write_all(format!("{input}\n").as_bytes()).await;
        }
        Ok(())
    };
    let (mut failure, mut other_lines, mut output) = (None, Vec::new(), Vec::new());
    let relay = async {
        let mut lines = BufReader::new(stderr).split(b'\n');
        while let Some(line) = lines.next_segment().await? {
            match serde_json::from_slice(&line) {
                Ok(Event::Failed { failure: own, .. }) => failure = Some(own),
                Ok(event) => reporter.emit(event),
                Err(_) => other_lines.push(String::from_utf8_lossy(&line).into_owned()),
            }
        }
        Ok(())
    };
    futures::try_join!(write, relay, stdout.read_to_end(&mut output))?;
    let status = child.wait().await?;
    match failure {
        Some(failure) => Err(failure),
        None if status.success() => Ok(output),
        None if other_lines.is_empty() => Err(Failure::new(format!("{program} ended with {status}"))),
        None => Err(Failure::new(format!("{program} ended with {status}")).because(other_lines.join("\n"))),
    }
}

/// The child's side of [`run`]: reads the request, and from then on ends this process when its parent is gone. A
/// parent cannot always signal it, and every step is safe to abandon.
pub fn request<T: DeserializeOwned>() -> Result<T> {
    let mut request = String::new();
    std::io::stdin().read_line(&mut request)?;
    std::thread::spawn(|| {
        let _ = std::io::stdin().read(&mut [0]);
        std::process::exit(1);
    });
    Ok(serde_json::from_str(&request)?)
}

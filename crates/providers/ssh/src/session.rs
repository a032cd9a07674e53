//! One connection to a host, which all of a command's calls share. It holds the host's lock until it ends, however that is.

use std::cell::RefCell;
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use careen_cluster::child;
use careen_core::{Context, Failure, Reporter, Result};
use jiff::Timestamp;
use serde::de::DeserializeOwned;
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, Command};
use tokio::task::JoinSet;

use crate::host::Request;
use crate::layout::{PROGRAM, SESSION_VARIABLE};
use crate::ssh::{Destination, as_root};
use crate::survey::{Answers, Installed, PREFIX, Survey};

const HEARTBEAT: Duration = Duration::from_secs(3);
const SURVEY_LIMIT: Duration = Duration::from_mins(1);
const LONGEST_SURVEY: u64 = 64 << 20;
/// It refuses once the session has ended, since the host may be another command's by then.
const WRITE: &str = r#"! flock -ns "$CAREEN_SESSION" true || { echo "the host's lock is lost" >&2; exit 1; }
    mkdir -p "${1%/*}"; umask 077; draft=${1%/*}/.careen-$$; cat >"$draft"
    [ "$(wc -c <"$draft")" -eq "$2" ] || { rm "$draft"; exit 1; }
    sync "$draft"; mv "$draft" "$1"; sync "${1%/*}""#;

/// The command that holds hosts' locks.
pub(crate) struct Holder {
    pub id: String,
    /// For whoever waits for it.
    pub description: String,
}

impl Holder {
    pub(crate) fn new() -> Self {
        let (id, user) = (format!("{:016x}", fastrand::u64(..)), std::env::var("USER").unwrap_or_else(|_| "?".into()));
        let description = format!("{user}@{} ({id})", rustix::system::uname().nodename().to_string_lossy());
        Self { id, description }
    }
}

pub(crate) enum Opening {
    Open(Box<Session>),
    /// With the description of the lock's holder.
    Busy(String),
}

pub(crate) struct Session {
    pub destination: Destination,
    /// As the session found the host.
    pub survey: Survey,
    /// As the host is now.
    pub installed: RefCell<Installed>,
    /// `CAREEN_SESSION=...`.
    variable: String,
    socket: String,
    _master: (Child, JoinSet<()>, TempDir),
}

impl Session {
    /// Without a `holder` it takes no lock, and is for looking only.
    pub(crate) async fn open(destination: Destination, holder: Option<&Holder>) -> Result<Opening> {
        // A socket's path must be short.
        let folder = tempfile::Builder::new().prefix("careen-ssh-").tempdir_in("/tmp")?;
        let socket = folder.path().join("socket").display().to_string();
        let file = holder.map(|holder| format!("/run/careen-ssh/{}", holder.id)).unwrap_or_default();
        let (variable, description) = (format!("{SESSION_VARIABLE}={file}"), holder.map_or("", |it| &it.description));
        let line = as_root(["env", &variable, "sh", "-c", include_str!("session.sh"), "careen", description]);
        let flags = ["-T", "-o", "ClearAllForwardings=yes", "-o", "ControlMaster=yes", "-S", &socket];
        let mut ssh = Command::from(destination.command(&flags, &line));
        ssh.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
        let mut master = ssh.spawn().context("could not run ssh").map_err(|it| it.hint("install OpenSSH's client"))?;
        let (Some(mut input), Some(output), Some(mut errors)) =
            (master.stdin.take(), master.stdout.take(), master.stderr.take())
        else {
            return Err(Failure::new("could not connect to ssh"));
        };
        let read = async {
            let (mut lines, mut all) = (BufReader::new(output.take(LONGEST_SURVEY)).split(b'\n'), Vec::new());
            while let Some(line) = lines.next_segment().await? {
                match String::from_utf8_lossy(&line).into_owned() {
                    line if line.strip_prefix(PREFIX) == Some("end ") => return Ok(Answers::of(&all)),
                    line => all.push(line),
                }
            }
            let mut said = Vec::new();
            errors.read_to_end(&mut said).await?;
            Err(destination.unreachable(&String::from_utf8_lossy(&said)))
        };
        let silent = |_| destination.unreachable("it took the connection, and then did not answer");
        let answers = tokio::time::timeout(SURVEY_LIMIT, read).await.map_err(silent)??;
        if let Some(other) = answers.one("busy") {
            return Ok(Opening::Busy(other));
        }
        let survey = answers.survey(Timestamp::now()).with_context(|| destination.address.clone())?;
        let mut tasks = JoinSet::new();
        tasks.spawn(async move {
            while input.write_all(b".").await.is_ok() {
                tokio::time::sleep(HEARTBEAT).await;
            }
        });
        tasks.spawn(async move { drop(tokio::io::copy(&mut errors, &mut tokio::io::sink()).await) });
        let (installed, _master) = (survey.installed.clone().into(), (master, tasks, folder));
        Ok(Opening::Open(Box::new(Self { destination, survey, installed, variable, socket, _master })))
    }

    pub(crate) fn address(&self) -> &str {
        &self.destination.address
    }

    /// For a step's name.
    pub(crate) fn label(&self) -> String {
        self.address().replace('/', "")
    }

    fn command<'a>(&'a self, words: impl IntoIterator<Item = &'a str>) -> Command {
        let line = as_root(["env", &self.variable].into_iter().chain(words));
        let flags = ["-T", "-o", "ClearAllForwardings=yes", "-o", "ControlMaster=no", "-S", &self.socket];
        let mut command = Command::from(self.destination.command(&flags, &line));
        command.kill_on_drop(true);
        command
    }

    /// A careen there ends when this session does.
    pub(crate) fn careen(&self, arguments: &[&str]) -> Command {
        let logging = child::is_logging().then(|| format!("{}=1", child::LOG_VARIABLE));
        self.command(logging.as_deref().into_iter().chain([PROGRAM]).chain(arguments.iter().copied()))
    }

    pub(crate) async fn ask(&self, request: &Request, reporter: &Reporter) -> Result<()> {
        self.output_of(request, reporter).await.map(drop)
    }

    /// For a request that has an answer. A login script may have printed lines before that.
    pub(crate) async fn query<T: DeserializeOwned>(&self, request: &Request, reporter: &Reporter) -> Result<T> {
        let output = self.output_of(request, reporter).await?;
        let answer = output.trim_ascii_end().rsplit(|byte| *byte == b'\n').next().unwrap_or_default();
        serde_json::from_slice(answer).with_context(|| format!("could not read the answer of {}", self.address()))
    }

    async fn output_of(&self, request: &Request, reporter: &Reporter) -> Result<Vec<u8>> {
        let (command, request) = (self.careen(&["internal", "ssh", "answer"]), serde_json::to_string(request)?);
        child::run(command, Some(&request), reporter).await.with_context(|| format!("on {}", self.address()))
    }

    /// Starts a shell script, whose arguments stay text. [`Self::finish`] waits for it.
    pub(crate) fn start(&self, script: &str, arguments: &[&str], input: Stdio, output: Stdio) -> Result<Child> {
        let mut command = self.command(["sh", "-ec", script, "careen"].into_iter().chain(arguments.iter().copied()));
        command.stdin(input).stdout(output).stderr(Stdio::piped()).spawn().context("could not run ssh")
    }

    /// Gives its standard output, if that is a pipe.
    pub(crate) async fn finish(&self, script: Child) -> Result<Vec<u8>> {
        let output = script.wait_with_output().await?;
        if output.status.success() {
            return Ok(output.stdout);
        }
        let said = String::from_utf8_lossy(&output.stderr).trim().to_owned();
        let cause = if said.is_empty() { format!("ssh ended with {}", output.status) } else { said };
        Err(Failure::new(format!("on {}", self.address())).because(cause))
    }

    pub(crate) async fn run(&self, script: &str, arguments: &[&str]) -> Result<Vec<u8>> {
        self.finish(self.start(script, arguments, Stdio::null(), Stdio::piped())?).await
    }

    pub(crate) async fn read(&self, path: impl AsRef<Path>) -> Result<String> {
        Ok(String::from_utf8(self.run(r#"cat "$1""#, &[&path.as_ref().to_string_lossy()]).await?)?)
    }

    /// Only root can read it. It is replaced in one step, and is on the disk when this returns.
    pub(crate) async fn write(&self, path: impl AsRef<Path>, content: &str) -> Result<()> {
        let (path, length) = (path.as_ref().to_string_lossy(), content.len().to_string());
        let mut script = self.start(WRITE, &[&path, &length], Stdio::piped(), Stdio::null())?;
        if let Some(mut input) = script.stdin.take() {
            // A script that stops reading says why itself.
            drop(input.write_all(content.as_bytes()).await);
        }
        self.finish(script).await.map(drop).with_context(|| format!("could not write {path}"))
    }
}

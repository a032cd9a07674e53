//! The supervisor as a daemon for the kubelet and the verifier, on a host whose init system is not systemd.

use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use careen_core::{Check, Context, Failure, Result, Wait};
use rustix::process::{Pid, Signal, kill_process};

use crate::client::Client;
use crate::logs::{LOG_FOLDER, log_path, tail};
use crate::protocol::SOCKET;
use crate::server::{self, supervise};
use crate::service::Service;

/// The subcommand that calls [`run`].
pub const COMMAND: &str = "supervise";
/// Its flag for a process that [`detach`] started.
pub const DETACHED_FLAG: &str = "detached";

const LOCK: &str = "/run/careen/supervisor.lock";
const LIMIT: Duration = Duration::from_secs(15);

/// Keeps the kubelet running until `SIGTERM`.
pub fn run(detached: bool) -> Result<()> {
    if detached {
        rustix::process::setsid().context("could not leave the terminal's session")?;
        rustix::process::umask(rustix::fs::Mode::from_raw_mode(0o022));
    }
    fs_err::create_dir_all(server::RUN_FOLDER)?;
    let lock = fs_err::File::create(LOCK)?.into_file();
    if lock.try_lock().is_err() || Client::find().is_some() {
        return Err(Failure::new("careen's supervisor already runs on this host"));
    }
    supervise(vec![Service::Kubelet, Service::Verifier])
}

/// Starts the daemon, unless one runs, and returns once it answers.
pub async fn detach() -> Result<Client> {
    if let Some(running) = Client::find() {
        return Ok(running);
    }
    let log = log_path("supervisor");
    fs_err::create_dir_all(LOG_FOLDER)?;
    let mut command = Command::new(std::env::current_exe()?);
    command.arg0("careen").args([COMMAND, &format!("--{DETACHED_FLAG}")]).current_dir("/");
    // As under systemd, the kubelet gets nothing else of the caller's. Preflight found it on this path.
    command.env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
    command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(fs_err::File::create(&log)?.into_file());
    let mut child = command.spawn().context("could not start the supervisor")?;
    let answers = || {
        std::future::ready(match (Client::find(), child.try_wait()) {
            (Some(client), _) => Ok(Check::Ready(client)),
            (None, Ok(None)) => Ok(Check::Pending("its socket does not answer".into())),
            (None, _) => Err(Failure::new("the supervisor ended").because(tail(&log))),
        })
    };
    Wait::new("the supervisor", LIMIT).poll(answers).await
}

/// Ends the daemon, if it runs, and gives the paths of its sockets and logs, for removal.
pub async fn end() -> Result<Vec<PathBuf>> {
    match Client::find().and_then(|client| client.process()) {
        // The host would end with it.
        Some(Pid::INIT) => return Ok(Vec::new()),
        Some(pid) => kill_process(pid, Signal::TERM).context("could not end the supervisor")?,
        None => {}
    }
    let ended = async || Ok(Client::find().map_or(Check::Ready(()), |_| Check::Pending("it still answers".into())));
    Wait::new("the supervisor to end", LIMIT).poll(ended).await?;
    let mut paths = [SOCKET, server::NOTIFY_SOCKET, LOCK, server::RUN_FOLDER].map(PathBuf::from).to_vec();
    let logs = ["supervisor", Service::Kubelet.name(), Service::Verifier.name()].map(log_path);
    paths.extend(logs.into_iter().flat_map(|log| [log.with_extension("log.1"), log]));
    paths.push(Path::new(LOG_FOLDER).to_owned());
    Ok(paths)
}

//! The processes that outlive a command: they refill a pool, or clean up after a run that was killed.

use std::io::{BufRead, PipeReader, PipeWriter, Write, pipe};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::Duration;

use careen_cluster::Home;
use careen_components::Settings;
use careen_core::{Check, Context, Failure, Reporter, Result, Wait};
use careen_lease::{Client, Endpoint};
use careen_lifecycle::{has_root, keep_root};
use rustix::process::{Pid, Signal, kill_process_group};

use crate::standalone::ticket;
use crate::standalone::warm::{self, Pool};

/// Any password is asked for here, so that nothing later needs one.
pub(crate) async fn secure_root(home: &Home, reporter: &Reporter) -> Result<()> {
    keep_root(home, vec![ticket::leases(home), warm::pools(home)], reporter).await
}

/// It holds none of the caller's streams, so whoever reads those does not wait for it.
fn detached(home: &Home, arguments: [&str; 2]) -> Result<Command> {
    let mut command = Command::new(std::env::current_exe()?);
    command.arg("internal").args(arguments).env("CAREEN_HOME", home.path());
    // With no terminal and none of these, sudo has no way to prompt.
    command.env_remove("SUDO_ASKPASS").env_remove("DISPLAY").env_remove("WAYLAND_DISPLAY");
    command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    // The caller's folder may be deleted.
    let Settings { cache, bundle, .. } = Settings::from_env()?;
    command.env("CAREEN_CACHE", cache).envs(bundle.map(|bundle| ("CAREEN_BUNDLE", bundle))).current_dir("/");
    Ok(command)
}

/// Takes this process out of reach of its caller's terminal and process group.
pub(crate) fn detach() {
    // It fails only if this already leads a group.
    let _ = rustix::process::setsid();
}

pub(crate) fn start_refill(pool: &Pool) -> Result<()> {
    let mut child = detached(&pool.home, ["refill", &pool.name])?.spawn().context("could not start the refill")?;
    std::thread::spawn(move || child.wait());
    Ok(())
}

/// A process that cleans up once this one has gone, however it goes. It reads lines: a process group, or a lease.
pub(crate) struct Watchdog {
    input: PipeWriter,
    /// So that no write raises SIGPIPE. If the watchdog is gone, the next run or refill reclaims the cluster, and a
    /// lease expires.
    _reader: PipeReader,
}

type Lease = Option<(Endpoint, String)>;

impl Watchdog {
    pub(crate) fn start(home: &Home) -> Result<Self> {
        let (mut command, (reader, input)) = (detached(home, ["watchdog", &std::process::id().to_string()])?, pipe()?);
        command
            .stdin(reader.try_clone()?)
            .spawn()
            .context("could not start the process that cleans up after a kill")?;
        Ok(Self { input, _reader: reader })
    }

    /// The command will lead the process group to kill then. It says so itself before its program runs, since this
    /// process may not live to.
    #[expect(unsafe_code)]
    pub(crate) fn guard(&self, command: &mut Command) -> std::io::Result<()> {
        let mut input = self.input.try_clone()?;
        // SAFETY: this only asks for the process's id and writes it to a pipe, which takes no lock and allocates nothing.
        unsafe { command.pre_exec(move || writeln!(input, "{}", std::process::id())) };
        Ok(())
    }

    pub(crate) fn forget_group(&mut self) {
        drop(writeln!(self.input, "0"));
    }

    /// The lease to give back then, by its server and its key.
    pub(crate) fn set_lease(&mut self, lease: &Lease) {
        drop(writeln!(self.input, "{}", serde_json::json!(lease)));
    }
}

/// The far side of [`Watchdog`].
pub async fn watchdog(home: &Home, parent: u32, reporter: &Reporter) -> Result<()> {
    detach();
    let lines = Vec::from_iter(std::io::stdin().lock().lines().map_while(Result::ok));
    let group = lines.iter().rev().find_map(|line| line.parse().ok()).unwrap_or(0);
    let lease = lines.iter().rev().find_map(|line| serde_json::from_str::<Lease>(line).ok()).flatten();
    if let Some(group) = Pid::from_raw(group) {
        let _ = kill_process_group(group, Signal::KILL);
    }
    if let Some((server, key)) = lease {
        return Client::new(server)?.let_go(&key).await;
    }
    // A process that ends closes its files one at a time, so its ticket may still be held.
    let has_ended = async || {
        Ok(if std::os::unix::process::parent_id() == parent { Check::Pending(String::new()) } else { Check::Ready(()) })
    };
    Wait::new("the run to end", Duration::from_secs(60)).poll(has_ended).await?;
    if ticket::any_needs_root(home, &ticket::leases(home))? {
        require_root(home)?;
    }
    ticket::reclaim(home, reporter).await
}

pub(crate) fn require_root(home: &Home) -> Result<()> {
    let failure = Failure::new("root is needed, and a background process never asks for a password");
    has_root(home).then_some(()).ok_or(failure.hint("run `careen pool set` or `careen run` once"))
}

//! The supervisor's loop. It has one thread and no async runtime, since every local node keeps one.

use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixDatagram, UnixListener, UnixStream};
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{ExitStatus, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use careen_core::files::if_found;
use careen_core::{Context, Result};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, Signal, WaitOptions, kill_process, wait};
use signal_hook::consts::{SIGCHLD, SIGTERM};

use crate::logs::{LOG_FOLDER, log_path};
use crate::protocol::{Reply, Request, SOCKET, ServiceStatus, Verb};
use crate::service::Service;

pub(super) const RUN_FOLDER: &str = "/run/careen";
pub(super) const NOTIFY_SOCKET: &str = "/run/careen/notify.sock";
const STOP_GRACE: Duration = Duration::from_secs(5);
const LONGEST_RESTART_PAUSE: Duration = Duration::from_secs(5);
const LOG_CHECK_INTERVAL: Duration = Duration::from_secs(60);
const LARGEST_LOG: u64 = 20 << 20;

/// Runs `services`, each once those before it are ready, and starts again any that ends. It reaps
/// every child, orphans too. On `SIGTERM` it stops the services in reverse order and returns.
pub fn supervise(services: Vec<Service>) -> Result<()> {
    let (listener, notifications) = listen().context("could not open the supervisor's sockets")?;
    let (mut signals, signal_writer) = UnixStream::pair()?;
    signals.set_nonblocking(true)?;
    let terminated = Arc::new(AtomicBool::new(false));
    signal_hook::flag::register(SIGTERM, terminated.clone())?;
    for signal in [SIGCHLD, SIGTERM] {
        signal_hook::low_level::pipe::register(signal, signal_writer.try_clone()?)?;
    }

    let mut units = Units(services.into_iter().map(Unit::new).collect());
    while !terminated.load(Ordering::Relaxed) {
        let pause = units.start_due().min(LOG_CHECK_INTERVAL);
        let mut sources = [
            PollFd::new(&listener, PollFlags::IN),
            PollFd::new(&notifications, PollFlags::IN),
            PollFd::new(&signals, PollFlags::IN),
        ];
        // An interrupted poll is just another reason to look around.
        let _ = poll(&mut sources, Timespec::try_from(pause).ok().as_ref());
        let mut buffer = [0; 256];
        let _ = signals.read(&mut buffer);
        units.reap();
        while let Ok(length) = notifications.recv(&mut buffer) {
            if buffer[..length].starts_with(b"READY=1") {
                units.0.iter_mut().for_each(|unit| unit.status.ready = unit.pid.is_some());
            }
        }
        if let Ok((stream, _)) = listener.accept() {
            // A client that goes away is not the supervisor's problem.
            let _ = units.answer(stream);
        }
        units.0.iter().for_each(|unit| rotate(&log_path(unit.service.name())));
    }
    (0..units.0.len()).rev().for_each(|index| units.stop(index));
    Ok(())
}

fn listen() -> Result<(UnixListener, UnixDatagram)> {
    fs_err::create_dir_all(LOG_FOLDER)?;
    fs_err::create_dir_all(RUN_FOLDER)?;
    fs_err::set_permissions(RUN_FOLDER, std::fs::Permissions::from_mode(0o700))?;
    if_found(fs_err::remove_file(SOCKET))?;
    if_found(fs_err::remove_file(NOTIFY_SOCKET))?;
    let sockets = (UnixListener::bind(SOCKET)?, UnixDatagram::bind(NOTIFY_SOCKET)?);
    sockets.0.set_nonblocking(true)?;
    sockets.1.set_nonblocking(true)?;
    Ok(sockets)
}

/// Copies and truncates, because the service keeps the file open.
fn rotate(log: &Path) {
    if log.metadata().is_ok_and(|metadata| metadata.len() > LARGEST_LOG) {
        let _ = std::fs::copy(log, log.with_extension("log.1"));
        let _ = std::fs::File::create(log);
    }
}

struct Unit {
    service: Service,
    pid: Option<Pid>,
    /// When to start it; `None` while it runs, or is not wanted.
    due: Option<Instant>,
    status: ServiceStatus,
}

impl Unit {
    fn new(service: Service) -> Self {
        let due = service.starts_at_boot().then(Instant::now);
        Self { service, pid: None, due, status: ServiceStatus { running: due.is_some(), ..Default::default() } }
    }

    fn start(&mut self) {
        match self.spawn() {
            Ok(pid) => {
                (self.pid, self.due) = (Some(pid), None);
                self.status.running = true;
                self.status.ready = !self.service.announces_readiness();
            }
            Err(failure) => self.ended(format!("could not start {}: {failure}", self.service.name())),
        }
    }

    fn spawn(&self) -> Result<Pid> {
        let log = fs_err::OpenOptions::new().create(true).append(true).open(log_path(self.service.name()))?.into_file();
        let mut command = self.service.command()?;
        if self.service.announces_readiness() {
            command.env("NOTIFY_SOCKET", NOTIFY_SOCKET);
        }
        Ok(Pid::from_child(&command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log).spawn()?))
    }

    fn ended(&mut self, how: String) {
        let failures = self.status.failures.saturating_add(1);
        self.pid = None;
        self.status = ServiceStatus { running: false, ready: false, failures, last_exit: Some(how) };
        self.due = Some(Instant::now() + Duration::from_millis(100 << failures.min(6)).min(LONGEST_RESTART_PAUSE));
    }
}

struct Units(Vec<Unit>);

impl Units {
    /// Returns the time until the next start is due.
    fn start_due(&mut self) -> Duration {
        for unit in &mut self.0 {
            if unit.due.is_some_and(|due| due <= Instant::now()) {
                unit.start();
            }
            if let Some(due) = unit.due {
                return due.saturating_duration_since(Instant::now());
            }
            if unit.pid.is_some() && !unit.status.ready {
                break;
            }
        }
        Duration::MAX
    }

    fn reap(&mut self) {
        while let Ok(Some((pid, status))) = wait(WaitOptions::NOHANG) {
            if let Some(unit) = self.0.iter_mut().find(|unit| unit.pid == Some(pid)) {
                unit.ended(ExitStatus::from_raw(status.as_raw()).to_string());
            }
        }
    }

    fn stop(&mut self, index: usize) {
        let asked = Instant::now();
        if let Some(pid) = self.0[index].pid {
            let _ = kill_process(pid, Signal::TERM);
        }
        while let Some(pid) = self.0[index].pid {
            if asked.elapsed() > STOP_GRACE {
                let _ = kill_process(pid, Signal::KILL);
            }
            std::thread::sleep(Duration::from_millis(2));
            self.reap();
        }
        self.0[index].due = None;
        self.0[index].status = ServiceStatus::default();
    }

    fn answer(&mut self, mut stream: UnixStream) -> Result<()> {
        stream.set_read_timeout(Some(Duration::from_secs(2)))?;
        let mut line = String::new();
        BufReader::new(&stream).read_line(&mut line)?;
        let reply = self.perform(&serde_json::from_str(&line)?);
        Ok(stream.write_all(&serde_json::to_vec(&reply)?)?)
    }

    fn perform(&mut self, request: &Request) -> Reply {
        let index = self.0.iter().position(|unit| unit.service.name() == request.service);
        let index = index.ok_or_else(|| format!("there is no service named {:?}", request.service))?;
        match request.verb {
            Verb::Status => {}
            Verb::Stop => self.stop(index),
            Verb::Restart => {
                self.stop(index);
                self.0[index].due = Some(Instant::now());
                self.0[index].status.running = true;
            }
        }
        Ok(self.0[index].status.clone())
    }
}

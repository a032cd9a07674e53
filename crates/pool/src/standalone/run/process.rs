//! The user's command, as a process group of its own, so that all that it starts can be signalled.
//!
//! The group gets the terminal only when it tries to use it. Until then Ctrl-C also reaches whatever started careen,
//! such as `make` and its other jobs.

use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::Duration;

use careen_core::{Check, Context, Result, Wait};
use nix::sys::signal::{SigSet, Signal::SIGTTOU};
use rustix::process::{
    Pid, Signal, WaitOptions, WaitStatus, getpid, kill_process, kill_process_group, test_kill_process_group, waitpid,
};
use rustix::termios::{tcgetpgrp, tcsetpgrp};
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::{Instant, sleep_until};

use super::signals::{self, Signals};
use crate::standalone::background::Watchdog;

/// How long the command has to end after a signal, and then what it left running.
const GRACE: Duration = Duration::from_secs(10);
const GRACE_FOR_LEFTOVERS: Duration = Duration::from_secs(2);
/// As `timeout` exits.
const TIMED_OUT: u8 = 124;

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Ending {
    pub(super) code: u8,
    /// `None` if it ended by itself, and well.
    pub(super) trouble: Option<String>,
}

impl Ending {
    /// As a shell has it.
    pub(super) fn never_begun(error: &std::io::Error) -> Self {
        let code = if error.kind() == std::io::ErrorKind::NotFound { 127 } else { 126 };
        Self { code, trouble: Some(format!("could not be run: {error}")) }
    }
}

enum Cause {
    Timeout(Duration),
    Signal(Signal),
}

pub(super) struct Group {
    leader: Pid,
    terminal: Option<std::fs::File>,
}

impl Group {
    pub(super) fn start(command: &mut Command, watchdog: &Watchdog) -> std::io::Result<Self> {
        watchdog.guard(command)?;
        let leader = Pid::from_child(&command.process_group(0).spawn()?);
        Ok(Self { leader, terminal: std::fs::File::open("/dev/tty").ok() })
    }

    /// Passes signals on, and returns once the whole group has ended.
    pub(super) async fn wait(&self, timeout: Option<Duration>, signals: &mut Signals) -> Result<Ending> {
        let mut changes = signal(SignalKind::child())?;
        let mut suspensions = signal(SignalKind::from_raw(Signal::TSTP.as_raw()))?;
        let (mut deadline, mut cause) = (timeout.and_then(|limit| Instant::now().checked_add(limit)), None);
        let status = loop {
            let news = waitpid(Some(self.leader), WaitOptions::NOHANG | WaitOptions::UNTRACED);
            match news.context("could not wait for the command")? {
                Some((_, status)) if status.stopped() => self.handle_stop(status),
                Some((_, status)) => break status,
                None => {}
            }
            tokio::select! {
                _ = changes.recv() => {}
                _ = suspensions.recv() => self.signal(Signal::TSTP),
                // Not more for a second one: `make` and a terminal may both send the same.
                signal = signals.next() => {
                    self.ask_to_end(signal);
                    if cause.is_none() {
                        (deadline, cause) = (Some(Instant::now() + GRACE), Some(Cause::Signal(signal)));
                    }
                }
                () = sleep_until(deadline.unwrap_or_else(Instant::now)), if deadline.is_some() => {
                    self.ask_to_end(if cause.is_some() { Signal::KILL } else { Signal::TERM });
                    deadline = Some(Instant::now() + GRACE);
                    cause = cause.or(timeout.map(Cause::Timeout));
                }
            }
        };
        if let Some(own) = own_group() {
            self.move_terminal(self.leader, own);
        }
        // After a signal, the rest of the group has what is left of the grace to clean up in.
        let rest =
            deadline.filter(|_| cause.is_some()).map(|deadline| deadline.saturating_duration_since(Instant::now()));
        if rest.is_none() {
            self.ask_to_end(Signal::TERM);
        }
        let is_empty = async || {
            Ok(test_kill_process_group(self.leader).map_or(Check::Ready(()), |()| Check::Pending(String::new())))
        };
        if Wait::new("the command's processes", rest.unwrap_or(GRACE_FOR_LEFTOVERS)).poll(is_empty).await.is_err() {
            self.signal(Signal::KILL);
        }
        Ok(ending(status.exit_status(), status.terminating_signal(), cause))
    }

    fn signal(&self, signal: Signal) {
        // It may have just ended.
        let _ = kill_process_group(self.leader, signal);
    }

    fn ask_to_end(&self, signal: Signal) {
        [signal, Signal::CONT].into_iter().for_each(|signal| self.signal(signal));
    }

    /// Gives the group the terminal if it wants that, and otherwise stops too, so that a shell sees one job.
    fn handle_stop(&self, status: WaitStatus) {
        let by = status.stopping_signal().and_then(Signal::from_named_raw);
        let wants_terminal = matches!(by, Some(Signal::TTIN | Signal::TTOU));
        let Some(own) = own_group().filter(|_| self.terminal.is_some() && by != Some(Signal::STOP)) else { return };
        if !(wants_terminal && self.move_terminal(own, self.leader)) {
            if self.move_terminal(self.leader, own) {
                // Ctrl-Z went to the command alone.
                let _ = kill_process_group(own, Signal::STOP);
            } else {
                let _ = kill_process(getpid(), Signal::STOP);
            }
        }
        self.signal(Signal::CONT);
    }

    /// Tells whether `from` had it.
    fn move_terminal(&self, from: Pid, to: Pid) -> bool {
        let Some(terminal) = self.terminal.as_ref().filter(|terminal| tcgetpgrp(terminal) == Ok(from)) else {
            return false;
        };
        // Otherwise a process in the background is stopped for trying.
        let stop = SigSet::from(SIGTTOU);
        let moved = stop.thread_block().is_ok() && tcsetpgrp(terminal, to).is_ok();
        let _ = stop.thread_unblock();
        moved
    }
}

/// `None` if its leader is outside this process namespace, as after `nsenter`.
fn own_group() -> Option<Pid> {
    Pid::from_raw(nix::unistd::getpgrp().as_raw())
}

/// As a shell gives it.
pub(super) fn code_for_signal(number: i32) -> u8 {
    u8::try_from(128 + number).unwrap_or(u8::MAX)
}

fn ending(exit: Option<i32>, killer: Option<i32>, cause: Option<Cause>) -> Ending {
    let code = killer.map_or_else(|| exit.and_then(|code| code.try_into().ok()).unwrap_or(1), code_for_signal);
    let trouble = match (cause, killer) {
        (Some(Cause::Timeout(limit)), _) => {
            return Ending { code: TIMED_OUT, trouble: Some(format!("timed out after {limit:?}")) };
        }
        (Some(Cause::Signal(signal)), _) => Some(format!("was interrupted by {}", signals::name(signal.as_raw()))),
        (None, Some(killer)) => Some(format!("was killed by {}", signals::name(killer))),
        (None, None) => (code != 0).then(|| format!("exited with {code}")),
    };
    Ending { code, trouble }
}

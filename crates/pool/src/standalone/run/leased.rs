//! `careen run --lease`: one command, with a resource that is its own for as long as it runs.

use std::process::Command;
use std::time::Duration;

use careen_cluster::Home;
use careen_core::{Reporter, Result};
use careen_lease::{Client, Endpoint, Resource, new_key};
use rustix::process::{Signal, getpid, kill_process};

use super::process::{Ending, Group, code_for_signal};
use super::signals::Signals;
use crate::standalone::background::Watchdog;

pub struct LeasedRun {
    pub server: Endpoint,
    pub kind: String,
    pub owner: String,
    /// For a resource to be free.
    pub patience: Duration,
    pub command: Command,
    pub timeout: Option<Duration>,
}

/// Gives the command's exit code. A lease that could not be had, or was lost, is an error.
pub async fn run_leased(home: &Home, mut run: LeasedRun, reporter: &Reporter) -> Result<u8> {
    let (client, key, mut signals) = (Client::new(run.server.clone())?, new_key()?, Signals::catch()?);
    let mut watchdog = Watchdog::start(home)?;
    // Before the request, whose answer may never be read.
    watchdog.set_lease(&Some((run.server.clone(), key.clone())));
    let held =
        match signals.unless_one_comes(client.acquire((&run.kind, &run.owner, &key), run.patience, reporter)).await {
            Ok(held) => held?,
            Err(signal) => return Ok(code_for_signal(signal.as_raw())),
        };
    reporter.note(format!("Leased {}", held.name));
    let outcome = hold_during(&mut run, (&client, &held, &key), (&mut signals, &watchdog), reporter).await;
    watchdog.forget_group();
    match signals.unless_one_comes(client.let_go(&key)).await {
        Ok(Ok(())) => watchdog.set_lease(&None),
        Ok(Err(failure)) => reporter.warn(format!("{} is not released yet: {failure}", held.name)),
        Err(_) => {}
    }
    outcome
}

async fn hold_during(
    LeasedRun { command, timeout, .. }: &mut LeasedRun,
    (client, held, key): (&Client, &Resource, &str),
    (signals, watchdog): (&mut Signals, &Watchdog),
    reporter: &Reporter,
) -> Result<u8> {
    for (name, value) in held.environment() {
        match value {
            Some(value) => command.env(name, value),
            None => command.env_remove(name),
        };
    }
    let Ending { code, trouble } = match Group::start(command, watchdog) {
        Err(error) => Ending::never_begun(&error),
        Ok(group) => {
            let mut ending = std::pin::pin!(group.wait(*timeout, signals));
            tokio::select! {
                ending = &mut ending => ending?,
                lost = client.hold(held, key) => {
                    // The wait passes it on, with the usual grace.
                    kill_process(getpid(), Signal::TERM)?;
                    return ending.await.and(Err(lost));
                }
            }
        }
    };
    trouble.into_iter().for_each(|trouble| reporter.warn(format!("{} {trouble}", command.get_program().display())));
    Ok(code)
}

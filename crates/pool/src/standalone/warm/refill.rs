//! Bringing a pool to its size. One process at a time does that, and ends when nothing is left to do.

use std::time::Duration;

use careen_cluster::State;
use careen_components::Settings;
use careen_core::files::{Lock, if_found, write_atomically};
use careen_core::{Failure, Reporter, Result};
use careen_lifecycle::Cluster;
use futures::future::join_all;

use super::{Definition, Pool};
use crate::standalone::ticket::{Listed, Ticket};
use crate::standalone::{background, logs};

/// Between tries after a failure. After the last, the next claim tries again.
const PAUSES: [Duration; 3] = [Duration::from_secs(5), Duration::from_secs(30), Duration::from_secs(120)];
const LOOK_FOR_CHANGES: Duration = Duration::from_millis(200);
/// About what a starting cluster keeps busy.
const CORES_PER_CREATION: usize = 2;

pub(super) struct Spare {
    pub(super) ticket: Listed,
    /// It runs, and was made from the template as that is now.
    pub(super) is_fit: bool,
}

#[derive(Debug, PartialEq, Eq)]
struct Plan {
    discard: Vec<Listed>,
    create: usize,
}

pub(super) fn observe(pool: &Pool, digest: &str) -> Result<Vec<Spare>> {
    let runs = |ticket: &Listed| {
        let folder = pool.home.cluster(&ticket.path.file_name().unwrap_or_default().to_string_lossy());
        folder.is_ok_and(|folder| careen_lifecycle::status(&folder).state == State::Running)
    };
    Ok(pool
        .spares()?
        .into_iter()
        .map(|ticket| Spare { is_fit: ticket.template == digest && runs(&ticket), ticket })
        .collect())
}

/// `spares` are in order of age, and the oldest go first.
fn plan(spares: Vec<Spare>, size: usize, at_once: usize) -> Plan {
    let (fit, unfit): (Vec<_>, Vec<_>) = spares.into_iter().partition(|spare| spare.is_fit);
    let (surplus, create) = (fit.len().saturating_sub(size), size.saturating_sub(fit.len()).min(at_once));
    Plan { discard: unfit.into_iter().chain(fit.into_iter().take(surplus)).map(|spare| spare.ticket).collect(), create }
}

pub(super) async fn wait_for_turn(pool: &Pool, reporter: &Reporter) -> Result<Lock> {
    Lock::acquire(&pool.folder(), || reporter.note(format!("Waiting for the refill of {}", pool.name))).await
}

pub(super) fn is_running(pool: &Pool) -> bool {
    Lock::try_acquire(&pool.folder()).is_ok_and(|lock| lock.is_none())
}

pub(super) async fn in_foreground(pool: &Pool, reporter: &Reporter) -> Result<()> {
    let _turn = wait_for_turn(pool, reporter).await?;
    // It waits its turn, and so takes over if this process is killed.
    background::start_refill(pool)?;
    fill(pool, reporter).await
}

/// The background process.
pub async fn refill(pool: &Pool, reporter: &Reporter) -> Result<()> {
    background::detach();
    // One that waits is enough, because it looks at the pool only when its turn has come.
    let Some(place_in_line) = Lock::try_acquire(&pool.spares_folder())? else { return Ok(()) };
    let mut turn = wait_for_turn(pool, reporter).await?;
    drop(place_in_line);
    for pause in PAUSES {
        if fill(pool, reporter).await.is_ok() {
            return Ok(());
        }
        // Others may have their turn meanwhile, and one that is in line makes this one needless.
        let place_in_line = Lock::try_acquire(&pool.spares_folder())?;
        drop(turn);
        let Some(_place_in_line) = place_in_line else { return Ok(()) };
        let definition = pool.definition()?;
        let _ = tokio::time::timeout(
            pause,
            until(|| pool.definition().ok().flatten() != definition || definition.is_none()),
        )
        .await;
        turn = wait_for_turn(pool, reporter).await?;
    }
    fill(pool, reporter).await
}

async fn until(condition: impl Fn() -> bool) {
    while !condition() {
        tokio::time::sleep(LOOK_FOR_CHANGES).await;
    }
}

/// Keeps a failure for `pool list` to show.
async fn fill(pool: &Pool, reporter: &Reporter) -> Result<()> {
    let outcome = converge(pool, reporter).await;
    match &outcome {
        Err(failure) if pool.definition_file().exists() => {
            write_atomically(&pool.problem_file(), failure.to_string(), 0o600)?
        }
        _ => drop(if_found(fs_err::remove_file(pool.problem_file()))?),
    }
    outcome
}

async fn converge(pool: &Pool, reporter: &Reporter) -> Result<()> {
    let at_once = std::thread::available_parallelism().map_or(1, |cores| cores.get() / CORES_PER_CREATION).max(1);
    while let Some(definition) = pool.definition()? {
        if definition.template.needs_root() {
            background::require_root(&pool.home)?;
        }
        let digest = definition.digest(&pool.home)?;
        let Plan { discard, create } = plan(observe(pool, &digest)?, definition.size, at_once);
        pool.discard(&discard, reporter).await?;
        if create == 0 {
            break;
        }
        let creations = (0..create).map(|_| create_spare(pool, &definition, &digest, reporter));
        join_all(creations).await.into_iter().collect::<Result<()>>()?;
    }
    Ok(())
}

async fn create_spare(pool: &Pool, definition: &Definition, digest: &str, reporter: &Reporter) -> Result<()> {
    let ticket = Ticket::issue(&pool.home, &pool.name, digest)?;
    let step = reporter.start(ticket.cluster.name(), format!("Starting {}", ticket.cluster.name()));
    let components = Settings { offline: definition.offline, ..Settings::from_env()? };
    let timeout = Duration::from_secs(definition.timeout_seconds);
    let is_wanted = || {
        let now = pool.definition().ok().flatten();
        now.is_some_and(|now| {
            now.size > 0 && (&now.template, now.offline) == (&definition.template, definition.offline)
        })
    };
    let created = tokio::select! {
        created = definition.template.create(&pool.home, &ticket.cluster, components, timeout, &step) => Some(created),
        () = until(|| !is_wanted()) => None,
    };
    let outcome = match created {
        Some(Ok(())) if careen_lifecycle::status(&ticket.cluster).state == State::Running => {
            if let Err(failure) = Cluster::stored(&ticket.cluster)?.provider.freeze_until_used(&step).await {
                step.warn(format!("{} will not be frozen: {failure}", ticket.cluster.name()));
            }
            step.finish();
            return ticket.hand_to(&pool.spares_folder());
        }
        Some(created) => {
            let failure = created.err().unwrap_or_else(|| Failure::new("the cluster stopped as soon as it was made"));
            let logs = logs::collect(&pool.home, &ticket.cluster, None, &step).await;
            Err(logs
                .iter()
                .fold(failure, |failure, logs| failure.because(format!("its logs are in {}", logs.display()))))
        }
        None => Ok(()),
    };
    ticket.remove_cluster(&step).await.and(outcome)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A capital is a spare that is fit.
    fn planned(spares: &str, size: usize) -> (String, usize) {
        let spare = |name: char| Spare {
            ticket: Listed { path: name.to_string().into(), template: String::new() },
            is_fit: name.is_uppercase(),
        };
        let Plan { discard, create } = plan(spares.chars().map(spare).collect(), size, 2);
        (discard.iter().map(|ticket| ticket.path.display().to_string()).collect(), create)
    }

    #[test]
    fn a_plan_replaces_what_is_unfit_and_drops_the_oldest_of_a_surplus() {
        assert_eq!(planned("ABC", 3), (String::new(), 0));
        assert_eq!(planned("", 3), (String::new(), 2));
        assert_eq!(planned("AbC", 3), ("b".into(), 1));
        assert_eq!(planned("ABcD", 1), ("cAB".into(), 0));
    }
}

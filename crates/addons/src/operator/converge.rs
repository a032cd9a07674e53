//! Applying a release without waiting for its pods, which are looked at again in a later reconcile.

use std::time::Duration;

use careen_core::{Check, Reporter, Result};

use super::status::{State, Verdict};
use crate::permissions::list;
use crate::{Action, AddonPlan, Installer, Operation, PlanOptions, Release, Waiting, health};

/// For hooks, Jobs and finalizers, whose end must be seen.
const LONG_WAIT: Duration = Duration::from_secs(300);
/// For an object to be accepted, or a CRD to be established.
const SHORT_WAIT: Duration = Duration::from_secs(30);

pub(super) struct Converged {
    pub revision: u32,
    /// An event's reason and message, if anything was written.
    pub news: Option<(&'static str, String)>,
    pub health: Verdict,
}

/// `before_long_wait` is given the revision.
pub(super) async fn converge(
    installer: &Installer,
    release: Release,
    before_long_wait: impl AsyncFnOnce(u32),
) -> Result<Converged> {
    let plan = installer.plan(vec![release], PlanOptions::default()).await?;
    let addon = &plan.addons[0];
    let runs_once =
        addon.changes.iter().any(|change| matches!(change.action, Action::Hook { .. }) || change.object.is_job());
    let for_health = runs_once || addon.operation == Operation::Remove;
    if !plan.is_empty() {
        if runs_once {
            before_long_wait(addon.revision).await;
        }
        let waiting = Waiting { for_health, timeout: if for_health { LONG_WAIT } else { SHORT_WAIT } };
        installer.apply(&plan, waiting, &Reporter::silent()).await?;
    }
    Ok(Converged { revision: addon.revision, news: news(addon), health: health(addon) })
}

fn news(plan: &AddonPlan) -> Option<(&'static str, String)> {
    let AddonPlan { revision, source, changes, .. } = plan;
    let changed = list(changes.iter().map(|change| &change.object));
    Some(match plan.operation {
        Operation::None => return None,
        Operation::Repair if changes.is_empty() => return None,
        Operation::Repair => ("Repaired", format!("Undid changes to {changed}")),
        Operation::Remove => ("Removed", "Removed its objects".into()),
        Operation::Install => ("Installed", format!("Applied revision {revision} from {source}")),
        Operation::Upgrade | Operation::Rollback | Operation::Resume => {
            ("Upgraded", format!("Applied revision {revision} from {source}"))
        }
    })
}

fn health(plan: &AddonPlan) -> Verdict {
    let is_written = |action: &Action| !matches!(action, Action::Delete | Action::Keep | Action::Hook { .. });
    let written = plan.changes.iter().find(|change| is_written(&change.action) && health::is_awaited(&change.object));
    let just_written = written.map(|change| State::Progressing.because(format!("{} has been applied", change.object)));
    let troubles = plan.settled.iter().filter_map(|(object, live)| match health::check(object, live) {
        Ok(Check::Ready(())) => None,
        Ok(Check::Pending(reason)) => Some(State::Progressing.because(format!("{}: {reason}", object.id()))),
        Err(failure) => Some(State::Unhealthy.because(format!("{}: {failure}", object.id()))),
    });
    let worst = troubles.chain(just_written).reduce(|worst, next| if next.state > worst.state { next } else { worst });
    worst.unwrap_or_else(|| State::Ready.because(format!("Revision {} is applied and healthy", plan.revision)))
}

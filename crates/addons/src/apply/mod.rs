//! Carrying a plan out.
//!
//! The record is widened before anything is made and narrowed only after it is gone, so a kill leaks nothing. There is
//! no lock: each write to the record names the version that it replaces.

mod adoption;
mod hooks;
mod objects;
mod waits;

use std::collections::BTreeMap;
use std::time::Duration;

use careen_core::{Context, Failure, Reporter, Result};
use futures::FutureExt;
use futures::future::{BoxFuture, Shared, join_all, try_join_all};
use serde_json::Value;
use tokio::sync::Semaphore;

use crate::api::Api;
use crate::object::{Object, Phase};
use crate::plan::{Work, Write};
use crate::record::{Record, Stage};
use crate::{Action, AddonPlan, Change, Operation, Plan, health, store, with_command_hint};

/// Each takes a connection of its own.
const WATCHES_AT_ONCE: usize = 64;

#[derive(Clone, Copy, Debug)]
pub struct Waiting {
    /// Whether to wait for what needs pods or controllers: health, finalizers, and hooks other than a removal's.
    /// Without it, CRDs are waited for only if the plan has custom resources or hooks.
    pub for_health: bool,
    /// For each wait.
    pub timeout: Duration,
}

pub(crate) async fn all(api: &Api, plan: &Plan, waiting: Waiting, reporter: &Reporter) -> Result<()> {
    let uses_definitions = |change: &Change| {
        change.object.phase() == Phase::CustomResources || matches!(change.action, Action::Hook { .. })
    };
    let awaits_definitions =
        waiting.for_health || plan.addons.iter().flat_map(|addon| &addon.changes).any(uses_definitions);
    let mut runs: Vec<Shared<BoxFuture<'_, Result<()>>>> = Vec::new();
    for addon in &plan.addons {
        let before = plan.addons.iter().zip(&runs).filter(|(earlier, _)| must_follow(addon, earlier));
        let before: Vec<_> = before.map(|(_, run)| run.clone()).collect();
        runs.push(
            async move { try_join_all(before).await.map(|_| one(api, addon, waiting, awaits_definitions, reporter))?.await }
                .boxed()
                .shared(),
        );
    }
    // An add-on that was never started has the failure of the one that it waited for.
    let mut failures: Vec<Failure> = Vec::new();
    for failure in join_all(runs).await.into_iter().filter_map(Result::err) {
        if !failures.contains(&failure) {
            failures.push(failure);
        }
    }
    failures.iter().skip(1).for_each(|other| reporter.warn(other.to_string()));
    failures.into_iter().next().map_or(Ok(()), Err)
}

fn must_follow(addon: &AddonPlan, earlier: &AddonPlan) -> bool {
    let (dependent, needed) = if addon.operation == Operation::Remove { (earlier, addon) } else { (addon, earlier) };
    dependent.release.settings.depends_on.contains(&needed.name)
}

async fn one(
    api: &Api,
    plan: &AddonPlan,
    waiting: Waiting,
    awaits_definitions: bool,
    reporter: &Reporter,
) -> Result<()> {
    let (name, is_removal) = (&plan.name, plan.operation == Operation::Remove);
    let (title, verb) = match plan.operation {
        Operation::None if !waiting.for_health => return Ok(()),
        Operation::None => ("Checking", "confirm the health of"),
        Operation::Remove => ("Removing", "remove"),
        _ => ("Applying", "apply"),
    };
    let step = reporter.start(&format!("addon-{name}"), format!("{title} {name}"));
    let run = Run { api, plan, waiting, awaits_definitions, reporter: &step, watches: Semaphore::new(WATCHES_AT_ONCE) };
    let outcome = if is_removal { run.remove().await } else { run.apply().await };
    outcome.map_err(|failure| {
        let mut hint = "mend the cause and run the command again".to_owned();
        if !is_removal && !plan.opening.earlier.is_empty() {
            hint += &format!(", or go back with `careen addon rollback {name}`");
        }
        with_command_hint(failure.within(format!("could not {verb} {name}")), hint)
    })?;
    step.finish();
    Ok(())
}

struct Run<'a> {
    api: &'a Api,
    plan: &'a AddonPlan,
    waiting: Waiting,
    awaits_definitions: bool,
    reporter: &'a Reporter,
    watches: Semaphore,
}

/// An object, as the server last showed it.
type Applied<'a> = (&'a Object, Value);

impl<'a> Run<'a> {
    async fn apply(&self) -> Result<()> {
        let AddonPlan { name, release, opening, closing, settled, .. } = self.plan;
        let mut applied: Vec<Applied<'_>> = settled.iter().map(|(object, live)| (object, live.clone())).collect();
        if self.plan.operation == Operation::None {
            return self.until_healthy(&applied).await;
        }
        let mut journal = Journal::open(self.api, self.plan);
        journal.save(opening, opening.current.stage).await?;
        if !release.is_current() || release.past.objects.is_none() {
            store::save_parts(self.api, name, opening.current.slot, &release.parts).await?;
        }
        for change in self.plan.changes.iter().filter(|change| matches!(change.work, Work::CreateNamespace)) {
            store::create_namespace(self.api, &change.object.name)
                .await
                .with_context(|| format!("could not create {}", change.object))?;
        }
        // The first hooks get namespaces and new CRDs to work with, and run before anything that exists is changed.
        let is_groundwork = |change: &Change| match change.object.phase() {
            Phase::Namespaces => true,
            phase => phase == Phase::Definitions && change.action == Action::Create,
        };
        let mut definitions = Vec::new();
        applied.extend(self.write_in_phases(&is_groundwork, &mut definitions).await?);
        if self.has_hooks("pre-") {
            self.until_established(&std::mem::take(&mut definitions)).await?;
        }
        self.run_hooks("pre-").await?;
        applied.extend(self.write_in_phases(&|change| !is_groundwork(change), &mut definitions).await?);
        self.until_established(&definitions).await?;
        self.prune(|_| true).await?;

        let is_unready =
            |(object, live): &Applied<'_>| !matches!(health::check(object, live), Ok(careen_core::Check::Ready(())));
        let has_more_to_do = self.has_hooks("post-") || (self.waiting.for_health && applied.iter().any(is_unready));
        let is_finished = opening.current.stage == Stage::Finished || !has_more_to_do;
        let stage = if is_finished { Stage::Finished } else { Stage::Applied };
        journal.save(closing, stage).await?;
        if let Err(failure) = self.until_healthy(&applied).await {
            journal.save(&self.with_jobs_to_repeat(&applied), stage).await?;
            return Err(failure);
        }
        self.run_hooks("post-").await?;
        journal.save(closing, Stage::Finished).await
    }

    /// A Job that failed may delete itself, and must not then be taken for one that is done.
    fn with_jobs_to_repeat(&self, applied: &[Applied<'_>]) -> Record {
        let mut record = self.plan.closing.clone();
        let jobs = record.inventory.iter_mut().filter(|entry| entry.address.id.is_job());
        jobs.filter(|entry| applied.iter().any(|(object, _)| object.address == entry.address))
            .for_each(|entry| entry.applied = None);
        record
    }

    async fn remove(&self) -> Result<()> {
        self.run_hooks("pre-").await?;
        Journal::open(self.api, self.plan).save(&self.plan.opening, Stage::Removing).await?;
        // The last hooks still need their namespace.
        self.prune(|phase| phase > Phase::Definitions).await?;
        self.run_hooks("post-").await?;
        self.delete_removal_hooks().await?;
        self.prune(|phase| phase <= Phase::Definitions).await?;
        store::forget(self.api, &self.plan.opening).await
    }

    /// Gives the objects whose health is still to be seen. `definitions` are the CRDs that have not been waited for
    /// yet, which is put off until something could need them.
    async fn write_in_phases(
        &self,
        is_due: &(dyn Fn(&Change) -> bool + Sync),
        definitions: &mut Vec<Applied<'a>>,
    ) -> Result<Vec<Applied<'a>>> {
        let mut phases: BTreeMap<Phase, Vec<(&Action, &Write)>> = BTreeMap::new();
        for change in self.plan.changes.iter().filter(|change| is_due(change)) {
            if let (Work::Write(write), false) = (&change.work, matches!(change.action, Action::Hook { .. })) {
                phases.entry(change.object.phase()).or_default().push((&change.action, write));
            }
        }
        let mut applied = Vec::new();
        for (phase, writes) in phases {
            if phase >= Phase::Workloads {
                self.until_established(&std::mem::take(definitions)).await?;
            }
            let results =
                try_join_all(writes.iter().map(|(action, write)| self.write(write, **action == Action::Recreate)))
                    .await?;
            let written = writes.iter().map(|(_, write)| &write.object).zip(results);
            if phase == Phase::Definitions {
                definitions.extend(written);
            } else {
                applied.extend(written.filter(|(object, _)| health::is_awaited(object.id())));
            }
        }
        Ok(applied)
    }

    async fn prune(&self, is_due: fn(Phase) -> bool) -> Result<()> {
        let mut phases: BTreeMap<Phase, Vec<_>> = BTreeMap::new();
        for change in &self.plan.changes {
            if let Work::Remove { address, live } = &change.work
                && is_due(address.id.phase())
            {
                let removal = if change.action == Action::Keep {
                    self.disown(address).boxed()
                } else {
                    self.discard(address, live).boxed()
                };
                phases.entry(address.id.phase()).or_default().push(removal);
            }
        }
        for removals in phases.into_values().rev() {
            try_join_all(removals).await?;
        }
        Ok(())
    }

    async fn until_healthy(&self, applied: &[Applied<'_>]) -> Result<()> {
        if self.waiting.for_health { self.until_ready(applied).await } else { Ok(()) }
    }
}

/// The record as this run last wrote it.
struct Journal<'a> {
    api: &'a Api,
    last: Option<Record>,
    version: Option<String>,
}

impl<'a> Journal<'a> {
    fn open(api: &'a Api, plan: &AddonPlan) -> Self {
        let version = plan.release.past.stored.as_ref().map(|stored| stored.version.clone());
        Self { api, last: None, version }
    }

    /// The first call always reaches the server, which finds out whether the plan is stale.
    async fn save(&mut self, record: &Record, stage: Stage) -> Result<()> {
        let mut record = record.clone();
        record.current.stage = stage;
        if self.last.as_ref() == Some(&record) {
            return Ok(());
        }
        let Some(version) = store::save(self.api, &record, self.version.as_deref()).await? else {
            if self.last.is_some() {
                self.hand_over(&record).await?;
            }
            let failure = Failure::new(format!("another command has changed {} since this one planned", record.name));
            return Err(with_command_hint(failure, "run the command again, to see what is left to do"));
        };
        (self.last, self.version) = (Some(record), Some(version));
        Ok(())
    }

    /// The other command may have pruned before this one created, so its record is told of all that this one has.
    async fn hand_over(&self, own: &Record) -> Result<()> {
        let theirs = store::load(self.api, &own.name).await?;
        let mut record = theirs.as_ref().map_or(own, |theirs| &theirs.record).clone();
        for entry in &own.inventory {
            if record.inventory.iter().all(|known| known.address.id != entry.address.id) {
                record.inventory.push(entry.clone());
            }
        }
        record.inventory.iter_mut().filter(|entry| !entry.address.id.is_job()).for_each(|entry| entry.applied = None);
        store::save(self.api, &record, theirs.as_ref().map(|theirs| theirs.version.as_str())).await.map(drop)
    }
}

//! From releases and what was seen of the cluster to a plan.

use std::collections::{BTreeMap, BTreeSet};

use careen_core::{Failure, Result};
use careen_kube::Reason;
use itertools::Itertools;
use jiff::Timestamp;
use kube::core::Status;
use serde_json::Value;

use super::observe::{Observed, ObservedAddon, Seen, Trial};
use super::{Action, AddonPlan, Change, Operation, Plan, PlanOptions, Work, Write, diff};
use crate::catalog::defined_by;
use crate::object::{Fields, Object, ObjectId, Phase};
use crate::record::{Cause, Entry, FORMAT, Record, Revision, SLOTS, Stage};
use crate::refusal::PERMISSIONS_HINT;
use crate::release::Goal;
use crate::{Release, health, store, with_command_hint};

const IMMUTABLE_HINT: &str = "to have it deleted and created again, set recreate: true or pass --recreate";
const LONGEST_REASON: usize = 400;

/// Which release wants each object. Two cannot want the same.
pub(crate) fn claims(releases: &[Release]) -> Result<BTreeMap<ObjectId, String>> {
    let mut claims = BTreeMap::new();
    for (release, object) in
        releases.iter().flat_map(|release| release.wanted().iter().map(move |object| (release, object)))
    {
        if let Some(other) =
            claims.insert(object.id().clone(), release.name.clone()).filter(|other| *other != release.name)
        {
            let failure = Failure::bad_input(format!("both {other} and {} have {}", release.name, object.id()));
            return Err(failure.hint("take it out of one, and name the other in its dependsOn"));
        }
    }
    Ok(claims)
}

pub(crate) fn decide(releases: Vec<Release>, observed: Observed, options: PlanOptions, now: Timestamp) -> Result<Plan> {
    check_dependencies(&releases, &observed.others)?;
    let definitions =
        releases.iter().zip(&observed.addons).flat_map(|(release, seen)| release.objects.iter().zip(&seen.objects));
    let redefined = definitions
        .filter(|(_, seen)| !matches!(seen.trial, Trial::NotNeeded))
        .filter_map(|(object, _)| defined_by(&object.body));
    let claims = claims(&releases)?;
    let shipped = claims.keys().filter(|id| id.phase() == Phase::Namespaces).map(|id| &id.name);
    let batch = Batch {
        namespaces: shipped.chain(releases.iter().map(|release| &release.settings.namespace)).cloned().collect(),
        claims,
        names: releases.iter().map(|release| release.name.clone()).collect(),
        redefined: redefined.map(|(group, kind)| (group.into(), kind.into())).collect(),
        options,
        now,
    };
    let addons = releases.into_iter().zip(observed.addons).map(|(release, seen)| batch.plan(release, seen));
    Ok(Plan { addons: addons.collect::<Result<_>>()? })
}

fn check_dependencies(releases: &[Release], others: &[Record]) -> Result<()> {
    for Release { name, goal, settings, .. } in releases {
        if *goal == Goal::Remove {
            if let Some(other) = others.iter().find(|other| other.current.settings.depends_on.contains(name)) {
                let failure = Failure::new(format!("{} depends on {name}", other.name));
                return Err(failure.hint("remove that first, or apply it without the dependency"));
            }
            continue;
        }
        for needed in
            settings.depends_on.iter().filter(|needed| releases.iter().all(|release| release.name != **needed))
        {
            let state = match others.iter().find(|other| other.name == *needed).map(|other| other.current.stage) {
                Some(Stage::Finished) => continue,
                Some(_) => "whose last change did not finish",
                None => "which is not installed",
            };
            return Err(
                Failure::new(format!("{name} depends on {needed}, {state}")).hint(format!("apply {needed} first"))
            );
        }
    }
    Ok(())
}

/// What the releases of one plan know of each other.
struct Batch {
    claims: BTreeMap<ObjectId, String>,
    names: BTreeSet<String>,
    /// Those that are created if they are missing.
    namespaces: BTreeSet<String>,
    /// The kinds whose CRDs may change, so that a dry run went by the old schema.
    redefined: BTreeSet<(String, String)>,
    options: PlanOptions,
    now: Timestamp,
}

impl Batch {
    fn plan(&self, release: Release, observed: ObservedAddon) -> Result<AddonPlan> {
        let (operation, mut closing) = self.next_record(&release);
        let events = hook_events(operation, &closing.current);
        let (mut changes, mut settled, mut unchanged, mut refusals) = (Vec::new(), Vec::new(), 0, Vec::new());
        if observed.lacks_namespace {
            let object = store::namespace_object(&release.settings.namespace).0.id;
            changes.push(Change { action: Action::Create, object, diff: None, work: Work::CreateNamespace });
        }
        for (object, seen) in release.objects.iter().zip(observed.objects) {
            let actions = match &object.hook {
                Some(_) => self.hook_actions(&release, object, &seen, &events),
                None if release.goal == Goal::Remove => continue,
                None => self.action(&release, object, &seen).map(Vec::from_iter),
            };
            match actions {
                Err(refusal) => refusals.push(refusal),
                Ok(actions) if actions.is_empty() && object.hook.is_none() => {
                    unchanged += 1;
                    settled.extend(
                        seen.live.filter(|_| health::is_awaited(object.id())).map(|live| (object.clone(), live)),
                    );
                }
                Ok(actions) => changes.extend(actions.into_iter().map(|action| self.write(action, object, &seen))),
            }
        }
        if let Some(first) = refusals.first() {
            // All of them, with the first one's kind, code and hint.
            let all = Failure { chain: vec![refusals.iter().join("\n")], ..first.clone() };
            return Err(all.within(format!("{} cannot be applied", release.name)));
        }

        let mut inventory: BTreeMap<_, _> =
            release.wanted().iter().map(|object| (object.id().clone(), entry_of(object))).collect();
        for (entry, live) in release.leftovers().into_iter().zip(observed.leftovers) {
            let Some(live) = live.filter(|live| live.owner() == Some(&release.name)) else { continue };
            if self.claims.contains_key(&entry.address.id) {
                // It moves to another add-on in place, and stays listed here in case that one fails.
                inventory.insert(entry.address.id.clone(), entry.clone());
                continue;
            }
            let is_kept =
                entry.keep || live.asks_to_be_kept() || !entry.address.id.may_be_deleted(&release.settings.also_prune);
            let (action, work) = (
                if is_kept { Action::Keep } else { Action::Delete },
                Work::Remove { address: entry.address.clone(), live: live.into() },
            );
            changes.push(Change { action, object: entry.address.id.clone(), diff: None, work });
        }
        changes.sort_by_key(|change| (matches!(change.work, Work::Remove { .. }), change.object.phase()));
        closing.inventory = inventory.into_values().collect();
        let opening = Record { inventory: widened(&release, &changes), ..closing.clone() };

        let has_new_settings = release.past.record().is_some_and(|record| record.current.settings != release.settings);
        let is_idle = changes.is_empty() && !has_new_settings && release.past.objects.is_some();
        let is_idle = is_idle && operation == Operation::Repair;
        let (after, before) = if is_idle { Default::default() } else { release.permissions_after_and_before() };
        let (gained, dropped) = (after.beyond(&before), before.beyond(&after));
        Ok(AddonPlan {
            name: release.name.clone(),
            operation: if is_idle { Operation::None } else { operation },
            revision: closing.current.number,
            source: release.settings.source.clone(),
            pin: release.settings.pin.clone(),
            changes,
            unchanged,
            gained_in_words: release.describe(&gained),
            dropped_in_words: release.describe(&dropped),
            gained,
            dropped,
            release,
            opening,
            closing,
            settled,
        })
    }

    /// The record, but for its inventory, as it is first written.
    fn next_record(&self, release: &Release) -> (Operation, Record) {
        let (old, parts) = (release.past.record(), release.parts.len());
        let most_parts = parts.max(old.map_or(0, |old| old.most_parts));
        if let Some(old) = old.filter(|_| release.goal == Goal::Remove || release.is_current()) {
            let mut record = Record { format: FORMAT, most_parts, ..old.clone() };
            record.current.settings = release.settings.clone();
            if release.goal == Goal::Remove {
                return (Operation::Remove, record);
            }
            record.current.inputs.clone_from(&release.inputs);
            if release.past.objects.is_none() {
                record.current.parts = parts;
            }
            return (if old.current.stage == Stage::Finished { Operation::Repair } else { Operation::Resume }, record);
        }
        let (operation, cause) = match release.goal {
            Goal::Rollback => (Operation::Rollback, Cause::Rollback),
            _ if release.past.is_installed() => (Operation::Upgrade, Cause::Upgrade),
            _ => (Operation::Install, Cause::Install),
        };
        let earlier = old.map(Record::history_for_next).unwrap_or_default();
        let current = Revision {
            number: release.past.next_number(),
            created: self.now,
            cause,
            stage: Stage::Started,
            settings: release.settings.clone(),
            digest: store::digest_of(&release.objects),
            inputs: release.inputs.clone(),
            slot: (0..SLOTS).find(|slot| earlier.iter().all(|revision| revision.slot != *slot)).unwrap_or_default(),
            parts,
        };
        (
            operation,
            Record { format: FORMAT, name: release.name.clone(), inventory: Vec::new(), earlier, current, most_parts },
        )
    }

    fn hook_actions(&self, release: &Release, object: &Object, seen: &Seen, events: &[String]) -> Result<Vec<Action>> {
        let due = events.iter().filter(|event| object.hook.as_ref().is_some_and(|hook| hook.events.contains(event)));
        let actions: Vec<_> = due.map(|event| Action::Hook { event: event.clone() }).collect();
        if !actions.is_empty() {
            self.check_owner(release, object, seen)?;
            self.check_trial(object, seen)?;
        }
        Ok(actions)
    }

    /// `None` if the object is as it should be.
    fn action(&self, release: &Release, object: &Object, seen: &Seen) -> Result<Option<Action>> {
        let id = object.id();
        let Some(live) = &seen.live else {
            // A Job may delete itself when it is done.
            let has_run = id.is_job() && seen.was_applied;
            return self.check_trial(object, seen).map(|()| (!has_run).then_some(Action::Create));
        };
        self.check_owner(release, object, seen)?;
        let is_rebound = id.phase() == Phase::Bindings
            && ["kind", "name"].iter().any(|field| live["roleRef"][field] != seen.body["roleRef"][field]);
        let is_frozen = match &seen.trial {
            Trial::Refused(status) if is_about_immutability(id, status) => {
                let may_be_recreated =
                    id.is_job() || is_rebound || (release.settings.recreate && id.precious().is_none());
                if !may_be_recreated {
                    let failure = refusal(object, status);
                    return Err(if id.precious().is_none() { failure.hint(IMMUTABLE_HINT) } else { failure });
                }
                true
            }
            _ => is_rebound || self.check_trial(object, seen).map(|()| false)?,
        };
        let differs = match &seen.trial {
            Trial::NotNeeded => false,
            Trial::Accepted(result) => !diff::is_same(live, result),
            Trial::Refused(_) => !seen.was_applied || !diff::is_same(live, &diff::estimate(live, &seen.body)),
        };
        let is_own = live.owner() == Some(&release.name);
        let must_run_again = id.is_job() && is_own && (differs || health::check(object, live).is_err());
        Ok(if is_frozen || must_run_again || live.is_terminating() {
            Some(Action::Recreate)
        } else if !is_own {
            Some(Action::Adopt { from: live.owner().map(Into::into) })
        } else {
            differs.then_some(Action::Update)
        })
    }

    fn check_owner(&self, release: &Release, object: &Object, seen: &Seen) -> Result<()> {
        // Another add-on of this plan does not claim it, and so is giving it up.
        let is_kept_by =
            |owner: &&str| *owner != release.name && !self.names.contains(*owner) && !self.options.take_ownership;
        match seen.live.as_ref().and_then(Fields::owner).filter(is_kept_by) {
            Some(owner) => {
                Err(Failure::new(format!("{}: {} belongs to the add-on {owner}", object.origin, object.id()))
                    .hint("take it out of one of them, or move it to this one with --take-ownership"))
            }
            None => Ok(()),
        }
    }

    /// A dry run also fails for want of what the apply itself will bring: a namespace, a role, an account, a webhook.
    fn check_trial(&self, object: &Object, seen: &Seen) -> Result<()> {
        let (Trial::Refused(status), id) = (&seen.trial, object.id()) else { return Ok(()) };
        let is_invalid = matches!(status.code, 400 | 413 | 422) || Reason::BadField.is_in(status);
        let is_premature =
            self.redefined.contains(&(id.group.clone(), id.kind.clone())) || Reason::Admission.is_in(status);
        let is_about_old_role = id.phase() == Phase::Bindings && Reason::Escalation.is_in(status);
        let missing = status.details.as_ref().filter(|about| status.code == 404 && about.kind == "namespaces");
        if is_invalid && !is_premature {
            Err(refusal(object, status).blame_input())
        } else if missing.is_some_and(|namespace| !self.namespaces.contains(&namespace.name)) {
            Err(refusal(object, status).hint("create the namespace, or make it the add-on's own with --namespace"))
        } else if Reason::MissingRules.is_in(status) && !is_about_old_role {
            Err(with_command_hint(refusal(object, status), PERMISSIONS_HINT))
        } else {
            Ok(())
        }
    }

    fn write(&self, action: Action, object: &Object, seen: &Seen) -> Change {
        let diff = match (&seen.live, &seen.trial, &action) {
            (None, ..) | (_, _, Action::Hook { .. }) => {
                self.options.show_new.then(|| diff::unified(&Value::Null, &seen.body))
            }
            (Some(live), Trial::Accepted(result), Action::Adopt { .. }) => {
                Some(diff::unified(live, &diff::after_adoption(result, &seen.body)))
            }
            (Some(live), Trial::Accepted(result), _) => Some(diff::unified(live, result)),
            (Some(live), ..) => Some(diff::unified(live, &diff::estimate(live, &seen.body))),
        };
        let write = Write { object: Object { body: seen.body.clone(), ..object.clone() }, live: seen.live.clone() };
        Change {
            action,
            object: object.id().clone(),
            diff: diff.filter(|diff| !diff.is_empty()),
            work: Work::Write(write.into()),
        }
    }
}

/// A chart's hooks run for a revision, not for a repair, and each event at most until it has succeeded.
fn hook_events(operation: Operation, revision: &Revision) -> Vec<String> {
    let (event, is_past_first) = match (operation, revision.cause) {
        (Operation::None | Operation::Repair, _) => return Vec::new(),
        (Operation::Remove, _) => ("delete", revision.stage == Stage::Removing),
        (_, Cause::Install) => ("install", revision.stage == Stage::Applied),
        (_, Cause::Upgrade) => ("upgrade", revision.stage == Stage::Applied),
        (_, Cause::Rollback) => ("rollback", revision.stage == Stage::Applied),
    };
    ["pre", "post"][usize::from(is_past_first)..].iter().map(|when| format!("{when}-{event}")).collect()
}

fn entry_of(object: &Object) -> Entry {
    Entry { address: object.address.clone(), applied: Some(object.digest.clone()), keep: object.body.asks_to_be_kept() }
}

/// The old inventory and the new together. Of an object that is about to be written, nothing is known.
fn widened(release: &Release, changes: &[Change]) -> Vec<Entry> {
    let old = release.past.inventory().iter().cloned();
    let mut all: BTreeMap<_, _> =
        old.chain(release.wanted().iter().map(entry_of)).map(|entry| (entry.address.id.clone(), entry)).collect();
    for change in changes {
        all.entry(change.object.clone()).and_modify(|entry| entry.applied = None);
    }
    all.into_values().collect()
}

fn is_about_immutability(id: &ObjectId, status: &Status) -> bool {
    // A changed Job also upsets the selector that the server generated for it.
    if id.is_job() { Reason::Immutable } else { Reason::OnlyImmutable }.is_in(status)
}

fn refusal(object: &Object, status: &Status) -> Failure {
    let mut reason: Vec<char> = status.message.chars().collect();
    // The middle of a long one is a dump of a Go value.
    if reason.len() > LONGEST_REASON {
        reason.splice(LONGEST_REASON / 2..reason.len() - LONGEST_REASON / 2, " ... ".chars());
    }
    Failure::new(format!("{}: {}: {}", object.origin, object.id(), String::from_iter(reason)))
}

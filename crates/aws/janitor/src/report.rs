//! What a sweep found and did.

use careen_core::{Failure, Result};
use jiff::Timestamp;
use serde::Serialize;

use super::apply::Status;
use super::plan::{Plan, Verdict};
use super::survey::Item;

const MOST_CAUSES: usize = 10;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct SweepReport {
    pub account: String,
    pub dry_run: bool,
    pub resources: Vec<SweptResource>,
    /// The lists that could not be read, and the state if it could not be saved.
    pub errors: Vec<Failure>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct SweptResource {
    pub region: String,
    #[serde(rename = "type")]
    pub kind: &'static str,
    pub id: String,
    pub name: Option<String>,
    pub created: Option<Timestamp>,
    pub first_seen: Option<Timestamp>,
    pub outcome: Outcome,
    pub reason: String,
    /// Every account, VPC or instance has one.
    #[serde(skip)]
    pub is_fixture: bool,
    /// It is blocked only by another.
    #[serde(skip)]
    is_waiting: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Outcome {
    Kept,
    /// In a dry run.
    Due,
    Deleted,
    Blocked,
}

impl Outcome {
    pub fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }
}

/// `statuses` is `None` for a dry run.
pub(super) fn rows(items: &[Item], plan: &Plan, statuses: Option<Vec<Status>>) -> Vec<SweptResource> {
    let row = |(at, Item { scope, resource }): (usize, &Item)| {
        let status = statuses.as_ref().map(|statuses| &statuses[at]);
        let (outcome, reason) = match (&plan.verdicts[at], status) {
            (Verdict::Keep(why), _) | (_, Some(Status::Kept(why))) => (Outcome::Kept, why),
            (_, Some(Status::Blocked(why) | Status::Waiting(why))) => (Outcome::Blocked, why),
            (Verdict::Delete(why) | Verdict::Follow(why), status) => {
                (status.map_or(Outcome::Due, |_| Outcome::Deleted), why)
            }
        };
        let alias = resource.aliases.first().filter(|alias| !alias.starts_with("arn:"));
        SweptResource {
            region: scope.region.clone(),
            kind: scope.kind.name,
            id: resource.id.clone(),
            name: resource.tags.get("Name").or(alias).cloned(),
            created: resource.created,
            first_seen: plan.histories[at].first_seen,
            outcome,
            reason: reason.clone(),
            is_fixture: resource.is_fixture,
            is_waiting: matches!(status, Some(Status::Waiting(_))),
        }
    };
    items.iter().enumerate().filter(|(_, item)| item.scope.is_swept).map(row).collect()
}

impl SweepReport {
    /// Those that a person wants to see.
    pub fn notable(&self) -> impl Iterator<Item = &SweptResource> {
        self.resources.iter().filter(|row| !row.is_fixture || row.outcome == Outcome::Blocked)
    }

    pub fn summary(&self) -> String {
        let [kept, due, deleted, blocked] = [Outcome::Kept, Outcome::Due, Outcome::Deleted, Outcome::Blocked]
            .map(|outcome| self.notable().filter(|row| row.outcome == outcome).count());
        match self.dry_run {
            true => format!(
                "{due} due and {kept} kept. Nothing was changed; to delete, add --delete --account {}",
                self.account
            ),
            false => format!("{deleted} deleted, {blocked} blocked and {kept} kept"),
        }
    }

    /// An error if anything could not be listed, saved or deleted.
    pub fn verdict(&self) -> Result<()> {
        let blocked = self.resources.iter().filter(|row| row.outcome == Outcome::Blocked);
        // The causes, before those that only wait for them.
        let (waiting, stuck): (Vec<_>, Vec<_>) = blocked.partition(|row| row.is_waiting);
        let blocked = stuck
            .into_iter()
            .chain(waiting)
            .map(|row| format!("could not delete {} {}: {}", row.kind, row.id, row.reason));
        let mut causes: Vec<_> = self.errors.iter().map(Failure::to_string).chain(blocked).collect();
        if causes.is_empty() {
            return Ok(());
        }
        let more = causes.split_off(causes.len().min(MOST_CAUSES)).len();
        causes.extend((more > 0).then(|| format!("and {more} more")));
        let hint = self.errors.iter().find_map(|error| error.hint.clone());
        Err(Failure { hint, ..Failure::new("the sweep is not complete").because(causes.join("\n")) })
    }
}

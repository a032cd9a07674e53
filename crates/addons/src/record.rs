//! What is remembered about an installed add-on. This is a stored format: later releases must go on reading it.

use std::collections::BTreeSet;

use careen_api::addon::Precious;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::object::Address;

pub(crate) const FORMAT: u32 = 1;
/// Revisions take turns in this many places, whose names can therefore be granted in advance.
pub(crate) const SLOTS: usize = 5;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Record {
    pub format: u32,
    pub name: String,
    /// Every object that may exist. One is listed before it is made, and until it is gone.
    pub inventory: Vec<Entry>,
    /// Oldest first.
    pub earlier: Vec<Revision>,
    pub current: Revision,
    /// The most Secrets that a revision's objects have ever been split into.
    pub most_parts: usize,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Entry {
    #[serde(flatten)]
    pub address: Address,
    /// The digest of the body that is known to have been applied.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub applied: Option<String>,
    /// Its annotation forbids deleting it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub keep: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Revision {
    pub number: u32,
    pub created: Timestamp,
    pub cause: Cause,
    pub stage: Stage,
    pub settings: Settings,
    /// Of the objects.
    pub digest: String,
    /// Of all that a chart was rendered from. While it stays the same, so do the values that the chart generated.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub inputs: Option<String>,
    pub slot: usize,
    pub parts: usize,
}

/// What an `Addon` said besides its objects.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Settings {
    pub source: String,
    /// The source's digest or commit. A local folder has one only if it is pinned.
    pub pin: Option<String>,
    pub namespace: String,
    pub depends_on: Vec<String>,
    pub also_prune: BTreeSet<Precious>,
    pub recreate: bool,
    /// The API paths that its chart read.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub lookups: BTreeSet<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub set: Option<SetClaim>,
}

/// The `AddonSet` that applies an add-on.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct SetClaim {
    pub namespace: String,
    pub name: String,
    /// That set's name for this cluster.
    pub cluster: String,
}

/// It selects a chart's hooks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Cause {
    Install,
    Upgrade,
    Rollback,
}

/// How far a revision has come. This is no lock: any command may go on from any stage.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Stage {
    /// Some of its objects may not have been applied.
    Started,
    /// All were applied, but were not seen to be healthy, or its last hooks did not succeed.
    Applied,
    Finished,
    Removing,
}

impl Record {
    /// Newest first.
    pub(crate) fn finished(&self) -> impl Iterator<Item = &Revision> {
        self.earlier.iter().chain([&self.current]).rev().filter(|revision| revision.stage == Stage::Finished)
    }

    /// The revisions that stay when one is added. One that never finished is dropped, so that failed attempts
    /// cannot push out the last that worked.
    pub(crate) fn history_for_next(&self) -> Vec<Revision> {
        let mut kept: Vec<_> = self.finished().take(SLOTS - 1).cloned().collect();
        kept.reverse();
        kept
    }
}

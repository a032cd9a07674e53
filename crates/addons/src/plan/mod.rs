//! What applying some releases would do, as plain data.

mod decide;
mod diff;
mod observe;
mod text;

use serde::Serialize;
use serde_json::Value;

pub(crate) use self::decide::{claims, decide};
pub(crate) use self::observe::observe;
use crate::object::{Address, Object, ObjectId};
use crate::record::Record;
use crate::{Permissions, Release, Statement};

#[derive(Clone, Copy, Debug, Default)]
pub struct PlanOptions {
    /// Take objects from other add-ons, in place.
    pub take_ownership: bool,
    /// Give new objects a diff too.
    pub show_new: bool,
}

/// Its serialised and printed forms hold no value of a Secret.
#[derive(Serialize)]
pub struct Plan {
    /// Each after those that it waits for.
    pub addons: Vec<AddonPlan>,
}

impl Plan {
    /// Whether applying it would write nothing.
    pub fn is_empty(&self) -> bool {
        self.addons.iter().all(|addon| addon.operation == Operation::None)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Operation {
    None,
    Install,
    Upgrade,
    Rollback,
    /// The revision was interrupted, or did not become healthy.
    Resume,
    /// The same revision, whose objects or settings have changed.
    Repair,
    Remove,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct AddonPlan {
    pub name: String,
    pub operation: Operation,
    pub revision: u32,
    pub source: String,
    pub pin: Option<String>,
    pub changes: Vec<Change>,
    pub unchanged: usize,
    /// The permissions that the installed revision lacks.
    pub gained: Permissions,
    pub dropped: Permissions,
    pub gained_in_words: Vec<Statement>,
    pub dropped_in_words: Vec<Statement>,
    #[serde(skip)]
    pub(crate) release: Release,
    /// The record before anything is changed, and once everything has been.
    #[serde(skip)]
    pub(crate) opening: Record,
    #[serde(skip)]
    pub(crate) closing: Record,
    /// The unchanged objects whose health counts, as they were seen.
    #[serde(skip)]
    pub(crate) settled: Vec<(Object, Value)>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "action", rename_all = "camelCase")]
pub enum Action {
    /// Also for the add-on's namespace, which it does not come to own.
    Create,
    Update,
    /// It exists, and was not this add-on's.
    Adopt {
        from: Option<String>,
    },
    Recreate,
    Hook {
        event: String,
    },
    Delete,
    /// It leaves the add-on, and stays in the cluster.
    Keep,
}

#[derive(Serialize)]
pub struct Change {
    #[serde(flatten)]
    pub action: Action,
    pub object: ObjectId,
    /// Unified, of YAML.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub diff: Option<String>,
    #[serde(skip)]
    pub(crate) work: Work,
}

pub(crate) enum Work {
    CreateNamespace,
    Write(Box<Write>),
    Remove { address: Address, live: Box<Value> },
}

pub(crate) struct Write {
    pub object: Object,
    pub live: Option<Value>,
}

//! An add-on as it should be: its objects, with what the cluster remembers of it.

use std::collections::BTreeSet;

use careen_api::addon::ObjectName;
use careen_core::Result;
use serde_json::Value;

use crate::object::{Object, ObjectId, SYSTEM_NAMESPACES};
use crate::permissions::{self, Borrowed, Permissions, Statement};
use crate::record::{Cause, Entry, Record, Settings, Stage};
use crate::store::{self, Stored};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Goal {
    Apply,
    Rollback,
    Remove,
}

/// Not `Debug`, because it holds the values of Secrets.
#[derive(Clone)]
pub struct Release {
    pub(crate) name: String,
    pub(crate) goal: Goal,
    pub(crate) settings: Settings,
    /// For a removal, those of the installed revision, for the sake of its hooks.
    pub(crate) objects: Vec<Object>,
    /// The objects as they are stored.
    pub(crate) parts: Vec<Vec<u8>>,
    pub(crate) inputs: Option<String>,
    pub(crate) past: Past,
    pub(crate) borrowed: Borrowed,
}

/// What the cluster remembers.
#[derive(Clone, Default)]
pub(crate) struct Past {
    pub stored: Option<Stored>,
    /// Those of the current revision.
    pub objects: Option<Vec<Object>>,
    /// With no record: the last revision of the Helm release that the add-on takes over.
    pub predecessor: Option<u32>,
}

impl Past {
    pub(crate) fn record(&self) -> Option<&Record> {
        self.stored.as_ref().map(|stored| &stored.record)
    }

    pub(crate) fn inventory(&self) -> &[Entry] {
        self.record().map_or(&[], |record| &record.inventory)
    }

    /// Whether the next revision is an upgrade.
    pub(crate) fn is_installed(&self) -> bool {
        let has_worked = |record: &Record| record.finished().next().is_some() || record.current.cause != Cause::Install;
        self.predecessor.is_some() || self.record().is_some_and(has_worked)
    }

    pub(crate) fn next_number(&self) -> u32 {
        self.record().map(|record| record.current.number).or(self.predecessor).unwrap_or(0).saturating_add(1)
    }
}

impl Release {
    pub(crate) fn new(name: &str, goal: Goal, settings: Settings, objects: Vec<Object>, past: Past) -> Result<Self> {
        let parts = store::into_parts(&objects)?;
        Ok(Self {
            name: name.into(),
            goal,
            settings,
            objects,
            parts,
            inputs: None,
            past,
            borrowed: Borrowed::default(),
        })
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// All that it takes to install this, to upgrade to it from what is installed, and to remove it.
    pub fn permissions(&self) -> Permissions {
        let most_parts = self.parts.len().max(self.past.record().map_or(0, |record| record.most_parts));
        self.needs(&self.leftovers(), most_parts)
    }

    fn needs(&self, leftovers: &[&Entry], parts: usize) -> Permissions {
        let mut needed = permissions::needed(&self.name, &self.settings, &self.objects, leftovers, parts);
        needed.powers.extend(self.borrowed.accounts.iter().cloned());
        needed
    }

    /// Some of this release's permissions in plain words, riskiest first.
    pub fn describe(&self, permissions: &Permissions) -> Vec<Statement> {
        permissions::describe(permissions, &self.borrowed.rules)
    }

    /// The objects that give an account exactly [`Self::permissions`]. The namespaces come first, since a Role cannot
    /// be made before its own.
    pub fn grant_to(&self, account: &ObjectName) -> Vec<Value> {
        let rules = self.permissions().rules;
        let namespaces = permissions::namespaces(&rules).into_iter().filter(|name| !SYSTEM_NAMESPACES.contains(name));
        let subject = permissions::service_account(&account.namespace, &account.name);
        let roles = permissions::roles_and_bindings(&rules, &format!("careen:addon:{}", self.name), &subject);
        namespaces.map(|namespace| store::namespace_object(namespace).1).chain(roles).collect()
    }

    /// What it needs once nothing is left to prune, now and as it is installed.
    pub(crate) fn permissions_after_and_before(&self) -> (Permissions, Permissions) {
        let installed = self.past.record().zip(self.past.objects.as_deref());
        let before = installed
            .map(|(record, objects)| permissions::needed(&self.name, &record.current.settings, objects, &[], 1));
        let after = (self.goal != Goal::Remove).then(|| self.needs(&[], 1));
        (after.unwrap_or_default(), before.unwrap_or_default())
    }

    /// The objects that should exist.
    pub(crate) fn wanted(&self) -> &[Object] {
        if self.goal == Goal::Remove { &[] } else { &self.objects }
    }

    pub(crate) fn leftovers(&self) -> Vec<&Entry> {
        let wanted: BTreeSet<&ObjectId> = self.wanted().iter().map(Object::id).collect();
        self.past.inventory().iter().filter(|entry| !wanted.contains(&entry.address.id)).collect()
    }

    /// Whether the record's current revision is this one already, finished or not.
    pub(crate) fn is_current(&self) -> bool {
        let current =
            self.past.record().map(|record| &record.current).filter(|current| current.stage != Stage::Removing);
        current.is_some_and(|current| current.digest == store::digest_of(&self.objects))
    }
}

//! Whether an add-on may go ahead, what it asks for if not, and giving back what it no longer needs.

use std::collections::{BTreeMap, BTreeSet};

use careen_core::{Context, Result};
use careen_kube::metadata;
use kube::core::ObjectMeta;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::Turn;
use crate::Rule;
use crate::api::version_of;
use crate::operator::grant::Grant;
use crate::operator::resources::{APPROVAL, generation_of};
use crate::operator::status::{State, Step, is_observed};
use crate::operator::{review, roles};

/// All that an add-on needs, which an approval replaces the old one with.
#[derive(Clone, Serialize, Deserialize)]
pub(in crate::operator) struct Request {
    pub digest: String,
    /// It cannot tell what else it needs until it has this.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub partial: bool,
    #[serde(flatten)]
    pub grant: Grant,
}

impl Turn<'_> {
    pub(super) fn in_force(&self) -> Grant {
        self.approval.as_ref().map(|approval| approval.in_force.clone()).unwrap_or_default()
    }

    /// The part of `needed` that only an approval can allow. An account's author vouches for all of it.
    pub(super) fn unapproved(&self, needed: &Grant) -> Grant {
        match self.account {
            Some(_) => Grant::default(),
            None => Grant { rules: BTreeSet::new(), ..needed.beyond(&self.in_force()) },
        }
    }

    pub(super) fn was_reviewed(&self) -> bool {
        self.status.reviewed.is_some()
            && is_observed(&self.writer.object)
            && (self.account.is_some() || self.approval.is_some())
    }

    /// `None` if the operator may not act as the add-on's user.
    pub(super) async fn refused(&self, rules: &BTreeSet<Rule>) -> Result<Option<BTreeSet<Rule>>> {
        // An approval is empty while its roles are being written.
        if self.account.is_none() && self.approval.as_ref().is_none_or(|approval| approval.in_force.is_empty()) {
            return Ok(None);
        }
        review::refused(&self.as_addon, rules).await
    }

    /// Requires the rules that it takes to find out the rest. What is in force is kept meanwhile.
    pub(super) async fn require_to_go_on(&mut self, source: String, rules: &BTreeSet<Rule>) -> Step<()> {
        let in_force = self.in_force();
        self.require(&Grant { source, rules: &in_force.rules | rules, ..in_force }, true).await
    }

    pub(super) async fn require(&mut self, needed: &Grant, partial: bool) -> Step<()> {
        let digest = needed.digest(&self.status.user);
        let is_known = self.was_reviewed() && self.status.reviewed.as_ref() == Some(&digest);
        let refused = if is_known { Some(BTreeSet::new()) } else { self.refused(&needed.rules).await? };
        let missing =
            Grant { rules: refused.clone().unwrap_or_else(|| needed.rules.clone()), ..self.unapproved(needed) };
        self.is_permitted = Some(missing.is_empty());
        self.status.reviewed = missing.is_empty().then(|| digest.clone());
        if missing.is_empty() {
            return Ok(());
        }

        let mut words: Vec<_> =
            missing.in_words(&BTreeMap::new()).into_iter().map(|statement| statement.text).collect();
        if !missing.source.is_empty() {
            // A first source goes without saying, and a new one is the news.
            words.insert(
                if self.in_force().source.is_empty() { words.len() } else { 0 },
                format!("come from {}", missing.source),
            );
        }
        if words.is_empty() {
            words.push("keep its record in the cluster".into());
        }
        let more =
            Some(words.len() - 1).filter(|more| *more > 0).map(|more| format!(", and {more} more")).unwrap_or_default();
        let (name, wish) = (self.name, format!("{}{more}", words[0]));
        let is_approved = self.approval.is_some() && needed.beyond(&self.in_force()).is_empty();
        let message = match &self.account {
            Some(account) if refused.is_none() => {
                format!("The operator may not act as {account}. Run: careen addon approve {name}")
            }
            Some(account) => {
                format!("{account} may not {wish}. `careen addon permissions` prints the roles that it needs")
            }
            None if is_approved => {
                format!("It is approved, but the API server does not let it {wish}. Run: careen addon approve {name}")
            }
            None => format!("It needs to {wish}. Run: careen addon approve {name}"),
        };
        self.comes_back_soon = is_approved || self.account.is_some();
        self.status.account_is_closed = self.account.is_some() && refused.is_none();
        self.status.missing = words;
        self.status.request = self.account.is_none().then(|| Request { digest, partial, grant: needed.clone() });
        Err(State::WaitingForApproval.because(message))
    }

    pub(super) fn holds_more_than(&self, needed: &Grant) -> bool {
        self.approval.as_ref().is_some_and(|approval| approval.in_force.narrowed_to(needed) != approval.in_force)
    }

    /// The roles go first, so that an interrupted call is repeated.
    pub(super) async fn give_up_all_but(&self, needed: &Grant) -> Result<()> {
        let Some(approval) = &self.approval else { return Ok(()) };
        if self.account.is_some() {
            return approval.revoke(self.writer.api).await;
        }
        if !self.holds_more_than(needed) {
            return Ok(());
        }
        roles::shrink(&self.as_addon, &self.status.user, &approval.in_force.rules, &needed.rules).await?;
        let mut status = json!(Grant { source: String::new(), ..approval.in_force.narrowed_to(needed) });
        status["observedGeneration"] = generation_of(&approval.object).into();
        let metadata =
            ObjectMeta { resource_version: Some(version_of(&approval.object).into()), ..metadata(None, self.name) };
        let written = self
            .writer
            .api
            .apply_status(&APPROVAL.address(None, self.name), &APPROVAL.object(metadata, "status", status))
            .await;
        written.context("could not narrow its approval")?;
        self.writer.event(false, "PermissionsReduced", "Gave up the permissions that it no longer needs").await;
        Ok(())
    }
}

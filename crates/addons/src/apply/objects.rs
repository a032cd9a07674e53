//! Writing and deleting single objects, never one that has come to belong to someone else since the plan.

use careen_core::{Check, Context, Failure, Result, Wait};
use careen_kube::Reason;
use serde_json::{Value, json};
use tokio::sync::Mutex;

use super::{Run, adoption};
use crate::api::{unless, version_of};
use crate::object::{Address, Fields, OWNER_LABEL, Object, Phase};
use crate::plan::Write;
use crate::refusal::Refusal;

impl Run<'_> {
    /// Gives the object as the server stored it.
    pub(super) async fn write(&self, write: &Write, is_replacement: bool) -> Result<Value> {
        let Write { object, live } = write;
        let written = async {
            let mut seen = live.clone();
            if is_replacement {
                self.delete(&object.address, live.as_ref().and_then(Fields::owner), None).await?;
                self.until_gone(&object.address).await?;
                seen = None;
            }
            let (seen, planned_owner) = (Mutex::new(seen), live.as_ref().and_then(Fields::owner));
            let wait = Wait::new("the API server to accept it", self.waiting.timeout);
            wait.poll(|| async { self.try_to_write(object, &mut *seen.lock().await, planned_owner).await }).await
        };
        let stored = written.await.with_context(|| format!("{} ({})", object.id(), object.origin))?;
        self.reporter.detail(format!("applied {}", object.id()));
        Ok(stored)
    }

    async fn try_to_write(
        &self,
        object: &Object,
        seen: &mut Option<Value>,
        planned_owner: Option<&str>,
    ) -> Result<Check<Value>> {
        let attempt = async {
            let mut version = seen.as_ref().map(|live| version_of(live).to_owned());
            if let Some(patch) =
                seen.as_ref().filter(|live| live.owner().is_none()).and_then(adoption::taking_over_fields)
            {
                version = Some(version_of(&self.api.merge(&object.address, &patch).await?).into());
            }
            self.api.apply(&object.address, &object.body, version.as_deref()).await
        };
        match attempt.await {
            Ok(stored) => Ok(Check::Ready(stored)),
            Err(refusal) if refusal.code() == Some(409) => {
                *seen = self.api.get(&object.address).await?;
                match seen.as_ref().and_then(Fields::owner) {
                    Some(owner) if owner != self.plan.name && Some(owner) != planned_owner => {
                        Err(Failure::new(format!("the add-on {owner} has taken it since the plan was made")))
                    }
                    _ => Ok(Check::Pending("others keep changing it".into())),
                }
            }
            Err(refusal) if self.may_pass(object, &refusal) => Ok(Check::Pending(Failure::from(refusal).to_string())),
            Err(refusal) => Err(refusal.into()),
        }
    }

    fn may_pass(&self, object: &Object, refusal: &Refusal) -> bool {
        let Some(status) = refusal.status() else { return true };
        match status.code {
            // Another API server may not have seen the CRD yet.
            404 => {
                object.id().phase() == Phase::CustomResources
                    && status.details.as_ref().is_none_or(|about| about.kind.is_empty())
            }
            // A new namespace's default account is made by a controller.
            403 => self.waiting.for_health && Reason::MissingAccount.is_in(status),
            429 | 502..=504 => true,
            _ => Reason::WebhookDown.is_in(status) || Reason::Storage.is_in(status),
        }
    }

    pub(super) async fn discard(&self, address: &Address, live: &Value) -> Result<()> {
        let deleted = self.delete(address, Some(&self.plan.name), Some(live)).await;
        if deleted.with_context(|| format!("could not delete {}", address.id))? && self.waiting.for_health {
            self.until_gone(address).await?;
        }
        self.reporter.detail(format!("deleted {}", address.id));
        Ok(())
    }

    /// Deletes the object if it is this add-on's or `owner`'s. `false` if it was left alone.
    pub(super) async fn delete(&self, address: &Address, owner: Option<&str>, seen: Option<&Value>) -> Result<bool> {
        if seen.is_some() && unless(409, self.api.delete(address, seen).await)?.is_some() {
            return Ok(true);
        }
        let attempt = || async {
            let Some(live) = self.api.get(address).await? else { return Ok(Check::Ready(true)) };
            if live.owner() != owner && live.owner() != Some(&self.plan.name) {
                return Ok(Check::Ready(false));
            }
            let deleted = live.is_terminating() || unless(409, self.api.delete(address, Some(&live)).await)?.is_some();
            Ok(if deleted { Check::Ready(true) } else { Check::Pending("others keep changing it".into()) })
        };
        Wait::new(format!("{} to be deleted", address.id), self.waiting.timeout).poll(attempt).await
    }

    /// Without its label, a kept object is free for another add-on to adopt.
    pub(super) async fn disown(&self, address: &Address) -> Result<()> {
        if self.api.get(address).await?.is_none_or(|live| live.owner() != Some(&self.plan.name)) {
            return Ok(());
        }
        let answer = unless(404, self.api.merge(address, &json!({"metadata": {"labels": {OWNER_LABEL: null}}})).await);
        if unless(403, answer).with_context(|| format!("could not release {}", address.id))?.is_none() {
            self.reporter.warn(format!("{} is kept, and its label {OWNER_LABEL} could not be removed", address.id));
        }
        Ok(())
    }
}

//! One turn of one `Addon`.

mod permission;

use std::collections::BTreeSet;
use std::time::Duration;

use careen_api::addon::{Addon, ObjectName};
use careen_core::{Context, Failure, Reporter, Result};
use careen_kube::controller::{Next, Outcome, Reconciler, finalizer};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

pub(super) use self::permission::Request;
use super::Shared;
use super::converge::converge;
use super::grant::Grant;
use super::resources::{self, ADDON, Approval, objects_read_by, place_of, reading, uid_of};
use super::status::{State, StatusWriter, Step, Verdict, condition_of, is_observed};
use crate::api::Api;
use crate::object::Fields;
use crate::permissions::rule_for;
use crate::render::Lookups;
use crate::{Catalog, Installer, Release, installer, store};

const FINALIZER: &str = "careen.dev/uninstall";
/// For what no watch reports: pods, dependencies, and roles that others write.
const LONGEST_POLL: Duration = Duration::from_secs(20);

pub(super) struct Addons(pub Shared);

impl Reconciler for Addons {
    const KIND: &'static str = "Addon";

    async fn reconcile(&self, name: &str) -> Result<Option<Outcome>> {
        let (shared, own) = (&self.0, self.0.api());
        // In this order, an approval is never taken for one whose add-on has gone when that has only just come.
        let mut approval = Approval::find(&own, name).await?;
        let object = own.get(&ADDON.address(None, name)).await?;
        if let Some(stale) = approval.take_if(|approval| object.as_ref().is_none_or(|addon| !approval.is_for(addon))) {
            stale.revoke(&own).await?;
        }
        let Some(object) = object else { return Ok(None) };
        let mut turn = Turn::new(shared, &own, name, object, approval);
        match turn.take().await.unwrap_or_else(Some) {
            Some(verdict) => turn.finish(verdict).await.map(Some),
            None => Ok(None),
        }
    }
}

/// The fields of the status beside its conditions.
#[serde_with::skip_serializing_none]
#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    user: String,
    /// These three describe what is installed, which may be older than the spec.
    revision: Option<u32>,
    source: Option<String>,
    pin: Option<String>,
    /// Names the last needs that passed their access reviews, which then need not be repeated.
    reviewed: Option<String>,
    /// The operator has not been allowed to act as the add-on's service account.
    #[serde(skip_deserializing, skip_serializing_if = "std::ops::Not::not")]
    account_is_closed: bool,
    #[serde(skip_deserializing, skip_serializing_if = "Vec::is_empty")]
    missing: Vec<String>,
    #[serde(skip_deserializing)]
    request: Option<Request>,
}

struct Turn<'a> {
    shared: &'a Shared,
    name: &'a str,
    writer: StatusWriter<'a>,
    status: Status,
    approval: Option<Approval>,
    account: Option<ObjectName>,
    /// Acts as the add-on's user or account. Only this ever touches its objects.
    as_addon: Api,
    /// `None` until its needs are known.
    is_permitted: Option<bool>,
    /// Something is about to change that no watch will report.
    comes_back_soon: bool,
}

impl<'a> Turn<'a> {
    fn new(shared: &'a Shared, own: &'a Api, name: &'a str, object: Value, approval: Option<Approval>) -> Self {
        let account = resources::account_of(&object);
        let user = match &account {
            Some(ObjectName { namespace, name }) => format!("system:serviceaccount:{namespace}:{name}"),
            None => resources::user_of(uid_of(&object)),
        };
        Self {
            shared,
            name,
            as_addon: shared.api().acting_as(&user),
            status: Status { user, ..Status::deserialize(&object["status"]).unwrap_or_default() },
            writer: StatusWriter { api: own, reporter: &shared.reporter, kind: ADDON, object },
            approval,
            account,
            is_permitted: None,
            comes_back_soon: false,
        }
    }

    fn installer(&self) -> Installer {
        Installer { api: self.as_addon.clone() }
    }

    /// `None` once nothing holds a deleted resource back.
    async fn take(&mut self) -> Step<Option<Verdict>> {
        if self.account.is_some() {
            ADDON.require_policy(self.writer.api).await?;
        }
        if self.writer.object.is_terminating() {
            self.remove().await.map(|()| None)
        } else {
            self.install().await.map(Some)
        }
    }

    async fn install(&mut self) -> Step<Verdict> {
        let (addon, release, needed) = match self.permitted_release().await {
            Ok(permitted) => permitted,
            Err(verdict) => {
                // First, because a repair may have a Job to wait for.
                self.report(&verdict).await?;
                if let Err(failure) = self.maintain_installed().await {
                    self.shared
                        .reporter
                        .warn(format!("Addon {}: could not repair the installed revision: {failure}", self.name));
                }
                return Err(verdict);
            }
        };
        let is_settled = release.is_current() && release.leftovers().is_empty();
        if is_settled {
            self.give_up_all_but(&needed).await?;
        } else {
            self.require_dependencies(&addon).await?;
            self.comes_back_soon = !release.leftovers().is_empty() || self.holds_more_than(&needed);
        }
        self.set_finalizer(true).await?;
        Ok(self.apply(release).await?)
    }

    async fn permitted_release(&mut self) -> Step<(Addon, Release, Grant)> {
        let addon =
            resources::read_addon(self.name, &self.writer.object["spec"]).map_err(State::Invalid.for_failure())?;
        let (place, read) = (place_of(&addon), objects_read_by(&addon));
        if !read.is_empty() {
            ADDON.require_policy(self.writer.api).await?;
        }
        // The operator may read ConfigMaps but no Secret.
        let own_reads = if read.iter().any(|address| address.id.is_secret()) { &read[..] } else { &[] };
        let reads: BTreeSet<_> = own_reads.iter().chain([&store::record_address(self.name)]).map(reading).collect();
        let can_read = self.was_reviewed() || self.refused(&reads).await?.is_some_and(|refused| refused.is_empty());
        if !can_read && !own_reads.is_empty() {
            self.require_to_go_on(place.clone(), &reads).await?;
        }

        let reader = if own_reads.is_empty() { self.writer.api } else { &self.as_addon };
        let mut lookups = Lookups::default();
        let rendered = self.render(&addon, reader, can_read, &mut lookups).await;
        if rendered.is_err() && !lookups.paths().is_empty() {
            // It may have failed only because it could not see what it looks up.
            let rules = lookups.paths().iter().filter_map(|path| rule_for(path)).chain(reads.clone()).collect();
            self.require_to_go_on(place.clone(), &rules).await?;
        }
        let release = rendered.map_err(|failure| {
            if addon.spec.source.secret.is_none() {
                return State::SourceFailed.for_failure()(failure);
            }
            // More people can read a status than the Secret that an error may quote.
            self.shared.reporter.warn(format!("Addon {}: {failure}", self.name));
            State::SourceFailed.because(format!("could not use {place}; the operator's log says why"))
        })?;
        let mut needed = Grant::needed_by(&release, place);
        needed.rules.extend(reads);
        self.require(&needed, false).await?;
        Ok((addon, release, needed))
    }

    /// A chart can look objects up, so it is never rendered with the operator's own rights.
    async fn render(&self, addon: &Addon, reader: &Api, sees_cluster: bool, lookups: &mut Lookups) -> Result<Release> {
        let fetched =
            self.shared.sources.fetch_as(std::slice::from_ref(addon), Some(reader), &Reporter::silent()).await?;
        let catalog = self.shared.catalog().await?;
        let mut releases = match sees_cluster {
            true => self.installer().prepare_noting(&fetched, &catalog, lookups).await?,
            false => installer::render_unseen(&fetched, Catalog::clone(&catalog), lookups).await?,
        };
        releases.pop().context("nothing was rendered")
    }

    /// While a new version is broken or waits, the one that runs is still repaired.
    async fn maintain_installed(&mut self) -> Result<()> {
        if self.status.revision.is_none() || (self.account.is_none() && self.approval.is_none()) {
            return Ok(());
        }
        let installed = self.installer().prepare_installed(self.name, &*self.shared.catalog().await?).await?;
        match installed.filter(|release| self.unapproved(&Grant::needed_by(release, self.in_force().source)).is_empty())
        {
            Some(release) => self.apply(release).await.map(drop),
            None => Ok(()),
        }
    }

    async fn apply(&mut self, release: Release) -> Result<Verdict> {
        let (source, pin) = (release.settings.source.clone(), release.settings.pin.clone());
        let installer = self.installer();
        let announce = async |revision| {
            if self.is_permitted == Some(true) {
                self.status.revision = Some(revision);
                drop(self.report(&State::Progressing.because("It waits for its hooks and Jobs")).await);
            }
        };
        let converged = converge(&installer, release, announce).await?;
        (self.status.revision, self.status.source, self.status.pin) = (Some(converged.revision), Some(source), pin);
        if let Some((reason, message)) = converged.news {
            self.writer.event(false, reason, &message).await;
        }
        Ok(converged.health)
    }

    /// One that is no resource was installed from the command line, and the plan checks its record.
    async fn require_dependencies(&self, addon: &Addon) -> Step<()> {
        for name in &addon.spec.depends_on {
            let is_ready = match self.writer.api.get(&ADDON.address(None, name)).await? {
                Some(other) => is_observed(&other) && condition_of(&other, "Ready")["status"] == "True",
                None => store::load(&self.as_addon, name).await?.is_some(),
            };
            if !is_ready {
                return Err(State::WaitingForDependency.because(format!("It depends on {name}, which is not ready")));
            }
        }
        Ok(())
    }

    async fn remove(&mut self) -> Step<()> {
        if !finalizer::is_on(&self.writer.object, FINALIZER) {
            return Ok(());
        }
        let (source, also_prune) = (self.in_force().source, &self.writer.object["spec"]["alsoPrune"]);
        let (also_prune, catalog) =
            (Deserialize::deserialize(also_prune).unwrap_or_default(), self.shared.catalog().await?);
        // Its rights are reviewed only after a failure, since it needs fewer to go than it did to come.
        match self.installer().prepare_removal(self.name, &also_prune, &catalog).await {
            Ok(None) => {}
            Ok(Some(release)) => {
                let needed = Grant::needed_by(&release, source);
                if let Err(failure) = converge(&self.installer(), release, async |_| ()).await {
                    self.require(&needed, false).await?;
                    return Err(failure.into());
                }
            }
            Err(failure) => {
                let records = store::part_addresses(self.name, 1).into_iter().chain([store::record_address(self.name)]);
                self.require_to_go_on(source, &records.map(|address| reading(&address)).collect()).await?;
                return Err(failure.into());
            }
        }
        // The resource's end starts the next turn, which revokes the approval.
        self.set_finalizer(false).await?;
        self.shared.reporter.note(format!("Addon {}: Removed", self.name));
        Ok(())
    }

    async fn set_finalizer(&self, is_wanted: bool) -> Result<()> {
        let Some(patch) = finalizer::patch(&self.writer.object, FINALIZER, is_wanted) else { return Ok(()) };
        let patched = self.writer.api.merge(&ADDON.address(None, self.name), &patch).await;
        patched.map(drop).map_err(|refusal| Failure::from(refusal).within("could not change its finalizers"))
    }

    async fn report(&mut self, verdict: &Verdict) -> Result<()> {
        if verdict.state >= State::Failed {
            // The cause may be a right that was taken away.
            self.status.reviewed = None;
        }
        let approved = match (self.is_permitted, &self.account) {
            (Some(true), None) => {
                self.writer.condition("Approved", true, "Approved", "It needs no more than was approved")
            }
            (Some(true), Some(account)) => {
                self.writer.condition("Approved", true, "ServiceAccount", &format!("It acts as {account}"))
            }
            (Some(false), _) => self.writer.condition("Approved", false, verdict.state.name(), &verdict.message),
            (None, _) => condition_of(&self.writer.object, "Approved").clone(),
        };
        let mut status = json!(self.status);
        status["conditions"] = Some(approved).filter(Value::is_object).into_iter().collect();
        self.writer.write(status, verdict).await
    }

    async fn finish(mut self, verdict: Verdict) -> Result<Outcome> {
        self.report(&verdict).await?;
        let resync = self.shared.resync;
        let next = match verdict.state {
            State::Ready | State::WaitingForApproval | State::Invalid if !self.comes_back_soon => Next::After(resync),
            State::Failed | State::SourceFailed | State::Unhealthy => Next::Retry(resync),
            _ => Next::Retry(resync.min(LONGEST_POLL)),
        };
        Ok(Outcome { state: verdict.state.name(), next })
    }
}

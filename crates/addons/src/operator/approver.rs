//! Approves for authors who hold the verb `install`. The admission policy lets nobody else set `autoApprove`, or
//! change an add-on that has it.

use std::time::Duration;

use careen_core::{Reporter, Result};
use careen_kube::controller::{Outcome, Reconciler};
use futures::{Stream, StreamExt};
use kube::ResourceExt;
use kube::api::DynamicObject;
use kube::runtime::{WatchStreamExt, watcher};
use serde_json::{Value, json};

use super::Approver;
use super::resources::{ADDON, generation_of};
use super::status::{State, condition_of, is_observed};

const LIMIT: Duration = Duration::from_secs(10);

pub(super) struct Automatic {
    pub approver: Approver,
    pub reporter: Reporter,
}

/// Whole objects are watched, since a request is in the status. Each may hold a large source, so pages are short.
pub(super) fn requests(client: kube::Client) -> impl Stream<Item = String> {
    let addons = kube::Api::<DynamicObject>::all_with(client, &ADDON.resource());
    let changed = watcher(addons, watcher::Config::default().page_size(20)).default_backoff().applied_objects();
    changed.filter_map(|addon| {
        std::future::ready(addon.ok().filter(|addon| is_due(&json!(addon))).map(|addon| addon.name_any()))
    })
}

fn is_due(addon: &Value) -> bool {
    let waits = is_observed(addon) && condition_of(addon, "Ready")["reason"] == State::WaitingForApproval.name();
    waits && addon["spec"]["autoApprove"] == true && !addon["spec"]["serviceAccount"].is_object()
}

impl Reconciler for Automatic {
    const KIND: &'static str = "Approval";

    async fn reconcile(&self, name: &str) -> Result<Option<Outcome>> {
        let approver = &self.approver;
        let Some(addon) = approver.api.get(&ADDON.address(None, name)).await?.filter(is_due) else { return Ok(None) };
        // The author vouched for the source as it was. If it comes to want more by itself, that is for a person.
        let earlier = approver.approval_of(&addon).await?;
        let signed = earlier.as_ref().map(|approval| &approval.object["spec"]);
        if signed.is_some_and(|spec| spec["addonGeneration"] == generation_of(&addon) && spec["partial"] != true) {
            return Ok(None);
        }
        ADDON.require_policy(&approver.api).await?;
        let Some(prompt) = approver.prompt_for(addon, earlier.as_ref()).await? else { return Ok(None) };
        if prompt.partial && signed.is_some_and(|spec| spec["addonGeneration"] == generation_of(&prompt.addon)) {
            return Ok(None);
        }
        approver.grant(&prompt, LIMIT).await?;
        self.reporter.note(format!("Approved: {}", prompt.to_string().trim_end()));
        Ok(None)
    }
}

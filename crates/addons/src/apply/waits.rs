//! Waiting for objects to be ready, or gone.

use careen_core::{Check, Context, Failure, Result, Wait};
use futures::StreamExt;
use futures::future::try_join_all;
use itertools::Itertools;
use kube::core::WatchEvent;
use serde_json::Value;
use tokio::sync::{Mutex, SemaphorePermit};

use super::{Applied, Run};
use crate::api::Events;
use crate::health;
use crate::object::{Address, Fields, Object, ObjectId, Phase};

/// One object's changes, from the version that was applied on. While the watch lasts none is missed, so a Job that
/// deletes itself the moment it ends is still seen to have succeeded or failed.
struct Follower<'a> {
    latest: Value,
    is_judged: bool,
    events: Option<(Events, Option<SemaphorePermit<'a>>)>,
}

impl Run<'_> {
    pub(super) async fn until_ready(&self, applied: &[Applied<'_>]) -> Result<()> {
        try_join_all(applied.iter().map(|(object, live)| self.until_one_is_ready(object, live))).await.map(drop)
    }

    /// The API server establishes CRDs one at a time, and a watch on each would slow that down.
    pub(super) async fn until_established(&self, definitions: &[Applied<'_>]) -> Result<()> {
        let Some(((object, live), earlier)) = definitions.split_last().filter(|_| self.awaits_definitions) else {
            return Ok(());
        };
        self.until_one_is_ready(object, live).await?;
        self.until_ready(earlier).await
    }

    async fn until_one_is_ready(&self, object: &Object, live: &Value) -> Result<()> {
        let id = object.id();
        let mut latest = live.clone();
        if id.phase() == Phase::Definitions && health::check(object, live)? != Check::Ready(()) {
            // Most are established by now, and a watch would cost a connection.
            latest = self.api.get(&object.address).await?.unwrap_or(latest);
        }
        let follower = Mutex::new(Follower { latest, is_judged: false, events: None });
        let wait = Wait::new(id.to_string(), self.waiting.timeout);
        match wait.poll(|| async { self.next_verdict(object, &mut *follower.lock().await).await }).await {
            Ok(()) => Ok(()),
            Err(failure) => Err(self.pod_troubles(id, live).await.into_iter().fold(failure, Failure::because)),
        }
    }

    async fn next_verdict<'s>(&'s self, object: &Object, follower: &mut Follower<'s>) -> Result<Check<()>> {
        let judge = |live: &Value| health::check(object, live).with_context(|| object.id().to_string());
        if !std::mem::replace(&mut follower.is_judged, true) {
            return judge(&follower.latest);
        }
        let (events, _) = match &mut follower.events {
            Some(open) => open,
            closed => {
                let slot = self.watches.acquire().await.ok();
                match self.api.watch(&object.address, &follower.latest).await {
                    Ok(events) => closed.insert((events, slot)),
                    Err(refusal) if refusal.code() == Some(403) => return Err(refusal.into()),
                    Err(refusal) => return Ok(Check::Pending(Failure::from(refusal).to_string())),
                }
            }
        };
        let live = match events.next().await {
            Some(Ok(WatchEvent::Added(live) | WatchEvent::Modified(live))) => Some(live),
            Some(Ok(WatchEvent::Bookmark(_))) => return judge(&follower.latest),
            Some(Ok(WatchEvent::Deleted(last))) => {
                let was_done = judge(&last)? == Check::Ready(()) && health::runs_once(object);
                return was_done
                    .then_some(Check::Ready(()))
                    .with_context(|| format!("{} was deleted before it was ready", object.id()));
            }
            // The watch has ended, or its version is too old. The object itself gives a new start.
            _ => {
                follower.events = None;
                match self.api.try_get(&object.address).await {
                    Ok(live) => live,
                    Err(refusal) => return Ok(Check::Pending(Failure::from(refusal).to_string())),
                }
            }
        };
        match live {
            Some(live) => follower.latest = live,
            None if object.id().is_job() => return Ok(Check::Ready(())),
            None => return Err(Failure::new(format!("{} was deleted before it was ready", object.id()))),
        }
        judge(&follower.latest)
    }

    /// Why a workload's pods do not run, if the caller may list them.
    async fn pod_troubles(&self, id: &ObjectId, live: &Value) -> Vec<String> {
        const MOST: usize = 3;
        let labels = live["spec"]["selector"]["matchLabels"].entries();
        let selector = labels.map(|(key, value)| format!("{key}={}", value.text())).join(",");
        if selector.is_empty() || id.phase() != Phase::Workloads {
            return Vec::new();
        }
        let pods = Address::core("Pod", id.namespace.as_deref(), "").collection();
        let pods = self.api.list(&pods, &selector).await.unwrap_or_default();
        let trouble =
            |pod: &Value| Some(format!("pod {}: {}", pod["metadata"]["name"].text(), health::pod_trouble(pod)?));
        pods["items"].items().iter().filter_map(trouble).take(MOST).collect()
    }

    /// This polls, so that pruning needs no right to watch. Most objects are gone at the first look.
    pub(super) async fn until_gone(&self, address: &Address) -> Result<()> {
        let check = || async {
            Ok(match self.api.get(address).await?.filter(Fields::is_terminating) {
                None => Check::Ready(()),
                Some(live) => {
                    let holders: Vec<_> =
                        live["metadata"]["finalizers"].texts().chain(live["spec"]["finalizers"].texts()).collect();
                    Check::Pending(if holders.is_empty() {
                        "it is terminating".into()
                    } else {
                        format!("it is held by {}", holders.join(", "))
                    })
                }
            })
        };
        Wait::new(format!("{} to be gone", address.id), self.waiting.timeout).poll(check).await
    }
}

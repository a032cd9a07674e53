//! All that planning needs to know of the cluster.

use std::collections::{BTreeMap, BTreeSet};

use careen_core::{Context, Result};
use futures::future::try_join_all;
use futures::try_join;
use kube::core::Status;
use serde_json::Value;

use crate::api::{Api, unless};
use crate::object::{Fields, Object, ObjectId, SYSTEM_NAMESPACES};
use crate::record::{Entry, Record};
use crate::refusal::Refusal;
use crate::release::Goal;
use crate::{Release, store};

pub(crate) struct Observed {
    /// One for each release.
    pub(super) addons: Vec<ObservedAddon>,
    /// The records of other add-ons that these depend on, or that may depend on these.
    pub(super) others: Vec<Record>,
}

pub(super) struct ObservedAddon {
    /// One for each of the release's objects.
    pub objects: Vec<Seen>,
    /// One for each of its leftovers.
    pub leftovers: Vec<Option<Value>>,
    pub lacks_namespace: bool,
}

pub(super) struct Seen {
    /// What would be sent.
    pub body: Value,
    pub live: Option<Value>,
    /// The record says that this very body was applied.
    pub was_applied: bool,
    pub trial: Trial,
}

/// What a dry run said.
pub(super) enum Trial {
    /// The object is as careen left it, or is not going to be written now.
    NotNeeded,
    Accepted(Value),
    Refused(Box<Status>),
}

pub(crate) async fn observe(api: &Api, releases: &[Release]) -> Result<Observed> {
    let addons = try_join_all(releases.iter().map(|release| observe_addon(api, release)));
    let (addons, others) = try_join!(addons, other_records(api, releases))?;
    Ok(Observed { addons, others })
}

async fn other_records(api: &Api, releases: &[Release]) -> Result<Vec<Record>> {
    let is_other = |name: &str| releases.iter().all(|release| release.name != name);
    if releases.iter().any(|release| release.goal == Goal::Remove) {
        // An account that may remove only its own add-on cannot see the others.
        let all = unless(403, store::list(api).await).context("could not list the add-ons")?;
        return Ok(all.into_iter().flatten().flatten().filter(|record| is_other(&record.name)).collect());
    }
    let needed: BTreeSet<_> =
        releases.iter().flat_map(|release| &release.settings.depends_on).filter(|name| is_other(name)).collect();
    let stored = try_join_all(needed.into_iter().map(|name| store::load(api, name))).await?;
    Ok(stored.into_iter().flatten().map(|stored| stored.record).collect())
}

async fn observe_addon(api: &Api, release: &Release) -> Result<ObservedAddon> {
    let entries: BTreeMap<&ObjectId, &Entry> =
        release.past.inventory().iter().map(|entry| (&entry.address.id, entry)).collect();
    let objects =
        release.objects.iter().map(|object| observe_object(api, release, object, entries.get(object.id()).copied()));
    let leftovers = release.leftovers().into_iter().map(|entry| api.get(&entry.address));
    let (objects, leftovers, lacks_namespace) =
        try_join!(try_join_all(objects), try_join_all(leftovers), lacks_namespace(api, release))?;
    Ok(ObservedAddon { objects, leftovers, lacks_namespace })
}

async fn lacks_namespace(api: &Api, release: &Release) -> Result<bool> {
    let name = release.settings.namespace.as_str();
    let (address, _) = store::namespace_object(name);
    let is_used = release.wanted().iter().any(|object| object.id().namespace.as_deref() == Some(name));
    if !is_used || SYSTEM_NAMESPACES.contains(&name) || release.wanted().iter().any(|object| *object.id() == address.id)
    {
        return Ok(false);
    }
    // An account that may not look has its Role there, so the namespace exists.
    let found = unless(403, api.try_get(&address).await).with_context(|| format!("could not read {}", address.id))?;
    Ok(found == Some(None))
}

async fn observe_object(api: &Api, release: &Release, object: &Object, entry: Option<&Entry>) -> Result<Seen> {
    let was_applied = entry.is_some_and(|entry| entry.applied.as_ref() == Some(&object.digest));
    let mut seen = Seen { body: object.body.clone(), live: None, was_applied, trial: Trial::NotNeeded };
    if release.goal == Goal::Remove && object.hook.is_none() {
        return Ok(seen);
    }
    seen.live = api.get(&object.address).await?;
    let is_known = match &seen.live {
        _ if object.hook.is_some() => seen.live.is_some() || release.is_current(),
        Some(live) => {
            keep_filled_blanks(&mut seen.body, live);
            was_applied && has_one_author(live) && contains(live, &seen.body)
        }
        None => was_applied,
    };
    if !is_known {
        seen.trial =
            try_out(api, object, &seen.body).await.with_context(|| format!("could not try out {}", object.id()))?;
    }
    Ok(seen)
}

async fn try_out(api: &Api, object: &Object, body: &Value) -> Result<Trial> {
    let mut answer = api.dry_run(&object.address, body).await;
    let status = answer.as_ref().err().and_then(Refusal::status);
    if status.and_then(|status| status.details.as_ref()).is_some_and(|about| about.kind == "namespaces")
        && object.id().namespace.is_some()
    {
        // Its namespace is yet to be made. Whether it is valid can be learnt in any other.
        let (mut address, mut body) = (object.address.clone(), body.clone());
        (address.id.namespace, body["metadata"]["namespace"]) = (Some("default".into()), "default".into());
        if let Ok(None) = api.try_get(&address).await
            && let invalid @ Err(_) = unless(403, api.dry_run(&address, &body).await)
        {
            answer = invalid.map(Option::unwrap_or_default);
        }
    }
    match answer {
        Ok(result) => Ok(Trial::Accepted(result)),
        Err(Refusal::Status(status)) => Ok(Trial::Refused(status)),
        Err(no_answer) => Err(no_answer.into()),
    }
}

/// A Secret may be shipped with empty keys for a controller to fill.
fn keep_filled_blanks(body: &mut Value, live: &Value) {
    if body["kind"] == "Secret"
        && let Some(Value::Object(data)) = body.get_mut("data")
    {
        let author = |key: &str| {
            other_authors(live).any(|author| author["fieldsV1"]["f:data"].get(format!("f:{key}")).is_some())
        };
        data.retain(|key, value| value != "" || !author(key));
    }
}

fn other_authors(live: &Value) -> impl Iterator<Item = &Value> {
    let is_ours = |author: &Value| author["manager"] == careen_kube::FIELD_MANAGER && author["operation"] == "Apply";
    live["metadata"]["managedFields"]
        .items()
        .iter()
        .filter(move |author| !is_ours(author) && author["subresource"] != "status")
}

fn has_one_author(live: &Value) -> bool {
    other_authors(live).next().is_none()
}

/// Whether `live` has all that `wanted` sets. The server leaves out what is empty.
fn contains(live: &Value, wanted: &Value) -> bool {
    match wanted {
        Value::Object(fields) => fields.iter().all(|(key, value)| contains(&live[key], value)),
        Value::Array(items) => {
            items.len() == live.items().len() && live.items().iter().zip(items).all(|(live, item)| contains(live, item))
        }
        _ => live == wanted,
    }
}

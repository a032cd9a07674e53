//! The library's operations on one cluster, with one set of credentials.

use std::collections::BTreeSet;

use careen_api::KubernetesVersion;
use careen_api::addon::{Precious, validate_name};
use careen_core::{Context, Failure, Reporter, Result};
use futures::future::try_join_all;
use itertools::Itertools;
use jiff::Timestamp;
use kube::Client;
use serde::Serialize;

use crate::api::Api;
use crate::permissions::Borrowed;
use crate::record::{Record, Settings, Stage};
use crate::release::{Goal, Past, Release};
use crate::render::{self, Lookups, Rendition, Target};
use crate::{Catalog, Fetched, Plan, PlanOptions, Waiting, apply, plan, store};

/// One line of a listing.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Installed {
    pub name: String,
    pub namespace: String,
    pub revision: u32,
    pub stage: Stage,
    pub updated: Timestamp,
    pub objects: usize,
    pub source: String,
    pub pin: Option<String>,
    pub depends_on: Vec<String>,
    /// The revisions that it can be rolled back to.
    pub earlier: Vec<u32>,
}

#[derive(Clone)]
pub struct Installer {
    pub(crate) api: Api,
}

impl Installer {
    /// Everything is read and written as this client's user.
    pub fn new(client: Client) -> Self {
        Self { api: Api::new(client) }
    }

    pub async fn catalog(&self) -> Result<Catalog> {
        Catalog::discover(&self.api).await
    }

    /// Renders add-ons that are in dependency order. Each sees the CRDs of those before it.
    pub async fn prepare(&self, addons: &[Fetched], catalog: &Catalog) -> Result<Vec<Release>> {
        self.prepare_noting(addons, catalog, &mut Lookups::default()).await
    }

    /// After a failure, `lookups` has those of the add-on that failed.
    pub(crate) async fn prepare_noting(
        &self,
        addons: &[Fetched],
        catalog: &Catalog,
        lookups: &mut Lookups,
    ) -> Result<Vec<Release>> {
        let pasts = try_join_all(addons.iter().map(|fetched| self.past(&fetched.addon.name, catalog))).await?;
        let mut releases = render_all(addons, pasts, catalog.clone(), Some(&self.api), lookups).await?;
        for release in &mut releases {
            release.borrowed = Borrowed::read(&self.api, &release.name, &release.objects).await?;
        }
        Ok(releases)
    }

    /// The stored objects of the current revision, to repair it without its source.
    pub(crate) async fn prepare_installed(&self, name: &str, catalog: &Catalog) -> Result<Option<Release>> {
        let past = self.past(name, catalog).await?;
        let current = past.record().map(|record| record.current.clone()).filter(|it| it.stage != Stage::Removing);
        let Some((current, objects)) = current.zip(past.objects.clone()) else { return Ok(None) };
        let borrowed = Borrowed::read(&self.api, name, &objects).await?;
        Ok(Some(Release {
            inputs: current.inputs,
            borrowed,
            ..Release::new(name, Goal::Apply, current.settings, objects, past)?
        }))
    }

    /// The stored objects of an earlier revision: by default, the last before the current one that finished.
    pub async fn prepare_rollback(&self, name: &str, to: Option<u32>, catalog: &Catalog) -> Result<Release> {
        let past = self.past(name, catalog).await?;
        let absent =
            || Failure::bad_input(format!("no add-on named {name} is installed")).hint("see `careen addon list`");
        let record = past.record().ok_or_else(absent)?;
        let chosen = record.earlier.iter().rfind(|revision| to.is_none_or(|number| number == revision.number));
        let revision = chosen.cloned().ok_or_else(|| {
            let numbers = record.earlier.iter().map(|revision| revision.number).join(", ");
            match to.filter(|_| !numbers.is_empty()) {
                Some(number) => Failure::bad_input(format!("{name} has no earlier revision {number}"))
                    .hint(format!("choose from: {numbers}")),
                None => Failure::bad_input(format!("{name} has no earlier revision")),
            }
        })?;
        let objects = store::load_objects(&self.api, name, &revision).await?;
        let objects = objects.with_context(|| format!("the objects of revision {} have been lost", revision.number))?;
        // An old revision's leave to delete data must not outlive the user's change of mind.
        let settings = Settings { also_prune: record.current.settings.also_prune.clone(), ..revision.settings };
        let borrowed = Borrowed::read(&self.api, name, &objects).await?;
        Ok(Release {
            inputs: revision.inputs,
            borrowed,
            ..Release::new(name, Goal::Rollback, settings, objects, past)?
        })
    }

    /// Needs no source. `None` if the add-on is not installed.
    pub async fn prepare_removal(
        &self,
        name: &str,
        also_prune: &BTreeSet<Precious>,
        catalog: &Catalog,
    ) -> Result<Option<Release>> {
        let past = self.past(name, catalog).await?;
        let Some(mut settings) = past.record().map(|record| record.current.settings.clone()) else { return Ok(None) };
        settings.also_prune.extend(also_prune);
        Release::new(name, Goal::Remove, settings, past.objects.clone().unwrap_or_default(), past).map(Some)
    }

    /// Reads the cluster and makes dry runs. It refuses whatever it can tell would fail.
    pub async fn plan(&self, releases: Vec<Release>, options: PlanOptions) -> Result<Plan> {
        let observed = plan::observe(&self.api, &releases).await?;
        plan::decide(releases, observed, options, Timestamp::now())
    }

    /// An add-on that fails stops those that depend on it, and no other.
    pub async fn apply(&self, plan: &Plan, waiting: Waiting, reporter: &Reporter) -> Result<()> {
        apply::all(&self.api, plan, waiting, reporter).await
    }

    /// A record that cannot be read is a warning.
    pub async fn list(&self, reporter: &Reporter) -> Result<Vec<Installed>> {
        let records = store::list(&self.api).await.context("could not list the add-ons")?;
        let readable =
            records.into_iter().filter_map(|record| record.map_err(|why| reporter.warn(why.to_string())).ok());
        Ok(readable.map(Installed::from).collect())
    }

    async fn past(&self, name: &str, catalog: &Catalog) -> Result<Past> {
        validate_name(name).map_err(Failure::bad_input)?;
        let Some(mut stored) = store::load(&self.api, name).await? else { return Ok(Past::default()) };
        let addresses = stored.record.inventory.iter_mut().map(|entry| &mut entry.address);
        addresses.for_each(|address| catalog.refresh(address));
        let objects = store::load_objects(&self.api, name, &stored.record.current).await?;
        Ok(Past { stored: Some(stored), objects, predecessor: None })
    }
}

/// As [`Installer::prepare`] with no cluster: for a first install, and assuming that every kind is served.
pub async fn preview(addons: &[Fetched], kubernetes: &KubernetesVersion) -> Result<Vec<Release>> {
    let releases = render_unseen(addons, Catalog::assumed(kubernetes), &mut Lookups::default()).await?;
    plan::claims(&releases)?;
    Ok(releases)
}

/// As for a first install, reading no object.
pub(crate) async fn render_unseen(addons: &[Fetched], catalog: Catalog, lookups: &mut Lookups) -> Result<Vec<Release>> {
    render_all(addons, vec![Past::default(); addons.len()], catalog, None, lookups).await
}

async fn render_all(
    addons: &[Fetched],
    pasts: Vec<Past>,
    mut catalog: Catalog,
    api: Option<&Api>,
    lookups: &mut Lookups,
) -> Result<Vec<Release>> {
    let mut releases = Vec::new();
    for (fetched, mut past) in addons.iter().zip(pasts) {
        let (name, spec, renderer) = (&fetched.addon.name, &fetched.addon.spec, &fetched.renderer);
        let (namespace, failed) = (spec.namespace(), || format!("could not render {name} from {}", fetched.source));
        *lookups = Lookups::default();
        let target = Target { name, namespace, catalog: &catalog, past: &past, api, lookups };
        past.predecessor = renderer.predecessor(&target).await.with_context(failed)?;
        *lookups = Lookups::default();
        let target = Target { name, namespace, catalog: &catalog, past: &past, api, lookups };
        let Rendition { objects, inputs, lookups } = render::render(renderer, &target).await.with_context(failed)?;
        objects.iter().for_each(|object| catalog.learn(&object.body));
        let settings = Settings {
            source: fetched.source.clone(),
            pin: fetched.pin.clone(),
            namespace: spec.namespace().into(),
            depends_on: spec.depends_on.clone(),
            also_prune: spec.also_prune.clone(),
            recreate: spec.recreate,
            lookups,
            set: None,
        };
        releases.push(Release { inputs, ..Release::new(name, Goal::Apply, settings, objects, past)? });
    }
    Ok(releases)
}

impl From<Record> for Installed {
    fn from(Record { name, inventory, earlier, current, .. }: Record) -> Self {
        let Settings { source, pin, namespace, depends_on, .. } = current.settings;
        Self {
            name,
            namespace,
            revision: current.number,
            stage: current.stage,
            updated: current.created,
            objects: inventory.len(),
            source,
            pin,
            depends_on,
            earlier: earlier.iter().map(|revision| revision.number).collect(),
        }
    }
}

//! `AddonSet`: add-ons for every cluster that matches a selector. A set never removes anything.

mod target;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use careen_api::addon::{Addon, in_dependency_order};
use careen_core::{Failure, Reporter, Result};
use careen_kube::controller::{Next, Outcome, Reconciler};
use futures::{StreamExt, stream};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::sync::OnceCell;
use tokio::time::Instant;

use self::target::Target;
use super::Shared;
use super::converge::converge;
use super::resources::{SET, generation_of, objects_read_by, read_addon, uid_of};
use super::status::{State, StatusWriter, Step, Verdict};
use crate::api::Api;
use crate::object::Fields;
use crate::permissions::list;
use crate::record::SetClaim;
use crate::{Fetched, Installer};

/// Secrets are listed rather than watched, so that the operator needs no right to them in other namespaces.
const LOOK_PERIOD: Duration = Duration::from_secs(5);
const RETRY_PERIOD: Duration = Duration::from_secs(10);
const CLUSTERS_AT_ONCE: usize = 32;

/// For each cluster, the set and the Secret that it was last visited with, and when it is next due.
type Visits = HashMap<String, (String, Instant)>;

pub(super) struct Sets {
    shared: Shared,
    visits: Mutex<HashMap<String, Visits>>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
struct ClusterStatus {
    name: String,
    /// That of its `kube-system`, which tells a new cluster from an old one of the same name.
    uid: String,
    state: String,
    message: String,
    /// The revision of each add-on that this set has applied there.
    addons: BTreeMap<String, u32>,
}

impl Sets {
    pub(super) fn new(shared: Shared) -> Self {
        Self { shared, visits: Mutex::default() }
    }

    fn swap_visits(&self, key: &str, new: Option<Visits>) -> Visits {
        let mut all = self.visits.lock().unwrap_or_else(PoisonError::into_inner);
        let old = all.remove(key);
        all.extend(new.map(|new| (key.to_owned(), new)));
        old.unwrap_or_default()
    }
}

impl Reconciler for Sets {
    const KIND: &'static str = "AddonSet";

    async fn reconcile(&self, key: &str) -> Result<Option<Outcome>> {
        let (own, (namespace, name)) = (self.shared.api(), key.split_once('/').unwrap_or_default());
        let visits = self.swap_visits(key, None);
        let Some(object) = own.get(&SET.address(Some(namespace), name)).await? else { return Ok(None) };
        let clusters = Vec::<ClusterStatus>::deserialize(&object["status"]["clusters"]).unwrap_or_default();
        let mut round = Round {
            writer: StatusWriter { api: &own, reporter: &self.shared.reporter, kind: SET, object },
            clusters: clusters.into_iter().map(|cluster| (cluster.name.clone(), cluster)).collect(),
            visits,
        };
        let verdict =
            round.visit_all(&self.shared, namespace).await.map_or_else(|verdict| verdict, |()| round.summary());
        round.write(&verdict).await?;
        self.swap_visits(key, Some(round.visits));
        Ok(Some(Outcome { state: verdict.state.name(), next: Next::After(LOOK_PERIOD.min(self.shared.resync)) }))
    }
}

struct Round<'a> {
    writer: StatusWriter<'a>,
    clusters: BTreeMap<String, ClusterStatus>,
    visits: Visits,
}

impl Round<'_> {
    async fn visit_all(&mut self, shared: &Shared, namespace: &str) -> Step<()> {
        let (own, set) = (self.writer.api, self.writer.object.clone());
        let addons = read_addons(&set["spec"], namespace).map_err(State::Invalid.for_failure())?;
        let targets =
            target::matching(own, namespace, &set["spec"]["clusterSelector"], &*shared.catalog().await?).await?;
        self.clusters.retain(|name, _| targets.iter().any(|target| target.name == *name));
        self.visits.retain(|name, _| self.clusters.contains_key(name));
        let occasion = |target: &Target| format!("{} {} {}", uid_of(&set), generation_of(&set), target.version);
        let is_due = |target: &&Target| {
            self.visits.get(&target.name).is_none_or(|(last, due)| *last != occasion(target) || *due <= Instant::now())
        };
        let due: Vec<_> = targets.iter().filter(is_due).collect();
        if due.is_empty() {
            return Ok(());
        }
        SET.require_policy(own).await?;

        let mut starts = Vec::new();
        for target in due {
            let new = || ClusterStatus { name: target.name.clone(), ..ClusterStatus::default() };
            let status = self.clusters.entry(target.name.clone()).or_insert_with(new);
            if self.visits.get(&target.name).is_some_and(|(last, _)| *last != occasion(target))
                || status.state.is_empty()
            {
                (status.state, status.message) =
                    (State::Progressing.name().into(), "It has not been reached yet".into());
            }
            starts.push((target, status.clone()));
        }
        let is_once = set["spec"]["mode"] == "Once";
        let visitor = Visitor {
            shared,
            own,
            set: (namespace, set["metadata"]["name"].text()),
            is_once,
            addons: addons.into_iter().map(|addon| (addon, OnceCell::new())).collect(),
        };
        let visit = async |(target, mut status): (_, ClusterStatus)| {
            let verdict = visitor.visit(target, &mut status).await.unwrap_or_else(|verdict| verdict);
            (target, status, verdict)
        };
        let mut visits = stream::iter(starts).map(visit).buffer_unordered(CLUSTERS_AT_ONCE);
        while let Some((target, status, Verdict { state, message })) = visits.next().await {
            let pause = if state == State::Ready { shared.resync } else { RETRY_PERIOD.min(shared.resync) };
            self.visits.insert(target.name.clone(), (occasion(target), Instant::now() + pause));
            self.clusters.insert(target.name.clone(), ClusterStatus { state: state.name().into(), message, ..status });
            self.write(&self.summary()).await?;
        }
        Ok(())
    }

    fn unready(&self) -> impl Iterator<Item = &ClusterStatus> {
        self.clusters.values().filter(|cluster| cluster.state != State::Ready.name())
    }

    fn summary(&self) -> Verdict {
        let troubles: Vec<_> = self.unready().map(|cluster| format!("{} is {}", cluster.name, cluster.state)).collect();
        match self.unready().all(|cluster| cluster.state == State::Progressing.name()) {
            _ if self.clusters.is_empty() => State::Ready.because("No cluster matches"),
            _ if troubles.is_empty() => State::Ready.because("Every cluster that matches has the add-ons"),
            true => State::Progressing.because(list(troubles)),
            false if self.unready().any(|it| it.state == State::Conflict.name()) => {
                State::Conflict.because(list(troubles))
            }
            false => State::Unhealthy.because(list(troubles)),
        }
    }

    async fn write(&mut self, verdict: &Verdict) -> Result<()> {
        let (matched, clusters) = (self.clusters.len(), Vec::from_iter(self.clusters.values()));
        let status = json!({"matched": matched, "ready": matched - self.unready().count(), "clusters": clusters});
        self.writer.write(status, verdict).await
    }
}

fn read_addons(spec: &Value, namespace: &str) -> Result<Vec<Addon>> {
    let mut addons = Vec::new();
    for entry in spec["addons"].items() {
        let addon = read_addon(entry["name"].text(), &entry["spec"])?;
        let is_elsewhere = |address: &crate::object::Address| address.id.namespace.as_deref() != Some(namespace);
        if let Some(foreign) = objects_read_by(&addon).into_iter().find(is_elsewhere) {
            return Err(Failure::new(format!(
                "{} reads {}, and a set may read only in its own namespace",
                addon.name, foreign.id
            )));
        }
        addons.push(addon);
    }
    in_dependency_order(addons).map_err(|circle| Failure::new(circle.to_string()))
}

struct Visitor<'a> {
    shared: &'a Shared,
    own: &'a Api,
    /// Its namespace and name.
    set: (&'a str, &'a str),
    is_once: bool,
    /// Each is fetched for the first cluster that needs it.
    addons: Vec<(Addon, OnceCell<Result<Vec<Fetched>>>)>,
}

impl Visitor<'_> {
    /// The worst of the add-ons' verdicts.
    async fn visit(&self, target: &Target, status: &mut ClusterStatus) -> Step<Verdict> {
        let (installer, uid) = target.connect(self.own, self.shared.sources.policy).await?;
        if status.uid != uid {
            (status.uid, status.addons) = (uid, BTreeMap::new());
        }
        let (mut worst, mut unready) = (State::Ready.because("It has the add-ons"), BTreeSet::new());
        for (addon, fetched) in &self.addons {
            let name = &addon.name;
            let verdict = match addon.spec.depends_on.iter().find(|other| unready.contains(other)) {
                _ if self.is_once && status.addons.contains_key(name) => continue,
                Some(other) => State::Progressing.because(format!("it waits for {other}")),
                None => self.apply(&installer, addon, fetched, status).await.unwrap_or_else(|verdict| verdict),
            };
            if verdict.state != State::Ready {
                unready.insert(name);
            }
            if verdict.state > worst.state {
                worst = verdict.state.because(format!("{name}: {}", verdict.message));
            }
        }
        Ok(worst)
    }

    async fn apply(
        &self,
        installer: &Installer,
        addon: &Addon,
        fetched: &OnceCell<Result<Vec<Fetched>>>,
        status: &mut ClusterStatus,
    ) -> Step<Verdict> {
        let fetch = async || {
            self.shared.sources.fetch_as(std::slice::from_ref(addon), Some(self.own), &Reporter::silent()).await
        };
        let source_failed = State::SourceFailed.for_failure();
        let fetched = fetched.get_or_init(fetch).await.as_ref().map_err(|failure| source_failed(failure.clone()))?;
        let mut verdict = State::Ready.because("");
        let claim = SetClaim { namespace: self.set.0.into(), name: self.set.1.into(), cluster: status.name.clone() };
        for mut release in installer.prepare(fetched, &installer.catalog().await?).await.map_err(source_failed)? {
            let holder = release.past.record().and_then(|record| record.current.settings.set.as_ref());
            if let Some(other) = holder.filter(|holder| **holder != claim) {
                self.require_given_up(other, &addon.name).await?;
            }
            release.settings.set = Some(claim.clone());
            let converged = converge(installer, release, async |_| ()).await?;
            // "Once" means until it has been seen to work.
            if converged.health.state == State::Ready || !self.is_once {
                status.addons.insert(addon.name.clone(), converged.revision);
            }
            verdict = converged.health;
        }
        Ok(verdict)
    }

    /// The set that applied an add-on first keeps it, for as long as it lists the add-on and matches the cluster.
    async fn require_given_up(&self, SetClaim { namespace, name, cluster }: &SetClaim, addon: &str) -> Step<()> {
        let spec = self.own.get(&SET.address(Some(namespace), name)).await?.unwrap_or_default()["spec"].take();
        if spec["addons"].items().iter().all(|entry| entry["name"] != addon) {
            return Ok(());
        }
        let matched =
            target::matching(self.own, namespace, &spec["clusterSelector"], &*self.shared.catalog().await?).await?;
        match matched.iter().any(|target| target.name == *cluster) {
            true => {
                Err(State::Conflict.because(format!("the AddonSet {namespace}/{name} applies it; take it out of one")))
            }
            false => Ok(()),
        }
    }
}

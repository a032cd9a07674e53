//! `TestCluster`: gets a cluster, runs the job, records the result, stores the logs, and gives the cluster up.

mod collect;
mod plan;

use std::sync::Arc;
use std::time::Duration;

use careen_api::test_cluster::{
    Claim, ClusterPoolSpec, InstancePhase, InstanceSpec, Phase, TestClusterSpec, TestResult,
};
use careen_cluster::requests::{POD_SECURITY, answer};
use careen_components::sha256;
use careen_core::{Context, Failure, FailureKind, Result};
use careen_kube::controller::status::{condition, shortened};
use careen_kube::controller::{Next, Outcome, Reconciler};
use k8s_openapi::api::core::v1::{Pod, Secret};
use kube::ResourceExt;
use kube::api::PostParams;

use self::plan::{ClusterState, Situation, Step};
use super::instance::kubeconfig_secret;
use super::place::{Kind, Live, Place, Verdict, now, since};
use super::template::cluster_name;
use super::{Shared, TEST_LABEL, job};

/// Its instance and its pod are watched. This is for its template and its pool, and for the clock.
const LOOK_PERIOD: Duration = Duration::from_secs(10);
const SHORTEST_PAUSE: Duration = Duration::from_millis(500);
/// So that the operator, and not the kubelet, ends a job that has the longest lifetime.
const POD_MARGIN: Duration = Duration::from_mins(5);

pub(super) struct Tests(pub Arc<Shared>);

impl Reconciler for Tests {
    const KIND: &'static str = TestClusterSpec::NAME;
    // Its own writes are changes, and so are those of a cluster that is being dumped.
    const YIELDS_TO_CHANGES: bool = false;

    async fn reconcile(&self, key: &str) -> Result<Option<Outcome>> {
        let (place, name) = self.0.place(key);
        // In this order, a claim is never newer than the TestCluster that it is compared with.
        let instances = place.labelled::<InstanceSpec>(TEST_LABEL, name).await?;
        let test = place.get::<TestClusterSpec>(name).await?;
        let uid = test.as_ref().map(|test| &test.uid);
        let is_own = |it: &Live<InstanceSpec>| uid.is_some() && it.spec.claim.as_ref().map(|claim| &claim.uid) == uid;
        let (instances, orphans): (Vec<_>, Vec<_>) = instances.into_iter().partition(is_own);
        for orphan in &orphans {
            place.delete(orphan).await?;
        }
        let Some(test) = test else { return Ok(None) };
        let mut round = Round { place, test, instances };
        let next = round.run().await?;
        Ok(Some(Outcome { state: round.test.status.phase.unwrap_or(Phase::Pending).name(), next }))
    }
}

struct Round<'a> {
    place: Place<'a>,
    test: Live<TestClusterSpec>,
    /// Those that it has claimed.
    instances: Vec<Live<InstanceSpec>>,
}

impl Round<'_> {
    async fn run(&mut self) -> Result<Next> {
        if self.test.status.result.is_none() {
            if !self.test.is_deleted {
                self.place.set_finalizer(&mut self.test, true).await?;
            }
            self.advance().await?;
        }
        let Some(result) = self.test.status.result.clone() else {
            let left = self.test.status.expires_at.map_or(LOOK_PERIOD, |expiry| since(now(), expiry));
            return Ok(Next::After(left.clamp(SHORTEST_PAUSE, LOOK_PERIOD)));
        };
        if self.test.status.phase == Some(Phase::Collecting) && !self.collect(&result).await? {
            return self.write(Phase::Collecting, result.message).await.map(|()| Next::Retry(LOOK_PERIOD));
        }
        let status = &mut self.test.status;
        let kept = [("log", &status.job_log), ("dump", &status.dump)];
        let kept = kept.into_iter().filter_map(|(what, location)| Some(format!("; {what}: {}", location.as_ref()?)));
        let message = kept.chain(status.not_stored.iter().map(|why| format!("; not stored: {why}")));
        let message = message.fold(result.message, |all, part| all + &part);
        status.kubeconfig_secret = None;
        self.write(result.reason, message).await?;
        for instance in &self.instances {
            self.place.delete(instance).await?;
        }
        if !self.instances.is_empty() {
            return Ok(Next::After(LOOK_PERIOD));
        }
        self.place.set_finalizer(&mut self.test, false).await.map(|()| Next::After(Duration::from_hours(24)))
    }

    /// The one that it has, or is about to. A pool takes back those that fail before they are handed over.
    fn instance(&self) -> Option<&Live<InstanceSpec>> {
        let is_sound = |it: &&Live<InstanceSpec>| !it.is_deleted && it.status.phase != InstancePhase::Broken;
        let mut all = self.instances.iter();
        match &self.test.status.cluster {
            Some(name) => all.find(|it| it.name == *name),
            None if self.test.spec.pool.is_none() => all.next(),
            None => all.clone().find(|it| it.status.handed_over).or_else(|| all.find(is_sound)),
        }
    }

    async fn advance(&mut self) -> Result<()> {
        let config = &self.place.shared.config;
        let (name, cluster) = match self.instance() {
            None => (None, ClusterState::Absent),
            Some(it) => (Some(it.name.clone()), state_of(it)),
        };
        if cluster == ClusterState::HandedOver || self.test.spec.pool.is_none() {
            self.test.status.cluster = self.test.status.cluster.take().or(name);
        }
        let job = self.observe_job().await?;
        let Live { spec, status, created, is_deleted, .. } = &self.test;
        let (created, is_deleted, message) = (*created, *is_deleted, self.test.message());
        let step =
            plan::decide(Situation { config, spec, status, created, is_deleted, cluster, job, message, now: now() });
        let outcome = match step {
            Step::Obtain => self.obtain().await,
            Step::StartJob => self.start_job().await,
            Step::StartLifetime => {
                self.test.status.started_at = Some(now());
                self.test.status.kubeconfig_secret = Some(kubeconfig_secret(&self.test.name));
                Ok((Phase::Ready, "The cluster is ready".into()))
            }
            Step::Stay(phase, message) => Ok((phase, message)),
            Step::End(result) => Ok(self.end(result)),
        };
        let (phase, message) = match outcome {
            Ok(state) => state,
            Err(failure) if failure.kind == FailureKind::BadInput => self.end(TestResult {
                reason: Phase::Invalid,
                message: failure.explained(),
                exit_code: None,
                at: now(),
            }),
            Err(failure) => (self.test.status.phase.unwrap_or(Phase::Pending), failure.explained()),
        };
        let status = &mut self.test.status;
        status.expires_at = status.started_at.map(|started| plan::expiry(config, &self.test.spec, started));
        self.write(phase, message).await
    }

    fn end(&mut self, result: TestResult) -> (Phase, String) {
        let message = shortened(result.message);
        self.test.status.result = Some(TestResult { message: message.clone(), ..result });
        (Phase::Collecting, message)
    }

    async fn observe_job(&mut self) -> Result<Option<job::JobState>> {
        let status = &mut self.test.status;
        let Some(cluster) = status.cluster.as_ref().filter(|_| status.started_at.is_some()) else { return Ok(None) };
        let pod = answer(self.place.api::<Pod>().get_opt(&job::pod_name(cluster))).await?;
        let pod = pod.filter(|pod| pod.labels().get(TEST_LABEL) == Some(&self.test.name));
        status.pod = status.pod.take().or(pod.as_ref().map(ResourceExt::name_any));
        Ok(pod.as_ref().map(job::state))
    }

    async fn obtain(&mut self) -> Result<(Phase, String)> {
        let (place, Live { name, uid, spec, .. }) = (self.place, &self.test);
        let secret = answer(place.api::<Secret>().get_opt(&kubeconfig_secret(name))).await?;
        // An instance of this name may be about to get its own kubeconfig there.
        if secret.is_some_and(|secret| !secret.labels().contains_key(TEST_LABEL))
            || place.get::<InstanceSpec>(name).await?.is_some()
        {
            let taken = format!("the Secret {} is taken, and is no TestCluster's", kubeconfig_secret(name));
            return Err(Failure::bad_input(taken).hint("give the TestCluster another name"));
        }
        if let Some(pool) = &spec.pool {
            let why = place.get::<ClusterPoolSpec>(pool).await?;
            let why = why.as_ref().map_or("there is no such ClusterPool", Live::message);
            return Ok((Phase::Pending, format!("Waiting for the pool {pool}: {why}")));
        }
        let template = match place.template(spec.template()).await? {
            Ok(template) => template,
            Err(absent) => return Ok((Phase::Pending, absent)),
        };
        place.admit(&template, &spec.overrides, name)?;
        // The same on every try.
        let cluster = cluster_name(name, u32::from_str_radix(&sha256(uid.as_bytes())[..8], 16)?);
        let claim = Some(Claim { name: name.clone(), uid: uid.clone() });
        let instance = InstanceSpec { template, overrides: spec.overrides.clone(), claim };
        place.create_instance(&cluster, &[(TEST_LABEL, name)], &instance).await?;
        self.test.status.cluster = Some(cluster);
        Ok((Phase::Provisioning, "It is being created".into()))
    }

    async fn start_job(&mut self) -> Result<(Phase, String)> {
        let (job, instance) = self.test.spec.job.as_ref().zip(self.instance()).context("there is no job to start")?;
        let deadline = self.place.shared.config.max_lifetime.0 + POD_MARGIN;
        let pod = job::pod(job, &self.test.name, instance, deadline).map_err(Failure::blame_input)?;
        let created = answer(self.place.api().create(&PostParams::default(), &pod)).await;
        // Other refusals pass, such as a full quota.
        let lasting = |it: Failure| if it.has_code(POD_SECURITY) { it.blame_input() } else { it };
        self.test.status.pod = created.map_err(lasting).context("could not create the job's pod")?.metadata.name;
        Ok((Phase::Running, "The job's pod is created".into()))
    }

    async fn write(&mut self, phase: Phase, message: String) -> Result<()> {
        self.test.status.phase = Some(phase);
        let (object, reason) = (&self.test.object, phase.name());
        let result = self.test.status.result.as_ref().filter(|_| phase != Phase::Collecting);
        let (is_finished, summary) = (result.is_some(), result.map_or("", |result| &result.message));
        let left = self.instances.first().filter(|_| is_finished).map(|it| format!("{}: {}", it.name, it.message()));
        let more = vec![
            condition(object, "Finished", Some(is_finished), reason, summary),
            condition(object, "Succeeded", is_finished.then_some(phase == Phase::Succeeded), reason, summary),
            condition(object, "CleanedUp", Some(is_finished && left.is_none()), reason, &left.unwrap_or_default()),
        ];
        let is_warning = is_finished && ![Phase::Succeeded, Phase::Expired, Phase::Cancelled].contains(&phase);
        let verdict = Verdict { is_ready: matches!(phase, Phase::Ready | Phase::Running), is_warning, reason, message };
        self.place.write(&mut self.test, &verdict, more).await
    }
}

fn state_of(instance: &Live<InstanceSpec>) -> ClusterState {
    match instance.status.phase {
        _ if instance.is_deleted => ClusterState::Lost("it was deleted".into()),
        InstancePhase::Broken => ClusterState::Lost(instance.message().into()),
        _ if instance.status.handed_over => ClusterState::HandedOver,
        _ => ClusterState::Coming(instance.message().into()),
    }
}

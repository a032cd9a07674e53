//! `ClusterPool`. Only this controller creates a pool's instances and gives them out, so the limits hold and the
//! longest wait is served first.

mod plan;

use std::sync::Arc;
use std::time::Duration;

use careen_api::test_cluster::{Claim, ClusterPoolSpec, InstanceSpec, TestClusterSpec};
use careen_components::sha256;
use careen_core::Result;
use careen_kube::controller::{Next, Outcome, Reconciler};
use futures::future::join_all;
use kube::api::ListParams;
use serde_json::json;

use self::plan::{Member, Situation};
use super::place::{Kind, Live, now};
use super::template::cluster_name;
use super::{POOL_LABEL, Shared, TEST_LABEL};

const DIGEST_LABEL: &str = "careen.dev/template-digest";
/// A changed template and the end of a pause are seen within this.
const LOOK_PERIOD: Duration = Duration::from_secs(5);

pub(super) struct Pools(pub Arc<Shared>);

impl Reconciler for Pools {
    const KIND: &'static str = ClusterPoolSpec::NAME;
    // A request that was dropped halfway could land after the next count.
    const YIELDS_TO_CHANGES: bool = false;

    async fn reconcile(&self, key: &str) -> Result<Option<Outcome>> {
        let (place, name) = self.0.place(key);
        let pending = ListParams::default().fields(&format!("spec.pool={name},status.phase=Pending"));
        let mut waiting = place.list::<TestClusterSpec>(pending).await?;
        waiting.retain(|test| !test.is_deleted);
        waiting.sort_by_key(|test| test.created);
        let mut instances = place.labelled::<InstanceSpec>(POOL_LABEL, name).await?;
        let Some(mut pool) = place.get::<ClusterPoolSpec>(name).await?.filter(|pool| !pool.is_deleted) else {
            let unused = instances.iter().filter(|it| it.spec.claim.is_none() || member(it).is_reject());
            let deleted = join_all(unused.map(|instance| place.delete(instance))).await;
            return deleted.into_iter().collect::<Result<()>>().map(|()| None);
        };
        let overrides = pool.spec.overrides.clone();
        let wanted = place.template(&pool.spec.template).await?.and_then(|template| {
            place.admit(&template, &overrides, name).map_err(|failure| failure.explained())?;
            Ok(InstanceSpec { template, overrides, claim: None })
        });
        let digest = wanted.as_ref().map(|spec| sha256(json!(spec).to_string().as_bytes())[..16].to_owned());
        let plan = plan::decide(&Situation {
            spec: &pool.spec,
            digest: digest.as_deref().map_err(|reason| reason.as_str()),
            setback: pool.status.setback.as_ref(),
            members: &Vec::from_iter(instances.iter().map(member)),
            waiting: &Vec::from_iter(waiting.iter().map(|test| test.uid.as_str())),
            now: now(),
        });

        // The cause is recorded before the broken cluster that holds it goes.
        pool.status = plan.status;
        place.write(&mut pool, &plan.verdict, Vec::new()).await?;
        // One that is refused must not hold up the others.
        let mut outcomes = Vec::new();
        for (member, test) in plan.claims {
            let claim = Claim { name: waiting[test].name.clone(), uid: waiting[test].uid.clone() };
            let patch = json!({"metadata": {"labels": {TEST_LABEL: claim.name}}, "spec": {"claim": claim}});
            outcomes.push(place.patch(&mut instances[member], patch).await);
        }
        for instance in plan.deletions.into_iter().map(|member| &instances[member]) {
            if member(instance).is_reject() {
                let message = format!("Replacing {}: {}", instance.name, instance.message());
                place.event(&pool, true, "ClusterBroken", &message).await;
            }
            outcomes.push(place.delete(instance).await);
        }
        if let (Ok(spec), Ok(digest)) = (&wanted, &digest) {
            for _ in 0..plan.creations {
                let labels = &[(POOL_LABEL, name), (DIGEST_LABEL, digest)];
                outcomes.push(place.create_instance(&cluster_name(name, fastrand::u32(..)), labels, spec).await);
            }
        }
        outcomes.into_iter().collect::<Result<()>>()?;
        Ok(Some(Outcome { state: plan.verdict.reason, next: Next::After(LOOK_PERIOD) }))
    }
}

fn member(instance: &Live<InstanceSpec>) -> Member<'_> {
    let metadata = &instance.object["metadata"];
    Member {
        name: &instance.name,
        digest: metadata["labels"][DIGEST_LABEL].as_str().unwrap_or_default(),
        created: instance.created,
        deleted: metadata["deletionTimestamp"].as_str().and_then(|time| time.parse().ok()),
        phase: instance.status.phase,
        message: instance.message(),
        claim: instance.spec.claim.as_ref().map(|claim| claim.uid.as_str()),
        handed_over: instance.status.handed_over,
    }
}

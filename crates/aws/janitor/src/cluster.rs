//! Deleting what one cluster owns.

use std::collections::BTreeSet;
use std::time::Duration;

use careen_core::{Context, Failure, Reporter, Result};
use jiff::Timestamp;

use super::apply::{Fate, Sweep};
use super::graph::Graph;
use super::kinds::{Kind, Snapshot, Volume};
use super::marks::Marks;
use super::policy::{PART_TAG, Policy, is_owned_by};
use super::resource::{Relation, Resource};
use super::survey::{Item, Survey};
use super::{Selection, plan, survey};
use careen_aws_sdk::Aws;
use careen_aws_sdk::calls::call;

const TIMEOUT: Duration = Duration::from_mins(45);
/// Until its last instance has gone, a cluster's controllers go on making things.
const ROUNDS: usize = 4;

#[derive(Clone, Debug)]
pub struct Demolition {
    /// The name in its tags.
    pub cluster: String,
    /// The only volumes that go, besides those that careen made itself.
    pub disposable_volumes: BTreeSet<String>,
}

/// What a cluster owns.
pub struct Estate(Vec<Item>);

/// A line for each resource.
pub struct Holdings {
    pub doomed: Vec<String>,
    pub spared: Vec<String>,
}

impl Estate {
    pub fn has_claims_volumes(&self) -> bool {
        self.0.iter().any(|item| is_of_claim(item.shelf.kind.name, &item.resource))
    }
}

fn is_of_claim(kind: &str, resource: &Resource) -> bool {
    kind == Volume::NAME && !resource.tags.contains_key(PART_TAG) && resource.linked(Relation::PartOf).next().is_none()
}

impl Demolition {
    pub(super) fn takes(&self, kind: &str, resource: &Resource) -> bool {
        let is_kept = is_of_claim(kind, resource) && !self.disposable_volumes.contains(&resource.id);
        is_owned_by(&self.cluster, resource) && kind != Snapshot::NAME && !is_kept
    }

    pub async fn survey(&self, aws: &Aws, reporter: &Reporter) -> Result<Estate> {
        Ok(self.estate_in(self.list(aws, &account_of(aws).await?, reporter).await?))
    }

    fn estate_in(&self, survey: Survey) -> Estate {
        Estate(survey.items.into_iter().filter(|item| is_owned_by(&self.cluster, &item.resource)).collect())
    }

    pub fn sort(&self, Estate(items): &Estate) -> Holdings {
        let line = |item: &Item| {
            let tag = |key: &str| item.resource.tags.get(key);
            let claim = tag("kubernetes.io/created-for/pvc/namespace").zip(tag("kubernetes.io/created-for/pvc/name"));
            let claim = claim.map(|(namespace, name)| format!("of the claim {namespace}/{name}"));
            let purpose = claim.as_ref().or(tag("kubernetes.io/service-name")).or(tag(PART_TAG));
            purpose.map_or_else(|| item.to_string(), |purpose| format!("{item} ({purpose})"))
        };
        let lines = |goes| {
            items.iter().filter(|item| self.takes(item.shelf.kind.name, &item.resource) == goes).map(line).collect()
        };
        Holdings { doomed: lines(true), spared: lines(false) }
    }

    async fn list(&self, aws: &Aws, account: &str, reporter: &Reporter) -> Result<Survey> {
        let regions = [&[aws.region().to_owned()][..], &[]];
        let survey = survey::survey(aws, account, &Selection::of_cluster(self), regions, reporter).await;
        match survey.gaps.first() {
            Some((shelf, failure)) => Err(failure.clone().within(format!("could not list {shelf}"))),
            None => Ok(survey),
        }
    }

    /// Returns once a whole listing shows nothing more to take, with a line for each resource that is spared.
    pub async fn carry_out(&self, aws: &Aws, reporter: &Reporter) -> Result<Vec<String>> {
        let (account, selection) = (&account_of(aws).await?, &Selection::of_cluster(self));
        let is_doomed = |item: &Item| self.takes(item.shelf.kind.name, &item.resource);
        let mut obstacles = Vec::new();
        for round in 0..=ROUNDS {
            let survey = self.list(aws, account, reporter).await?;
            if !survey.items.iter().any(is_doomed) {
                return Ok(self.sort(&self.estate_in(survey)).spared);
            }
            if round == ROUNDS {
                break;
            }
            let (items, graph) = (&survey.items, &Graph::new(&survey.items));
            let policy = &Policy::new(selection, &[], items, Timestamp::now());
            let plan = &plan::plan(&survey, graph, &Marks::default(), policy);
            let fates = Sweep { aws, account, selection, items, graph, policy, plan }.run(TIMEOUT, reporter).await;
            let left =
                items.iter().zip(&fates).filter(|(item, _)| is_doomed(item)).filter_map(|(item, fate)| match fate {
                    Fate::Deleted => None,
                    Fate::Kept(why) | Fate::Blocked(why) | Fate::Waiting(why) => Some(format!("{item}: {why}")),
                });
            obstacles = left.collect();
            if !fates.contains(&Fate::Deleted) {
                break;
            }
        }
        let failure = Failure::new("some of the cluster's resources are left").because(obstacles.join("\n"));
        Err(failure.hint("remove what is in their way, and run this command again"))
    }
}

async fn account_of(aws: &Aws) -> Result<String> {
    call!(aws.sts().get_caller_identity())?.account.context("AWS named no account")
}

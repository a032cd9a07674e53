//! Carrying a plan out, in rounds. Each visits every resource that nothing stands in the way of any more.

use std::collections::BTreeMap;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use careen_core::{Failure, Reporter};
use futures::future::join_all;
use futures::{StreamExt, stream};
use tokio::time::{Instant, sleep, timeout_at};

use super::graph::Graph;
use super::kinds::Query;
use super::options::Selection;
use super::plan::{Plan, Verdict};
use super::policy::Policy;
use super::resource::{Relation, Resource};
use super::survey::Item;
use careen_aws_sdk::calls::is_absence;
use careen_aws_sdk::{Aws, AwsError};

/// For each kind and region. With more, the pacer would hold a deletion back long after its resource was read.
const AT_ONCE: usize = 4;
/// After rounds without news. The jitter makes each up to twice as long.
const PAUSES: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(250))
    .with_max_delay(Duration::from_secs(5))
    .without_max_times()
    .with_jitter();
/// How long refusals are retried while nothing else moves. AWS takes minutes to let go of some things.
const PATIENCE: Duration = Duration::from_secs(300);
const NO_TIME: &str = "there was no time left";
/// For a deletion that fails after its call has returned.
const TRIES: u32 = 2;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Status {
    Deleted,
    Kept(String),
    Blocked(String),
    /// For another, which has not gone.
    Waiting(String),
}

/// What one visit found.
enum Visit {
    Over(Status),
    /// The call that deletes it was accepted, and it may take a while.
    Asked,
    Going,
    Refused(String),
}

#[derive(Clone, Default)]
struct Progress {
    status: Option<Status>,
    times_asked: u32,
    /// What the last visit found in the way.
    obstacle: Option<String>,
}

pub(super) struct Sweep<'a> {
    pub(super) aws: &'a Aws,
    pub(super) account: &'a str,
    pub(super) selection: &'a Selection,
    pub(super) items: &'a [Item],
    pub(super) graph: &'a Graph<'a>,
    pub(super) policy: &'a Policy<'a>,
    pub(super) plan: &'a Plan,
}

impl Sweep<'_> {
    /// Gives each item's status.
    pub(super) async fn run(&self, timeout: Duration, reporter: &Reporter) -> Vec<Status> {
        let settled =
            |verdict: &Verdict| if let Verdict::Keep(why) = verdict { Some(Status::Kept(why.clone())) } else { None };
        let mut all: Vec<_> = self
            .plan
            .verdicts
            .iter()
            .map(|verdict| Progress { status: settled(verdict), ..Progress::default() })
            .collect();
        let (began, mut last_movement, mut pauses) = (Instant::now(), Instant::now(), PAUSES.build());
        while began.elapsed() < timeout && last_movement.elapsed() < PATIENCE {
            let visits = self.round(&all, began + timeout).await;
            if visits.is_empty() {
                break;
            }
            let mut has_news = false;
            for (at, visit) in visits {
                let is_news =
                    matches!(visit, Visit::Over(_)) || (matches!(visit, Visit::Asked) && all[at].times_asked == 0);
                if is_news || matches!(visit, Visit::Going) {
                    last_movement = Instant::now();
                }
                has_news |= is_news;
                self.record(&mut all, at, visit, reporter);
            }
            match has_news {
                true => pauses = PAUSES.build(),
                false => sleep(pauses.next().unwrap_or_default().min(timeout.saturating_sub(began.elapsed()))).await,
            }
        }
        let unfinished = |at: usize| match (self.first_in_the_way(&all, at), &all[at].obstacle) {
            (Some(other), _) => Status::Waiting(format!("it waits for {}", self.items[other])),
            (None, obstacle) => Status::Blocked(obstacle.clone().unwrap_or_else(|| NO_TIME.into())),
        };
        (0..all.len()).map(|at| all[at].status.clone().unwrap_or_else(|| unfinished(at))).collect()
    }

    fn first_in_the_way(&self, all: &[Progress], at: usize) -> Option<usize> {
        self.graph.after[at].iter().copied().find(|other| all[*other].status != Some(Status::Deleted))
    }

    async fn round(&self, all: &[Progress], deadline: Instant) -> Vec<(usize, Visit)> {
        let mut scopes = BTreeMap::<_, Vec<_>>::new();
        for at in (0..all.len()).filter(|at| all[*at].status.is_none() && self.first_in_the_way(all, *at).is_none()) {
            let scope = &self.items[at].scope;
            scopes.entry((&scope.region, scope.kind.name)).or_default().push(at);
        }
        let visit = async |at: usize| match timeout_at(deadline, self.visit(at, all)).await {
            Ok(visit) => (at, visit.unwrap_or_else(judge_error)),
            Err(_) => (at, Visit::Refused(all[at].obstacle.clone().unwrap_or_else(|| NO_TIME.into()))),
        };
        let in_time =
            |places: Vec<usize>| stream::iter(places.into_iter().take_while(move |_| Instant::now() < deadline));
        let visits = scopes
            .into_values()
            .map(|places| in_time(places).map(&visit).buffer_unordered(AT_ONCE).collect::<Vec<_>>());
        join_all(visits).await.into_iter().flatten().collect()
    }

    fn record(&self, all: &mut [Progress], at: usize, visit: Visit, reporter: &Reporter) {
        let status = match visit {
            Visit::Over(status) => status,
            Visit::Refused(why) => return all[at].obstacle = Some(why),
            Visit::Asked | Visit::Going => {
                all[at].times_asked += u32::from(matches!(visit, Visit::Asked));
                return all[at].obstacle = Some("its deletion has not finished".into());
            }
        };
        all[at].status = Some(status.clone());
        let (state, reason): (fn(String) -> Status, _) = match status {
            Status::Deleted if self.items[at].resource.is_fixture => return,
            Status::Deleted => return reporter.note(format!("Deleted {}", self.items[at])),
            Status::Kept(_) => (Status::Kept, "it stays with"),
            Status::Blocked(_) | Status::Waiting(_) => (Status::Waiting, "it waits for"),
        };
        self.graph.spread([at], |other, kept_by| {
            let is_open = all[other].status.is_none() && all[other].times_asked == 0;
            if is_open {
                all[other].status = Some(state(format!("{reason} {}", self.items[kept_by])));
            }
            is_open
        });
    }

    async fn visit(&self, at: usize, all: &[Progress]) -> Result<Visit, AwsError> {
        let (Item { scope, resource }, times_asked) = (&self.items[at], all[at].times_asked);
        let aws = &scope.clients(self.aws);
        let query = Query { aws, account: self.account, selection: self.selection, only: Some(&resource.id) };
        let Some(mut fresh) = scope.kind.list(&query).await?.pop() else { return Ok(Visit::Over(Status::Deleted)) };
        super::guard_duty::inherit_cluster(&mut fresh, resource);
        if let Some(why) = self.reason_to_keep(at, &fresh, all) {
            return Ok(Visit::Over(Status::Kept(why)));
        }
        if fresh.is_going {
            return Ok(Visit::Going);
        }
        if let Some(trouble) = fresh.trouble.as_ref().filter(|_| times_asked >= TRIES) {
            return Ok(Visit::Over(Status::Blocked(trouble.clone())));
        }
        if let Some(owner) = fresh.linked(Relation::PartOf).next() {
            return Ok(Visit::Refused(format!("{owner} has not let go of it")));
        }
        if matches!(self.plan.verdicts[at], Verdict::Follow(_)) && !resource.is_fixture {
            return Ok(Visit::Over(Status::Kept("its owner left it behind, and it is not due".into())));
        }
        (scope.kind.delete)(aws, &fresh).await?;
        Ok(if scope.kind.is_slow { Visit::Asked } else { Visit::Over(Status::Deleted) })
    }

    /// Why it stays after all, now that it has been read again.
    fn reason_to_keep(&self, at: usize, fresh: &Resource, all: &[Progress]) -> Option<String> {
        let (Item { scope, resource }, history) = (&self.items[at], self.plan.histories[at]);
        if (&fresh.unique, fresh.created) != (&resource.unique, resource.created) {
            return Some("it has been replaced or restarted since it was listed".into());
        }
        let stays = |other: &usize| matches!(all[*other].status, Some(Status::Kept(_)));
        let claim = fresh.links.iter().filter(|link| link.is_claim()).find(|link| {
            let others = self.graph.targets(at, link);
            others.is_empty() || others.iter().any(stays)
        });
        let was_due = matches!(self.plan.verdicts[at], Verdict::Delete(_));
        (claim.map(|link| format!("it stays with {} {}", link.kind, link.id)))
            .or_else(|| self.policy.protection(scope, fresh, history))
            .or_else(|| self.policy.due(scope, fresh, history).err().filter(|_| was_due))
    }
}

/// A refusal is final unless something that is going may be its cause.
fn judge_error(error: AwsError) -> Visit {
    const PASSING: [&str; 10] = [
        "Dependency",
        "InUse",
        "Conflict",
        "State",
        "NotEmpty",
        "InProgress",
        "Contention",
        "Throttl",
        "LimitExceeded",
        "NotAttached",
    ];
    let may_pass = is_absence(&error) || error.code().is_none_or(|code| PASSING.iter().any(|word| code.contains(word)));
    let why = Failure::from(error).to_string();
    if may_pass { Visit::Refused(why) } else { Visit::Over(Status::Blocked(why)) }
}

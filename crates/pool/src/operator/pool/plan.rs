//! What a pool does next. The clock is passed in.

use std::time::Duration;

use careen_api::test_cluster::{ClusterPoolSpec, ClusterPoolStatus, InstancePhase, Setback};
use itertools::Itertools;
use jiff::Timestamp;

use crate::operator::place::{Verdict, since};

const DEFAULT_CONCURRENT: u32 = 3;
const FIRST_PAUSE: Duration = Duration::from_secs(10);
const LONGEST_PAUSE: Duration = Duration::from_mins(10);
/// One cluster that will not go stops counting towards the maximum after this long.
const STUCK: Duration = Duration::from_mins(15);

#[derive(Clone, Debug, Default)]
pub(super) struct Member<'a> {
    pub name: &'a str,
    pub digest: &'a str,
    pub created: Timestamp,
    pub deleted: Option<Timestamp>,
    pub phase: InstancePhase,
    pub message: &'a str,
    /// The UID of its `TestCluster`.
    pub claim: Option<&'a str>,
    pub handed_over: bool,
}

impl Member<'_> {
    /// Broken before anyone used it. One that broke in use is its `TestCluster`'s to dump and delete.
    pub(super) fn is_reject(&self) -> bool {
        self.phase == InstancePhase::Broken && !self.handed_over && self.deleted.is_none()
    }

    fn is_kept(&self) -> bool {
        self.deleted.is_none() && !self.is_reject()
    }
}

pub(super) struct Situation<'a> {
    pub spec: &'a ClusterPoolSpec,
    /// Of the template, or why that cannot be used.
    pub digest: Result<&'a str, &'a str>,
    pub setback: Option<&'a Setback>,
    pub members: &'a [Member<'a>],
    /// The UIDs of the pending `TestCluster`s, oldest first.
    pub waiting: &'a [&'a str],
    pub now: Timestamp,
}

/// Members and `TestCluster`s are given by their places in the [`Situation`].
#[derive(Debug)]
pub(super) struct Plan {
    pub claims: Vec<(usize, usize)>,
    pub deletions: Vec<usize>,
    pub creations: usize,
    pub status: ClusterPoolStatus,
    pub verdict: Verdict,
}

pub(super) fn decide(situation: &Situation) -> Plan {
    let Situation { spec, digest, members, waiting, now, .. } = *situation;
    let those = |holds: &dyn Fn(&Member) -> bool| members.iter().positions(holds).collect_vec();
    // A template that is broken by an edit costs no spare.
    let is_current = |member: &Member| digest.ok().is_none_or(|digest| digest == member.digest);
    let is_spare = |member: &Member| member.is_kept() && member.claim.is_none();
    let mut deletions = those(&|member| member.is_reject() || (is_spare(member) && !is_current(member)));
    let mut spares = those(&|member| is_spare(member) && is_current(member));
    let is = |at: &usize, phase| members[*at].phase == phase;
    spares.sort_by_key(|at| (!is(at, InstancePhase::Ready), members[*at].created));

    let is_served =
        |uid: &str| members.iter().any(|member| member.claim == Some(uid) && (member.is_kept() || member.handed_over));
    let unserved = waiting.iter().positions(|uid| !is_served(uid)).collect_vec();
    let ready = spares.iter().copied().filter(|at| is(at, InstancePhase::Ready));
    let claims = Vec::from_iter(ready.zip(unserved.iter().copied()));
    spares.drain(..claims.len());
    let (size, unserved) = (spec.size as usize, unserved.len() - claims.len());
    deletions.extend(spares.split_off(spares.len().min(size + unserved)));

    let setback = setback(situation);
    let is_stuck = |member: &Member| member.deleted.is_some_and(|at| since(at, now) >= STUCK);
    let counted = members.len() - usize::from(members.iter().any(is_stuck));
    let room = spec.max_size.map_or(usize::MAX, |most| (most as usize).saturating_sub(counted));
    let starting = spares.iter().filter(|at| is(at, InstancePhase::Starting)).count();
    let at_once = spec.max_concurrent.unwrap_or(DEFAULT_CONCURRENT) as usize;
    let is_paused = setback.as_ref().is_some_and(|setback| since(setback.at, now) < pause(setback.count));
    let missing = size + unserved - spares.len();
    let creations =
        if is_paused || digest.is_err() { 0 } else { missing.min(room).min(at_once.saturating_sub(starting)) };

    let ready = spares.iter().filter(|at| is(at, InstancePhase::Ready)).count();
    let is_full = ready >= size && unserved == 0;
    let tally = format!("{ready} of {size} spares are ready");
    let about = |at: &usize| format!("; {}: {}", members[*at].name, members[*at].message);
    let (reason, message) = match (digest, &setback) {
        (Err(why), _) => ("Invalid", why.to_owned()),
        _ if is_full => ("Ready", tally),
        (_, Some(Setback { count, cluster, message, .. })) => {
            let pause = pause(*count).as_secs();
            ("BackingOff", format!("{cluster} was broken ({count} in a row, so the next waits {pause}s): {message}"))
        }
        _ if room == 0 && starting == 0 => {
            let going = those(&|member| member.phase == InstancePhase::Deleting);
            (
                "AtMaximum",
                format!("{tally}, and it has maxSize clusters{}", going.first().map(about).unwrap_or_default()),
            )
        }
        _ => {
            let slowest = spares.iter().find(|at| !is(at, InstancePhase::Ready) && !members[**at].message.is_empty());
            ("Filling", tally + &slowest.map(about).unwrap_or_default())
        }
    };
    let count = |count: usize| u32::try_from(count).unwrap_or(u32::MAX);
    let status = ClusterPoolStatus {
        ready: count(ready),
        creating: count(starting + creations),
        claimed: count(those(&|member| member.is_kept() && member.claim.is_some()).len() + claims.len()),
        waiting: count(unserved),
        setback,
    };
    let is_warning = ["Invalid", "BackingOff"].contains(&reason);
    Plan {
        claims,
        deletions,
        creations,
        status,
        verdict: Verdict { is_ready: reason == "Ready", is_warning, reason, message },
    }
}

/// It ends with a new template, or once a cluster that was made after it has become ready.
fn setback(Situation { digest, setback, members, now, .. }: &Situation) -> Option<Setback> {
    let is_current = |made_from: &str| digest.ok().is_none_or(|digest| digest == made_from);
    let has_recovered = |setback: &Setback| {
        members.iter().any(|member| member.phase == InstancePhase::Ready && member.created >= setback.at)
    };
    let mut setback = setback.filter(|setback| is_current(&setback.digest) && !has_recovered(setback)).cloned();
    let rejects = Vec::from_iter(members.iter().filter(|member| member.is_reject() && is_current(member.digest)));
    // Those up to the recorded one were counted in a round that did not get to delete them.
    let counted = rejects.iter().position(|member| setback.as_ref().is_some_and(|it| it.cluster == member.name));
    for member in &rejects[counted.map_or(0, |at| at + 1)..] {
        setback = Some(Setback {
            count: setback.map_or(1, |earlier| earlier.count.saturating_add(1)),
            cluster: member.name.into(),
            message: member.message.into(),
            digest: member.digest.into(),
            at: *now,
        });
    }
    setback
}

/// The first broken cluster is replaced at once.
fn pause(broken: u32) -> Duration {
    broken
        .checked_sub(2)
        .map_or(Duration::ZERO, |more| FIRST_PAUSE.saturating_mul(1 << more.min(16)).min(LONGEST_PAUSE))
}

#[cfg(test)]
mod tests {
    use InstancePhase::{Broken, Ready, Starting, Unhealthy};

    use super::*;

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    fn member(phase: InstancePhase) -> Member<'static> {
        Member { name: "m", digest: "new", phase, message: "why", ..Member::default() }
    }

    fn pool(size: u32, max_size: Option<u32>) -> ClusterPoolSpec {
        ClusterPoolSpec { size, max_size, max_concurrent: Some(2), ..ClusterPoolSpec::default() }
    }

    fn situation<'a>(spec: &'a ClusterPoolSpec, members: &'a [Member], waiting: &'a [&str]) -> Situation<'a> {
        Situation { spec, digest: Ok("new"), setback: None, members, waiting, now: at(1000) }
    }

    #[test]
    fn only_a_ready_current_spare_is_given_out_and_to_the_longest_wait() {
        let taken = Member { claim: Some("a"), ..member(Ready) };
        let members =
            [taken, member(Starting), Member { digest: "old", ..member(Ready) }, member(Unhealthy), member(Ready)];
        let plan = decide(&situation(&pool(3, None), &members, &["a", "b", "c"]));
        assert_eq!((plan.claims, plan.deletions, plan.creations), (vec![(4, 1)], vec![2], 1));
        assert_eq!((plan.status.claimed, plan.status.waiting, plan.verdict.reason), (2, 1, "Filling"));
    }

    #[test]
    fn a_claim_whose_cluster_failed_its_check_gets_another() {
        let rejected = Member { claim: Some("a"), ..member(Broken) };
        let broke_in_use = Member { claim: Some("b"), handed_over: true, ..member(Broken) };
        let members = [rejected, broke_in_use, member(Ready), member(Ready)];
        let plan = decide(&situation(&pool(2, None), &members, &["b", "a"]));
        assert_eq!((plan.claims, plan.deletions, plan.creations), (vec![(2, 1)], vec![0], 1));
    }

    #[test]
    fn the_maximum_counts_clusters_that_are_going_but_for_one_that_is_stuck() {
        let (spec, going) = (pool(2, Some(2)), |since| Member { deleted: Some(at(since)), ..member(Ready) });
        let plan = decide(&situation(&spec, &[going(999), going(999)], &["a"]));
        assert_eq!((plan.claims.len(), plan.creations, plan.verdict.reason), (0, 0, "AtMaximum"));
        assert_eq!(decide(&situation(&spec, &[going(0), going(0)], &["a"])).creations, 1);
    }

    #[test]
    fn a_smaller_pool_keeps_its_ready_spares_and_an_empty_one_builds_on_demand() {
        assert_eq!(decide(&situation(&pool(1, None), &[member(Starting), member(Ready)], &[])).deletions, [0]);
        assert_eq!(decide(&situation(&pool(0, None), &[], &["a"])).creations, 1);
    }

    #[test]
    fn an_unusable_template_costs_no_spare() {
        let (spec, members) = (pool(3, None), [member(Ready), member(Ready)]);
        let plan = decide(&Situation { digest: Err("no"), ..situation(&spec, &members, &["a"]) });
        assert_eq!(
            (plan.claims.len(), plan.deletions.len(), plan.creations, plan.verdict.reason),
            (1, 0, 0, "Invalid")
        );
    }

    #[test]
    fn failures_in_a_row_pause_ever_longer_until_a_success_or_a_new_template() {
        assert_eq!([1, 2, 3, 99].map(|count| pause(count).as_secs()), [0, 10, 20, 600]);
        let (spec, broken) = (pool(2, None), [Member { name: "l", ..member(Broken) }, member(Broken)]);
        let first = decide(&situation(&spec, &broken, &[]));
        assert_eq!((first.creations, first.verdict.reason), (0, "BackingOff"));
        let setback = first.status.setback.as_ref();
        let again = |members, second, digest| {
            decide(&Situation { setback, now: at(second), digest: Ok(digest), ..situation(&spec, members, &[]) })
        };
        assert_eq!(again(&broken, 1001, "new").status.setback.as_ref(), setback);
        assert_eq!([again(&[], 1009, "new").creations, again(&[], 1010, "new").creations], [0, 2]);
        assert_eq!(again(&[], 1001, "newer").creations, 2);
        let (older, newer) = ([member(Ready)], [Member { created: at(1010), ..member(Ready) }]);
        assert!(again(&older, 1020, "new").status.setback.is_some());
        assert!(again(&newer, 1020, "new").status.setback.is_none());
    }
}

//! What a `TestCluster` that has no result yet does next. The clock is passed in.

use std::time::Duration;

use careen_api::test_cluster::{Phase, TestClusterSpec, TestClusterStatus, TestClusters, TestResult};
use jiff::Timestamp;

use crate::operator::job::JobState;
use crate::operator::place::since;

/// Enough for the kubelet to try an image several times.
const START_PATIENCE: Duration = Duration::from_mins(3);

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum ClusterState {
    Absent,
    Coming(String),
    HandedOver,
    Lost(String),
}

#[derive(Clone)]
pub(super) struct Situation<'a> {
    pub config: &'a TestClusters,
    pub spec: &'a TestClusterSpec,
    pub status: &'a TestClusterStatus,
    pub created: Timestamp,
    pub is_deleted: bool,
    pub cluster: ClusterState,
    pub job: Option<JobState>,
    /// What its status says now.
    pub message: &'a str,
    pub now: Timestamp,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Step {
    /// Ask for a cluster, or go on waiting for the pool.
    Obtain,
    StartLifetime,
    StartJob,
    Stay(Phase, String),
    End(TestResult),
}

pub(super) fn expiry(config: &TestClusters, spec: &TestClusterSpec, started: Timestamp) -> Timestamp {
    let lifetime = spec.lifetime.unwrap_or(config.default_lifetime).min(config.max_lifetime);
    started.checked_add(lifetime.0).unwrap_or(Timestamp::MAX)
}

pub(super) fn decide(situation: Situation) -> Step {
    let Situation { config, spec, status, created, is_deleted, cluster, job, message, now } = situation;
    let exit_code = if let Some(JobState::Exited(code)) = job { Some(code) } else { None };
    let end = |reason, message: String| Step::End(TestResult { reason, message, exit_code, at: now });
    let lost = match &cluster {
        ClusterState::Lost(cause) => Some(cause.as_str()),
        ClusterState::Absent if status.cluster.is_some() => Some("it was deleted"),
        _ => None,
    };
    match (exit_code, lost) {
        (Some(0), _) => return end(Phase::Succeeded, "The job succeeded".into()),
        (_, Some(cause)) => return end(Phase::ClusterFailed, format!("The cluster failed: {cause}")),
        (Some(code), _) => return end(Phase::Failed, format!("The job exited with {code}")),
        _ if is_deleted => return end(Phase::Cancelled, "The TestCluster was deleted".into()),
        _ => {}
    }
    let Some(started) = status.started_at else {
        return match cluster {
            ClusterState::HandedOver => Step::StartLifetime,
            _ if since(created, now) >= config.max_wait.0 => {
                end(Phase::TimedOut, format!("It got no cluster within {}: {message}", config.max_wait))
            }
            ClusterState::Coming(_) if spec.pool.is_some() => {
                Step::Stay(Phase::Pending, "Its cluster is being checked".into())
            }
            ClusterState::Coming(progress) => Step::Stay(Phase::Provisioning, progress),
            _ => Step::Obtain,
        };
    };
    let expires = expiry(config, spec, started);
    let is_cut = spec.lifetime.is_some_and(|lifetime| lifetime > config.max_lifetime);
    let until = format!("until {expires}{}", if is_cut { ", which is the operator's maximum" } else { "" });
    match job {
        _ if now >= expires && spec.job.is_none() => end(Phase::Expired, "Its lifetime is over".into()),
        Some(JobState::Waiting(why) | JobState::CannotStart(why)) if now >= expires => {
            end(Phase::TimedOut, format!("The job did not start within the lifetime: {why}"))
        }
        _ if now >= expires => end(Phase::TimedOut, "The job did not end within the lifetime".into()),
        _ if spec.job.is_none() => Step::Stay(Phase::Ready, format!("The cluster is yours {until}")),
        None if status.pod.is_none() => Step::StartJob,
        None => end(Phase::Failed, "The job was stopped: its pod was deleted".into()),
        Some(JobState::Stopped(why)) => end(Phase::Failed, format!("The job was stopped: {why}")),
        Some(JobState::CannotStart(why)) if since(started, now) >= START_PATIENCE => {
            end(Phase::Failed, format!("The job could not start: {why}"))
        }
        Some(JobState::Waiting(why) | JobState::CannotStart(why)) => {
            Step::Stay(Phase::Running, format!("The job has not started: {why}"))
        }
        Some(JobState::Running | JobState::Exited(_)) => Step::Stay(Phase::Running, format!("The job may run {until}")),
    }
}

#[cfg(test)]
mod tests {
    use careen_api::test_cluster::Job;

    use super::*;

    const HOUR: i64 = 3600;

    fn reason(spec: &TestClusterSpec, cluster: ClusterState, job: Option<JobState>, second: i64) -> Phase {
        let has_started = !matches!(cluster, ClusterState::Coming(_));
        let status = TestClusterStatus {
            cluster: Some("c".into()),
            pod: spec.job.as_ref().map(|_| "p".into()),
            started_at: has_started.then_some(Timestamp::UNIX_EPOCH),
            ..TestClusterStatus::default()
        };
        let (config, created, now) =
            (&TestClusters::default(), Timestamp::UNIX_EPOCH, Timestamp::from_second(second).unwrap());
        match decide(Situation {
            config,
            spec,
            status: &status,
            created,
            is_deleted: false,
            cluster,
            job,
            message: "",
            now,
        }) {
            Step::End(result) => result.reason,
            Step::Stay(phase, _) => phase,
            other => panic!("{other:?}"),
        }
    }

    #[test]
    fn a_broken_cluster_is_told_from_a_failed_job_and_a_late_look_loses_no_result() {
        use ClusterState::{Absent, Coming, HandedOver, Lost};
        use JobState::{CannotStart, Exited, Running};
        let spec = TestClusterSpec { job: Some(Job::default()), ..TestClusterSpec::default() };
        let why = String::new;
        for (cluster, job, second, expected) in [
            (HandedOver, Some(Exited(0)), 9 * HOUR, Phase::Succeeded),
            (HandedOver, Some(Exited(1)), 9 * HOUR, Phase::Failed),
            (Lost(why()), Some(Exited(0)), 1, Phase::Succeeded),
            (Lost(why()), Some(Exited(1)), 1, Phase::ClusterFailed),
            (Absent, Some(Running), 1, Phase::ClusterFailed),
            (HandedOver, Some(Running), HOUR - 1, Phase::Running),
            (HandedOver, Some(Running), HOUR, Phase::TimedOut),
            (HandedOver, None, 1, Phase::Failed),
            (HandedOver, Some(CannotStart(why())), 1, Phase::Running),
            (HandedOver, Some(CannotStart(why())), 180, Phase::Failed),
            (Coming(why()), None, HOUR - 1, Phase::Provisioning),
            (Coming(why()), None, HOUR, Phase::TimedOut),
        ] {
            assert_eq!(reason(&spec, cluster.clone(), job.clone(), second), expected, "{cluster:?} {job:?} {second}");
        }
    }

    #[test]
    fn no_lifetime_is_longer_than_the_maximum() {
        let spec = TestClusterSpec { lifetime: "99999h".parse().ok(), ..TestClusterSpec::default() };
        let at = |second| reason(&spec, ClusterState::HandedOver, None, second);
        assert_eq!([at(8 * HOUR - 1), at(8 * HOUR)], [Phase::Ready, Phase::Expired]);
    }
}

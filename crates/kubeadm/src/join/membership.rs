//! This node's place in a stacked etcd cluster.
//!
//! A member starts as a learner, which has no vote, so one that never comes up cannot cost the cluster its quorum.

use std::cell::Cell;
use std::time::Duration;

use backon::{ConstantBuilder, Retryable};
use careen_core::{Check, Failure, Reporter, Result, Wait};
use careen_kube::RetryingClient;
use futures::future::join_all;
use tokio::time::Instant;

use crate::crashes::CrashWatch;
use crate::etcd::{Etcd, Member, describe, discard_member, likely_members, removal_command};
use crate::layout::Component;
use crate::plan::Disk;
use crate::plan::manifests::{self, Peer, peer_url};
use crate::settings::ControlPlane;

/// A member that is only restarting answers again within this time.
const SILENCE_LIMIT: Duration = Duration::from_secs(8);
/// A join that has failed should not take minutes to say so.
const WITHDRAWAL_LIMIT: Duration = Duration::from_secs(30);

pub(super) struct Membership {
    etcd: Etcd,
    peer_url: String,
    /// The first word of the commands that are printed for the user to run.
    program: String,
    /// This run asked for the member or found it still learning, so a failure takes it out again.
    provisional: Cell<bool>,
}

impl Membership {
    /// Waits until some member names the others, which it can only with a quorum.
    pub(super) async fn find(
        plane: ControlPlane<'_>,
        client: &RetryingClient,
        disk: &Disk,
        program: &str,
    ) -> Result<Self> {
        let certificates = plane.pki("etcd");
        let ask = async || Etcd::at(&likely_members(client).await?, &certificates, disk)?.members().await;
        let mut members = Wait::new("etcd to answer", plane.node.timeouts.etcd_api_call.0).retry(ask).await?;
        let peer_url = peer_url(plane);
        // Learners, and this node's own member from an earlier run, are the least likely to answer.
        members.sort_by_key(|member| (member.is_learner, member.peer_urls.contains(&peer_url)));
        let urls: Vec<_> = members.into_iter().flat_map(|member| member.client_urls).collect();
        let etcd = Etcd::at(&urls, &certificates, disk)?;
        Ok(Self { etcd, peer_url, program: program.to_owned(), provisional: Cell::new(false) })
    }

    /// Refuses a join that etcd would refuse: before 3.7, it takes no new member while one that votes is away.
    pub(super) async fn check(&self, plane: ControlPlane<'_>, disk: &Disk) -> Result<()> {
        let deadline = Instant::now() + SILENCE_LIMIT;
        // Only a silent member is worth another look.
        let look = || async {
            match self.silent_voter(plane, disk).await {
                Ok(Some(silence)) => Err(silence),
                outcome => Ok(outcome.map(drop)),
            }
        };
        let pauses = ConstantBuilder::new().with_delay(SILENCE_LIMIT / 16).without_max_times();
        look.retry(pauses).when(|_| Instant::now() < deadline).await?
    }

    async fn silent_voter(&self, plane: ControlPlane<'_>, disk: &Disk) -> Result<Option<Failure>> {
        let members = self.etcd.wait_for_members(plane.node.timeouts.etcd_api_call.0).await?;
        self.require_matching_data(&members, plane, disk)?;
        // The list has come through a quorum.
        if self.own(&members).is_some() || plane.cluster.release().joins_etcd_with_quorum {
            return Ok(None);
        }
        Ok(self.first_silent(members.iter().filter(|member| !member.is_learner)).await)
    }

    fn require_matching_data(&self, members: &[Member], plane: ControlPlane<'_>, disk: &Disk) -> Result<()> {
        let has_data =
            plane.cluster.etcd.local.as_ref().is_some_and(|local| disk.exists(&local.data_dir.join("member")));
        match self.own(members) {
            None if has_data => Err(Failure::new("this host has etcd data, but is no member of the cluster's etcd")
                .hint("the data is never overwritten: move etcd's data folder away, and join again")),
            Some(member) if !has_data && !member.name.is_empty() => {
                Err(self.blocked_by(member, "it had this host's address, and its data is gone".into()))
            }
            _ => Ok(()),
        }
    }

    async fn first_silent(&self, members: impl Iterator<Item = &Member>) -> Option<Failure> {
        let ask =
            async |member| self.etcd.version_of(member).await.err().map(|why| self.blocked_by(member, why.to_string()));
        join_all(members.map(ask)).await.into_iter().flatten().next()
    }

    fn blocked_by(&self, member: &Member, cause: String) -> Failure {
        let command = removal_command(&self.program, &member.label());
        Failure::new(format!(
            "the etcd member {} is dead, and blocks this join",
            describe(std::slice::from_ref(member))
        ))
        .because(cause)
        .hint(format!("bring it back, or run this on a control plane that works: {command}"))
    }

    /// The manifest that a join would write now.
    pub(super) async fn dry_run(&self, plane: ControlPlane<'_>, disk: &Disk, step: &Reporter) -> Result<()> {
        step.detail(format!("[dryrun] Would add an etcd member at {}", self.peer_url));
        let members = self.etcd.wait_for_members(plane.node.timeouts.etcd_api_call.0).await?;
        disk.apply(manifests::for_joining_etcd(plane, &peers(&members), disk)?, step)
    }

    pub(super) async fn join(
        &self,
        plane: ControlPlane<'_>,
        disk: &Disk,
        watch: CrashWatch,
        step: &Reporter,
    ) -> Result<()> {
        let limit = plane.node.timeouts.etcd_api_call;
        let before = self.etcd.wait_for_members(limit.0).await?;
        self.require_matching_data(&before, plane, disk)?;
        let has_started = self.own(&before).is_some_and(|member| !member.name.is_empty());
        self.provisional.set(self.own(&before).is_none_or(|member| member.is_learner));

        let members = step.step("learner", "Add a learner to etcd", |_| self.add(limit.0)).await?;
        step.detail("[etcd] Announced new etcd member joining to the existing etcd cluster");
        // etcd reads the list of members only when it first starts, and a new list would restart it for nothing.
        if !(has_started && disk.exists(&Component::Etcd.manifest())) {
            disk.apply(manifests::for_joining_etcd(plane, &peers(&members), disk)?, step)?;
        }
        step.detail(format!("[etcd] Waiting for the new etcd member to join the cluster. This can take up to {limit}"));
        let watch = watch.limited_to(&[Component::Etcd]);
        step.step("promotion", "Wait for the learner to catch up", |_| watch.guard(self.promote(limit.0))).await
    }

    /// etcd takes one learner at a time, and none until its voters have been in touch for five seconds. Both
    /// refusals pass, and an error may hide a success, so each try starts from the list of members.
    async fn add(&self, limit: Duration) -> Result<Vec<Member>> {
        let attempt = async || {
            let members = self.etcd.members().await?;
            if self.own(&members).is_some() {
                return Ok(members);
            }
            let added = self.etcd.add_learner(&self.peer_url).await;
            added.map_err(|failure| failure.because(format!("the members are {}", describe(&members))))?;
            self.etcd.members().await
        };
        let wait = Wait::new("etcd to take a new member", limit);
        let failure = match wait.retry(attempt).await {
            Ok(members) => return Ok(members),
            Err(failure) => failure,
        };
        // Only this long a wait tells a dead learner from that of a node which is joining too.
        let members = self.etcd.members().await.unwrap_or_default();
        Err(self.first_silent(members.iter().filter(|member| !member.is(&self.peer_url))).await.unwrap_or(failure))
    }

    async fn promote(&self, limit: Duration) -> Result<()> {
        let attempt = async || {
            let members = match self.etcd.members().await {
                Ok(members) => members,
                Err(failure) => return Ok(Check::Pending(failure.to_string())),
            };
            match self.own(&members) {
                None => Err(Failure::new("someone removed this node's etcd member")),
                Some(member) if !member.is_learner => Ok(Check::Ready(())),
                Some(member) if member.name.is_empty() => Ok(Check::Pending("it has not reached the others".into())),
                Some(member) => Ok(Check::retrying(self.etcd.promote(member).await)),
            }
        };
        Wait::new("the new etcd member to catch up", limit).poll(attempt).await
    }

    /// Takes out a provisional member. Its data goes too: it is a copy, and etcd never lets a removed member back in.
    pub(super) async fn withdraw(&self, plane: ControlPlane<'_>, reporter: &Reporter) -> Result<()> {
        let Some(local) = plane.cluster.etcd.local.as_ref().filter(|_| self.provisional.get()) else { return Ok(()) };
        self.etcd.remove(&self.peer_url, WITHDRAWAL_LIMIT).await?;
        discard_member(&plane.node.runtime_endpoint, &local.data_dir).await?;
        reporter.detail("[etcd] Took this node's etcd member out again");
        Ok(())
    }

    fn own<'a>(&self, members: &'a [Member]) -> Option<&'a Member> {
        members.iter().find(|member| member.peer_urls.contains(&self.peer_url))
    }
}

fn peers(members: &[Member]) -> Vec<Peer> {
    let urls = members.iter().flat_map(|member| member.peer_urls.iter().map(move |url| (member, url)));
    urls.map(|(member, url)| Peer { name: member.label(), url: url.clone() }).collect()
}

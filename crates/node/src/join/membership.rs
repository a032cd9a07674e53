//! This node's place in a stacked etcd cluster.
//!
//! A member starts as a learner, which has no vote, so one that never comes up cannot cost the cluster its quorum.

use std::cell::Cell;
use std::time::Duration;

use careen_runtime::files::if_found;
use careen_runtime::{Check, Failure, Reporter, Result, Wait};
use serde_json::Value;

use crate::client::ApiClient;
use crate::crashes::CrashWatch;
use crate::cri::Runtime;
use crate::etcd::{Etcd, Member};
use crate::layout::{Component, ETCD_CLIENT_PORT};
use crate::plan::Disk;
use crate::plan::manifests::{self, CLIENT_URLS_ANNOTATION, Peer, peer_url};
use crate::settings::{ControlPlane, join_endpoint};

const ETCD_PODS: &str = "/api/v1/namespaces/kube-system/pods?labelSelector=component%3Detcd,tier%3Dcontrol-plane";
const API_SERVERS: &str = "/apis/discovery.k8s.io/v1/namespaces/default/endpointslices/kubernetes";

/// A join that has failed should not take minutes to say so.
const WITHDRAWAL_LIMIT: Duration = Duration::from_secs(30);

pub(super) struct Membership {
    etcd: Etcd,
    peer_url: String,
    /// This run asked for the member or found it still learning, so a failure takes it out again.
    provisional: Cell<bool>,
}

impl Membership {
    /// Waits until some member names the others, which it can only with a quorum.
    pub(super) async fn find(plane: ControlPlane<'_>, client: &ApiClient, disk: &Disk) -> Result<Self> {
        let ask = async || Etcd::at(&likely_members(client).await?, plane, disk)?.members().await;
        let wait = Wait::new("etcd to answer", plane.node.timeouts.etcd_api_call.0);
        let mut members = wait.poll(async || Ok(Check::retrying(ask().await))).await?;
        let peer_url = peer_url(plane);
        // Learners, and this node's own member from an earlier run, are the least likely to answer.
        members.sort_by_key(|member| (member.is_learner, member.peer_urls.contains(&peer_url)));
        let urls: Vec<_> = members.into_iter().flat_map(|member| member.client_urls).collect();
        Ok(Self { etcd: Etcd::at(&urls, plane, disk)?, peer_url, provisional: Cell::new(false) })
    }

    async fn members(&self, limit: Duration) -> Result<Vec<Member>> {
        Wait::new("etcd to answer", limit).poll(async || Ok(Check::retrying(self.etcd.members().await))).await
    }

    pub(super) async fn join(
        &self,
        plane: ControlPlane<'_>,
        disk: &Disk,
        watch: CrashWatch,
        step: &Reporter,
    ) -> Result<()> {
        let limit = plane.node.timeouts.etcd_api_call;
        let before = self.members(limit.0).await?;
        let has_data =
            plane.cluster.etcd.local.as_ref().is_some_and(|local| disk.exists(&local.data_dir.join("member")));
        if self.own(&before).is_none() && has_data {
            return Err(Failure::new("this host has etcd data, but is no member of the cluster's etcd")
                .hint("the data is never overwritten: move etcd's data folder away, and join again"));
        }
        let has_started = self.own(&before).is_some_and(|member| !member.name.is_empty());
        self.provisional.set(self.own(&before).is_none_or(|member| member.is_learner));

        let members = step.step("learner", "Add a learner to etcd", |_| self.add(limit.0)).await?;
        step.detail("[etcd] Announced new etcd member joining to the existing etcd cluster");
        // etcd reads the list of members only when it first starts, and a new list would restart it for nothing.
        if !(has_started && disk.exists(&Component::Etcd.manifest())) {
            let peers = members
                .iter()
                .flat_map(|member| member.peer_urls.iter().map(|url| Peer { name: member.label(), url: url.clone() }));
            disk.apply(manifests::for_joining_etcd(plane, &peers.collect::<Vec<_>>(), disk)?, step)?;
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
        Wait::new("etcd to take a new member", limit).poll(async || Ok(Check::retrying(attempt().await))).await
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
        let remove = async || match self.own(&self.etcd.members().await?) {
            Some(member) => self.etcd.remove(member).await,
            None => Ok(()),
        };
        let wait = Wait::new("etcd to remove the member", WITHDRAWAL_LIMIT);
        wait.poll(async || Ok(Check::retrying(remove().await))).await?;
        if_found(fs_err::remove_file(Component::Etcd.manifest()))?;

        let runtime = Runtime::at(&plane.node.runtime_endpoint)?;
        let stopped = async || {
            let containers = runtime.system_containers().await?;
            let runs = containers.iter().any(|container| container.is_static("etcd") && container.is_running());
            Ok(if runs { Check::Pending("its container still runs".into()) } else { Check::Ready(()) })
        };
        Wait::new("etcd to stop", WITHDRAWAL_LIMIT).poll(stopped).await?;
        if_found(fs_err::remove_dir_all(local.data_dir.join("member")))?;
        reporter.detail("[etcd] Took this node's etcd member out again");
        Ok(())
    }

    fn own<'a>(&self, members: &'a [Member]) -> Option<&'a Member> {
        members.iter().find(|member| member.peer_urls.contains(&self.peer_url))
    }
}

/// Client URLs from etcd's mirror pods. In a new cluster those can take many seconds to appear, so the addresses of
/// the API servers, beside which etcd runs, follow. A wrong guess is harmless: only a member has the right certificate.
async fn likely_members(client: &ApiClient) -> Result<Vec<String>> {
    let (pods, servers) = tokio::try_join!(client.get(ETCD_PODS), client.find(API_SERVERS))?;
    let items = |list: &Value| list.as_array().cloned().unwrap_or_default();
    let mut urls = Vec::new();
    for pod in items(&pods["items"]) {
        let annotation = pod["metadata"]["annotations"][CLIENT_URLS_ANNOTATION].as_str();
        urls.extend(annotation.into_iter().flat_map(|list| list.split(',')).map(str::to_owned));
    }
    for server in items(&servers.unwrap_or_default()["endpoints"]) {
        let url =
            server["addresses"][0].as_str().map(|host| format!("https://{}", join_endpoint(host, ETCD_CLIENT_PORT)));
        urls.extend(url.filter(|url| !urls.contains(url)));
    }
    if urls.is_empty() {
        return Err(Failure::new(format!("no pod in kube-system has the annotation {CLIENT_URLS_ANNOTATION}")));
    }
    Ok(urls)
}

fn describe(members: &[Member]) -> String {
    let one = |member: &Member| {
        let role = if member.is_learner { ", a learner" } else { "" };
        format!("{} ({}{role})", member.label(), member.peer_urls.join(","))
    };
    members.iter().map(one).collect::<Vec<_>>().join(", ")
}

//! Waiting for instances to be nodes.

use std::time::Duration;

use careen_api::cluster::{NodeSpec, Role};
use careen_api::kubeadm::Taint;
use careen_cluster::nodes;
use careen_cluster::usable::{self, is_control_plane, not_ready_because};
use careen_core::{Check, Context, Reporter, Result, Wait};
use k8s_openapi::api::core::v1::Node;
use kube::{Api, Client, ResourceExt};
use tokio::time::{sleep, timeout};

use super::design::Group;
use super::observe::{self, Instance};
use super::remote;
use super::session::{POLL_PAUSE, Session};
use careen_aws_controllers::UNINITIALIZED;
use careen_aws_sdk::calls::{Text, call};
use careen_aws_sdk::error::launch_failure;

pub(super) const API_PATIENCE: Duration = Duration::from_secs(10);
/// An instance boots, downloads and joins, and a load balancer finds it healthy. Each may take the user's timeout.
pub(super) const STAGES: u32 = 3;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Stage {
    /// The API server answers.
    Serving,
    Ready,
}

pub(super) struct Fleet<'a> {
    pub session: &'a Session,
    /// One that does not retry by itself.
    pub client: &'a Client,
    pub timeout: Duration,
    pub reporter: &'a Reporter,
}

impl Fleet<'_> {
    pub(super) async fn nodes(&self) -> Result<Vec<Node>> {
        let listed = timeout(API_PATIENCE, Api::<Node>::all(self.client.clone()).list(&Default::default())).await;
        Ok(listed.context("no answer").and_then(|it| Ok(it?)).context("the API server is not available")?.items)
    }

    fn unfit_because(&self, instance: &Instance, group: &Group, nodes: &[Node]) -> Option<String> {
        let design = &self.session.design;
        let Some(node) = nodes.iter().find(|node| node.name_any() == instance.id) else {
            return Some("it has not joined".into());
        };
        let has_controller = design.aws.addons.cloud_controller;
        let mut taints = node.spec.iter().flat_map(|spec| spec.taints.iter().flatten());
        let mut conditions = node.status.iter().flat_map(|status| status.conditions.iter().flatten());
        if group.slot.is_some() && !is_control_plane(node) {
            return Some("its control plane is not up".into());
        }
        if has_controller && taints.any(|taint| taint.key == UNINITIALIZED) {
            return Some("the cloud controller has not set it up".into());
        }
        let is_routed = conditions.any(|it| it.type_ == "NetworkUnavailable" && it.status == "False");
        let unrouted = (has_controller && !is_routed).then(|| "the cloud controller has not routed its pods".into());
        // Without a pod network, no node is ready until its user brings one.
        not_ready_because(node).or(unrouted).filter(|_| design.routes_pods())
    }

    /// Waits until each of `groups` has its count, not counting the instance `gone`.
    pub(super) async fn await_groups(&self, groups: &[Group], stage: Stage, gone: &str) -> Result<()> {
        let suspect = std::cell::RefCell::new(None);
        let look = async || {
            let Session { aws, design, .. } = self.session;
            let (instances, nodes) = futures::join!(observe::instances(aws, &design.id), self.nodes());
            let instances = instances?;
            for group in groups {
                let members = Vec::from_iter(instances.iter().filter(|it| it.group == group.name && it.id != gone));
                let least = group
                    .least
                    .max(self.session.found.groups.get(&group.name).map_or(0, |it| it.desired).min(group.most));
                let wanted = usize::try_from(if gone.is_empty() { group.least } else { least })?;
                if members.len() < wanted {
                    return Ok(Some(format!("{}: {}", group.name, self.why_not_launched(group).await?)));
                }
                let obstacle = |it: &Instance| match &nodes {
                    Ok(nodes) => self.unfit_because(it, group, nodes).filter(|_| stage == Stage::Ready),
                    Err(failure) => Some(failure.to_string()),
                };
                let unfit = Vec::from_iter(members.iter().filter_map(|it| Some((&it.id, obstacle(it)?))));
                if let Some((id, why)) = unfit.first().filter(|_| members.len() - unfit.len() < wanted) {
                    suspect.replace(Some((*id).clone()));
                    return Ok(Some(format!("{id}, of {}: {why}", group.name)));
                }
            }
            Result::<_>::Ok(None)
        };
        let check = async || match look().await? {
            None => Ok(Check::Ready(())),
            Some(obstacle) => {
                sleep(POLL_PAUSE).await;
                Ok(Check::Pending(obstacle))
            }
        };
        let what = if stage == Stage::Serving { "the API server" } else { "the instances to be ready nodes" };
        let Err(failure) = Wait::new(what, self.timeout * STAGES).poll(check).await else { return Ok(()) };
        let console = match suspect.take() {
            Some(id) => remote::console(&self.session.aws, &id).await.unwrap_or_default(),
            None => String::new(),
        };
        let last = console.lines().rfind(|line| line.contains("careen "));
        Err(last
            .into_iter()
            .fold(failure, |failure, line| failure.because(format!("its console says: {}", line.trim()))))
    }

    /// A launch that has failed since this command began, for a reason that waiting will not mend, ends the wait.
    async fn why_not_launched(&self, group: &Group) -> Result<String> {
        let Session { aws, design, began, .. } = self.session;
        let request =
            aws.autoscaling().describe_scaling_activities().auto_scaling_group_name(design.id.name_of(&group.name));
        let listed = call!(request.max_records(1))?;
        let failed =
            listed.activities().first().filter(|it| it.status_code().is_some_and(|code| code.as_str() == "Failed"));
        let Some(activity) = failed else { return Ok("its instances are being launched".into()) };
        let failure = launch_failure(activity.status_message().text());
        if failure.code.is_none() || activity.start_time().is_none_or(|time| time.secs() < began.as_second()) {
            return Ok(failure.to_string());
        }
        Err(failure.within(format!("ec2:RunInstances failed for the scaling group {}", group.name)))
    }

    /// Until the cloud controller's grace period is over, such a Node and its pods would pass for ready.
    pub(super) async fn forget_terminated(&self) -> Result<()> {
        let Session { aws, design, .. } = self.session;
        let (nodes, terminated) = futures::try_join!(self.nodes(), observe::terminated(aws, &design.id))?;
        for node in nodes.iter().filter(|node| terminated.iter().any(|it| it.id == node.name_any())) {
            nodes::delete(self.client, &node.name_any()).await?;
        }
        Ok(())
    }

    pub(super) async fn await_dns(&self) -> Result<()> {
        let (design, client) = (&self.session.design, self.client);
        let least = usize::try_from(design.groups.iter().map(|group| group.least).sum::<i32>())?;
        let is_routed = design.routes_pods() && design.aws.addons.cloud_controller;
        usable::wait_through_api(client, &design.spec, is_routed.then_some(least), self.timeout).await
    }

    /// For the control planes that run already. A new one has it from its template.
    pub(super) async fn set_control_plane_taint(&self, is_wanted: bool) -> Result<()> {
        let taint = Taint::control_plane();
        for node in self.nodes().await?.iter().filter(|node| is_control_plane(node)) {
            let with = |is_tainted: bool| NodeSpec {
                name: node.name_any(),
                role: Role::ControlPlane,
                labels: [].into(),
                taints: Vec::from_iter(is_tainted.then(|| taint.clone())),
                kubelet_extra_args: Vec::new(),
                size: Default::default(),
            };
            let mut taints = node.spec.iter().flat_map(|spec| spec.taints.iter().flatten());
            if taints.any(|own| own.key == taint.key) != is_wanted {
                nodes::configure(self.client, Some(&with(!is_wanted)), &with(is_wanted), &[], self.timeout).await?;
            }
        }
        Ok(())
    }
}

//! Takes a live cluster to another version or configuration, one node at a time.

use std::time::Duration;

use careen_api::cluster::{FullSpec, NodeSpec, Role};
use careen_core::{Check, Context, Reporter, Result, Wait};
use futures::future::join_all;
use k8s_openapi::api::core::v1::Node;
use kube::{Api, Client};

use crate::bootstrap::Bootstrap;
use crate::usable::not_ready_because;
use crate::{Machines, drain};

pub(crate) struct Roller<'a, P> {
    pub provider: &'a P,
    pub spec: &'a FullSpec,
    pub bootstrap: &'a Bootstrap<'a, P>,
    /// One that does not retry by itself.
    pub client: Client,
    pub timeout: Duration,
}

impl<P: Machines> Roller<'_, P> {
    /// kube-proxy moves on all nodes at once, after the last control plane.
    pub(crate) async fn load_images(&self, nodes: &[NodeSpec], reporter: &Reporter) -> Result<()> {
        for node in nodes {
            let title = format!("Loading the new images into {}", node.name);
            reporter.step(&format!("release-{}", node.name), title, |_| self.provider.load_release(node)).await?;
        }
        Ok(())
    }

    /// The trial keeps a bad change from the next node. A lone node that `is_rolled` too has just the one after that.
    pub(crate) async fn upgrade_control_plane(
        &self,
        node: &NodeSpec,
        is_rolled: bool,
        reporter: &Reporter,
    ) -> Result<()> {
        let (name, title) = (format!("upgrade-{}", node.name), format!("Upgrading the control plane on {}", node.name));
        let upgrade = async |step| match is_rolled && self.spec.nodes.len() == 1 {
            true => self.bootstrap.upgrade_lead_without_trial(&step).await,
            false => self.bootstrap.upgrade(node, true, &step).await,
        };
        reporter.step(&name, title, upgrade).await
    }

    /// No member of etcd leaves its minor until all are at a late patch of it, so that takes a second round.
    pub(crate) async fn finish_etcd(&self, reporter: &Reporter) -> Result<()> {
        let planes = Vec::from_iter(self.spec.nodes.iter().filter(|node| node.role == Role::ControlPlane));
        if planes.len() == 1
            || !join_all(planes.iter().map(|it| self.bootstrap.etcd_is_behind(it))).await.contains(&true)
        {
            return Ok(());
        }
        for node in planes {
            let (name, title) =
                (format!("etcd-{}", node.name), format!("Moving etcd on to its next minor on {}", node.name));
            reporter.step(&name, title, async |step| self.bootstrap.upgrade(node, true, &step).await).await?;
        }
        Ok(())
    }

    /// `before_change` runs once the node is drained.
    pub(crate) async fn roll(
        &self,
        node: &NodeSpec,
        is_new_version: bool,
        before_change: impl AsyncFnOnce() -> Result<()>,
        reporter: &Reporter,
    ) -> Result<()> {
        let (name, step) =
            (&node.name, reporter.start(&format!("roll-{}", node.name), format!("Rolling {}", node.name)));
        // A lone node's pods have nowhere to go.
        if self.spec.nodes.len() > 1 {
            drain::drain(&self.client, name, self.timeout).await?;
        }
        before_change().await?;
        // A new kubelet may not start with the old one's flags and configuration. A control plane has its new ones.
        if is_new_version && node.role == Role::Worker {
            self.bootstrap.configure_kubelet(node, &step).await?;
        }
        if is_new_version {
            self.provider.switch_release(&step).await?;
            self.provider.halt(name).await?;
            self.provider.boot(node, &step).await?;
            self.wait_for_kubelet(name).await?;
        }
        Wait::new(format!("{name} to take pods again"), self.timeout)
            .retry(|| drain::uncordon(&self.client, name))
            .await?;
        // On a control plane this also waits until its etcd member is back, before the next one stops.
        self.bootstrap.upgrade(node, false, &step).await?;
        step.finish();
        Ok(())
    }

    async fn wait_for_kubelet(&self, name: &str) -> Result<()> {
        let wanted = self.spec.kubernetes_version.to_string();
        let check = |found: Option<&Node>| {
            let node = found.with_context(|| format!("the Node {name} is gone"))?;
            let info = node.status.as_ref().and_then(|status| status.node_info.as_ref());
            let has_network = self.spec.pod_network == careen_api::cluster::PodNetwork::Builtin;
            Ok(match not_ready_because(node).filter(|_| has_network) {
                _ if info.is_none_or(|info| info.kubelet_version != wanted) => {
                    Check::Pending("it has not reported yet".into())
                }
                obstacle => obstacle.map_or(Check::Ready(()), Check::Pending),
            })
        };
        Wait::new(format!("the new kubelet of {name}"), self.timeout)
            .watch_one(Api::all(self.client.clone()), name, check)
            .await
    }
}

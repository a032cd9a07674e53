//! Taking nodes out of a cluster for good.

use std::time::Duration;

use careen_core::{Reporter, Result};
use futures::future::try_join_all;
use k8s_openapi::api::core::v1::Node;
use kube::{Api, Client};

use crate::volumes::{self, NodeVolume};
use crate::{Machines, drain, nodes};

pub(crate) struct Removal<'a, P> {
    pub provider: &'a P,
    /// One that does not retry by itself.
    pub client: Client,
    pub nodes: &'a [String],
    pub deletes_volumes: bool,
    pub reporter: &'a Reporter,
}

impl<P: Machines> Removal<'_, P> {
    /// Moves their pods elsewhere, and gives the volumes that go with them. If it fails, they take pods again.
    pub(crate) async fn drain(&self, timeout: Duration) -> Result<Vec<NodeVolume>> {
        let (client, mut running) = (&self.client, Vec::new());
        let machines = self.provider.list()?;
        for name in self.nodes {
            let runs = machines.iter().any(|it| it.name == *name && it.state.is_running());
            if runs && Api::<Node>::all(client.clone()).get_opt(name).await?.is_some() {
                running.push(name);
            }
            drain::bare_pods_warning(client, name).await?.into_iter().for_each(|warning| self.reporter.warn(warning));
        }
        let drain_one = async |name: &&String| {
            let work = |_| drain::drain(client, name, timeout);
            self.reporter.step(&format!("drain-{name}"), format!("Draining {name}"), work).await
        };
        let drain_all = async {
            // First, so that no pod moves from one of them to another, and no new volume lands there.
            try_join_all(running.iter().map(|name| drain::cordon(client, name))).await?;
            let held = volumes::check(client, self.nodes, self.deletes_volumes).await?;
            try_join_all(running.iter().map(drain_one)).await.map(|_| held)
        };
        let outcome = drain_all.await;
        if outcome.is_err() {
            drop(drain::uncordon_all(client).await);
        }
        outcome
    }

    /// The machine goes last: while it exists, an interrupted removal is planned again.
    pub(crate) async fn remove(&self, name: &str, held: &[NodeVolume]) -> Result<()> {
        let step = self.reporter.start(&format!("remove-{name}"), format!("Removing {name}"));
        self.provider.halt(name).await?;
        volumes::delete(&self.client, held.iter().filter(|volume| volume.node == name)).await?;
        nodes::delete(&self.client, name).await?;
        self.provider.destroy(name).await?;
        step.finish();
        Ok(())
    }
}

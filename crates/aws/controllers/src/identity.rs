//! `careen aws node-identity`: tells the cloud controller which instance a node is, whatever it is called.

use std::time::Duration;

use careen_core::{Context, Failure, Reporter, Result, Wait};
use k8s_openapi::api::core::v1::Node;
use kube::api::{Patch, PatchParams};
use kube::{Api, Client};
use serde_json::json;
use tokio::signal::unix::{SignalKind, signal};

use super::machine::{instance_of, provider_id};
use careen_aws_sdk::OwnInstance;

const API_PATIENCE: Duration = Duration::from_secs(300);

/// Sets the node's provider ID, and then idles until `SIGTERM`, since a DaemonSet would only start it again.
pub async fn node_identity(client: Client, node: &str, reporter: &Reporter) -> Result<()> {
    let mut terminate = signal(SignalKind::terminate())?;
    let own = OwnInstance::ask().await?;
    let (nodes, wanted) = (Api::<Node>::all(client), provider_id(&own.zone, &own.id));
    let current = Wait::new(format!("the node {node}"), API_PATIENCE).retry(|| nodes.get(node)).await?;
    match current.spec.and_then(|spec| spec.provider_id).filter(|id| !id.is_empty()) {
        Some(id) if instance_of(&id) == Some(&own.id) => {}
        Some(id) => {
            let failure = Failure::new(format!("{node} has the provider ID {id}, and runs on {}", own.id));
            return Err(failure.hint("a provider ID cannot be changed: delete the Node, and restart its kubelet"));
        }
        None => {
            let patch = Patch::Merge(json!({"spec": {"providerID": wanted}}));
            nodes.patch(node, &PatchParams::default(), &patch).await.context("could not set the provider ID")?;
        }
    }
    reporter.note(format!("{node} is {wanted}"));
    terminate.recv().await;
    Ok(())
}

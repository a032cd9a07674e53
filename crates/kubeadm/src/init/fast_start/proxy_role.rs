//! Gives kube-proxy part of its role for the second that the API server sleeps before it makes the whole.
//!
//! A kube-proxy that was refused would back off. What a killed `init` leaves of this, the next removes.

use std::time::Duration;

use careen_core::{Check, Result, Wait};
use careen_kube::{RetryingClient, manifest};
use serde_json::Value;

const NAME: &str = "careen:first-kube-proxy";
const RBAC: &str = "/apis/rbac.authorization.k8s.io/v1";
const LIMIT: Duration = Duration::from_secs(5);

pub(super) async fn grant(client: &RetryingClient) -> Result<()> {
    let objects: Vec<Value> = manifest!("proxy_role.yaml", name = NAME)?;
    client.apply_all(&objects).await
}

pub(super) async fn revoke_once_replaced(client: &RetryingClient) -> Result<()> {
    let whole = format!("{RBAC}/clusterroles/system:node-proxier");
    let exists = async || Ok(Check::when(client.find(&whole).await?.is_some(), "the API server has not made it"));
    let _ = Wait::new("kube-proxy's role", LIMIT).poll(exists).await;
    client.delete(&format!("{RBAC}/clusterrolebindings/{NAME}")).await?;
    client.delete(&format!("{RBAC}/clusterroles/{NAME}")).await
}

//! Bootstrap tokens in a running cluster.

use std::time::Duration;

use careen_api::kubeadm::{self, Timeouts};
use careen_pki::BootstrapToken;
use careen_runtime::{Context, Result};
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::client::ApiClient;
use crate::plan::bootstrap::{CLUSTER_INFO_PATH, Token, signature_key};

/// Lets nodes join with `token` for `ttl`, or for ever if that is zero.
///
/// It signs `cluster-info` too, so a node can use the token at once, even while no controller manager runs.
pub async fn create(client: &kube::Client, token: &BootstrapToken, ttl: Duration) -> Result<()> {
    let client = ApiClient::wrapping(client.clone(), Timeouts::default().kubernetes_api_call.0);
    let settings = kubeadm::BootstrapToken { ttl: kubeadm::Duration(ttl), ..kubeadm::BootstrapToken::default() };
    let secret = Token { value: token.clone(), settings }.secret(Timestamp::now())?;
    client.apply(&secret).await.context("could not create the bootstrap token")?;
    let sign = |info: &Value| {
        let kubeconfig = info["data"]["kubeconfig"].as_str().unwrap_or_default();
        json!({"data": {signature_key(token): token.sign(kubeconfig)}})
    };
    client.update(CLUSTER_INFO_PATH, sign).await.context("could not sign cluster-info").map(drop)
}

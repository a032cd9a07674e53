//! Writing a cluster's Secrets again.

use std::time::Duration;

use careen_core::{Result, Wait};
use careen_kube::unless_status;
use k8s_openapi::api::core::v1::Secret;
use kube::api::{ListParams, Patch, PatchParams};
use kube::{Api, Client, ResourceExt};
use serde_json::{Value, json};

use crate::converge::each;

const API_LIMIT: Duration = Duration::from_mins(1);

/// The API server stores an unchanged object again if it was under another key than the first.
pub async fn store_under_first_key(client: &Client) -> Result<()> {
    patch_all(client, ListParams::default(), json!({})).await
}

/// The controller manager fills an empty token in.
pub async fn reissue_tokens(client: &Client) -> Result<()> {
    let tokens = ListParams::default().fields("type=kubernetes.io/service-account-token");
    patch_all(client, tokens, json!({"data": {"token": null}})).await
}

async fn patch_all(client: &Client, selection: ListParams, patch: Value) -> Result<()> {
    let (all, mut selection) = (Api::<Secret>::all(client.clone()), selection.limit(500));
    loop {
        let page = Wait::new("the list of Secrets", API_LIMIT).retry(|| all.list_metadata(&selection)).await?;
        let write = async |(namespace, name): (String, String)| {
            let (secrets, options) = (Api::<Secret>::namespaced(client.clone(), &namespace), PatchParams::default());
            let attempt =
                async || unless_status(404, secrets.patch_metadata(&name, &options, &Patch::Merge(&patch)).await);
            Wait::new(format!("the Secret {namespace}/{name} to be written"), API_LIMIT).retry(attempt).await
        };
        each(page.iter().map(|secret| (secret.namespace().unwrap_or_default(), secret.name_any())), write).await?;
        match page.metadata.continue_.filter(|token| !token.is_empty()) {
            Some(token) => selection = selection.continue_token(&token),
            None => return Ok(()),
        }
    }
}

//! How a finished cluster is reached, by the operator and by its users.

use std::time::Duration;

use careen_addons::{FetchPolicy, ForeignKubeconfig};
use careen_api::yaml;
use careen_core::{Context, Failure, Result};
use careen_kube::unless_status;
use http::Request;
use http::header::CONTENT_TYPE;
use k8s_openapi::api::core::v1::Service;
use kube::{Api, Client};
use serde_json::{Value, json};

use crate::requests::{answer, within};

const CHECK_LIMIT: Duration = Duration::from_secs(10);
const ACCOUNT: &str = "careen-admin";
const ACCOUNTS: &str = "/api/v1/namespaces/kube-system/serviceaccounts";
/// The API server issues no shorter token.
const SHORTEST_TOKEN: Duration = Duration::from_secs(600);

pub struct Access {
    kubeconfig: String,
    /// The kubeconfig's `cluster`, if its token is borrowed.
    borrowed_for: Option<Value>,
}

impl Access {
    /// For a kubeconfig that opens only this cluster.
    pub fn whole(kubeconfig: String) -> Self {
        Self { kubeconfig, borrowed_for: None }
    }

    /// `cluster` is a kubeconfig's. The token comes from outside the cluster, and may open others too.
    pub fn borrowed(cluster: Value, token: &str) -> Self {
        Self { kubeconfig: with_token(&cluster, token), borrowed_for: Some(cluster) }
    }

    /// A client for the cluster, once that has answered it. Other people's controllers write these kubeconfigs.
    pub async fn connect(&self, policy: FetchPolicy) -> Result<Client> {
        let kubeconfig = ForeignKubeconfig::parse(&self.kubeconfig).map_err(Failure::blame_input);
        let kubeconfig = kubeconfig.context("could not use its kubeconfig")?;
        let check = async {
            let client = kubeconfig.client(policy).await?;
            answer(Api::<Service>::namespaced(client.clone(), "default").get("kubernetes")).await.map(|_| client)
        };
        within(CHECK_LIMIT, check).await.context("its API server failed the check")
    }

    /// Whether [`Self::for_users`] gives a new kubeconfig each time.
    pub fn issues_tokens(&self) -> bool {
        self.borrowed_for.is_some()
    }

    /// A borrowed token stays with the operator: users get one of an administrator's account inside the cluster.
    pub async fn for_users(&self, inside: &Client, lifetime: Duration) -> Result<String> {
        let Some(cluster) = &self.borrowed_for else { return Ok(self.kubeconfig.clone()) };
        let post = async |path: &str, body: Value| {
            let request = Request::post(path).header(CONTENT_TYPE, "application/json").body(body.to_string().into());
            inside.request::<Value>(request.map_err(kube::Error::HttpError)?).await
        };
        let issue = async {
            unless_status(409, post(ACCOUNTS, json!({"metadata": {"name": ACCOUNT}})).await)?;
            let binding = json!({
                "metadata": {"name": ACCOUNT},
                "roleRef": {"kind": "ClusterRole", "name": "cluster-admin"},
                "subjects": [{"kind": "ServiceAccount", "namespace": "kube-system", "name": ACCOUNT}],
            });
            unless_status(409, post("/apis/rbac.authorization.k8s.io/v1/clusterrolebindings", binding).await)?;
            let request = json!({"spec": {"expirationSeconds": (lifetime + SHORTEST_TOKEN).as_secs()}});
            post(&format!("{ACCOUNTS}/{ACCOUNT}/token"), request).await
        };
        let issued = issue.await.context("could not make an account for the cluster's users")?;
        Ok(with_token(cluster, issued["status"]["token"].as_str().context("the cluster issued no token")?))
    }
}

fn with_token(cluster: &Value, token: &str) -> String {
    yaml::stream([json!({
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "test",
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "admin"}}],
        "clusters": [{"name": "test", "cluster": cluster}],
        "users": [{"name": "admin", "user": {"token": token}}],
    })])
}

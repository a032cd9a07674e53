//! How a finished cluster is reached, by the operator and by its users.

use std::time::Duration;

use careen_addons::{FetchPolicy, ForeignKubeconfig};
use careen_core::{Context, Failure, Result};
use careen_kube::unless_status;
use k8s_openapi::api::authentication::v1::{TokenRequest, TokenRequestSpec};
use k8s_openapi::api::core::v1::{Service, ServiceAccount};
use k8s_openapi::api::rbac::v1::ClusterRoleBinding;
use kube::api::PostParams;
use kube::{Api, Client};
use serde_json::{Value, json};

use crate::kubeconfig;
use crate::requests::{answer, within};

const CHECK_LIMIT: Duration = Duration::from_secs(10);
const ACCOUNT: &str = "careen-admin";
const NAMESPACE: &str = "kube-system";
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
    pub fn borrowed(cluster: Value, token: &str) -> Result<Self> {
        Ok(Self { kubeconfig: with_token(&cluster, token)?, borrowed_for: Some(cluster) })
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
        let (accounts, post) = (Api::<ServiceAccount>::namespaced(inside.clone(), NAMESPACE), PostParams::default());
        let (account, binding): (ServiceAccount, ClusterRoleBinding) =
            careen_kube::manifest!("access.yaml", name = ACCOUNT, namespace = NAMESPACE)?;
        let expiration_seconds = Some((lifetime + SHORTEST_TOKEN).as_secs().try_into()?);
        let request =
            TokenRequest { spec: TokenRequestSpec { expiration_seconds, ..Default::default() }, ..Default::default() };
        let issue = async {
            unless_status(409, accounts.create(&post, &account).await)?;
            unless_status(409, Api::all(inside.clone()).create(&post, &binding).await)?;
            accounts.create_token_request(ACCOUNT, &post, &request).await
        };
        let issued = issue.await.context("could not make an account for the cluster's users")?;
        with_token(cluster, &issued.status.context("the cluster issued no token")?.token)
    }
}

fn with_token(cluster: &Value, token: &str) -> Result<String> {
    kubeconfig::single(("test", cluster), ("admin", &json!({"token": token})))
}

//! Bootstrap tokens in a running cluster.

use std::path::{Path, PathBuf};
use std::time::Duration;

use careen_api::kubeadm::{self, Timeouts};
use careen_api::yaml;
use careen_core::{Context, Failure, Reporter, Result};
use careen_kube::{RetryingClient, config_from_file, connect, explain};
use careen_pki::{BootstrapToken, Certificate};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use kube::api::{Api, DeleteParams, ListParams};
use serde::Serialize;
use serde_json::{Value, json};

use crate::plan::bootstrap::{CLUSTER_INFO_PATH, Token, signature_key};
use crate::plan::kubeconfigs::User;
use crate::plan::renewal::trusting;

const ATTESTATION_POLICY: &str =
    "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicies/careen-attested-join";

const SECRETS: &str = "/api/v1/namespaces/kube-system/secrets";
/// Signing only saves a joining node a wait for the controller manager, so it is not worth a long one.
const SIGNING_LIMIT: Duration = Duration::from_secs(2);

/// Lets nodes join with `token` for `ttl`, or for ever if that is zero.
///
/// It signs `cluster-info` too, so a node can use the token at once, even while no controller manager runs.
pub async fn create(client: &kube::Client, token: &BootstrapToken, ttl: Duration) -> Result<()> {
    let client = RetryingClient::wrapping(client.clone(), Timeouts::default().kubernetes_api_call.0);
    let settings = kubeadm::BootstrapToken { ttl: kubeadm::Duration(ttl), ..kubeadm::BootstrapToken::default() };
    let secret = Token { value: token.clone(), settings }.secret(Timestamp::now())?;
    client.apply(&secret).await.context("could not create the bootstrap token")?;
    sign_cluster_info(&client, token).await
}

/// Has `cluster-info` hand this CA certificate to joining nodes, in case it has been renewed.
pub async fn publish_authority(client: &kube::Client, pem: &str) -> Result<()> {
    let client = RetryingClient::wrapping(client.clone(), Timeouts::default().kubernetes_api_call.0);
    let Some(info) = client.find(CLUSTER_INFO_PATH).await? else { return Ok(()) };
    let old = info["data"]["kubeconfig"].as_str().unwrap_or_default();
    let new = trusting(old, pem).context("could not read cluster-info")?;
    if new != old {
        let change = |_: &Value| json!({"data": {"kubeconfig": new}});
        client.update(CLUSTER_INFO_PATH, change).await.context("could not update cluster-info")?;
    }
    Ok(())
}

async fn sign_cluster_info(client: &RetryingClient, token: &BootstrapToken) -> Result<()> {
    let sign = |info: &Value| {
        let kubeconfig = info["data"]["kubeconfig"].as_str().unwrap_or_default();
        json!({"data": {signature_key(token): token.sign(kubeconfig)}})
    };
    client.update(CLUSTER_INFO_PATH, sign).await.context("could not sign cluster-info").map(drop)
}

/// A token as `token list` shows it, with the fields of kubeadm's output.
#[derive(Debug, Serialize)]
pub struct Listed {
    pub token: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub description: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expires: Option<Timestamp>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub usages: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub groups: Vec<String>,
}

/// The tokens of the cluster that a kubeconfig leads to.
pub struct Tokens {
    config: kube::Config,
    client: kube::Client,
    dry_run: bool,
}

impl Tokens {
    /// Without a `kubeconfig`, it takes the one that kubectl would, and failing that `admin.conf`.
    pub async fn connect(kubeconfig: Option<&Path>, dry_run: bool) -> Result<Self> {
        let path = kubeconfig.map_or_else(usual_kubeconfig, Path::to_owned);
        let config = config_from_file(&path).await;
        let config = config.map_err(|failure| failure.hint("run this on a control plane, or give --kubeconfig"))?;
        Ok(Self { client: connect(config.clone())?, config, dry_run })
    }

    /// Generates the token if the settings give none. One that exists is never replaced.
    pub async fn create(
        &self,
        settings: kubeadm::BootstrapToken,
        timeouts: &Timeouts,
        reporter: &Reporter,
    ) -> Result<BootstrapToken> {
        let token = Token::new(settings)?;
        let (id, secret) = (token.value.id(), token.secret(Timestamp::now())?);
        let client = RetryingClient::wrapping(self.client.clone(), timeouts.kubernetes_api_call.0);
        if client.find(&format!("{SECRETS}/{}", secret_name(id))).await?.is_some() {
            let problem = format!("a token with id {id:?} already exists");
            return Err(Failure::new(problem).hint(format!("remove it first with `token delete {id}`")));
        }
        if self.dry_run {
            reporter.note(format!("{}\n[dryrun] Attached object:\n{}", would("CREATE"), yaml::to_string(&secret)?));
            return Ok(token.value);
        }
        client.create(SECRETS, &secret).await.context("could not create the bootstrap token")?;
        if token.settings.usages.iter().any(|usage| usage == "signing") {
            drop(sign_cluster_info(&RetryingClient::wrapping(self.client.clone(), SIGNING_LIMIT), &token.value).await);
        }
        Ok(token.value)
    }

    /// A Secret that holds no valid token is passed over with a warning.
    pub async fn list(&self, reporter: &Reporter) -> Result<Vec<Listed>> {
        let selection = ListParams::default().fields("type=bootstrap.kubernetes.io/token");
        let secrets = self.secrets().list(&selection).await.map_err(explain);
        let read = |secret: &Secret| {
            let name = secret.metadata.name.as_deref().unwrap_or_default();
            listed(name, secret).map_err(|why| reporter.warn(format!("the Secret {name} is no token: {why}"))).ok()
        };
        Ok(secrets.context("failed to list bootstrap tokens")?.iter().filter_map(read).collect())
    }

    pub async fn delete(&self, id: &str, reporter: &Reporter) -> Result<()> {
        let (secrets, name) = (self.secrets(), secret_name(id));
        let outcome = if self.dry_run {
            reporter.note(format!("{}\n[dryrun] Resource name {name:?}, namespace \"kube-system\"", would("DELETE")));
            secrets.get(&name).await.map(drop)
        } else {
            secrets.delete(&name, &DeleteParams::default()).await.map(drop)
        };
        outcome.map_err(explain).with_context(|| format!("failed to delete bootstrap token {id:?}"))
    }

    /// The `host:port` that the kubeconfig names, and the pin of each CA that it trusts.
    pub fn discovery(&self) -> Result<(String, Vec<String>)> {
        let endpoint = self.config.cluster_url.authority().context("the kubeconfig names no server")?;
        let roots = self.config.root_cert.as_ref().context("the kubeconfig has no CA certificate to pin")?;
        let pins = roots.iter().map(|der| Ok(Certificate::from_der(der)?.pin())).collect::<Result<_>>()?;
        Ok((format!("{}:{}", endpoint.host(), endpoint.port_u16().unwrap_or(443)), pins))
    }

    fn secrets(&self) -> Api<Secret> {
        Api::namespaced(self.client.clone(), "kube-system")
    }
}

fn usual_kubeconfig() -> PathBuf {
    careen_kube::usual_kubeconfigs().into_iter().next().unwrap_or_else(|| User::Admin.kubeconfig())
}

fn secret_name(id: &str) -> String {
    format!("bootstrap-token-{id}")
}

fn would(action: &str) -> String {
    format!(r#"[dryrun] Would perform action {action} on resource "secrets" in API group "core/v1""#)
}

fn listed(name: &str, secret: &Secret) -> Result<Listed> {
    let entries = || secret.data.iter().flatten().map(|(key, value)| (key, String::from_utf8_lossy(&value.0)));
    let field = |wanted: &str| entries().find(|(key, _)| *key == wanted).unzip().1.unwrap_or_default().into_owned();
    let token: BootstrapToken = format!("{}.{}", field("token-id"), field("token-secret")).parse()?;
    if name != secret_name(token.id()) {
        return Err(Failure::new(format!("its name must be {}", secret_name(token.id()))));
    }
    let expires = Some(field("expiration")).filter(|time| !time.is_empty()).map(|time| time.parse()).transpose();
    let usages =
        entries().filter(|(_, value)| value == "true").filter_map(|(key, _)| key.strip_prefix("usage-bootstrap-"));
    Ok(Listed {
        token: token.to_string(),
        description: field("description"),
        expires: expires.context("its expiration is not a time")?,
        usages: usages.map(str::to_owned).collect(),
        groups: field("auth-extra-groups").split(',').filter(|group| !group.is_empty()).map(str::to_owned).collect(),
    })
}

/// Whether this cluster takes nodes only by attestation.
pub(crate) async fn are_replaced_by_attestation(client: &RetryingClient) -> Result<bool> {
    Ok(client.find(ATTESTATION_POLICY).await?.is_some())
}

//! How a joining node comes to trust a cluster.

use std::path::Path;
use std::time::Duration;

use careen_api::kubeadm::{BootstrapTokenDiscovery, Discovery};
use careen_core::{Check, Context, Failure, Result, Wait};
use careen_kube::{Refusals, config_trusting, config_trusting_anyone, connect, explain, get_text, status_of};
use careen_pki::{BootstrapToken, Certificate};
use http::StatusCode;
use itertools::Itertools;
use kube::Config;
use kube::config::{AuthInfo, Kubeconfig};
use serde_json::Value;

use crate::plan::Disk;
use crate::plan::bootstrap::{CLUSTER_INFO_PATH, signature_key};
use crate::plan::kubeconfigs::{ClusterAccess, cluster_of};

/// How long a controller manager gets to sign for a token that cannot be checked in any other way.
const SIGNING_LAG: Duration = Duration::from_secs(12);
const HASH_FLAG: &str = "--discovery-token-ca-cert-hash";
const NEW_TOKEN_HINT: &str = "create a new token on a control-plane node";

#[derive(Clone)]
pub(super) struct Discovered {
    pub access: ClusterAccess,
    /// For a client with the credentials that the node joins with.
    pub config: Config,
}

pub(super) async fn discover(discovery: &Discovery, limit: Duration, disk: &Disk) -> Result<Discovered> {
    let mut tls_token = discovery.tls_bootstrap_token.as_str();
    let (access, mut credentials) = match (&discovery.bootstrap_token, &discovery.file) {
        (Some(by_token), _) => {
            if tls_token.is_empty() {
                tls_token = &by_token.token;
            }
            (with_token(by_token, limit, disk).await?, AuthInfo::default())
        }
        (None, Some(file)) => with_file(&file.kube_config_path, limit, disk).await?,
        (None, None) => return Err(Failure::bad_input("discovery needs a bootstrap token or a file")),
    };
    if !tls_token.is_empty() {
        credentials = bearer(tls_token);
    }
    let mut config = config_trusting(&access.server, &access.authority)?;
    config.auth_info = credentials;
    if !tls_token.is_empty() {
        require_accepted(&tls_token.parse()?, config.clone(), limit).await?;
    }
    Ok(Discovered { access, config })
}

async fn with_token(settings: &BootstrapTokenDiscovery, limit: Duration, disk: &Disk) -> Result<ClusterAccess> {
    let (token, server) = (settings.token.parse()?, format!("https://{}", settings.api_server_endpoint));
    let pins = &settings.ca_cert_hashes;
    let mut info = cluster_info(config_trusting_anyone(&server)?, limit).await?;
    let (mut config, mut patience) = (config_trusting_anyone(&server)?, SIGNING_LAG);
    if !pins.is_empty() {
        // Only the pinned certificates are trusted: anyone could have added others to the bundle.
        config =
            config_trusting(&server, &pinned(&cluster_of(kubeconfig_in(&info)?, disk)?.authority, pins, HASH_FLAG)?)?;
        info = cluster_info(config.clone(), limit).await?;
        // The server has proved itself, so it may see the token, and can say at once whether it knows it.
        if signature_in(&info, &token).is_none() {
            let mut with_token = config.clone();
            with_token.auth_info = bearer(&settings.token);
            require_accepted(&token, with_token, limit).await?;
            patience = limit;
        }
    }
    if signature_in(&info, &token).is_none() {
        info = signed_cluster_info(&token, config, patience.min(limit)).await?;
    }
    if !token.has_signed(kubeconfig_in(&info)?, signature_in(&info, &token).unwrap_or_default()) {
        let problem = format!("the cluster has a token {}, but with another secret half", token.id());
        return Err(Failure::new(problem).hint("check the part of the token after the dot"));
    }
    cluster_of(kubeconfig_in(&info)?, disk).context("could not use cluster-info")
}

/// The certificates of `bundle` that match a pin, as PEM. `setting` is where the pins were given.
pub fn pinned(bundle: &str, pins: &[String], setting: &str) -> Result<String> {
    let all = Certificate::bundle_from_pem(bundle)?;
    let matching = all.iter().filter(|authority| pins.iter().any(|pin| pin.eq_ignore_ascii_case(&authority.pin())));
    let pem: String = matching.map(Certificate::pem).collect();
    if pem.is_empty() {
        let found = all.iter().map(Certificate::pin).join(", ");
        return Err(Failure::new(format!("the cluster's CA does not match {setting}"))
            .because(format!("the server presented {found}"))
            .hint("check the endpoint, and take the hash from a control-plane node, not from this message"));
    }
    Ok(pem)
}

async fn with_file(location: &str, limit: Duration, disk: &Disk) -> Result<(ClusterAccess, AuthInfo)> {
    let read = async {
        let (text, kubeconfig) = if location.starts_with("https://") {
            let text = download(location, limit).await?;
            let kubeconfig = Kubeconfig::from_yaml(&text)?;
            (text, kubeconfig)
        } else {
            (disk.require(Path::new(location))?, Kubeconfig::read_from(location)?)
        };
        Ok::<_, Failure>((cluster_of(&text, disk)?, current_user(kubeconfig)))
    };
    let (access, credentials) = read.await.with_context(|| format!("could not use the discovery file {location}"))?;
    let mut config = config_trusting(&access.server, &access.authority)?;
    config.auth_info = credentials.clone();
    // The cluster may have moved or rotated its CA since the file was made. It need not publish that, though.
    let (client, refusals) = (connect(config)?, Refusals::default());
    let ask = async || match get_text(&client, CLUSTER_INFO_PATH).await {
        Ok(text) => Ok(Check::Ready(serde_json::from_str::<Value>(&text).ok())),
        Err(error) if status_of(&error).is_some_and(|status| status.is_client_error()) => Ok(Check::Ready(None)),
        Err(error) => refusals.judge(error),
    };
    let info = Wait::new(format!("the API server at {}", access.server), limit).poll(ask).await?;
    let published = info.and_then(|info| cluster_of(kubeconfig_in(&info).ok()?, disk).ok());
    Ok((published.unwrap_or(access), credentials))
}

/// Checked against the system's CAs.
async fn download(url: &str, limit: Duration) -> Result<String> {
    let url: http::Uri = url.parse()?;
    let client = connect(Config::new(format!("https://{}", url.authority().context("it names no host")?).parse()?))?;
    let text = get_text(&client, url.path_and_query().map_or("/", |path| path.as_str()));
    tokio::time::timeout(limit, text).await?.map_err(explain)
}

fn current_user(kubeconfig: Kubeconfig) -> AuthInfo {
    let context = kubeconfig.contexts.iter().find(|named| Some(&named.name) == kubeconfig.current_context.as_ref());
    let name = context.and_then(|named| named.context.as_ref()?.user.as_ref());
    let user = kubeconfig.auth_infos.iter().find(|named| Some(&named.name) == name);
    user.and_then(|named| named.auth_info.clone()).unwrap_or_default()
}

/// Waits out a cluster that is still being set up, and so does not yet publish it.
async fn cluster_info(config: Config, limit: Duration) -> Result<Value> {
    let wait = Wait::new(format!("cluster-info from {}", config.cluster_url), limit);
    let (client, refusals) = (connect(config)?, Refusals::default());
    let ask = async || match get_text(&client, CLUSTER_INFO_PATH).await {
        Ok(text) => Ok(Check::Ready(serde_json::from_str(&text)?)),
        Err(error) if matches!(status_of(&error), Some(StatusCode::FORBIDDEN | StatusCode::NOT_FOUND)) => {
            Ok(Check::Pending(explain(error).to_string()))
        }
        Err(error) => refusals.judge(error).context("could not get cluster-info"),
    };
    wait.poll(ask).await
}

async fn signed_cluster_info(token: &BootstrapToken, config: Config, limit: Duration) -> Result<Value> {
    let client = connect(config)?;
    let ask = async || {
        let info: Value = serde_json::from_str(&get_text(&client, CLUSTER_INFO_PATH).await?)?;
        let missing = "the token is unknown, has expired or lacks the signing usage, or no controller manager runs";
        signature_in(&info, token).is_some().then_some(info).context(missing)
    };
    let wait = Wait::new(format!("cluster-info to be signed for the token {}", token.id()), limit);
    wait.retry(ask).await.map_err(|failure| failure.hint(NEW_TOKEN_HINT))
}

/// Any answer but 401 shows that the server knows the token.
async fn require_accepted(token: &BootstrapToken, config: Config, limit: Duration) -> Result<()> {
    let wait = Wait::new(format!("the API server at {}", config.cluster_url), limit);
    let (client, refusals) = (connect(config)?, Refusals::default());
    let rejected = || {
        let problem = format!("the cluster does not accept the token {}: it is unknown or has expired", token.id());
        Failure::new(problem).hint(NEW_TOKEN_HINT)
    };
    let ask = async || match get_text(&client, "/version").await {
        Ok(_) => Ok(Check::Ready(())),
        Err(error) => match status_of(&error) {
            Some(StatusCode::FORBIDDEN) => Ok(Check::Ready(())),
            Some(StatusCode::UNAUTHORIZED) => refusals.judge(error).map_err(|_| rejected()),
            _ => refusals.judge(error),
        },
    };
    wait.poll(ask).await
}

fn bearer(token: &str) -> AuthInfo {
    AuthInfo { token: Some(token.to_owned().into()), ..AuthInfo::default() }
}

fn kubeconfig_in(info: &Value) -> Result<&str> {
    info["data"]["kubeconfig"].as_str().context("cluster-info holds no kubeconfig")
}

fn signature_in<'a>(info: &'a Value, token: &BootstrapToken) -> Option<&'a str> {
    info["data"][signature_key(token)].as_str()
}

#[cfg(test)]
mod tests {
    use careen_pki::{Authority, KeyAlgorithm, PrivateKey, Validity};

    use super::*;

    fn authority() -> Certificate {
        let validity = Validity::starting(jiff::Timestamp::UNIX_EPOCH, Duration::from_secs(60)).unwrap();
        let key = PrivateKey::generate(KeyAlgorithm::EcdsaP256).unwrap();
        Authority::self_signed("kubernetes", key, validity).unwrap().certificate().clone()
    }

    #[test]
    fn only_the_pinned_part_of_a_bundle_is_trusted() {
        let (ours, other) = (authority(), authority());
        assert_eq!(pinned(&(other.pem() + &ours.pem()), &[ours.pin().to_uppercase()], ""), Ok(ours.pem()));
        assert!(pinned(&other.pem(), &[ours.pin()], "").unwrap_err().to_string().contains(&other.pin()));
    }
}

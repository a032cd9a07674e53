//! Making a client.

use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use careen_core::{Context, Failure, Result};
use careen_pki::Certificate;
use http::Uri;
pub use kube::Client;
use kube::Config;
use kube::config::{KubeConfigOptions, Kubeconfig};
use serde_json::{Value, json};

/// A client for the current context of a kubeconfig. It dials the server directly, whatever
/// `HTTPS_PROXY` says: this is for clusters on this machine or on its own network.
pub async fn direct_client(kubeconfig: &str) -> Result<Client> {
    direct(config_from_text(kubeconfig).await?)
}

/// As [`direct_client`], but each refusal reaches the caller at once.
pub async fn direct_client_without_retries(kubeconfig: &str) -> Result<Client> {
    connect(config_from_text(kubeconfig).await?)
}

/// As [`direct_client`], to another server of the same cluster.
pub async fn direct_client_at(kubeconfig: &str, server: &str) -> Result<Client> {
    let mut config = config_from_text(kubeconfig).await?;
    config.cluster_url = server.parse().with_context(|| format!("{server} is not a URL"))?;
    direct(config)
}

/// The server is dialled directly, and retries are left to the caller, who knows better than a fixed timer.
pub fn connect(mut config: Config) -> Result<Client> {
    config.default_retry = false;
    direct(config)
}

fn direct(mut config: Config) -> Result<Client> {
    config.proxy_url = None;
    config.connect_timeout = Some(Duration::from_secs(5));
    Client::try_from(config).context("could not make a Kubernetes client")
}

async fn config_from_text(kubeconfig: &str) -> Result<Config> {
    let kubeconfig = Kubeconfig::from_yaml(kubeconfig).context("could not read the kubeconfig")?;
    config_of(kubeconfig, None).await.context("could not use the kubeconfig")
}

pub async fn config_from_file(path: &Path) -> Result<Config> {
    let load = async { config_of(Kubeconfig::read_from(path)?, None).await };
    load.await.with_context(|| format!("could not use {}", path.display()))
}

async fn config_of(kubeconfig: Kubeconfig, context: Option<String>) -> Result<Config> {
    Ok(Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions { context, ..Default::default() }).await?)
}

/// For an anonymous client that trusts the certificates in `authority`.
pub fn config_trusting(server: &str, authority: &str) -> Result<Config> {
    let roots = Certificate::bundle_from_pem(authority)?.iter().map(|root| root.der().to_vec()).collect();
    let mut config = Config::new(url(server)?);
    config.root_cert = Some(roots);
    Ok(config)
}

/// For an anonymous client that takes any server's word. Nothing secret may be sent through it.
pub fn config_trusting_anyone(server: &str) -> Result<Config> {
    let mut config = Config::new(url(server)?);
    config.root_cert = Some(Vec::new());
    config.accept_invalid_certs = true;
    Ok(config)
}

fn url(server: &str) -> Result<Uri> {
    server.parse().with_context(|| format!("{server:?} is not a URL"))
}

/// Which cluster to reach and as whom, with the meanings of kubectl's flags.
#[derive(Clone, Debug, Default)]
pub struct Connection {
    pub kubeconfig: Option<PathBuf>,
    pub context: Option<String>,
    pub as_user: Option<String>,
    pub as_groups: Vec<String>,
}

impl Connection {
    /// `None` if nothing names a cluster: no flag, no kubeconfig, and no pod around this process.
    pub async fn client(&self) -> Result<Option<Client>> {
        let unusable = |failure: Failure| failure.within("could not use the kubeconfig").blame_input();
        let Some(mut config) = self.config().await.map_err(unusable)? else { return Ok(None) };
        if self.as_user.is_some() {
            config.auth_info.impersonate.clone_from(&self.as_user);
            config.auth_info.impersonate_groups = Some(self.as_groups.clone());
        }
        // As in Go, loopback never goes through a proxy.
        let host = config.cluster_url.host().unwrap_or_default().trim_matches(['[', ']']);
        if host == "localhost" || host.parse().is_ok_and(|address: IpAddr| address.is_loopback()) {
            config.proxy_url = None;
        }
        config.connect_timeout = Some(Duration::from_secs(10));
        Client::try_from(config).map(Some).map_err(|error| unusable(error.into()))
    }

    pub async fn require(&self) -> Result<Client> {
        let none = Failure::bad_input("no kubeconfig names a cluster");
        self.client().await?.ok_or(none.hint("pass --kubeconfig, or start one with `careen up`"))
    }

    async fn config(&self) -> Result<Option<Config>> {
        let paths = self.kubeconfig.clone().map_or_else(usual_kubeconfigs, |path| vec![path]);
        let mut merged = Kubeconfig::default();
        for path in paths {
            merged = merged.merge(Kubeconfig::read_from(path)?)?;
        }
        if merged.contexts.is_empty() && self.kubeconfig.is_none() && self.context.is_none() {
            return Ok(Config::incluster().ok());
        }
        config_of(merged, self.context.clone()).await.map(Some)
    }
}

/// The variables that send a pod's client to `server`, which is `HOST:PORT` or a URL, and not to the API's Service.
pub fn server_variables(server: &str) -> Result<Vec<Value>> {
    let url = if server.contains("://") { server.to_owned() } else { format!("https://{server}") };
    let address = url.parse().ok().and_then(|url: Uri| {
        let host = url.host().filter(|_| url.scheme_str() == Some("https"))?;
        let port = url.authority()?.as_str().strip_prefix(host)?.trim_start_matches(':');
        Some((host.trim_matches(['[', ']']).to_owned(), if port.is_empty() { 443 } else { port.parse::<u16>().ok()? }))
    });
    let (host, port) = address
        .ok_or_else(|| Failure::bad_input(format!("the API server {server:?} is not HOST:PORT or an https:// URL")))?;
    Ok(vec![
        json!({"name": "KUBERNETES_SERVICE_HOST", "value": host}),
        json!({"name": "KUBERNETES_SERVICE_PORT", "value": port.to_string()}),
    ])
}

/// Those of kubectl's that exist.
pub fn usual_kubeconfigs() -> Vec<PathBuf> {
    let listed = std::env::var_os("KUBECONFIG").filter(|list| !list.is_empty());
    let usual = listed.or_else(|| Some(std::env::home_dir()?.join(".kube/config").into())).unwrap_or_default();
    std::env::split_paths(&usual).filter(|path| path.exists()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_server_is_given_as_an_address_or_a_url() {
        for (server, host, port) in [
            ("a.example:6443", "a.example", "6443"),
            ("https://a.example/", "a.example", "443"),
            ("[::1]:1", "::1", "1"),
        ] {
            let variables = server_variables(server).unwrap();
            assert_eq!([&variables[0]["value"], &variables[1]["value"]], [host, port]);
        }
        for wrong in ["http://a.example", "a.example:65536", "a b", ""] {
            assert!(server_variables(wrong).is_err(), "{wrong}");
        }
    }
}

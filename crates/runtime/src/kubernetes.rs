//! The Kubernetes client.

use std::time::Duration;

use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Client, Config};

use crate::{Context, Result};

/// The field manager of everything that careen writes.
pub const FIELD_MANAGER: &str = "careen";

/// A client for the current context of a kubeconfig. It dials the server directly, whatever
/// `HTTPS_PROXY` says: this is for clusters on this machine or on its own network.
pub async fn direct_client(kubeconfig: &str) -> Result<Client> {
    Client::try_from(direct_config(kubeconfig).await?).context("could not make a Kubernetes client")
}

/// As [`direct_client`], to another server of the same cluster.
pub async fn direct_client_at(kubeconfig: &str, server: &str) -> Result<Client> {
    let mut config = direct_config(kubeconfig).await?;
    config.cluster_url = server.parse().with_context(|| format!("{server} is not a URL"))?;
    Client::try_from(config).context("could not make a Kubernetes client")
}

async fn direct_config(kubeconfig: &str) -> Result<Config> {
    let kubeconfig = Kubeconfig::from_yaml(kubeconfig).context("could not read the kubeconfig")?;
    let mut config = Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default())
        .await
        .context("could not use the kubeconfig")?;
    config.proxy_url = None;
    config.connect_timeout = Some(Duration::from_secs(5));
    Ok(config)
}

/// Takes one HTTP status as success, such as 404 for a deletion.
pub fn unless_status<T>(code: u16, result: kube::Result<T>) -> kube::Result<()> {
    match result {
        Err(kube::Error::Api(status)) if status.code == code => Ok(()),
        other => other.map(drop),
    }
}

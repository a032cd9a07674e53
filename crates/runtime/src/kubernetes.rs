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
    let kubeconfig = Kubeconfig::from_yaml(kubeconfig).context("could not read the kubeconfig")?;
    let mut config = Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default())
        .await
        .context("could not use the kubeconfig")?;
    config.proxy_url = None;
    config.connect_timeout = Some(Duration::from_secs(5));
    Client::try_from(config).context("could not make a Kubernetes client")
}

//! `certs recover`: brings back a node whose certificates have expired, the CAs' and the kubelet's too.

use std::path::{Path, PathBuf};
use std::time::Duration;

use careen_api::kubeadm::{BootstrapTokenDiscovery, ClusterConfiguration, Discovery, Timeouts};
use careen_core::files::{if_found, replace_atomically};
use careen_core::{Check, Context, Failure, Reporter, Result, Wait};
use careen_kube::RetryingClient;
use careen_pki::{BootstrapToken, Certificate};
use jiff::Timestamp;

use super::restart::with_kubelet;
use crate::installed::{Installed, own_layout};
use crate::layout::Component;
use crate::plan::certificates::Ca;
use crate::plan::kubeconfigs::{self, ClusterAccess, User};
use crate::plan::renewal::Inventory;
use crate::plan::{Disk, Keys};
use crate::settings::key_algorithm;
use crate::{health, join, preflight, registration, tokens};

const TOKEN_LIFE: Duration = Duration::from_hours(2);
const QUORUM_LIMIT: Duration = Duration::from_secs(40);
const ROOT_CA: &str = "/api/v1/namespaces/kube-system/configmaps/kube-root-ca.crt";
const WORKERS: &str = "/api/v1/nodes?limit=1&labelSelector=!node-role.kubernetes.io/control-plane";

/// A worker has no key to sign with, so it needs a bootstrap token. A control plane makes one, and prints it.
pub async fn recover(token: Option<&str>, reporter: &Reporter) -> Result<()> {
    preflight::require_root(&[], reporter)?;
    let (installed, disk) = (Installed::observe(Timeouts::default())?, Disk::at("/"));
    let access = kubeconfigs::cluster_of(&disk.require(&User::Kubelet.kubeconfig())?, &disk)?;
    match own_layout()? {
        Some(cluster) => control_plane(&installed, &cluster, access, reporter).await,
        None => worker(&installed, access, token, reporter).await,
    }
}

async fn control_plane(
    installed: &Installed,
    cluster: &ClusterConfiguration,
    mut access: ClusterAccess,
    reporter: &Reporter,
) -> Result<()> {
    let (node, disk, now) = (&installed.node, Disk::at("/"), Timestamp::now());
    let inventory = Inventory { cluster, disk: &disk, now };
    inventory
        .signer(Ca::Cluster)
        .map_err(|failure| failure.because("with an external CA, its owner must issue new certificates"))?;
    super::reissue(cluster, Path::new("/"), Path::new("/"), reporter)?;
    access.authority = disk.require(&cluster.certificates_dir.join("ca.crt"))?;
    if !kubeconfigs::kubelet_is_certified(node, &access.authority, &disk, now) {
        disk.apply(inventory.for_kubelet(node, &Keys::prepare(key_algorithm(cluster), 0))?, reporter)?;
    }
    restart(installed, &access, &Component::ALL, reporter).await?;

    // Another member whose certificates have expired cannot be talked to.
    let quorum = tokio::time::timeout(QUORUM_LIMIT, health::wait_for_component(Component::Etcd, installed, reporter));
    if cluster.etcd.local.is_some() && quorum.await.is_err() && health::etcd_answers().await {
        reporter.warn("this node is recovered, but etcd has no quorum yet: run this on the other control planes");
        return Ok(());
    }
    for component in Component::ALL.into_iter().filter(|it| it.manifest().exists()) {
        health::wait_for_component(component, installed, reporter).await?;
    }
    let client = health::local_client(node, installed.require_control_plane()?, &disk).await?;
    tokens::publish_authority(&client.kube(), &access.authority).await?;
    restart_addons(&client, installed, &access).await?;
    if tokens::are_replaced_by_attestation(&client).await? {
        reporter.detail("[certs] This node is recovered. On each worker, run: careen agent");
    } else if client.get(WORKERS).await?["items"][0].is_object() {
        let token = BootstrapToken::generate()?;
        tokens::create(&client.kube(), &token, TOKEN_LIFE).await?;
        reporter.detail(format!("[certs] This node is recovered. Within two hours, on each worker, run: careen certs recover --token {token}"));
    } else {
        reporter.detail("[certs] This node is recovered");
    }
    Ok(())
}

/// A renewed CA keeps its key, so the pin of the expired one still tells the cluster from an impostor.
async fn worker(installed: &Installed, old: ClusterAccess, token: Option<&str>, reporter: &Reporter) -> Result<()> {
    let none = || {
        Failure::bad_input("a worker needs --token")
            .hint("`certs recover` on a control plane prints one, as does `token create`")
    };
    let (node, disk, token) =
        (&installed.node, Disk::at("/"), token.ok_or_else(none)?.parse::<BootstrapToken>()?.to_string());
    let by_token = BootstrapTokenDiscovery {
        token,
        api_server_endpoint: old.server.trim_start_matches("https://").trim_end_matches('/').into(),
        ca_cert_hashes: Certificate::bundle_from_pem(&old.authority)?.iter().map(Certificate::pin).collect(),
        unsafe_skip_ca_verification: false,
    };
    let (found, plan) =
        join::recertify(node, &Discovery { bootstrap_token: Some(by_token), ..Discovery::default() }).await?;
    disk.apply(plan, reporter)?;
    let access = ClusterAccess { authority: found.authority, ..old };
    let config = health::kubelet_config(&disk)?;
    let path = config["authentication"]["x509"]["clientCAFile"].as_str().map(PathBuf::from);
    replace_atomically(&path.context("the kubelet's configuration names no CA")?, &access.authority, 0o644)?;
    restart(installed, &access, &[], reporter).await?;
    let client = RetryingClient::from_file(&User::Kubelet.kubeconfig(), node.timeouts.kubernetes_api_call.0).await?;
    registration::wait(node, &client, node.timeouts.tls_bootstrap.0, reporter).await?;
    reporter.detail("[certs] This node is recovered");
    Ok(())
}

async fn restart(
    installed: &Installed,
    access: &ClusterAccess,
    components: &[Component],
    reporter: &Reporter,
) -> Result<()> {
    let (node, disk) = (&installed.node, Disk::at("/"));
    let change = || {
        let cluster = &ClusterConfiguration::default();
        disk.apply(kubeconfigs::for_joined_kubelet(node, cluster, access, &[], &disk)?, reporter)?;
        // The kubelet signs this one itself, and only when it has none.
        let serving = node.kubelet_certificate().with_file_name("kubelet.crt");
        if disk.certificate(&serving)?.is_some_and(|own| !own.validity.contains(Timestamp::now())) {
            for path in [serving.with_extension("key"), serving] {
                if_found(fs_err::remove_file(path))?;
            }
        }
        Ok(())
    };
    with_kubelet(components, installed, change, reporter).await
}

/// They read the CA when they start, and their tokens have long expired.
async fn restart_addons(client: &RetryingClient, installed: &Installed, access: &ClusterAccess) -> Result<()> {
    let own = Certificate::from_pem(&access.authority)?;
    let is_current = async || {
        let published = client.get(ROOT_CA).await?;
        let all = Certificate::bundle_from_pem(published["data"]["ca.crt"].as_str().unwrap_or_default())?;
        let holds = all.iter().any(|it| it.pin() == own.pin() && it.validity.contains(Timestamp::now()));
        Ok(Check::when(holds, "it has the expired one"))
    };
    let limit = installed.node.timeouts.control_plane_component_health_check.0;
    Wait::new("the controller manager to publish the CA", limit).poll(is_current).await?;
    client.delete("/api/v1/namespaces/kube-system/pods?labelSelector=k8s-app%20in%20(kube-dns,kube-proxy)").await
}

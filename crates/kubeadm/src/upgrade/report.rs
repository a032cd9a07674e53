//! `upgrade plan` and `upgrade diff`, which change nothing.

use careen_api::KubernetesVersion;
use careen_core::{Reporter, Result};
use serde::Serialize;

use super::{Options, Upgrade};
use crate::layout::Component;
use crate::plan::addons::COREDNS_DEPLOYMENT_PATH;
use crate::plan::images;
use crate::pod_file::PodFile;

/// A row of `upgrade plan`, with the fields of kubeadm's output.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ComponentUpgrade {
    pub name: &'static str,
    pub current_version: String,
    pub new_version: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub node_name: String,
}

pub async fn diff(options: Options, context: usize, reporter: &Reporter) -> Result<String> {
    let upgrade = Upgrade::prepare(options, None, reporter).await?;
    upgrade.warn(reporter);
    upgrade.change.diff(&upgrade.survey.stored, context)
}

/// The target version and the rows. It fails where `apply` would.
pub async fn plan(options: Options, reporter: &Reporter) -> Result<(KubernetesVersion, Vec<ComponentUpgrade>)> {
    let upgrade = Upgrade::prepare(options, None, reporter).await?;
    upgrade.check(reporter).await?;
    let (cluster, stored) = (&upgrade.change.wanted.cluster, &upgrade.survey.stored.cluster);
    let target = cluster.kubernetes_version.to_string();
    let row = |name, node: &str, current: String, new: &str| ComponentUpgrade {
        name,
        current_version: current,
        new_version: new.to_owned(),
        node_name: node.to_owned(),
    };
    let mut rows = Vec::new();
    for node in &upgrade.survey.nodes {
        rows.extend(node.kubelet.as_ref().map(|version| row("kubelet", &node.name, version.to_string(), &target)));
        if let Some(version) = &node.api_server {
            rows.extend(Component::KUBERNETES.map(|it| row(it.name(), &node.name, version.to_string(), &target)));
        }
    }
    rows.extend(
        (!cluster.proxy.disabled).then(|| row("kube-proxy", "", stored.kubernetes_version.to_string(), &target)),
    );
    let tag = |image: &str| image.rsplit(':').next().unwrap_or_default().to_owned();
    if let Some(coredns) = upgrade.client.find(COREDNS_DEPLOYMENT_PATH).await?.filter(|_| !cluster.dns.disabled) {
        let running = PodFile { pod: coredns["spec"]["template"].clone(), ..PodFile::default() };
        rows.push(row("CoreDNS", "", running.tag().to_owned(), &tag(&images::coredns(cluster))));
    }
    if let Some(etcd) = PodFile::of(Component::Etcd, &upgrade.disk)?.filter(|_| upgrade.options.settings.etcd_upgrade) {
        rows.push(row("etcd", &upgrade.installed.node.name, etcd.tag().to_owned(), &tag(&images::etcd(cluster))));
    }
    Ok((cluster.kubernetes_version.clone(), rows))
}

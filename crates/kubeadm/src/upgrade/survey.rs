//! What an upgrade reads from the cluster before it decides anything.

use std::collections::BTreeMap;

use careen_api::KubernetesVersion;
use careen_api::kubeadm::ClusterConfiguration;
use careen_core::{Context, Result, Wait};
use careen_kube::RetryingClient;
use futures::future::try_join_all;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::etcd::{LocalMember, Member as EtcdMember};
use crate::installed::Installed;
use crate::plan::images::version_of;
use crate::plan::stored_config::{self, Place};
use crate::pod_file::PodFile;
use crate::registration::{CONTROL_PLANE_LABELS, is_ready};

const API_SERVERS: &str =
    "/api/v1/namespaces/kube-system/pods?labelSelector=component%3Dkube-apiserver,tier%3Dcontrol-plane";

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Configuration {
    pub cluster: ClusterConfiguration,
    pub kubelet: Value,
}

pub(super) struct Survey {
    pub stored: Configuration,
    /// What the last `upgrade apply` replaced, and nodes that have not followed yet still have.
    pub previous: Option<Configuration>,
    /// Empty on a worker, which may see only its own.
    pub nodes: Vec<Member>,
    /// The oldest version among the etcd members of other hosts.
    pub other_etcds: Option<[u32; 3]>,
    pub pin: Option<Pin>,
}

/// Tells a tag in `etcd.local.imageTag` that an upgrade put there from one that a user did.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Pin {
    pub tag: String,
    /// What the field said before. Empty for the release's default.
    pub instead_of: String,
}

impl Pin {
    /// On the ConfigMap of the `ClusterConfiguration`.
    pub(super) const ANNOTATION: &str = "careen.dev/etcd-pin";
}

pub(super) struct Member {
    pub name: String,
    pub is_ready: bool,
    pub is_control_plane: bool,
    pub kubelet: Option<KubernetesVersion>,
    pub api_server: Option<KubernetesVersion>,
}

impl Survey {
    pub(super) async fn take(installed: &Installed, client: &RetryingClient) -> Result<Self> {
        let read = async |cluster: Place, kubelet: Place| {
            Result::<_>::Ok(Configuration {
                cluster: cluster.read(client).await?,
                kubelet: kubelet.read(client).await?,
            })
        };
        let stored = read(stored_config::CLUSTER, stored_config::KUBELET).await?;
        let [cluster, kubelet] = stored_config::PREVIOUS;
        let previous = if client.can_get(&cluster.path()).await { Some(read(cluster, kubelet).await?) } else { None };
        let nodes = if installed.address.is_some() { members(client).await? } else { Vec::new() };
        let holder = client.get(&stored_config::CLUSTER.path()).await?;
        let pin = holder["metadata"]["annotations"][Pin::ANNOTATION]
            .as_str()
            .and_then(|text| serde_json::from_str(text).ok());
        Ok(Self { stored, previous, nodes, other_etcds: other_etcds(installed).await?, pin })
    }
}

pub(super) async fn members(client: &RetryingClient) -> Result<Vec<Member>> {
    let (nodes, pods) = tokio::try_join!(client.get("/api/v1/nodes"), client.get(API_SERVERS))?;
    let items = |list: &Value| list.as_array().cloned().unwrap_or_default();
    let of_pod = |mut pod: Value| {
        pod["metadata"]["name"] = "kube-apiserver".into();
        Some((pod["spec"]["nodeName"].as_str()?.to_owned(), version_in(&PodFile { pod, ..PodFile::default() })?))
    };
    let api_servers: BTreeMap<_, _> = items(&pods["items"]).into_iter().filter_map(of_pod).collect();
    let member = |node: Value| {
        let name = node["metadata"]["name"].as_str().unwrap_or_default().to_owned();
        Member {
            is_ready: is_ready(&node),
            is_control_plane: node["metadata"]["labels"][CONTROL_PLANE_LABELS[0]].is_string(),
            kubelet: node["status"]["nodeInfo"]["kubeletVersion"].as_str().and_then(|text| text.parse().ok()),
            api_server: api_servers.get(&name).cloned(),
            name,
        }
    };
    Ok(items(&nodes["items"]).into_iter().map(member).collect())
}

pub(super) fn is_only_control_plane(name: &str, nodes: &[Member]) -> bool {
    nodes.iter().all(|it| it.name == name || it.api_server.is_none() && !it.is_control_plane)
}

pub(super) fn version_in(file: &PodFile) -> Option<KubernetesVersion> {
    file.tag().replace('_', "+").parse().ok()
}

/// Every member must answer: with one away, restarting another could cost the quorum.
pub(crate) async fn other_etcds(installed: &Installed) -> Result<Option<[u32; 3]>> {
    let Some(local) = LocalMember::find()? else { return Ok(None) };
    let etcd = local.connect(&local.client_urls)?;
    let ask = async || {
        let members = etcd.members().await?;
        let version = async |member: &EtcdMember| {
            let answer =
                etcd.version_of(member).await.map(|text| version_of(&text).filter(|_| !member.is(&local.peer_url)));
            answer.with_context(|| format!("the member {} does not answer", member.label()))
        };
        try_join_all(members.iter().map(version)).await
    };
    let versions = Wait::new("every etcd member", installed.node.timeouts.etcd_api_call.0).retry(ask).await;
    let versions =
        versions.map_err(|failure| failure.hint("bring it back, or take it out with `remove-etcd-member`"))?;
    Ok(versions.into_iter().flatten().min())
}

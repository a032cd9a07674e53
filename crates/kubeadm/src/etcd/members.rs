//! Finding the members of a stacked etcd, and removing those that are gone.

use std::net::{IpAddr, SocketAddr};
use std::path::{Path, PathBuf};
use std::time::Duration;

use careen_core::files::if_found;
use careen_core::{Check, Context, Failure, Result, Wait};
use careen_kube::RetryingClient;
use itertools::Itertools;
use serde_json::Value;

use super::{Etcd, Member};
use crate::cri::Runtime;
use crate::layout::{Component, ETCD_CLIENT_PORT, ETCD_PEER_PORT};
use crate::plan::Disk;
use crate::plan::manifests::CLIENT_URLS_ANNOTATION;
use crate::pod_file::PodFile;
use crate::settings::{join_endpoint, split_endpoint};

const ETCD_PODS: &str = "/api/v1/namespaces/kube-system/pods?labelSelector=component%3Detcd,tier%3Dcontrol-plane";
const API_SERVERS: &str = "/apis/discovery.k8s.io/v1/namespaces/default/endpointslices/kubernetes";
const LIMIT: Duration = Duration::from_secs(30);

/// This host's member, as its manifest has it.
pub(crate) struct LocalMember {
    pub data_dir: PathBuf,
    pub peer_url: String,
    /// Its own, then the likely ones of the members that it first joined.
    pub client_urls: Vec<String>,
    certificates: PathBuf,
}

impl LocalMember {
    pub(crate) fn find() -> Result<Option<Self>> {
        let path = Component::Etcd.manifest();
        let Some(manifest) = if_found(fs_err::read_to_string(&path))? else { return Ok(None) };
        Self::from_manifest(&manifest).map(Some).with_context(|| format!("could not use {}", path.display()))
    }

    fn from_manifest(manifest: &str) -> Result<Self> {
        let file = PodFile::parse(manifest.to_owned())?;
        let volume = |name: &str| {
            let path = file.host_path(name).map(PathBuf::from);
            path.filter(|path| path.is_absolute()).with_context(|| format!("it has no volume {name}"))
        };
        let flag = |name: &str| file.flag(name).with_context(|| format!("it has no flag --{name}"));
        let peer_url = flag("initial-advertise-peer-urls")?.split(',').next().unwrap_or_default().to_owned();
        let peers = flag("initial-cluster")?.split(',').filter(|peer| !peer.ends_with(&peer_url));
        let hosts = peers.filter_map(|peer| Some(split_endpoint(peer.split_once("://")?.1).0));
        let own = flag("advertise-client-urls")?.split(',').map(str::to_owned);
        Ok(Self {
            data_dir: volume("etcd-data")?,
            certificates: volume("etcd-certs")?,
            client_urls: own.chain(hosts.map(client_url)).collect(),
            peer_url,
        })
    }

    pub(crate) fn connect(&self, client_urls: &[String]) -> Result<Etcd> {
        Etcd::at(client_urls, &self.certificates, &Disk::at("/"))
    }
}

fn client_url(host: &str) -> String {
    format!("https://{}", join_endpoint(host, ETCD_CLIENT_PORT))
}

/// Client URLs from etcd's mirror pods. In a new cluster those can take many seconds to appear, so the addresses of
/// the API servers, beside which etcd runs, follow. A wrong guess is harmless: only a member has the right certificate.
pub(crate) async fn likely_members(client: &RetryingClient) -> Result<Vec<String>> {
    let (pods, servers) = tokio::try_join!(client.get(ETCD_PODS), client.find(API_SERVERS))?;
    let items = |list: &Value| list.as_array().cloned().unwrap_or_default();
    let mut urls = Vec::new();
    for pod in items(&pods["items"]) {
        let annotation = pod["metadata"]["annotations"][CLIENT_URLS_ANNOTATION].as_str();
        urls.extend(annotation.into_iter().flat_map(|list| list.split(',')).map(str::to_owned));
    }
    for server in items(&servers.unwrap_or_default()["endpoints"]) {
        urls.extend(server["addresses"][0].as_str().map(client_url).filter(|url| !urls.contains(url)));
    }
    if urls.is_empty() {
        return Err(Failure::new(format!("no pod in kube-system has the annotation {CLIENT_URLS_ANNOTATION}")));
    }
    Ok(urls)
}

/// Stops this host's member, which the cluster has removed, and deletes its data: etcd never lets it back in.
pub(crate) async fn discard_member(runtime_endpoint: &str, data_dir: &Path) -> Result<()> {
    if_found(fs_err::remove_file(Component::Etcd.manifest()))?;
    let runtime = Runtime::at(runtime_endpoint)?;
    let stopped = async || {
        let containers = runtime.system_containers().await?;
        let runs = containers.iter().any(|container| container.runs(Component::Etcd));
        Ok(Check::when(!runs, "its container still runs"))
    };
    Wait::new("etcd to stop", LIMIT).poll(stopped).await?;
    if_found(fs_err::remove_dir_all(data_dir.join("member")))?;
    Ok(())
}

/// The command line that calls [`remove_dead_member`].
pub(crate) fn removal_command(program: &str, member: &str) -> String {
    format!("{program} remove-etcd-member {member}")
}

/// Removes a member that does not answer, given its name, ID or peer URL. This host must be a working control plane.
pub async fn remove_dead_member(wanted: &str) -> Result<String> {
    let elsewhere = || Failure::new("this host has no etcd member").hint("run this on a control plane that works");
    let local = LocalMember::find()?.ok_or_else(elsewhere)?;
    let etcd = local.connect(&local.client_urls)?;
    let members = etcd.wait_for_members(LIMIT).await?;
    let member = members.iter().find(|member| member.is(wanted)).ok_or_else(|| {
        Failure::bad_input(format!("etcd has no member {wanted:?}")).hint(format!("it has {}", describe(&members)))
    })?;
    if etcd.version_of(member).await.is_ok() {
        let problem = format!("the etcd member {} is alive", member.label());
        return Err(Failure::new(problem).hint("run `reset` on its host, which takes it out"));
    }
    etcd.remove(&format!("{:x}", member.id), LIMIT).await?;
    Ok(member.label())
}

/// Removes another host's member, dead or alive, if there is one. etcd refuses if the rest would have no quorum.
pub async fn remove_member_at(address: IpAddr) -> Result<()> {
    let Some(local) = LocalMember::find()? else { return Ok(()) };
    let peer_url = format!("https://{}", SocketAddr::new(address, ETCD_PEER_PORT));
    local.connect(&local.client_urls[..1])?.remove(&peer_url, LIMIT).await
}

pub(crate) fn describe(members: &[Member]) -> String {
    let one = |member: &Member| {
        let role = if member.is_learner { ", a learner" } else { "" };
        format!("{} ({}{role})", member.label(), member.peer_urls.join(","))
    };
    members.iter().map(one).join(", ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_manifest_leads_to_the_data_and_to_the_other_members() {
        let manifest = r#"
spec:
  containers:
  - command:
    - --advertise-client-urls=https://[fd00::2]:2379
    - --initial-advertise-peer-urls=https://[fd00::2]:2380
    - --initial-cluster=b=https://[fd00::2]:2380,a=https://[fd00::1]:2380
    - --initial-cluster-state=existing
  volumes:
  - {name: etcd-certs, hostPath: {path: /ssl/etcd}}
  - {name: etcd-data, hostPath: {path: /data}}
"#;
        let member = LocalMember::from_manifest(manifest).unwrap();
        assert_eq!(member.client_urls, ["https://[fd00::2]:2379", "https://[fd00::1]:2379"]);
        assert_eq!(member.data_dir, Path::new("/data"));
        assert!(LocalMember::from_manifest(&manifest.replace("etcd-data", "other")).is_err());
    }
}

//! `provider.ssh`, and its rules. The comments on the fields are the descriptions in the JSON schema.

use std::collections::HashSet;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::check::names::{self, require};
use crate::check::{Findings, Kind};
use crate::cluster::implied::Row;
use crate::cluster::spec::DEFAULT_GROUP;
use crate::cluster::{ClusterFile, ClusterSpec, IpFamily, JoinMethod, PodNetwork, Role, WorkerGroup};
use crate::is_unset;

/// Where each host balances over the API servers.
pub const HOST_BALANCER: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 7443);
const HOSTS: &str = "spec.provider.ssh.hosts";

/// Your own servers.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct SshSpec {
    /// They take the place of the counts.
    pub hosts: Vec<SshHost>,
    /// In place of your own, as for ssh -F.
    #[serde(default, skip_serializing_if = "is_unset")]
    pub config_file: Option<PathBuf>,
}

#[serde_with::apply(Option => #[serde(default, skip_serializing_if = "is_unset")])]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct SshHost {
    /// Anything that ssh accepts. The user is root, or can use sudo without a password.
    pub address: String,
    pub role: Role,
    /// A worker's, from spec.workers. Default: default.
    pub group: Option<String>,
    /// Its Node's. Default: its host name when it joins.
    pub name: Option<String>,
    /// The IPv4 address that the other hosts reach it by. Default: the one that ssh arrives at.
    pub node_address: Option<IpAddr>,
}

impl SshHost {
    /// `None` for a control plane.
    pub(in crate::cluster) fn group(&self) -> Option<&str> {
        (self.role == Role::Worker).then(|| self.group.as_deref().unwrap_or(DEFAULT_GROUP))
    }
}

impl SshSpec {
    fn count(&self, group: Option<&str>) -> u32 {
        self.hosts.iter().filter(|host| host.group() == group).count().try_into().unwrap_or(u32::MAX)
    }

    /// Fills in the counts that `stated`, the spec as it was written, lacks.
    pub(in crate::cluster) fn count_into(&self, spec: &mut ClusterSpec, stated: &Value) {
        if stated["controlPlane"]["count"].is_null() {
            spec.control_plane.count = self.count(None);
        }
        if self.count(Some(DEFAULT_GROUP)) > 0 && spec.workers.iter().all(|group| group.name != DEFAULT_GROUP) {
            spec.workers.push(WorkerGroup::default());
        }
        for (_, group) in spec.workers.iter_mut().enumerate().filter(|it| stated["workers"][it.0]["count"].is_null()) {
            group.count = self.count(Some(&group.name));
        }
    }

    pub(in crate::cluster) fn check(&self, spec: &ClusterSpec, findings: &mut Findings) {
        let is_ipv4 = spec.network.ip_family == IpFamily::IPv4;
        findings.check("spec.network.ipFamily", require(is_ipv4, || "clusters over SSH are IPv4 only".into()));
        let planes = ("spec.controlPlane".to_owned(), None, spec.control_plane.count, &spec.control_plane.resources);
        let groups = spec.workers.iter().enumerate();
        let groups = groups.map(|(at, it)| (format!("spec.workers[{at}]"), Some(&*it.name), it.count, &it.resources));
        for (path, group, count, resources) in std::iter::once(planes).chain(groups) {
            let listed = self.count(group);
            let differs = || format!("is {count}, and {HOSTS} lists {listed}; over SSH the hosts decide");
            findings.check(format!("{path}.count"), require(count == listed, differs));
            findings.check(format!("{path}.resources"), require(is_unset(resources), || "is for local nodes".into()));
        }
        match self.count(None) {
            0 => findings.error(HOSTS, "needs a host with the role control-plane"),
            count if count.is_multiple_of(2) => {
                findings.warn(HOSTS, format!("{count} control planes survive no more failures than {}", count - 1));
            }
            _ => {}
        }
        let mut seen = HashSet::new();
        for (index, host) in self.hosts.iter().enumerate() {
            let mut check = |field: &str, result| findings.check(format!("{HOSTS}[{index}].{field}"), result);
            check("address", destination(&host.address));
            check("name", host.name.as_deref().map_or(Ok(()), node_name));
            check("nodeAddress", host.node_address.map_or(Ok(()), node_address));
            let is_known = host.group().is_none_or(|own| spec.workers.iter().any(|group| group.name == own));
            check("group", require(is_known, || "is no group in spec.workers".into()));
            check("group", require(host.group.is_none() || host.role == Role::Worker, || "is for workers".into()));
            let own_address = host.node_address.map(|address| address.to_string());
            for (field, value) in
                [("address", Some(host.address.clone())), ("name", host.name.clone()), ("nodeAddress", own_address)]
            {
                let is_new = value.is_none_or(|value| seen.insert((field, value)));
                check(field, require(is_new, || "is an earlier host's too".into()));
            }
        }
    }
}

/// ssh would take a leading hyphen for an option, and hands the name to the shell of a `ProxyCommand`.
fn destination(text: &str) -> Result<(), String> {
    let is_plain = text.chars().all(|it| it.is_alphanumeric() || "@.-_:/[]%+=~".contains(it));
    require(is_plain && !text.is_empty() && !text.starts_with('-'), || {
        format!("{text:?} is not a destination such as node-1, root@192.0.2.1 or ssh://admin@node-1:2222")
    })
}

/// It is also the value of the label `kubernetes.io/hostname`.
pub fn node_name(text: &str) -> Result<(), String> {
    names::dns_name(text).and_then(|()| names::label("name", text))
}

fn node_address(address: IpAddr) -> Result<(), String> {
    let is_usable = address.is_ipv4() && !address.is_loopback() && !address.is_unspecified();
    require(is_usable, || format!("{address} is not an IPv4 address that other hosts could reach"))
}

#[rustfmt::skip]
pub(super) fn values(file: &ClusterFile) -> Vec<Row> {
    use Kind::ClusterConfiguration as Cluster;
    let builtin_network = (file.spec.network.pod_network == PodNetwork::Builtin).then_some("network.podNetwork");
    // An adopted cluster, which joins with tokens, keeps kubeadm's flags.
    let made_by_careen = (file.spec.join == JoinMethod::Attested).then_some("provider.ssh");
    vec![
        (Cluster, "apiServer/extraArgs/shutdown-watch-termination-grace-period", json!("3s"), made_by_careen, "an API server ends once its requests have"),
        (Cluster, "controlPlaneEndpoint", json!(HOST_BALANCER), Some("provider.ssh"), "each host balances over the API servers"),
        (Cluster, "controllerManager/extraArgs/allocate-node-cidrs", json!("false"), builtin_network, "careen gives each node its range"),
    ]
}

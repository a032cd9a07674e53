//! The user's proxy, which a node's containerd gets for its pulls, and nothing else on the node does.

use careen_api::cluster::{FullSpec, NODE_SUBNET, NODE_SUBNET_V6};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Proxy {
    http: Option<String>,
    https: Option<String>,
    exempt: Option<String>,
}

impl Proxy {
    pub(crate) fn from_variables(lookup: impl Fn(&str) -> Option<String>) -> Self {
        let value = |name: &str| {
            [name.to_owned(), name.to_lowercase()]
                .iter()
                .find_map(|name| lookup(name).filter(|value| !value.is_empty()))
        };
        Self { http: value("HTTP_PROXY"), https: value("HTTPS_PROXY"), exempt: value("NO_PROXY") }
    }

    pub(crate) fn urls(&self) -> impl Iterator<Item = &String> {
        self.http.iter().chain(&self.https)
    }

    /// No proxy can reach a registry inside the cluster.
    pub(crate) fn environment(&self, spec: &FullSpec) -> Vec<(String, String)> {
        if self.urls().next().is_none() {
            return Vec::new();
        }
        let nodes =
            [NODE_SUBNET.into()].into_iter().chain(spec.pod_subnets.has_ipv6().then_some(NODE_SUBNET_V6.into()));
        let ranges = nodes
            .chain(spec.pod_subnets.iter().chain(spec.service_subnets.iter()).copied())
            .map(|range| range.to_string());
        let names = [".svc".to_owned(), format!(".{}", spec.cluster.networking.dns_domain)];
        let exempt = self.exempt.iter().cloned().chain(ranges).chain(names).join(",");
        let variables =
            [("HTTP_PROXY", self.http.clone()), ("HTTPS_PROXY", self.https.clone()), ("NO_PROXY", Some(exempt))];
        variables.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?))).collect()
    }
}

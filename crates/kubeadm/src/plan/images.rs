//! The images that kubeadm chooses for a Kubernetes version.

use careen_api::kubeadm::{ClusterConfiguration, ImageTags};

use crate::layout::Component;

const UPSTREAM: &str = "registry.k8s.io";

fn default_tags(cluster: &ClusterConfiguration) -> ImageTags<'static> {
    ImageTags::of_kubeadm(&cluster.kubernetes_version)
}

/// Every image that a control-plane node runs.
pub fn all(cluster: &ClusterConfiguration) -> Vec<String> {
    let mut images = Component::KUBERNETES.map(|component| kubernetes(cluster, component.name())).to_vec();
    images.extend((!cluster.proxy.disabled).then(|| kubernetes(cluster, "kube-proxy")));
    images.extend((!cluster.dns.disabled).then(|| coredns(cluster)));
    images.push(pause(cluster));
    images.extend(cluster.etcd.local.is_some().then(|| etcd(cluster)));
    images
}

pub(super) fn kubernetes(cluster: &ClusterConfiguration, name: &str) -> String {
    // A tag cannot hold the plus sign of a version's build part.
    format!("{}/{name}:{}", cluster.image_repository, cluster.kubernetes_version.to_string().replace('+', "_"))
}

pub(super) fn pause(cluster: &ClusterConfiguration) -> String {
    format!("{}/pause:{}", cluster.image_repository, default_tags(cluster).pause)
}

pub(crate) fn etcd(cluster: &ClusterConfiguration) -> String {
    let repository = cluster.etcd.local.as_ref().map_or("", |local| &local.image_repository);
    format!("{}/etcd:{}", or(repository, &cluster.image_repository), or(etcd_tag(cluster), default_tags(cluster).etcd))
}

pub(crate) fn coredns(cluster: &ClusterConfiguration) -> String {
    let repository = or(&cluster.dns.image_repository, &cluster.image_repository);
    let folder = if repository == UPSTREAM { "/coredns" } else { "" };
    format!("{repository}{folder}/coredns:{}", or(&cluster.dns.image_tag, default_tags(cluster).coredns))
}

/// `offered`, unless the cluster runs a later CoreDNS, whose Corefile that one may not read.
pub fn coredns_tag_after<'a>(cluster: &'a ClusterConfiguration, offered: &'a str) -> &'a str {
    let running = or(&cluster.dns.image_tag, default_tags(cluster).coredns);
    if version_of(running) > version_of(offered) { running } else { offered }
}

/// A tag that is no version counts as the default one.
pub(crate) fn etcd_version(cluster: &ClusterConfiguration) -> [u32; 3] {
    version_of(etcd_tag(cluster)).or(version_of(default_tags(cluster).etcd)).unwrap_or_default()
}

pub(super) fn coredns_version(cluster: &ClusterConfiguration) -> [u32; 3] {
    version_of(&cluster.dns.image_tag).or(version_of(default_tags(cluster).coredns)).unwrap_or_default()
}

fn etcd_tag(cluster: &ClusterConfiguration) -> &str {
    cluster.etcd.local.as_ref().map_or("", |local| &local.image_tag)
}

pub(crate) fn version_of(tag: &str) -> Option<[u32; 3]> {
    let mut numbers = tag.trim_start_matches('v').split(|c: char| !c.is_ascii_digit()).map(|part| part.parse().ok());
    Some([numbers.next()??, numbers.next()??, numbers.next()??])
}

fn or<'a>(given: &'a str, default: &'a str) -> &'a str {
    if given.is_empty() { default } else { given }
}

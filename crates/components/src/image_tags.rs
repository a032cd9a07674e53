//! Which images a cluster needs, under upstream's names.

use careen_api::KubernetesVersion;
use careen_api::kubeadm::ImageTags;

use crate::Image;

pub(crate) const REGISTRY: &str = "registry.k8s.io";
pub(crate) const KUBE_PROXY: &str = "kube-proxy";
pub(crate) const ETCD: &str = "etcd";
pub(crate) const COREDNS: &str = "coredns/coredns";
pub(crate) const PAUSE: &str = "pause";
pub(crate) const REPOSITORIES: [&str; 7] =
    ["kube-apiserver", "kube-controller-manager", "kube-scheduler", KUBE_PROXY, ETCD, COREDNS, PAUSE];

/// Every image, with its archive's path relative to the set.
pub(crate) fn images(tags: ImageTags<'_>, kubernetes: &KubernetesVersion) -> Vec<Image> {
    let release = kubernetes.to_string();
    let image = |repository: &str| {
        let tag = match repository {
            ETCD => tags.etcd,
            COREDNS => tags.coredns,
            PAUSE => tags.pause,
            _ => &release,
        };
        let reference = format!("{REGISTRY}/{repository}:{tag}");
        Image { reference, archive: format!("images/{}.tar", short_name(repository)).into() }
    };
    REPOSITORIES.map(image).into()
}

/// The name of an image's program and of its archive.
pub(crate) fn short_name(repository: &str) -> &str {
    repository.rsplit('/').next().unwrap_or(repository)
}

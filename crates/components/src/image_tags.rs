//! Which images a cluster needs, under upstream's names.

use careen_api::KubernetesVersion;

use crate::Image;

pub(crate) const REGISTRY: &str = "registry.k8s.io";
pub(crate) const KUBE_PROXY: &str = "kube-proxy";
pub(crate) const ETCD: &str = "etcd";
pub(crate) const COREDNS: &str = "coredns/coredns";
pub(crate) const PAUSE: &str = "pause";
pub(crate) const REPOSITORIES: [&str; 7] =
    ["kube-apiserver", "kube-controller-manager", "kube-scheduler", KUBE_PROXY, ETCD, COREDNS, PAUSE];

/// The tags of the images that are not released with Kubernetes.
pub(crate) struct ImageTags<'a> {
    pub etcd: &'a str,
    pub coredns: &'a str,
    pub pause: &'a str,
}

impl ImageTags<'_> {
    /// kubeadm's defaults. A version outside the table gets the nearest row.
    pub(crate) fn of_kubeadm(kubernetes: &KubernetesVersion) -> Self {
        let (etcd, coredns, pause) = match (kubernetes.minor, kubernetes.patch) {
            (..=31, _) | (32, ..=9) => ("3.5.16-0", "v1.11.3", "3.10"),
            (32, _) => ("3.5.24-0", "v1.11.3", "3.10"),
            (33, ..=5) => ("3.5.21-0", "v1.12.0", "3.10"),
            (33, _) => ("3.5.24-0", "v1.12.0", "3.10"),
            (34, ..=1) => ("3.6.4-0", "v1.12.1", "3.10.1"),
            (34, _) => ("3.6.5-0", "v1.12.1", "3.10.1"),
            (35, _) => ("3.6.6-0", "v1.13.1", "3.10.1"),
            (36.., _) => ("3.6.8-0", "v1.14.2", "3.10.2"),
        };
        Self { etcd, coredns, pause }
    }

    /// Every image, with its archive's path relative to the set.
    pub(crate) fn images(&self, kubernetes: &KubernetesVersion) -> Vec<Image> {
        let release = kubernetes.to_string();
        let image = |repository: &str| {
            let tag = match repository {
                ETCD => self.etcd,
                COREDNS => self.coredns,
                PAUSE => self.pause,
                _ => &release,
            };
            let reference = format!("{REGISTRY}/{repository}:{tag}");
            Image { reference, archive: format!("images/{}.tar", short_name(repository)).into() }
        };
        REPOSITORIES.map(image).into()
    }
}

/// The name of an image's program and of its archive.
pub(crate) fn short_name(repository: &str) -> &str {
    repository.rsplit('/').next().unwrap_or(repository)
}

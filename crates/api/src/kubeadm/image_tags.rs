//! The tags of the images that are not released with Kubernetes.

use crate::KubernetesVersion;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ImageTags<'a> {
    pub etcd: &'a str,
    pub coredns: &'a str,
    pub pause: &'a str,
}

impl ImageTags<'_> {
    /// The defaults of that release's own kubeadm. A version outside the table gets the nearest row.
    pub fn of_kubeadm(kubernetes: &KubernetesVersion) -> Self {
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
}

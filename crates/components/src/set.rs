//! A complete set of components, as the rest of careen sees it.

use std::collections::BTreeMap;
use std::path::PathBuf;

use careen_api::KubernetesVersion;
use careen_core::Result;
use serde::{Deserialize, Serialize};

use crate::image_tags::{COREDNS, ETCD, Image, PAUSE};
use crate::manifest::{Entry, Manifest, Source};

/// Everything that a node of one Kubernetes version runs.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ComponentSet {
    pub kubernetes: KubernetesVersion,
    pub arch: String,
    pub source: Source,
    /// Whether the set reached this cache in a bundle.
    pub from_bundle: bool,
    /// A short digest of the content.
    pub id: String,
    /// The folder that holds `bin`, `lib`, `cni`, `images` and `iptables`.
    pub root: PathBuf,
    pub images: Vec<Image>,
    /// The version of its containerd, as its release or package gives it.
    pub containerd: String,
    size: u64,
}

impl ComponentSet {
    pub(crate) fn new(manifest: Manifest, root: PathBuf) -> Self {
        let size = manifest.size();
        let Manifest { kubernetes, arch, source, from_bundle, id, mut images, mut versions, .. } = manifest;
        for image in &mut images {
            image.archive = root.join(&image.archive);
        }
        let containerd = versions.remove("containerd").or(versions.remove("debian/containerd")).unwrap_or_default();
        Self { kubernetes, arch, source, from_bundle, id, root, images, containerd, size }
    }

    /// The full name of the pod sandbox image.
    pub fn pause_image(&self) -> &str {
        self.image(PAUSE).map_or("", |image| &image.reference)
    }

    pub fn etcd_tag(&self) -> &str {
        self.tag(ETCD)
    }

    pub fn coredns_tag(&self) -> &str {
        self.tag(COREDNS)
    }

    /// The bytes in all of the set's files.
    pub fn size(&self) -> u64 {
        self.size
    }

    /// The SHA-256 of each plain file, by its path in the set.
    pub fn digests(&self) -> Result<BTreeMap<PathBuf, String>> {
        let digest = |(path, entry)| if let Entry::File { sha256, .. } = entry { Some((path, sha256)) } else { None };
        Ok(Manifest::read(&self.root)?.entries.into_iter().filter_map(digest).collect())
    }

    fn tag(&self, repository: &str) -> &str {
        self.image(repository).map_or("", |image| image.repository_and_tag().1)
    }

    fn image(&self, repository: &str) -> Option<&Image> {
        self.images.iter().find(|image| image.repository_and_tag().0 == repository)
    }
}

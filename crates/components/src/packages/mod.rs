//! Components from conda-forge and Debian 13, for machines that reach package mirrors and nothing else.
//!
//! Both managers work inside the staging folder, need no privileges, and install nothing on the host.

mod apt;
mod assemble;
mod conda;
pub(crate) mod tool;

use std::collections::BTreeMap;
use std::path::PathBuf;

use careen_api::KubernetesVersion;
use careen_api::kubeadm::ImageTags;
use careen_core::{Context, Reporter, Result};

use self::apt::Apt;
use self::conda::Conda;
use crate::arch::Arch;
use crate::manifest::Fetched;
use crate::staging::Staging;
use crate::{Source, blocking, image_tags};

/// What one package manager delivered.
struct Unpacked {
    root: PathBuf,
    versions: BTreeMap<String, String>,
}

impl Unpacked {
    /// The version of the software in a package, without the packager's epoch and revision.
    fn release_of(&self, package: &str) -> Result<&str> {
        let version = self.versions.get(package).with_context(|| format!("the package {package} was not delivered"))?;
        let version = version.split_once(':').map_or(version.as_str(), |(_epoch, rest)| rest);
        Ok(version.split(['-', '+', '~']).next().unwrap_or(version))
    }
}

/// Unpacks one package without its dependencies, and gives its root.
pub(crate) async fn from_conda(package: String, staging: &Staging) -> Result<PathBuf> {
    Conda::find(staging)?.create(&[package]).await
}

pub(crate) async fn fetch(
    kubernetes: &KubernetesVersion,
    arch: Arch,
    staging: &Staging,
    reporter: &Reporter,
) -> Result<Fetched> {
    let (conda, apt) = (Conda::find(staging)?, Apt::find(staging, arch)?);
    let (conda, debian) = tokio::try_join!(
        reporter.step("conda", "Downloading Kubernetes, runc and CNI from conda-forge", |_| conda.unpack(kubernetes)),
        reporter.step("apt", "Downloading containerd, etcd and iptables from Debian 13", |_| apt.unpack()),
    )?;

    let step = reporter.start("images", "Building images");
    let etcd = format!("{}-0", debian.release_of("etcd-server")?);
    let coredns = format!("v{}", conda.release_of("coredns")?);
    let tags = ImageTags { etcd: &etcd, coredns: &coredns, ..ImageTags::of_kubeadm(kubernetes) };
    let images = image_tags::images(tags, kubernetes);
    let assembler = assemble::Assembler {
        conda: conda.root,
        debian: debian.root,
        arch,
        scratch: staging.scratch("layers")?,
        set: staging.set(),
    };
    let images = blocking(move || assembler.run(&images).map(|()| images)).await?;
    step.finish();

    let versions = [("conda-forge", conda.versions), ("debian", debian.versions)]
        .into_iter()
        .flat_map(|(origin, versions)| {
            versions.into_iter().map(move |(name, version)| (format!("{origin}/{name}"), version))
        })
        .collect();
    Ok(Fetched { source: Source::Packages, images, checksums: BTreeMap::new(), versions })
}

//! Kubernetes, runc, the CNI plugins and CoreDNS from conda-forge.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use careen_api::KubernetesVersion;
use careen_core::{Context, Result};
use serde::Deserialize;

use super::Unpacked;
use super::tool::{Tool, run};
use crate::staging::Staging;
use crate::unpack;

const KUBERNETES_PACKAGES: [&str; 3] = ["kubernetes-server", "kubernetes-node", "kubernetes-client"];
const OTHER_PACKAGES: [&str; 4] = ["runc=1.4", "libseccomp", "cni-plugins=1.3", "coredns"];
const CONFIGURATION_FILES: [&str; 6] =
    [".condarc", ".mambarc", ".conda/.condarc", ".conda/condarc", ".config/conda", ".netrc"];

pub(super) struct Conda {
    tool: Tool,
    folder: PathBuf,
}

#[derive(Deserialize)]
struct InstalledPackage {
    name: String,
    version: String,
}

impl Conda {
    pub(super) fn find(staging: &Staging) -> Result<Self> {
        Ok(Self { tool: Tool::find(&["micromamba", "mamba", "conda"], staging)?, folder: staging.scratch("conda")? })
    }

    pub(super) async fn create(&self, packages: &[String]) -> Result<PathBuf> {
        let root = self.folder.join("prefix");
        let mut create = self.tool.command();
        create
            .env("HOME", self.private_home()?)
            .env("MAMBA_ROOT_PREFIX", self.folder.join("root"))
            .env("CONDA_PKGS_DIRS", self.folder.join("packages"))
            .env("XDG_CACHE_HOME", self.folder.join("cache"))
            // Not --quiet, with which micromamba does not say why it failed.
            .args(["create", "--yes", "--no-deps", "--override-channels", "-c", "conda-forge", "--prefix"])
            .arg(&root)
            .args(packages);
        // mamba has CAs of its own, and does not read the usual variable.
        if let Some(authorities) = std::env::var_os("MAMBA_SSL_VERIFY").or(std::env::var_os("SSL_CERT_FILE")) {
            create.env("MAMBA_SSL_VERIFY", authorities);
        }
        run(&mut create).await.map(|_| root)
    }

    pub(super) async fn unpack(&self, kubernetes: &KubernetesVersion) -> Result<Unpacked> {
        let pinned = KUBERNETES_PACKAGES.map(|name| format!("{name}=={}", kubernetes.bare()));
        let root = self.create(&[&pinned[..], &OTHER_PACKAGES.map(String::from)].concat()).await;
        let root = root.with_context(|| format!("could not get Kubernetes {kubernetes} from conda-forge"))?;

        let mut versions = BTreeMap::new();
        for record in fs_err::read_dir(root.join("conda-meta"))? {
            let path = record?.path();
            if path.extension().is_some_and(|extension| extension == "json") {
                let package: InstalledPackage = serde_json::from_slice(&fs_err::read(&path)?)
                    .with_context(|| format!("could not read {}", path.display()))?;
                versions.insert(package.name, package.version);
            }
        }
        Ok(Unpacked { root, versions })
    }

    /// micromamba lists every environment in the home folder, whatever it is told. This one holds only the
    /// user's configuration, which may name a mirror of the channel.
    fn private_home(&self) -> Result<PathBuf> {
        let home = self.folder.join("home");
        fs_err::create_dir_all(&home)?;
        for name in CONFIGURATION_FILES {
            if let Some(real) = std::env::home_dir().map(|real| real.join(name)).filter(|real| real.exists()) {
                unpack::write_link(&home, Path::new(name), &real)?;
            }
        }
        Ok(home)
    }
}

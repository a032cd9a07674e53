//! Helm, kustomize and other machines' careen in the cache.

use std::path::{Path, PathBuf};

use careen_core::{Context, Reporter, Result};

use super::{Cache, unreachable};
use crate::arch::Arch;
use crate::staging::Staging;
use crate::upstream::{self, UpstreamError};
use crate::{Program, Settings, Source, packages, sha256};

impl Cache {
    /// A careen for Linux: the one that runs, or else its release's.
    pub async fn linux_careen(&self, reporter: &Reporter) -> Result<PathBuf> {
        let arch = self.arch()?;
        if arch.runs_here() {
            return Ok(std::env::current_exe()?);
        }
        self.for_linux(arch.name)?.program(Program::Careen, reporter).await
    }

    /// Tells builds of [`Self::linux_careen`] apart, without a download. A release's is the same from every machine.
    pub fn linux_careen_build(&self) -> Result<String> {
        let arch = self.arch()?;
        let identity = match option_env!("CAREEN_RELEASE") {
            None if arch.runs_here() => fs_err::read(std::env::current_exe()?)?,
            _ => format!("careen {} for linux/{}", Program::Careen.version(), arch.name).into(),
        };
        Ok(sha256(&identity)[..16].to_owned())
    }

    /// Returns the program's path, and first fetches it if it is absent. The call may be dropped or killed at any point.
    pub async fn program(&self, program: Program, reporter: &Reporter) -> Result<PathBuf> {
        let (name, version, arch) = (program.name(), program.version(), self.arch()?);
        let os = if cfg!(target_os = "macos") && self.target.is_none() { "darwin" } else { "linux" };
        let folder = self.root().join("programs");
        let path = folder.join(format!("{name}-{version}-{}{}", arch.name, if os == "linux" { "" } else { "-darwin" }));
        if path.is_file() {
            return Ok(path);
        }
        let _lock = self.lock(reporter).await?;
        if !path.is_file() {
            let staging = self.staging().await?;
            let fetched = fetch(program, &self.settings, (os, arch), &staging, reporter).await.map_err(|failure| {
                let hint = format!("point CAREEN_MIRROR at a mirror, or copy the program to {}", path.display());
                failure.within(format!("could not get {name} {version}")).hint(hint)
            })?;
            fs_err::create_dir_all(folder)?;
            fs_err::File::open(&fetched)?.sync_data()?;
            fs_err::rename(fetched, &path)?;
        }
        Ok(path)
    }
}

async fn fetch(
    program: Program,
    settings: &Settings,
    (os, arch): (&str, Arch),
    staging: &Staging,
    reporter: &Reporter,
) -> Result<PathBuf> {
    let (name, version) = (program.name(), program.version());
    let within = |root: &Path| root.join("bin").join(name);
    let mut reason = "careen is offline".to_owned();
    if !settings.offline {
        match upstream::fetch_program(program, settings, (os, arch), staging, reporter).await {
            Ok(()) => return Ok(within(&staging.set())),
            Err(UpstreamError::Fatal(failure)) => return Err(failure),
            Err(UpstreamError::Unreachable(cause)) => reason = unreachable(&cause),
        }
    }
    let package = program.conda_package().filter(|_| os != "linux" || arch.runs_here()).context(&reason)?;
    reporter.note(format!("Getting {name} {version} from {}, because {reason}", Source::Packages));
    let root = packages::from_conda(format!("{package}=={version}"), staging).await;
    Ok(within(&root.with_context(|| format!("{reason}, and system packages failed"))?))
}

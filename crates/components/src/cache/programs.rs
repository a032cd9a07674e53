//! Helm and kustomize in the cache.

use std::path::{Path, PathBuf};

use careen_core::{Context, Reporter, Result};

use super::{Cache, unreachable};
use crate::arch::Arch;
use crate::staging::Staging;
use crate::upstream::{self, UpstreamError};
use crate::{Program, Settings, Source, packages};

impl Cache {
    /// Returns the program's path, and first fetches it if it is absent. The call may be dropped or killed at any point.
    pub async fn program(&self, program: Program, reporter: &Reporter) -> Result<PathBuf> {
        let (name, version, arch) = (program.name(), program.version(), Arch::host()?);
        let folder = self.root().join("programs");
        let path = folder.join(format!("{name}-{version}-{}", arch.name));
        if path.is_file() {
            return Ok(path);
        }
        let _lock = self.lock(reporter).await?;
        if !path.is_file() {
            let staging = self.staging().await?;
            let fetched = fetch(program, &self.settings, arch, &staging, reporter).await.map_err(|failure| {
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
    arch: Arch,
    staging: &Staging,
    reporter: &Reporter,
) -> Result<PathBuf> {
    let (name, version) = (program.name(), program.version());
    let within = |root: &Path| root.join("bin").join(name);
    let mut reason = "careen is offline".to_owned();
    if !settings.offline {
        match upstream::fetch_program(program, settings, arch, staging, reporter).await {
            Ok(()) => return Ok(within(&staging.set())),
            Err(UpstreamError::Fatal(failure)) => return Err(failure),
            Err(UpstreamError::Unreachable(cause)) => reason = unreachable(&cause),
        }
    }
    reporter.note(format!("Getting {name} {version} from {}, because {reason}", Source::Packages));
    let root = packages::from_conda(format!("{}=={version}", program.conda_package()), staging).await;
    Ok(within(&root.with_context(|| format!("{reason}, and system packages failed"))?))
}

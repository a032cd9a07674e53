//! Loads image archives into a node's containerd.

use std::path::{Path, PathBuf};

use careen_components::image_archive::{self, PreparedArchive};
use careen_core::{Context, Failure, Result};
use serde::{Deserialize, Serialize};

use crate::inventory::FileVersion;
use crate::node::command_on;
use crate::paths::Paths;

/// An archive that has been checked, and that containerd takes as it is.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Archive {
    pub(crate) source: FileVersion,
    pub(crate) path: PathBuf,
    pub(crate) names: Vec<String>,
}

impl Archive {
    pub(crate) async fn load(&self, paths: &Paths, node: &str) -> Result<()> {
        import(paths, node, &self.path)
            .await
            .with_context(|| format!("could not load {} into {node}", self.names.join(", ")))
    }
}

pub(crate) async fn import(paths: &Paths, node: &str, archive: &Path) -> Result<()> {
    let mut ctr = command_on(paths, node, "ctr")?;
    ctr.args(["--namespace=k8s.io", "images", "import", "-"]).stdin(fs_err::File::open(archive)?.into_file());
    let output = ctr.kill_on_drop(true).output().await?;
    if output.status.success() {
        return Ok(());
    }
    let complaint = String::from_utf8_lossy(&output.stderr);
    Err(Failure::new(
        complaint.lines().last().map_or_else(|| format!("ctr ended with {}", output.status), str::to_owned),
    ))
}

/// Every node reads the archive, and a pipe can be read only once.
pub(crate) fn spool_standard_input() -> Result<tempfile::NamedTempFile> {
    let mut spool = tempfile::Builder::new().prefix("standard-input-").tempfile()?;
    std::io::copy(&mut std::io::stdin(), &mut spool).context("could not read the archive from standard input")?;
    Ok(spool)
}

/// The archive stays valid while the first of the pair is kept.
pub(crate) fn prepare_image(path: &Path) -> Result<(PreparedArchive, Archive)> {
    let source = FileVersion::of(path);
    let prepared = image_archive::prepare(path)?;
    let archive = Archive { source, path: std::path::absolute(prepared.path())?, names: prepared.names().to_vec() };
    Ok((prepared, archive))
}

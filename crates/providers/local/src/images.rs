//! Loads images into a node's containerd.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use careen_components::image_archive::Layout;
use careen_components::{blocking, output_of, sha256};
use careen_core::files::if_found;
use careen_core::{Context, Result};
use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;

use crate::inventory::FileVersion;
use crate::node::{command_on, disk};
use crate::paths::Paths;

/// On a node, a file with the name of each image that was loaded into the whole cluster.
const LOADED: &str = "/var/lib/careen/loaded-images";

/// An archive that has been checked.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Archive {
    pub(crate) source: FileVersion,
    pub(crate) layout: Layout,
}

impl Archive {
    /// The archive stays valid while the files that come with it are kept.
    pub(crate) fn read(path: &Path) -> Result<(Self, Vec<NamedTempFile>)> {
        let (source, (layout, copy)) = (FileVersion::of(path), Layout::read(path)?);
        Ok((Self { source, layout }, Vec::from_iter(copy)))
    }

    /// `source` is an archive, or else the name of an image that Docker or Podman has.
    pub(crate) async fn of_user(source: &Path) -> Result<(Self, Vec<NamedTempFile>)> {
        let (layout, files) = Layout::of_user(source).await?;
        Ok((Self { source: FileVersion::of(source), layout }, files))
    }

    /// Sends only the layers that the node lacks.
    pub(crate) async fn load(&self, paths: &Paths, node: &str) -> Result<()> {
        let load = async {
            let known = list(paths, node, "content").await?;
            let outcome = self.send(paths, node, known.clone()).await;
            // Garbage collection may have taken a layer meanwhile.
            if outcome.is_err() && !known.is_subset(&list(paths, node, "content").await?) {
                return self.send(paths, node, HashSet::new()).await;
            }
            outcome
        };
        load.await.with_context(|| format!("could not load {} into {node}", self.layout.names.join(", ")))
    }

    async fn send(&self, paths: &Paths, node: &str, known: HashSet<String>) -> Result<()> {
        let ((reader, writer), layout) = (std::io::pipe()?, self.layout.clone());
        let written = blocking(move || layout.write(writer, |digest| known.contains(digest)));
        // If the archive could not be read, ctr finds it cut short, and says less.
        match tokio::join!(import_from(paths, node, reader.into()), written) {
            (Err(refusal), Err(cause)) => Err(refusal.because(cause.to_string())),
            (imported, _) => imported,
        }
    }

    /// Has [`copy_loaded`] pass its images on from this node.
    pub(crate) fn remember(&self, paths: &Paths, node: &str) -> Result<()> {
        let marker = |name: &String| PathBuf::from(LOADED).join(sha256(name.as_bytes()));
        self.layout.names.iter().try_for_each(|name| disk::write(paths, node, marker(name), name, 0o644))
    }
}

/// Gives a new node the images that were loaded into the whole cluster, unless they have been removed since.
pub(crate) async fn copy_loaded(paths: &Paths, from: &str, to: &str) -> Result<()> {
    let copy = async {
        let Some(markers) = if_found(fs_err::read_dir(paths.on_node(from, LOADED)))? else { return Ok(()) };
        let present = list(paths, from, "images").await?;
        let mut names = markers.map(|marker| fs_err::read_to_string(marker?.path())).collect::<Result<Vec<_>, _>>()?;
        names.retain(|name| present.contains(name));
        if names.is_empty() {
            return Ok(());
        }
        let (reader, writer) = std::io::pipe()?;
        let export =
            ctr(paths, from, &["images", "export", "--skip-manifest-json", "-"])?.args(names).stdout(writer).spawn()?;
        let (imported, exported) = tokio::join!(import_from(paths, to, reader.into()), export.wait_with_output());
        output_of("ctr", exported?).and(imported)
    };
    copy.await.with_context(|| format!("could not give {to} the images that were loaded into {from}"))
}

pub(crate) async fn import(paths: &Paths, node: &str, archive: &Path) -> Result<()> {
    import_from(paths, node, fs_err::File::open(archive)?.into_file().into()).await
}

async fn import_from(paths: &Paths, node: &str, archive: Stdio) -> Result<()> {
    let import = ctr(paths, node, &["images", "import", "-"])?.stdin(archive).spawn()?;
    output_of("ctr", import.wait_with_output().await?).map(drop)
}

/// The digests of its `content`, or the names of its `images`.
async fn list(paths: &Paths, node: &str, what: &str) -> Result<HashSet<String>> {
    let listed = output_of("ctr", ctr(paths, node, &[what, "list", "--quiet"])?.output().await?)?;
    Ok(String::from_utf8(listed)?.lines().map(str::to_owned).collect())
}

fn ctr(paths: &Paths, node: &str, arguments: &[&str]) -> Result<tokio::process::Command> {
    let mut ctr = command_on(paths, node, "ctr")?;
    ctr.arg("--namespace=k8s.io").args(arguments).kill_on_drop(true);
    ctr.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
    Ok(ctr)
}

//! What careen's image needs in order to run local clusters, and how a container of it finds that.

use std::path::Path;

use careen_api::KubernetesVersion;
use careen_core::{Context, Failure, Result};

use crate::arch::Arch;
use crate::file_tree::FileTree;
use crate::manifest::{self, Entry, Manifest};
use crate::{Cache, ComponentSet, Settings, base_system};

/// Where the image has its cache.
pub(crate) const CACHE: &str = "var/cache/careen";
/// A file in a cache that serves one cluster, and so is not worth filling.
pub const SINGLE_USE_MARKER: &str = "single-use";

/// One for each set, which a newer careen's image can share, and one with this machine's programs.
pub(crate) fn layers(sets: &[ComponentSet], arch: Arch) -> Result<Vec<FileTree<'static>>> {
    let empty = || FileTree::new(Path::new("/"), arch);
    let (mut layers, mut system) = (Vec::new(), empty());
    for set in sets {
        let place = Path::new(CACHE).join("components").join(set.root.file_name().unwrap_or_default());
        let mut layer = empty();
        layer.add_file(place.join(manifest::FILE_NAME), &set.root.join(manifest::FILE_NAME), false);
        for (path, entry) in Manifest::read(&set.root)?.entries {
            let (source, target) = (set.root.join(&path), place.join(&path));
            match entry {
                Entry::Folder => layer.add_folder(target),
                Entry::Link { target: pointee } => layer.add_link(target, pointee),
                Entry::File { executable, .. } => layer.add_file(target, &source, executable),
            }
            if path.parent().is_some_and(|folder| ["bin", "cni"].map(Path::new).contains(&folder)) {
                system.add_needs_of(&source, &[set.root.join("lib")])?;
            }
        }
        system.add_link("usr/bin/kubectl", Path::new("/").join(place).join("bin/kubectl"));
        layers.push(layer);
    }
    if layers.is_empty() {
        return Ok(layers);
    }
    base_system::add_programs(&mut system, Path::new("/"), &[])?;
    layers.push(system);
    Ok(layers)
}

impl Cache {
    /// Sets this cache up for the one cluster of a container, with a link to the image's set of that version. Fails
    /// if the image cannot run such a cluster.
    pub fn borrow_from_own_image(&self, version: &KubernetesVersion) -> Result<()> {
        let rebuild = format!("build it with `careen image build --host-clusters --kubernetes-version {version}`");
        if !Path::new("/bin/sh").exists() {
            return Err(Failure::new("this image cannot host clusters").hint(rebuild));
        }
        fs_err::create_dir_all(self.sets())?;
        fs_err::write(self.root().join(SINGLE_USE_MARKER), "")?;
        let held = Self::new(Settings { cache: Path::new("/").join(CACHE), ..Settings::default() }).list()?;
        match held.iter().find(|set| set.kubernetes == *version) {
            Some(set) => {
                let name = set.root.file_name().context("a set's folder has no name")?;
                Ok(fs_err::os::unix::fs::symlink(&set.root, self.sets().join(name))?)
            }
            None if self.settings.offline && self.settings.bundle.is_none() => {
                Err(Failure::new(format!("careen is offline, and its image has no Kubernetes {version}")).hint(rebuild))
            }
            None => Ok(()),
        }
    }
}

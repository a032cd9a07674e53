//! The programs that nodes borrow from whatever runs their daemon, for an image that is to take a host's place.

use std::collections::HashMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use careen_core::{Context, Failure, Reporter, Result};

use crate::arch::Arch;
use crate::file_tree::FileTree;
use crate::image_tags::REGISTRY;
use crate::upstream::{self, UpstreamError};
use crate::{Cache, Image, unpack};

const DEBIAN_BASE_TAG: &str = "bookworm-v1.0.6";
const REQUIRED: [&str; 6] = ["sh", "cat", "chroot", "cp", "mount", "umount"];
/// For `kubectl exec`, short jobs, and the kubelet's rarer work.
const OPTIONAL: [&str; 7] = ["find", "grep", "losetup", "ls", "nsenter", "rm", "sleep"];
const SEARCH_PATH: [&str; 4] = ["usr/bin", "usr/sbin", "bin", "sbin"];

fn find(root: &Path, name: &str) -> Option<PathBuf> {
    let within = |folder: &&str| unpack::resolve(root, &Path::new(folder).join(name)).ok();
    SEARCH_PATH.iter().filter_map(within).find(|program| program.is_file())
}

/// Adds what nodes need of `root`, and those of `extras` that it has.
pub(crate) fn add_programs(tree: &mut FileTree<'_>, root: &Path, extras: &[&'static str]) -> Result<()> {
    // Some systems have one program under all of these names.
    let mut names = HashMap::new();
    for name in REQUIRED.iter().chain(&OPTIONAL).chain(extras) {
        let (place, Some(program)) = (Path::new("usr/bin").join(name), find(root, name)) else {
            if REQUIRED.contains(name) {
                return Err(Failure::new(format!("{} has no {name} to put in the image", root.display())));
            }
            continue;
        };
        let file = fs_err::metadata(&program)?;
        match *names.entry((file.dev(), file.ino())).or_insert(name) {
            first if first == name => tree.add_program(place, &program)?,
            first => tree.add_link(place, first),
        }
    }
    tree.add_link("bin", "usr/bin");
    Ok(())
}

/// Not on a Mac, nor on Alpine or NixOS.
fn this_machine_serves(arch: Arch) -> bool {
    let root = Path::new("/");
    arch.runs_here() && root.join(arch.glibc_loader).exists() && REQUIRED.iter().all(|name| find(root, name).is_some())
}

impl Cache {
    /// Where [`Self::base_system`] is, or will be.
    pub(crate) fn base_system_root(&self) -> Result<PathBuf> {
        let arch = self.arch()?;
        let unpacked = self.root().join(format!("systems/debian-base-{DEBIAN_BASE_TAG}-{}", arch.name));
        Ok(if this_machine_serves(arch) { "/".into() } else { unpacked })
    }

    /// This machine's root, or else the files of Kubernetes' own Debian image.
    pub(crate) async fn base_system(&self, reporter: &Reporter) -> Result<PathBuf> {
        let root = self.base_system_root()?;
        if root.exists() {
            return Ok(root);
        }
        let reference = format!("{REGISTRY}/build-image/debian-base:{DEBIAN_BASE_TAG}");
        let (failed, image) = (format!("could not get {reference}"), Image { reference, archive: "base.tar".into() });
        if self.settings.offline {
            return Err(Failure::new(failed).because("careen is offline").hint("run it once without CAREEN_OFFLINE"));
        }
        let _lock = self.lock(reporter).await?;
        if !root.exists() {
            let staging = self.staging().await?;
            let files = staging.scratch("files")?;
            let fetched = upstream::fetch_files_of(&image, &files, (&self.settings, self.arch()?), &staging, reporter);
            fetched.await.map_err(|(UpstreamError::Fatal(it) | UpstreamError::Unreachable(it))| it).context(&failed)?;
            fs_err::create_dir_all(self.root().join("systems"))?;
            fs_err::rename(files, &root)?;
        }
        Ok(root)
    }
}

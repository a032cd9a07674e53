//! What a cluster's nodes are made from: their programs, and a containerd store with the system's
//! images unpacked. Both are hard links into the cache, so they cost almost nothing, and the cluster
//! lives on if the cache is emptied.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use careen_components::{ComponentSet, SINGLE_USE_MARKER};
use careen_core::files::{Lock, if_found};
use careen_core::{Context, Reporter, Result};
use careen_kubeadm::containerd::Major;
use rustix::fs::{CWD, RenameFlags, renameat_with};
use rustix::io::Errno;
use walkdir::WalkDir;

use crate::file_system::{self, Fitness};
use crate::node::CAREEN_ON_NODE;
use crate::paths::{Paths, under};
use crate::system::{link_tree, remove_tree, set_mode, this_program};

const RELEASE: &str = "release";
const CONTAINERD_VERSION: &str = "containerd-version";
const SET_ASIDE: &str = "other-programs-";
/// The host may have no iptables, and kube-proxy's is the one whose rules must be understood.
const IPTABLES: &str = "#!/bin/sh\nexec chroot /opt/careen/iptables /usr/sbin/xtables-nft-multi \"${0##*/}\" \"$@\"\n";

pub(crate) fn install_programs(paths: &Paths, components: &ComponentSet) -> Result<()> {
    crate::disk_image::create(paths)?;
    stop_inheritance(&paths.disks())?;
    link_programs(&paths.programs(), components)
}

/// A default access list, or the set-group-id bit, would reach every file of every node from the user's home folder.
pub(crate) fn stop_inheritance(folder: &Path) -> Result<()> {
    match rustix::fs::removexattr(folder, "system.posix_acl_default") {
        Ok(()) | Err(Errno::NODATA | Errno::NOTSUP) => {}
        Err(error) => return Err(error).with_context(|| format!("could not set up {}", folder.display())),
    }
    Ok(set_mode(folder, 0o700)?)
}

/// The containerd that a node gets if it boots now. Programs that do not say are from a release that had only 1.7.
pub(crate) fn containerd(paths: &Paths) -> Result<Major> {
    Ok(Major::of(&if_found(fs_err::read_to_string(paths.programs().join(CONTAINERD_VERSION)))?.unwrap_or_default()))
}

pub(crate) fn has_programs(paths: &Paths, components: &ComponentSet) -> bool {
    fs_err::read_to_string(paths.programs().join(RELEASE)).is_ok_and(|id| id == components.id)
}

/// Running nodes have the old folder mounted, so it is set aside whole.
pub(crate) fn replace_programs(paths: &Paths, components: &ComponentSet) -> Result<()> {
    let other = paths.disks().join(format!("{SET_ASIDE}{:08x}", fastrand::u32(..)));
    link_programs(&other, components)?;
    fs_err::hard_link(under(&paths.programs(), CAREEN_ON_NODE), under(&other, CAREEN_ON_NODE))?;
    Ok(renameat_with(CWD, &other, CWD, paths.programs(), RenameFlags::EXCHANGE)?)
}

pub(crate) fn remove_old_programs(paths: &Paths) -> Result<()> {
    for entry in fs_err::read_dir(paths.disks())? {
        let entry = entry?;
        if entry.file_name().as_encoded_bytes().starts_with(SET_ASIDE.as_bytes()) {
            remove_tree(&entry.path())?;
        }
    }
    Ok(())
}

fn link_programs(programs: &Path, components: &ComponentSet) -> Result<()> {
    let places = [
        ("bin", "usr/local/bin"),
        ("lib", "usr/local/lib"),
        ("cni", "opt/cni/bin"),
        ("iptables", "opt/careen/iptables"),
    ];
    fs_err::read_dir(&components.root).context("root cannot read the cache").map_err(|failure| {
        failure.hint("NFS and FUSE often keep root out; set CAREEN_CACHE to a folder on a local disk")
    })?;
    for (from, to) in places.map(|(from, to)| (components.root.join(from), programs.join(to))) {
        if from.exists() {
            link_tree(&from, &to)?;
        }
    }
    for family in ["iptables", "ip6tables"] {
        for verb in ["", "-save", "-restore"] {
            let wrapper = programs.join(format!("usr/local/bin/{family}{verb}"));
            fs_err::write(&wrapper, IPTABLES)?;
            set_mode(&wrapper, 0o755)?;
        }
    }
    fs_err::write(programs.join(CONTAINERD_VERSION), &components.containerd)?;
    Ok(fs_err::write(programs.join(RELEASE), &components.id)?)
}

/// Gives the nodes the careen that is starting them. No node may be running.
pub(crate) fn install_careen(paths: &Paths) -> Result<()> {
    let (program, target) = (this_program()?, under(&paths.programs(), CAREEN_ON_NODE));
    if_found(fs_err::remove_file(&target))?;
    if std::fs::hard_link(&program, &target).is_err() {
        fs_err::copy(&program, &target)?;
    }
    Ok(())
}

/// Takes the image store from the cache. The first cluster of a component set has `unpack` make
/// it, and leaves it there for the others.
pub(crate) async fn install_image_store(
    paths: &Paths,
    cache: &Path,
    components: &ComponentSet,
    reporter: &Reporter,
    unpack: impl Future<Output = Result<()>>,
) -> Result<()> {
    // Root may not write to NFS, and it keeps no file capabilities.
    if cache.join(SINGLE_USE_MARKER).exists() || matches!(file_system::fitness(cache), Fitness::Unfit(_)) {
        return reporter.step("unpack", "Unpacking the images", |_| unpack).await;
    }
    let family = cache.join("unpacked").join(format!("{}-{}", components.kubernetes, components.arch));
    let (cached, owner) = (family.join(format!("store-{}", components.id)), fs_err::metadata(cache)?);
    let (user, root) = (owner.uid(), 0);
    let take =
        || link_tree(&cached, &paths.image_store()).and_then(|()| give_folders(&paths.image_store(), user, root));
    if cached.exists() {
        return take();
    }
    fs_err::create_dir_all(&family)?;
    family
        .ancestors()
        .take(2)
        .try_for_each(|folder| fs_err::os::unix::fs::lchown(folder, Some(owner.uid()), Some(owner.gid())))?;
    let _lock = Lock::acquire(&family, || reporter.note("Waiting for another careen to unpack the images")).await?;
    if cached.exists() {
        return take();
    }

    stop_inheritance(&family)?;
    let step = reporter.start("unpack", "Unpacking the images, once for all clusters");
    unpack.await?;
    // What is there belongs to a set that has been replaced, or to an interrupted run.
    fs_err::read_dir(&family)?.try_for_each(|stale| remove_tree(&stale?.path()))?;
    let partial = family.join("partial");
    link_tree(&paths.image_store(), &partial)?;
    give_folders(&partial, root, user)?;
    // Every later cluster starts from these files, so a power cut must not leave them empty.
    rustix::fs::syncfs(fs_err::File::open(&partial)?.file())?;
    fs_err::rename(&partial, &cached)?;
    step.finish();
    Ok(())
}

/// In the cache the folders are the user's, which is all that deleting it takes. Only the files are shared with
/// clusters, so containers see everything with the owner that its image gave it.
fn give_folders(tree: &Path, from: u32, to: u32) -> Result<()> {
    for entry in WalkDir::new(tree).into_iter().filter_entry(|entry| from != to && entry.file_type().is_dir()) {
        let entry = entry?;
        if entry.metadata()?.uid() == from {
            fs_err::os::unix::fs::lchown(entry.path(), Some(to), None)?;
        }
    }
    Ok(())
}

//! Builds a node's view of the file system. Every mount is made inside the node's own namespace,
//! so none shows on the host, and all vanish with the node, unless the user asks for a bidirectional one.

use std::ffi::CString;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use careen_api::cluster::Mount;
use careen_core::{Context, Failure, Result};
use fs_err::os::unix::fs::symlink;
use rustix::fs::{AtFlags, CWD, Dev, FileType, Mode, StatxFlags, makedev, mknodat, statx};
use rustix::mount::{
    MountFlags, MountPropagationFlags, MoveMountFlags, OpenTreeFlags, UnmountFlags, mount, mount_bind,
    mount_bind_recursive, mount_change, mount_remount, move_mount, open_tree, unmount,
};

use super::loop_devices;
use crate::cgroups::Cgroup;
use crate::paths::under;
use crate::system::set_mode;

/// Where the host's root is while the node's is being built.
const HOST: &str = "/.host";
const MASKS: &str = "/run/masks";

/// What the host's programs need beside `/usr`, and the host's trusted CAs. Lent read-only, where present.
const LENT: [&str; 8] = [
    "/etc/alternatives",
    "/etc/ca-certificates",
    "/etc/ld.so.cache",
    "/etc/pki",
    "/etc/protocols",
    "/etc/services",
    "/etc/ssl/certs",
    // A careen that Nix built has its libraries there.
    "/nix/store",
];
/// Links into `/usr` on most systems, and folders on older ones.
const BESIDE_USR: [&str; 4] = ["/bin", "/sbin", "/lib", "/lib64"];

const DEVICES: [(&str, u32, u32); 9] = [
    ("null", 1, 3),
    ("zero", 1, 5),
    ("full", 1, 7),
    ("random", 1, 8),
    ("urandom", 1, 9),
    ("tty", 5, 0),
    ("net/tun", 10, 200),
    ("fuse", 10, 229),
    ("loop-control", 10, 237),
];
const DEVICE_LINKS: [(&str, &str); 6] = [
    ("ptmx", "pts/ptmx"),
    ("fd", "/proc/self/fd"),
    ("stdin", "/proc/self/fd/0"),
    ("stdout", "/proc/self/fd/1"),
    ("stderr", "/proc/self/fd/2"),
    // The kubelet insists on it, and would report the whole host's OOM kills as its own.
    ("kmsg", "null"),
];

/// The kubelet sets these for the whole machine. It finds plain files with the values that it wants.
const KUBELET_SYSCTLS: [(&str, &str); 6] = [
    ("vm/overcommit_memory", "1"),
    ("vm/panic_on_oom", "0"),
    ("kernel/panic", "10"),
    ("kernel/panic_on_oops", "1"),
    ("kernel/keys/root_maxkeys", "1000000"),
    ("kernel/keys/root_maxbytes", "25000000"),
];

/// Makes the `root` folder of `disk` this process's root, with all that a kubelet expects in it.
pub(super) fn build(disk: &Path, cgroup: &Cgroup, declared: &[Mount], masks: &[(&str, String)]) -> Result<()> {
    // Sources are resolved while links still mean what they do on the host, and targets once they
    // mean what they do on the node. A link in the node can then never lead a mount onto the host.
    let mut binds = Vec::new();
    let mut links = Vec::new();
    for path in BESIDE_USR.map(Path::new) {
        match std::fs::read_link(path) {
            Ok(target) => links.push((target, path)),
            Err(_) => binds.extend(Bind::from_host(path, path, true).ok()),
        }
    }
    binds.extend(LENT.map(Path::new).iter().filter_map(|path| Bind::from_host(path, path, true).ok()));
    for mount in declared {
        let missing =
            |failure: Failure| failure.hint("restore it, or run `careen up -f` with a file that does not mount it");
        let mut bind = Bind::from_host(&mount.host, &mount.node, mount.read_only).map_err(missing)?;
        bind.peer = mount.bidirectional.then(|| peer_of(&bind.source)).transpose()?;
        binds.push(bind);
    }

    switch_root(disk)?;
    for (target, path) in links.into_iter().filter(|(_, path)| !path.is_symlink()) {
        symlink(target, path)?;
    }
    mount_new("proc", "/proc", MountFlags::empty(), "")?;
    mount_new("sysfs", "/sys", MountFlags::RDONLY, "")?;
    mount_new("tmpfs", "/run", MountFlags::empty(), "mode=755")?;
    mount_devices()?;
    mount_cgroups(cgroup)?;
    mask_sysctls()?;
    mask_product_uuid()?;
    masks.iter().try_for_each(|(path, content)| mask(Path::new(path), content))?;
    binds.iter().try_for_each(Bind::make)?;

    unmount(HOST, UnmountFlags::DETACH)?;
    fs_err::remove_dir(HOST)?;
    // Volumes that the kubelet mounts must reach containers.
    Ok(mount_change("/", MountPropagationFlags::SHARED | MountPropagationFlags::REC)?)
}

fn switch_root(disk: &Path) -> Result<()> {
    // The host's later mounts still arrive in declared folders; the node's travel back only through a peer.
    mount_change("/", MountPropagationFlags::DOWNSTREAM | MountPropagationFlags::REC)?;
    // Relative paths, because overlay options cannot hold every character that a path can.
    std::env::set_current_dir(disk)?;
    mount_bind("root", "root")?;
    for (folder, from_host) in [("usr", ":/usr"), ("opt", "")] {
        let (upper, work) = (format!("{folder}.changes"), format!("{folder}.work"));
        [&upper, &work].into_iter().try_for_each(fs_err::create_dir_all)?;
        let layers = format!("lowerdir=../programs/{folder}{from_host},upperdir={upper},workdir={work},index=off");
        mount_new("overlay", format!("root/{folder}"), MountFlags::empty(), &layers).map_err(|failure| {
            failure.hint("run `careen doctor`: CAREEN_HOME must be on a file system that overlayfs can use")
        })?;
    }
    let old_root = under(Path::new("root"), HOST);
    fs_err::create_dir_all(&old_root)?;
    rustix::process::pivot_root("root", &old_root).context("could not change the root folder")?;
    std::env::set_current_dir("/")?;
    // A home folder is often mounted without devices or set-user-id, and containers need both.
    Ok(mount_remount("/", MountFlags::BIND, "")?)
}

fn mount_devices() -> Result<()> {
    mount_new("tmpfs", "/dev", MountFlags::NOSUID, "mode=755")?;
    fs_err::create_dir("/dev/net")?;
    for (name, major, minor) in DEVICES {
        make_device(name, FileType::CharacterDevice, makedev(major, minor), 0o666)?;
    }
    loop_devices::for_node().try_for_each(|(name, number)| make_device(&name, FileType::BlockDevice, number, 0o660))?;
    DEVICE_LINKS.iter().try_for_each(|(name, target)| symlink(target, Path::new("/dev").join(name)))?;
    mount_new("devpts", "/dev/pts", MountFlags::empty(), "newinstance,ptmxmode=666")?;
    mount_new("tmpfs", "/dev/shm", MountFlags::NOSUID | MountFlags::NODEV, "mode=1777")?;
    mount_new("mqueue", "/dev/mqueue", MountFlags::empty(), "")
}

fn make_device(name: &str, kind: FileType, number: Dev, mode: u32) -> Result<()> {
    let path = Path::new("/dev").join(name);
    mknodat(CWD, &path, kind, Mode::empty(), number).with_context(|| format!("could not create {}", path.display()))?;
    Ok(set_mode(&path, mode)?)
}

fn mount_cgroups(cgroup: &Cgroup) -> Result<()> {
    let top = Path::new("/sys/fs/cgroup");
    if cgroup.is_v2() {
        return mount_new("cgroup2", top, MountFlags::empty(), "");
    }
    mount_new("tmpfs", top, MountFlags::empty(), "mode=755")?;
    for controllers in cgroup.hierarchies.iter().map(|hierarchy| hierarchy.controllers.as_str()) {
        match controllers.strip_prefix("name=") {
            _ if controllers.is_empty() => mount_new("cgroup2", top.join("unified"), MountFlags::empty(), "")?,
            Some(name) => mount_new("cgroup", top.join(name), MountFlags::empty(), &format!("none,{controllers}"))?,
            None => {
                mount_new("cgroup", top.join(controllers), MountFlags::empty(), controllers)?;
                controllers
                    .split(',')
                    .filter(|one| *one != controllers)
                    .try_for_each(|one| symlink(controllers, top.join(one)))?;
            }
        }
    }
    Ok(())
}

fn mask_sysctls() -> Result<()> {
    KUBELET_SYSCTLS.iter().try_for_each(|(name, value)| mask(&Path::new("/proc/sys").join(name), value))
}

/// Controllers tell nodes apart by it.
fn mask_product_uuid() -> Result<()> {
    let id = fs_err::read_to_string("/etc/machine-id")?;
    let groups = [0..8, 8..12, 12..16, 16..20, 20..32].map(|digits| id.get(digits).unwrap_or_default());
    mask(Path::new("/sys/class/dmi/id/product_uuid"), &groups.join("-"))
}

/// Covers a file of the kernel's, if there is one, with a plain file.
fn mask(real: &Path, value: &str) -> Result<()> {
    if real.exists() {
        let mask = under(Path::new(MASKS), real);
        fs_err::create_dir_all(mask.parent().unwrap_or(&mask))?;
        fs_err::write(&mask, format!("{value}\n"))?;
        mount_bind(&mask, real).with_context(|| format!("could not cover {}", real.display()))?;
    }
    Ok(())
}

fn mount_new(kind: &str, target: impl AsRef<Path>, flags: MountFlags, options: &str) -> Result<()> {
    let target = target.as_ref();
    fs_err::create_dir_all(target)?;
    mount(kind, target, kind, flags, CString::new(options)?.as_c_str())
        .with_context(|| format!("could not mount {kind} on {}", target.display()))
}

/// A copy of the host's mount that still shares events with it, taken before the node's mounts are parted from the host's.
fn peer_of(source: &Path) -> Result<OwnedFd> {
    let id = statx(CWD, source, AtFlags::empty(), StatxFlags::MNT_ID)?.stx_mnt_id;
    let mounts = fs_err::read("/proc/self/mountinfo")?;
    let is_shared =
        |line: &str| line.starts_with(&format!("{id} ")) && line.split(' ').skip(6).any(|it| it.starts_with("shared:"));
    if !String::from_utf8_lossy(&mounts).lines().any(is_shared) {
        let problem =
            format!("{} cannot be mounted bidirectionally, because the host's mount is not shared", source.display());
        return Err(Failure::bad_input(problem)
            .hint("run `mount --make-shared` on the mount point that `findmnt -T` gives for it"));
    }
    Ok(open_tree(
        CWD,
        source,
        OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC | OpenTreeFlags::AT_RECURSIVE,
    )?)
}

struct Bind {
    source: PathBuf,
    target: PathBuf,
    read_only: bool,
    peer: Option<OwnedFd>,
}

impl Bind {
    fn from_host(source: &Path, target: &Path, read_only: bool) -> Result<Self> {
        Ok(Self { source: fs_err::canonicalize(source)?, target: target.to_owned(), read_only, peer: None })
    }

    fn make(&self) -> Result<()> {
        let (source, target) = (under(Path::new(HOST), &self.source), &self.target);
        let make = || -> Result<()> {
            if source.is_dir() {
                fs_err::create_dir_all(target)?;
            } else if !target.exists() {
                fs_err::create_dir_all(target.parent().unwrap_or(target))?;
                fs_err::File::create(target)?;
            }
            match &self.peer {
                Some(peer) => move_mount(
                    peer,
                    "",
                    CWD,
                    target,
                    MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_SYMLINKS,
                )?,
                // Not recursive: mounts below it would stay writable.
                None if self.read_only => mount_bind(&source, target)?,
                None => mount_bind_recursive(&source, target)?,
            }
            if self.read_only {
                mount_remount(target, MountFlags::BIND | MountFlags::RDONLY, "")?;
            }
            Ok(())
        };
        make().with_context(|| format!("could not mount {} on {}", self.source.display(), target.display()))
    }
}

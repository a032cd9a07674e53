//! The facts about this machine that the doctor judges. Gathering them needs no root.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::StatVfsMountFlags;
use rustix::thread::{CapabilitySet, capability_is_in_bounding_set};

use super::PROGRAMS;
use crate::cgroups::Cgroup;
use crate::node::SEARCH_PATH;
use crate::system::find_program;

/// By the number that `statfs` gives: those that cannot be the upper layer of an overlay.
const UNFIT_FILE_SYSTEMS: [(u32, &str); 7] = [
    (0x794c_7630, "overlayfs"),
    (0x6969, "NFS"),
    (0xf15f, "eCryptfs"),
    (0x6573_5546, "FUSE"),
    (0x0102_1997, "9p"),
    (0xff53_4d42, "CIFS"),
    (0x4d44, "FAT"),
];

#[derive(Debug, Default)]
pub(super) struct Host {
    pub(super) is_root: bool,
    pub(super) has_admin_capability: bool,
    pub(super) programs: Vec<String>,
    pub(super) cgroup_v2: bool,
    pub(super) controllers: Vec<String>,
    pub(super) kernel_release: String,
    pub(super) kernel_config: Option<String>,
    pub(super) has_module_folder: bool,
    pub(super) loaded_modules: Vec<String>,
    pub(super) inotify_instances: Option<usize>,
    pub(super) inotify_watches: Option<usize>,
    pub(super) home: PathBuf,
    pub(super) unfit_file_system: Option<&'static str>,
    pub(super) home_is_noexec: bool,
    pub(super) free_bytes: u64,
    pub(super) cache_is_elsewhere: bool,
}

impl Host {
    pub(super) fn observe(home: &Path, cache: Option<&Path>) -> Self {
        let release = rustix::system::uname().release().to_string_lossy().into_owned();
        let cgroup = Cgroup::of_process("self").unwrap_or_default();
        let limit = |name: &str| text(&format!("/proc/sys/fs/inotify/{name}"))?.trim().parse().ok();
        let (disk, usage) = (rustix::fs::statfs(existing(home)).ok(), rustix::fs::statvfs(existing(home)).ok());
        let device = |path| existing(path).metadata().map(|metadata| metadata.dev()).ok();
        Self {
            is_root: rustix::process::geteuid().is_root(),
            has_admin_capability: capability_is_in_bounding_set(CapabilitySet::SYS_ADMIN).unwrap_or(true),
            programs: installed_programs(),
            cgroup_v2: cgroup.is_v2(),
            controllers: controllers(&cgroup),
            kernel_config: compressed_text("/proc/config.gz").or_else(|| text(&format!("/boot/config-{release}"))),
            has_module_folder: Path::new("/lib/modules").join(&release).is_dir(),
            loaded_modules: text("/proc/modules")
                .unwrap_or_default()
                .lines()
                .filter_map(|line| line.split(' ').next())
                .map(str::to_owned)
                .collect(),
            kernel_release: release,
            inotify_instances: limit("max_user_instances"),
            inotify_watches: limit("max_user_watches"),
            home: home.to_owned(),
            unfit_file_system: UNFIT_FILE_SYSTEMS
                .iter()
                .find(|(magic, _)| disk.is_some_and(|disk| u32::try_from(disk.f_type) == Ok(*magic)))
                .map(|(_, name)| *name),
            home_is_noexec: usage.as_ref().is_some_and(|usage| usage.f_flag.contains(StatVfsMountFlags::NOEXEC)),
            free_bytes: usage.map_or(u64::MAX, |usage| usage.f_bavail.saturating_mul(usage.f_frsize)),
            cache_is_elsewhere: cache.is_some_and(|cache| device(cache) != device(home)),
        }
    }

    pub(super) fn has_program(&self, name: &str) -> bool {
        self.programs.iter().any(|program| program == name)
    }
}

fn installed_programs() -> Vec<String> {
    let users_path = std::env::var_os("PATH").unwrap_or_default();
    let for_nodes =
        PROGRAMS.iter().map(|(name, _)| *name).filter(|name| find_program(name, SEARCH_PATH.as_ref()).is_some());
    let for_user = ["sudo", "apt-get", "micromamba", "mamba", "conda"]
        .into_iter()
        .filter(|name| find_program(name, &users_path).is_some());
    for_nodes.chain(for_user).map(str::to_owned).collect()
}

fn controllers(cgroup: &Cgroup) -> Vec<String> {
    let listed = match cgroup.hierarchies.first().filter(|_| cgroup.is_v2()) {
        Some(unified) => std::fs::read_to_string(unified.mount.join("cgroup.controllers")).unwrap_or_default(),
        None => cgroup.hierarchies.iter().map(|hierarchy| hierarchy.controllers.replace(',', " ") + " ").collect(),
    };
    listed.split_whitespace().map(str::to_owned).collect()
}

fn existing(path: &Path) -> &Path {
    path.ancestors().find(|ancestor| ancestor.exists()).unwrap_or(path)
}

fn text(path: &str) -> Option<String> {
    std::fs::read_to_string(path).ok()
}

fn compressed_text(path: &str) -> Option<String> {
    std::io::read_to_string(flate2::read::GzDecoder::new(std::fs::File::open(path).ok()?)).ok()
}

//! The facts about this machine that the doctor judges. Gathering them needs no root.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::StatVfsMountFlags;
use rustix::process::{Resource, getrlimit};
use rustix::thread::{CapabilitySet, capability_is_in_bounding_set};
use which::{which, which_in};

use super::PROGRAMS;
use crate::cgroups::Cgroup;
use crate::disk_image::FORMATTER;
use crate::file_system::{self, Fitness, nearest_existing as existing};
use crate::system::SEARCH_PATH;

/// Upstream's kubelet is linked against glibc, and starts only through this.
const GLIBC_LOADER: &str =
    if cfg!(target_arch = "aarch64") { "/lib/ld-linux-aarch64.so.1" } else { "/lib64/ld-linux-x86-64.so.2" };
/// The hard limits that can stop a cluster, as `ulimit` names them, and the least that one needs.
const LIMITS: [(Resource, &str, u64); 5] = [
    (Resource::Nofile, "open files (ulimit -Hn)", 4096),
    (Resource::As, "virtual memory (ulimit -Hv)", 16 << 30),
    (Resource::Data, "data (ulimit -Hd)", 2 << 30),
    (Resource::Fsize, "file size (ulimit -Hf)", 1 << 30),
    (Resource::Cpu, "processor time (ulimit -Ht)", 3600),
];

#[derive(Debug, Default)]
pub(super) struct Host {
    pub(super) is_root: bool,
    pub(super) has_admin_capability: bool,
    pub(super) cgroups_are_read_only: bool,
    pub(super) programs: Vec<String>,
    /// The real place of each program that the user has and nodes do not.
    pub(super) programs_elsewhere: Vec<(&'static str, PathBuf)>,
    pub(super) has_glibc: bool,
    /// Those that are too low, and that even root may not raise.
    pub(super) low_limits: Vec<&'static str>,
    pub(super) cgroup_v2: bool,
    pub(super) controllers: Vec<String>,
    pub(super) kernel_release: String,
    pub(super) kernel_config: Option<String>,
    /// `None` without a folder of modules for this kernel.
    pub(super) installed_modules: Option<String>,
    pub(super) may_load_modules: bool,
    pub(super) loaded_modules: Vec<String>,
    pub(super) inotify_instances: Option<usize>,
    pub(super) inotify_watches: Option<usize>,
    pub(super) home: PathBuf,
    pub(super) home_fitness: Fitness,
    pub(super) cache_fitness: Fitness,
    pub(super) home_is_noexec: bool,
    pub(super) has_loop_devices: bool,
    pub(super) free_bytes: u64,
    pub(super) cache_is_elsewhere: bool,
}

impl Host {
    pub(super) fn observe(home: &Path, cache: &Path) -> Self {
        let release = rustix::system::uname().release().to_string_lossy().into_owned();
        let cgroup = Cgroup::of_process("self").unwrap_or_default();
        let limit = |name: &str| text(&format!("/proc/sys/fs/inotify/{name}"))?.trim().parse().ok();
        let (usage, modules) = (rustix::fs::statvfs(existing(home)).ok(), format!("/lib/modules/{release}"));
        let device = |path| existing(path).metadata().map(|metadata| metadata.dev()).ok();
        Self {
            is_root: rustix::process::geteuid().is_root(),
            has_admin_capability: has_admin_capability(),
            cgroups_are_read_only: cgroups_are_read_only(),
            programs: installed_programs(),
            programs_elsewhere: PROGRAMS.iter().filter_map(|(name, _)| Some((*name, outside_nodes(name)?))).collect(),
            has_glibc: Path::new(GLIBC_LOADER).exists(),
            low_limits: low_limits(),
            cgroup_v2: cgroup.is_v2(),
            controllers: controllers(&cgroup),
            kernel_config: compressed_text("/proc/config.gz")
                .or_else(|| text(&format!("/boot/config-{release}")))
                .or_else(|| text(&format!("{modules}/config"))),
            installed_modules: text(&format!("{modules}/modules.dep")),
            may_load_modules: text("/proc/sys/kernel/modules_disabled").is_none_or(|disabled| disabled.trim() == "0"),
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
            home_fitness: file_system::fitness(home),
            cache_fitness: file_system::fitness(cache),
            home_is_noexec: usage.as_ref().is_some_and(|usage| usage.f_flag.contains(StatVfsMountFlags::NOEXEC)),
            has_loop_devices: ["/dev/loop-control", "/sys/class/misc/loop-control"]
                .iter()
                .any(|it| Path::new(it).exists()),
            free_bytes: usage.map_or(u64::MAX, |usage| usage.f_bavail.saturating_mul(usage.f_frsize)),
            cache_is_elsewhere: device(cache) != device(home),
        }
    }

    pub(super) fn has_program(&self, name: &str) -> bool {
        self.programs.iter().any(|program| program == name)
    }
}

pub(super) fn has_admin_capability() -> bool {
    capability_is_in_bounding_set(CapabilitySet::SYS_ADMIN).unwrap_or(true)
}

pub(super) fn cgroups_are_read_only() -> bool {
    let is_read_only = |path| rustix::fs::statvfs(path).is_ok_and(|it| it.f_flag.contains(StatVfsMountFlags::RDONLY));
    Cgroup::of_process("self").unwrap_or_default().hierarchies.iter().any(|hierarchy| is_read_only(&hierarchy.mount))
}

fn installed_programs() -> Vec<String> {
    let for_nodes = PROGRAMS.iter().map(|(name, _)| *name).chain([FORMATTER]).filter(|name| nodes_have(name));
    let for_user = ["sudo", "apt-get", "micromamba", "mamba", "conda"].into_iter().filter(|name| which(name).is_ok());
    for_nodes.chain(for_user).map(str::to_owned).collect()
}

fn nodes_have(program: &str) -> bool {
    which_in(program, Some(SEARCH_PATH), "/").is_ok()
}

fn outside_nodes(name: &str) -> Option<PathBuf> {
    which(name).ok()?.canonicalize().ok().filter(|_| !nodes_have(name))
}

fn low_limits() -> Vec<&'static str> {
    let is_confined = capability_is_in_bounding_set(CapabilitySet::SYS_RESOURCE) == Ok(false);
    let is_low = |resource, least| is_confined && getrlimit(resource).maximum.is_some_and(|limit| limit < least);
    LIMITS.into_iter().filter(|(resource, _, least)| is_low(*resource, *least)).map(|(_, name, _)| name).collect()
}

fn controllers(cgroup: &Cgroup) -> Vec<String> {
    let listed = match cgroup.hierarchies.first().filter(|_| cgroup.is_v2()) {
        Some(unified) => std::fs::read_to_string(unified.mount.join("cgroup.controllers")).unwrap_or_default(),
        None => cgroup.hierarchies.iter().map(|hierarchy| hierarchy.controllers.replace(',', " ") + " ").collect(),
    };
    listed.split_whitespace().map(str::to_owned).collect()
}

fn text(path: &str) -> Option<String> {
    std::fs::read_to_string(path).ok()
}

fn compressed_text(path: &str) -> Option<String> {
    std::io::read_to_string(flate2::read::GzDecoder::new(std::fs::File::open(path).ok()?)).ok()
}

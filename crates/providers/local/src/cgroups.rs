//! A cluster's control groups, on cgroup v1 and v2. They hold every process of the cluster, so
//! emptying them is how `down` is sure to leave none.

use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use careen_core::files::if_found;
use careen_core::{Check, Context, Result, Wait};
use rustix::process::{Pid, Signal, kill_process};
use serde::{Deserialize, Serialize};
use walkdir::WalkDir;

/// One group in each hierarchy.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Cgroup {
    pub(crate) hierarchies: Vec<Hierarchy>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Hierarchy {
    /// As in `/proc/self/cgroup`: `cpu,cpuacct`, `name=systemd`, or empty for v2.
    pub(crate) controllers: String,
    pub(crate) mount: PathBuf,
    pub(crate) path: PathBuf,
}

impl Cgroup {
    /// `process` is an id, or `self`.
    pub(crate) fn of_process(process: &str) -> Result<Self> {
        let memberships = fs_err::read_to_string(format!("/proc/{process}/cgroup"))?;
        Ok(Self::parse(&memberships, &String::from_utf8_lossy(&fs_err::read("/proc/self/mountinfo")?)))
    }

    fn parse(memberships: &str, mountinfo: &str) -> Self {
        let locate = |membership: &str| {
            let (controllers, group) = membership.split_once(':')?.1.split_once(':')?;
            mountinfo.lines().find_map(|line| {
                let (mount, file_system) = line.split_once(" - ")?;
                let (mount, file_system): (Vec<_>, Vec<_>) =
                    (mount.split(' ').collect(), file_system.split(' ').collect());
                let options = file_system.get(2)?.split(',');
                let matches = match file_system[0] {
                    "cgroup2" => controllers.is_empty(),
                    "cgroup" => controllers.split(',').all(|wanted| options.clone().any(|option| option == wanted)),
                    _ => false,
                };
                let below = Path::new(group).strip_prefix(mount.get(3)?).ok().filter(|_| matches)?;
                let mount = PathBuf::from(mount.get(4)?);
                Some(Hierarchy { controllers: controllers.to_owned(), path: mount.join(below), mount })
            })
        };
        Self { hierarchies: memberships.lines().filter_map(locate).collect() }
    }

    pub(crate) fn is_v2(&self) -> bool {
        matches!(self.hierarchies.as_slice(), [only] if only.controllers.is_empty())
    }

    pub(crate) fn top(&self) -> Self {
        self.map(|hierarchy| hierarchy.mount.clone())
    }

    pub(crate) fn child(&self, name: &str) -> Self {
        self.map(|hierarchy| hierarchy.path.join(name))
    }

    fn map(&self, path: impl Fn(&Hierarchy) -> PathBuf) -> Self {
        let moved = self.hierarchies.iter().map(|hierarchy| Hierarchy { path: path(hierarchy), ..hierarchy.clone() });
        Self { hierarchies: moved.collect() }
    }

    pub(crate) fn create(&self) -> Result<()> {
        for Hierarchy { controllers, path, .. } in &self.hierarchies {
            fs_err::create_dir_all(path)?;
            // On v1 a new cpuset has no processors, and refuses processes until it gets some.
            if controllers.split(',').any(|controller| controller == "cpuset") {
                for file in ["cpuset.cpus", "cpuset.mems"] {
                    fs_err::write(path.join(file), fs_err::read(path.with_file_name(file))?)?;
                }
            }
        }
        Ok(())
    }

    /// Whole processors, because on v1 a share of their time would forbid pods any higher limit.
    pub(crate) fn limit(&self, processors: Option<&str>, bytes: Option<u64>) -> Result<()> {
        let file = |name| self.hierarchies.iter().map(|hierarchy| hierarchy.path.join(name)).find(|file| file.exists());
        let missing = |controller| format!("a node with a size needs the {controller} cgroup controller");
        if let Some(list) = processors {
            fs_err::write(file("cpuset.cpus").with_context(|| missing("cpuset"))?, list)?;
        }
        if let Some(bytes) = bytes.map(|bytes| bytes.to_string()) {
            fs_err::write(
                file("memory.max").or(file("memory.limit_in_bytes")).with_context(|| missing("memory"))?,
                &bytes,
            )?;
            for (name, value) in [("memory.swap.max", "0"), ("memory.memsw.limit_in_bytes", &bytes)] {
                file(name).map_or(Ok(()), |file| fs_err::write(file, value))?;
            }
        }
        Ok(())
    }

    /// Moves this process in.
    pub(crate) fn join(&self) -> Result<()> {
        Ok(self.hierarchies.iter().try_for_each(|hierarchy| fs_err::write(hierarchy.path.join("cgroup.procs"), "0"))?)
    }

    /// Makes a child, and moves this process into it.
    pub(crate) fn move_into_child(&self, name: &str) -> Result<()> {
        let child = self.child(name);
        child.create()?;
        child.join()
    }

    /// On v2 only the machine's top group may hold processes beside working children. A container's is no such group,
    /// so its processes move into the child `init`, as they do for Docker in Docker.
    pub(crate) async fn delegate_from_top(&self) -> Result<()> {
        let is_nested = |top: &&Hierarchy| self.is_v2() && top.path.join("cgroup.type").exists();
        let Some(Hierarchy { path, .. }) = self.hierarchies.first().filter(is_nested) else { return self.delegate() };
        fs_err::create_dir_all(path.join("init"))?;
        let attempt = async || {
            for process in fs_err::read_to_string(path.join("cgroup.procs"))?.lines() {
                // It may have ended, or started another.
                let _ = std::fs::write(path.join("init/cgroup.procs"), process);
            }
            self.delegate()
        };
        Wait::new("the container's processes to leave its top cgroup", Duration::from_secs(10)).retry(attempt).await
    }

    /// On v2, lets this group's children use its controllers. It must hold no process of its own.
    pub(crate) fn delegate(&self) -> Result<()> {
        let Some(Hierarchy { path, .. }) = self.hierarchies.first().filter(|_| self.is_v2()) else { return Ok(()) };
        for controller in fs_err::read_to_string(path.join("cgroup.controllers"))?.split_whitespace() {
            let enabled = fs_err::write(path.join("cgroup.subtree_control"), format!("+{controller}"));
            if ["cpu", "memory", "pids"].contains(&controller) {
                enabled.with_context(|| format!("could not hand the {controller} controller to the nodes"))?;
            }
        }
        Ok(())
    }

    /// Returns once no process in or below this group runs. They cannot tell, but for the time that passes.
    pub(crate) async fn freeze(&self) -> Result<()> {
        let Hierarchy { controllers, path, .. } = self.freezer()?;
        let (control, order) =
            if controllers.is_empty() { ("cgroup.freeze", "1") } else { ("freezer.state", "FROZEN") };
        let attempt = async || {
            // On v1, each write tries again those that were in the middle of something.
            if_found(fs_err::write(path.join(control), order))?;
            Ok(Check::when(!path.exists() || self.is_frozen()?, "a process still runs"))
        };
        Wait::new("the node to pause", Duration::from_secs(20)).poll(attempt).await
    }

    pub(crate) fn is_frozen(&self) -> Result<bool> {
        let Hierarchy { controllers, path, .. } = self.freezer()?;
        let (report, frozen) =
            if controllers.is_empty() { ("cgroup.events", "frozen 1") } else { ("freezer.state", "FROZEN") };
        Ok(fs_err::read_to_string(path.join(report))?.contains(frozen))
    }

    pub(crate) fn thaw(&self) -> Result<()> {
        let Hierarchy { controllers, path, .. } = self.freezer()?;
        let (control, order) =
            if controllers.is_empty() { ("cgroup.freeze", "0") } else { ("freezer.state", "THAWED") };
        if_found(fs_err::write(path.join(control), order))?;
        Ok(())
    }

    /// The groups at the ends of the tree below this one, but for those in which one of `programs` runs.
    pub(crate) fn innermost_without(&self, programs: &[&str]) -> Result<Vec<Self>> {
        let freezer = self.freezer()?;
        let groups = WalkDir::new(&freezer.path).into_iter().flatten().filter(|entry| entry.file_type().is_dir());
        let groups = Vec::from_iter(groups.map(walkdir::DirEntry::into_path));
        let is_innermost = |group: &&PathBuf| groups.iter().all(|other| other.parent() != Some(group));
        let runs_others = |group: &&PathBuf| {
            let members = std::fs::read_to_string(group.join("cgroup.procs")).unwrap_or_default();
            let mut names = members.lines().flat_map(|pid| std::fs::read_to_string(format!("/proc/{pid}/comm")));
            !members.is_empty() && names.all(|name| !programs.contains(&name.trim_end()))
        };
        let alone = |path: &PathBuf| Self { hierarchies: vec![Hierarchy { path: path.clone(), ..freezer.clone() }] };
        Ok(groups.iter().filter(is_innermost).filter(runs_others).map(alone).collect())
    }

    fn freezer(&self) -> Result<&Hierarchy> {
        let with = |wanted| self.hierarchies.iter().find(|one| one.controllers.split(',').any(|name| name == wanted));
        with("freezer").or_else(|| with("")).context("no cgroup freezer is mounted")
    }

    /// Kills every process in and below this group, and removes the groups.
    pub(crate) async fn destroy(&self) -> Result<()> {
        let attempt = async || {
            let outcomes: Vec<_> = self.hierarchies.iter().map(|hierarchy| kill_and_remove(&hierarchy.path)).collect();
            Ok(Check::retrying(outcomes.into_iter().collect::<io::Result<()>>()))
        };
        Wait::new("the cluster's processes to end", Duration::from_secs(120)).poll(attempt).await
    }
}

fn kill_and_remove(top: &Path) -> io::Result<()> {
    let mut outcome = Ok(());
    for group in WalkDir::new(top).contents_first(true).into_iter().flatten().filter(|entry| entry.file_type().is_dir())
    {
        let members = std::fs::read_to_string(group.path().join("cgroup.procs")).unwrap_or_default();
        for pid in members.lines().filter_map(|line| Pid::from_raw(line.parse().ok()?)) {
            let _ = kill_process(pid, Signal::KILL);
        }
        // On v1 a frozen process does not die. Most hierarchies have no such file.
        let _ = std::fs::write(group.path().join("freezer.state"), "THAWED");
        outcome = outcome.and(if_found(fs_err::remove_dir(group.path())).map(drop));
    }
    outcome
}

#[cfg(test)]
mod tests {
    use super::*;

    fn paths(cgroup: &Cgroup) -> Vec<&str> {
        cgroup.hierarchies.iter().map(|hierarchy| hierarchy.path.to_str().unwrap()).collect()
    }

    #[test]
    fn v2_has_one_hierarchy() {
        let mounts = "35 25 0:30 / /sys/fs/cgroup rw,nosuid shared:9 - cgroup2 cgroup2 rw,nsdelegate";
        let cgroup = Cgroup::parse("0::/machine.slice/a:b.scope\n", mounts);
        assert!(cgroup.is_v2());
        assert_eq!(paths(&cgroup.child("node")), ["/sys/fs/cgroup/machine.slice/a:b.scope/node"]);
    }

    #[test]
    fn v1_skips_unmounted_hierarchies_and_follows_mounts_of_subtrees() {
        let mounts = "\
            1 0 0:1 /docker/abc /sys/fs/cgroup/cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct\n\
            2 0 0:2 / /sys/fs/cgroup/cpuset rw - cgroup cgroup rw,cpuset\n\
            3 0 0:3 / /sys/fs/cgroup/systemd rw - cgroup cgroup rw,xattr,name=systemd";
        let cgroup =
            Cgroup::parse("4:rdma:/\n3:cpu,cpuacct:/docker/abc/job\n2:cpuset:/a\n1:name=systemd:/b\n0::/\n", mounts);
        assert!(!cgroup.is_v2());
        assert_eq!(
            paths(&cgroup),
            ["/sys/fs/cgroup/cpu,cpuacct/job", "/sys/fs/cgroup/cpuset/a", "/sys/fs/cgroup/systemd/b"]
        );
    }
}

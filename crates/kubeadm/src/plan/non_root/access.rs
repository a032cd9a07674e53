//! Whether a static pod's user can use the host paths that the pod mounts, and that its flags name.

use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::layout::Component;
use crate::ownership::{Grant, Ids, Ownership};
use crate::plan::Disk;
use crate::users;

const READ: u32 = 4;
const WRITE: u32 = 2;
const ENTER: u32 = 1;

/// Flags that name what a component writes. Any other path is only read.
const WRITTEN: [&str; 4] = ["--audit-log-path", "--data-dir", "--wal-dir", "--log-outputs"];
/// Where anyone can write inside a container.
const SCRATCH: [&str; 2] = ["/dev", "/tmp"];

#[derive(Default)]
pub(super) struct Review {
    pub problems: Vec<String>,
    /// Volumes to write in that do not exist yet. The kubelet would make them for root.
    pub new_folders: Vec<(PathBuf, Ids)>,
}

/// Judges the disk as it will be after `grants`. What does not exist may still come, and is no problem.
pub(super) fn review(component: Component, pod: &Value, grants: &[(PathBuf, Grant)], disk: &Disk) -> Review {
    let (spec, mut review) = (&pod["spec"], Review::default());
    for container in list(&spec["initContainers"]).chain(list(&spec["containers"])) {
        let id = |field| [container, spec].into_iter().find_map(|level| number(&level["securityContext"][field]));
        let ids = Ids { user: id("runAsUser").unwrap_or_default(), group: id("runAsGroup").unwrap_or_default() };
        if ids.user == 0 {
            continue;
        }
        let shared = &spec["securityContext"];
        let groups = list(&shared["supplementalGroups"]).chain([&shared["fsGroup"]]).filter_map(number).collect();
        let process = Process { ids, groups, grants, disk };
        let name = container["name"].as_str().unwrap_or(component.name());
        let user = if users::Accounts::planned(&disk.root).is_ok_and(|accounts| accounts.of(component).user == ids.user)
        {
            format!("{} (id {})", users::name(component), ids.user)
        } else {
            ids.user.to_string()
        };
        for problem in process.examine(container, spec, &mut review.new_folders) {
            review.problems.push(format!("{name} runs as the user {user}, which cannot {problem}"));
        }
    }
    review
}

struct Mount<'a> {
    name: &'a str,
    inside: &'a Path,
    /// `None` for a volume of another kind.
    host: Option<PathBuf>,
    is_made_as_folder: bool,
}

fn mounts<'a>(container: &'a Value, spec: &'a Value) -> Vec<Mount<'a>> {
    let mount = |entry: &'a Value| {
        let source = &list(&spec["volumes"]).find(|volume| volume["name"] == entry["name"])?["hostPath"];
        let below = Path::new(entry["subPath"].as_str().unwrap_or_default());
        Some(Mount {
            name: entry["name"].as_str()?,
            inside: Path::new(entry["mountPath"].as_str()?),
            host: source["path"].as_str().map(|path| Path::new(path).iter().chain(below).collect()),
            is_made_as_folder: matches!(source["type"].as_str(), None | Some("" | "DirectoryOrCreate")),
        })
    };
    list(&container["volumeMounts"]).filter_map(mount).collect()
}

/// Each flag with each absolute path in its value.
fn named_paths(container: &Value) -> Vec<(&str, &Path)> {
    let words = list(&container["command"]).chain(list(&container["args"])).filter_map(Value::as_str);
    let (mut paths, mut flag) = (Vec::new(), "");
    for word in words {
        let mut value = word;
        if word.starts_with('-') {
            (flag, value) = word.split_once('=').unwrap_or((word, ""));
        }
        let parts = value.split([',', ':']).filter(|part| part.starts_with('/') && !part.starts_with("//"));
        paths.extend(parts.filter(|_| !flag.is_empty()).map(|part| (flag, Path::new(part))));
    }
    paths
}

struct Process<'a> {
    ids: Ids,
    groups: Vec<u32>,
    grants: &'a [(PathBuf, Grant)],
    disk: &'a Disk,
}

impl Process<'_> {
    fn examine(&self, container: &Value, spec: &Value, new_folders: &mut Vec<(PathBuf, Ids)>) -> Vec<String> {
        let (mounts, mut problems) = (mounts(container, spec), Vec::new());
        for (flag, path) in named_paths(container) {
            let writes = WRITTEN.contains(&flag);
            let covering = mounts.iter().filter(|mount| path.starts_with(mount.inside));
            let Some(mount) = covering.max_by_key(|mount| mount.inside.iter().count()) else {
                if writes && !SCRATCH.iter().any(|folder| path.starts_with(folder)) {
                    problems.push(format!("write {} (for {flag}), because it is on no volume", path.display()));
                }
                continue;
            };
            let (Some(top), Ok(below)) = (&mount.host, path.strip_prefix(mount.inside)) else { continue };
            if writes && !self.disk.exists(top) && mount.is_made_as_folder {
                new_folders.push((top.clone(), self.ids));
            } else if let Err(problem) = self.reach(top, below, writes) {
                problems.push(format!("{problem}, for {flag}"));
            }
        }
        for mount in &mounts {
            let Some(top) = &mount.host else { continue };
            if let Err(problem) = self.reach(top, Path::new(""), false)
                && !problems.iter().any(|known| known.starts_with(&problem))
            {
                problems.push(format!("{problem}, the volume {:?}", mount.name));
            }
        }
        problems
    }

    /// The folders above `top` do not matter, because root mounts it.
    fn reach(&self, top: &Path, below: &Path, writes: bool) -> Result<(), String> {
        let mut path = top.to_owned();
        for name in below {
            self.require(&path, ENTER)?;
            if !self.disk.exists(&path.join(name)) {
                return if writes { self.require(&path, WRITE) } else { Ok(()) };
            }
            path.push(name);
        }
        match self.disk.metadata(&path) {
            Some(_) if writes => self.require(&path, WRITE),
            Some(found) => self.require(&path, if found.is_dir() { ENTER } else { READ }),
            None if writes => Err(format!("create {}", path.display())),
            None => Ok(()),
        }
    }

    fn require(&self, path: &Path, right: u32) -> Result<(), String> {
        let Some(found) = self.disk.metadata(path) else { return Ok(()) };
        let coming = self.grants.iter().filter(|(granted, _)| granted == path);
        let Ownership { ids, mode } = coming.fold(Ownership::from(&found), |old, (_, grant)| grant.applied_to(old));
        let rights = if ids.user == self.ids.user {
            mode >> 6
        } else if ids.group == self.ids.group || self.groups.contains(&ids.group) || self.disk.has_access_list(path) {
            // With an access list, these bits are the most that it grants to anyone.
            mode >> 3
        } else {
            mode
        };
        let verb = match right {
            _ if rights & right != 0 => return Ok(()),
            READ => "read",
            WRITE => "write",
            _ => "enter",
        };
        Err(format!("{verb} {} (owner {}:{}, mode {mode:04o})", path.display(), ids.user, ids.group))
    }
}

fn list(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

fn number(value: &Value) -> Option<u32> {
    value.as_u64()?.try_into().ok()
}

//! What a cluster has on the machine, seen from outside and without careen's help.

use std::fs::{read_dir, read_to_string};
use std::path::Path;

use rustix::process::{Pid, Signal, kill_process};
use walkdir::WalkDir;

use crate::harness::Sandbox;
use crate::support::eventually;

const KERNEL_SETTINGS: [&str; 8] = [
    "vm/overcommit_memory",
    "vm/panic_on_oom",
    "kernel/panic",
    "kernel/panic_on_oops",
    "kernel/keys/root_maxkeys",
    "net/ipv4/ip_forward",
    "net/ipv4/conf/all/route_localnet",
    "net/netfilter/nf_conntrack_max",
];

/// The live processes in the cluster's cgroups or started with the sandbox's environment, and their command lines.
pub(crate) fn processes(sandbox: &Sandbox, cluster: &str) -> Vec<(Pid, String)> {
    let describe = |folder: &Path| {
        let text = |name| Some(String::from_utf8_lossy(&std::fs::read(folder.join(name)).ok()?).replace('\0', " "));
        let in_cgroup = text("cgroup")?.contains(&format!("/careen-{cluster}-"));
        let ours = in_cgroup || text("environ")?.contains(sandbox.path("home").to_str()?);
        let command = text("cmdline").filter(|command| ours && !command.is_empty())?;
        Some((Pid::from_raw(folder.file_name()?.to_str()?.parse().ok()?)?, command))
    };
    read_dir("/proc").unwrap().flatten().filter_map(|entry| describe(&entry.path())).collect()
}

/// Kills those of the cluster's processes whose command line contains `pattern`, and waits until they are gone.
pub(crate) fn kill(sandbox: &Sandbox, cluster: &str, pattern: &str) {
    let matching =
        || processes(sandbox, cluster).into_iter().filter(|(_, command)| command.contains(pattern)).collect::<Vec<_>>();
    assert!(!matching().is_empty(), "no process matches {pattern:?}");
    eventually("killed processes to end", || {
        let alive = matching();
        for (pid, _) in &alive {
            let _ = kill_process(*pid, Signal::KILL);
        }
        if alive.is_empty() { Ok(()) } else { Err(format!("{alive:?}")) }
    });
}

/// Equal before `up` and after `down`.
pub(crate) fn machine_state(sandbox: &Sandbox, cluster: &str) -> Vec<String> {
    let walk = |root: &Path| WalkDir::new(root).sort_by_file_name().into_iter().flatten();
    let mut state: Vec<_> = processes(sandbox, cluster).iter().map(|process| format!("process {process:?}")).collect();
    // Lab hosts, which may be running meanwhile, name their networks there.
    let mounts = read_to_string("/proc/self/mountinfo").unwrap();
    state.extend(mounts.lines().filter(|mount| !mount.contains(" /run/netns")).map(|mount| format!("mount {mount}")));
    let cgroups = walk("/sys/fs/cgroup".as_ref())
        .filter(|entry| entry.file_name().to_string_lossy().starts_with(&format!("careen-{cluster}-")));
    state.extend(cgroups.map(|entry| format!("cgroup {}", entry.path().display())));
    state.extend(walk("/sys/class/net".as_ref()).map(|entry| format!("device {}", entry.path().display())));
    let setting = |name| format!("sysctl {name} {:?}", read_to_string(Path::new("/proc/sys").join(name)).ok());
    state.extend(KERNEL_SETTINGS.map(setting));
    let files = [sandbox.path("home/clusters"), sandbox.path("kubeconfig")].into_iter().flat_map(|root| walk(&root));
    state.extend(
        files
            .filter(|entry| entry.file_name() != "clusters")
            .take(20)
            .map(|entry| format!("file {}", entry.path().display())),
    );
    state
}

//! The nodes' share of a dump. It reads their disks, so it works on a stopped or broken cluster.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Duration;

use careen_cluster::ClusterFolder;
use careen_core::{Reporter, Result};
use walkdir::WalkDir;

use crate::inventory::Inventory;
use crate::node::command_on;
use crate::paths::Paths;
use crate::system::set_mode;

/// What to copy from a node, and its name in the dump.
const FILES: [(&str, &str); 6] = [
    ("/var/log/careen", "."),
    ("/var/log/pods", "pods"),
    ("/etc/kubernetes/manifests", "manifests"),
    ("/var/lib/kubelet/config.yaml", "kubelet-config.yaml"),
    ("/var/lib/kubelet/kubeadm-flags.env", "kubelet-flags.env"),
    ("/etc/resolv.conf", "resolv.conf"),
];
const COMMANDS: [(&str, &str, &[&str]); 5] = [
    ("containers.txt", "ctr", &["--namespace=k8s.io", "containers", "list"]),
    ("tasks.txt", "ctr", &["--namespace=k8s.io", "tasks", "list"]),
    ("images.txt", "ctr", &["--namespace=k8s.io", "images", "list"]),
    ("iptables.txt", "iptables-save", &[]),
    ("mounts.txt", "cat", &["/proc/self/mountinfo"]),
];
const COMMAND_LIMIT: Duration = Duration::from_secs(10);

/// `target` is a folder that the user has made. What is put there becomes theirs.
pub(crate) async fn collect(folder: &ClusterFolder, target: &Path, reporter: &Reporter) -> Result<()> {
    let paths = Paths::new(folder.path());
    copy(&paths.daemon_log(), &target.join("keeper.log"), reporter);
    for node in Inventory::load(folder)?.machines.keys() {
        let target = target.join(node);
        fs_err::create_dir_all(&target)?;
        for (source, name) in FILES {
            copy(&paths.on_node(node, source), &target.join(name), reporter);
        }
        for (name, program, arguments) in COMMANDS {
            let Ok(mut command) = command_on(&paths, node, program) else { break };
            match tokio::time::timeout(COMMAND_LIMIT, command.args(arguments).kill_on_drop(true).output()).await {
                Ok(Ok(output)) => fs_err::write(target.join(name), [output.stdout, output.stderr].concat())?,
                _ => reporter.warn(format!("{program} gave no answer on {node}")),
            }
        }
    }
    let owner = fs_err::metadata(target)?;
    for entry in WalkDir::new(target) {
        fs_err::os::unix::fs::lchown(entry?.path(), Some(owner.uid()), Some(owner.gid()))?;
    }
    Ok(())
}

/// Copies plain files only, and goes on after a failure: logs rotate away while they are read.
fn copy(source: &Path, target: &Path, reporter: &Reporter) {
    for file in
        WalkDir::new(source).follow_root_links(false).into_iter().flatten().filter(|entry| entry.file_type().is_file())
    {
        let copy = match file.path().strip_prefix(source) {
            Ok(below) if file.depth() > 0 => target.join(below),
            _ => target.to_owned(),
        };
        let copied = fs_err::create_dir_all(copy.parent().unwrap_or(target))
            .and_then(|()| fs_err::copy(file.path(), &copy))
            .and_then(|_| set_mode(&copy, 0o644));
        if let Err(error) = copied {
            reporter.warn(error.to_string());
        }
    }
}

//! The files of a node's own disk.

use std::net::IpAddr;
use std::path::Path;

use careen_agent::{CNI_CONFIG, cni_config};
use careen_core::Result;
use ipnet::IpNet;

use crate::paths::Paths;
use crate::system::{link_tree, set_mode};

pub(crate) const CONTAINERD_ROOT: &str = "/var/lib/containerd";
pub(crate) const OS_RELEASE: &str = "/etc/os-release";

/// Lays out a new disk. Without `image_store`, its containerd starts empty.
pub(crate) fn create(paths: &Paths, node: &str, address: IpAddr, image_store: Option<&Path>) -> Result<()> {
    for folder in ["/etc/cni/net.d", "/etc/kubernetes/manifests", "/root", "/tmp", "/var/lib", "/var/log", "/var/tmp"] {
        fs_err::create_dir_all(paths.on_node(node, folder))?;
    }
    for folder in ["/tmp", "/var/tmp"] {
        set_mode(paths.on_node(node, folder), 0o1777)?;
    }
    fs_err::os::unix::fs::symlink("../run", paths.on_node(node, "/var/run"))?;
    fs_err::os::unix::fs::symlink("../proc/self/mounts", paths.on_node(node, "/etc/mtab"))?;
    let files = [
        ("/etc/hostname", format!("{node}\n")),
        ("/etc/hosts", format!("127.0.0.1 localhost\n::1 localhost\n{address} {node}\n")),
        ("/etc/machine-id", format!("{:032x}\n", fastrand::u128(..))),
        ("/etc/passwd", "root:x:0:0:root:/root:/bin/sh\n".to_owned()),
        ("/etc/group", "root:x:0:\n".to_owned()),
        ("/etc/nsswitch.conf", "passwd: files\ngroup: files\nhosts: files dns\n".to_owned()),
    ];
    files.iter().try_for_each(|(path, content)| write(paths, node, path, content, 0o644))?;
    image_store.map_or(Ok(()), |store| clone_image_store(store, &paths.on_node(node, CONTAINERD_ROOT)))
}

/// containerd never changes a blob or an unpacked layer, so those are shared. Its databases are not.
fn clone_image_store(store: &Path, target: &Path) -> Result<()> {
    link_tree(store, target)?;
    for entry in walkdir::WalkDir::new(target).min_depth(2).max_depth(2) {
        let entry = entry?;
        if entry.file_type().is_file() {
            fs_err::remove_file(entry.path())?;
            fs_err::copy(store.join(entry.path().strip_prefix(target)?), entry.path())?;
        }
    }
    Ok(())
}

/// Without `search`, the host's domains are used.
pub(crate) fn set_resolver(
    paths: &Paths,
    node: &str,
    resolver: IpAddr,
    search: Option<&[String]>,
    cluster_domain: &str,
) -> Result<()> {
    let search = match search {
        Some([]) => String::new(),
        Some(domains) => format!("search {}\n", domains.join(" ")),
        None => search_line(
            &String::from_utf8_lossy(&std::fs::read("/etc/resolv.conf").unwrap_or_default()),
            cluster_domain,
        ),
    };
    write(paths, node, "/etc/resolv.conf", &format!("nameserver {resolver}\n{search}"), 0o644)
}

/// The host's search domains, so that its short names work. If it is itself a pod, its cluster's are left out, because
/// here they would find this cluster's Services.
fn search_line(resolv_conf: &str, cluster_domain: &str) -> String {
    let mut lists = resolv_conf.lines().filter_map(|line| line.strip_prefix("search").or(line.strip_prefix("domain")));
    let domains =
        lists.next_back().unwrap_or_default().split_whitespace().take_while(|word| !word.starts_with(['#', ';']));
    let is_outside =
        |domain: &&str| !domain.is_empty() && !format!(".{domain}").ends_with(&format!(".{cluster_domain}"));
    let domains: Vec<_> = domains.map(|domain| domain.trim_end_matches('.')).filter(is_outside).collect();
    if domains.is_empty() { String::new() } else { format!("search {}\n", domains.join(" ")) }
}

/// A copy and not a mount, because the daemon's freezer keeps the kubelet from opening it for a while.
pub(crate) fn copy_os_release(paths: &Paths, node: &str) -> Result<()> {
    write(paths, node, OS_RELEASE, &std::fs::read_to_string(OS_RELEASE).unwrap_or_default(), 0o644)
}

/// The built-in pod network: each pod is a routed neighbour of its node, and the gateway routes between nodes.
pub(crate) fn set_pod_network(paths: &Paths, node: &str, ranges: &[IpNet]) -> Result<()> {
    write(paths, node, CNI_CONFIG, &cni_config(ranges), 0o644)
}

/// Not synced: a boot writes it again, or the machine is made again if it never joined.
pub(crate) fn write(paths: &Paths, node: &str, path: impl AsRef<Path>, content: &str, mode: u32) -> Result<()> {
    use fs_err::os::unix::fs::OpenOptionsExt;
    let path = paths.on_node(node, path);
    fs_err::create_dir_all(path.parent().unwrap_or(&path))?;
    // A link that the node has put there would be followed on the host.
    careen_core::files::if_found(fs_err::remove_file(&path))?;
    let mut file = fs_err::OpenOptions::new().write(true).create_new(true).mode(mode).open(&path)?;
    Ok(std::io::Write::write_all(&mut file, content.as_bytes())?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_hosts_last_search_list_is_kept_without_any_clusters_domains() {
        for (of_host, line) in [
            ("domain old.test\nsearch\tcorp.test. lab.test # vpn\r\n", "search corp.test lab.test\n"),
            ("search ci.svc.cluster.local cluster.local mycluster.local\n", "search mycluster.local\n"),
            ("nameserver 127.0.0.53\n# search old.test\nsearch .\n", ""),
        ] {
            assert_eq!(search_line(of_host, "cluster.local"), line);
        }
    }
}

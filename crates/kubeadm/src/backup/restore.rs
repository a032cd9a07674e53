//! Makes a blank host the one control plane of a saved cluster. It takes the old node's name, and keeps its own address.

use std::net::{IpAddr, SocketAddr, UdpSocket};
use std::path::{Path, PathBuf};

use careen_api::input::decode;
use careen_api::kubeadm::{NodeRegistration, Timeouts};
use careen_core::files::{if_found, write_atomically};
use careen_core::{Context, Failure, Reporter, Result};
use jiff::Timestamp;

use super::archive::{self, Backup, SavedFile};
use super::etcd_data;
use crate::crashes::CrashWatch;
use crate::host::Host;
use crate::installed::{Installed, layout_of};
use crate::layout::{Component, KUBELET_CONFIG, KUBELET_FLAGS, MANIFESTS};
use crate::node::start_kubelet;
use crate::plan::certificates::Issuer;
use crate::plan::kubeconfigs::{User, cluster_of};
use crate::plan::{Disk, Keys, manifests};
use crate::pod_file::PodFile;
use crate::record::Recorder;
use crate::settings::{ControlPlane, Node, key_algorithm, split_endpoint};
use crate::{certs, health, preflight, tokens, usable};

/// Names the backup that is being restored, so that a rerun can be told from an attempt on a live node.
const MARKER: &str = "/var/lib/careen/restoring";

/// `address` is the API server's, if not the saved one or that of the default route.
pub async fn restore(
    path: &Path,
    passphrase: Option<&str>,
    address: Option<IpAddr>,
    reporter: &Reporter,
) -> Result<()> {
    preflight::require_root(&[], reporter)?;
    let mut backup = archive::read(path, passphrase, Path::new("/var/tmp"))?;
    let (saved, host, disk) = (backup.description.clone(), Host::observe(), Disk::at("/"));
    reporter.detail(format!("[restore] The backup of {} from {:.0} is whole", saved.node_name, saved.created));
    let address = choose_address(&backup, address, &host)?;
    adapt(&mut backup, address, &host)?;
    let pod = |component: Component| PodFile::parse(text_of(&backup, &component.manifest())?);
    let (api_server, etcd) = (pod(Component::ApiServer)?, pod(Component::Etcd)?);
    let cluster = layout_of(&api_server, Some(&etcd))?;
    let data_dir = cluster.etcd.local.as_ref().map(|local| local.data_dir.clone()).unwrap_or_default();
    let marker = saved.created.to_string();
    require_empty_host(&data_dir, &marker, &disk)?;
    let blank = Node::new(NodeRegistration::default(), Timeouts::default(), host)?;
    preflight::check_restore(&blank, reporter).await?;

    let recorder = Recorder::open(false)?;
    recorder.claim(backup.files.keys().cloned().chain([MARKER.into(), data_dir.clone()]).collect())?;
    write_atomically(Path::new(MARKER), &marker, 0o600)?;
    let (pods, files): (Vec<_>, Vec<_>) = backup.files.iter().partition(|(path, _)| path.starts_with(MANIFESTS));
    files.into_iter().try_for_each(|(path, file)| write_file(path, file))?;
    recorder.update(|record| (record.patches, record.etcd_data) = (saved.patches.clone(), Some(data_dir.clone())))?;
    let node = Installed::observe(Timeouts::default())?.node;
    let plane = ControlPlane {
        node: &node,
        cluster: &cluster,
        address: SocketAddr::new(address, api_server.port().unwrap_or(6443)),
    };
    refresh_certificates(plane, saved.address, reporter)?;
    if !data_dir.join("member").exists() {
        let restore = async |step| etcd_data::restore(&mut backup.snapshot, &etcd, &data_dir, &node, &step).await;
        reporter.step("etcd", "Restore etcd's data", restore).await?;
    }
    for (path, file) in pods {
        let text = decode(&path.display().to_string(), &file.content);
        if let Some(pod) = text.as_ref().ok().and_then(|text| PodFile::parse(text.clone()).ok()) {
            create_missing_volumes(&pod, &recorder)?;
        }
        match Component::ALL.into_iter().find(|component| component.manifest() == *path) {
            Some(component) => disk.apply(manifests::adopt(plane, component, &text?, &disk)?, reporter)?,
            None => write_file(path, file)?,
        }
    }
    start(plane, reporter).await?;
    if_found(fs_err::remove_file(MARKER))?;
    reporter.detail(format!(
        "[restore] {} serves the cluster as it was. Workers reconnect by themselves; reset and join any other control plane.",
        saved.node_name
    ));
    Ok(())
}

fn text_of(backup: &Backup, path: &Path) -> Result<String> {
    let file = backup.files.get(path).with_context(|| format!("the backup has no {}", path.display()))?;
    Ok(String::from_utf8(file.content.clone())?)
}

fn choose_address(backup: &Backup, given: Option<IpAddr>, host: &Host) -> Result<IpAddr> {
    let old = backup.description.address;
    let still_here = UdpSocket::bind((old, 0)).is_ok().then_some(old);
    let new = given.or(still_here).or(host.address);
    let new =
        new.ok_or_else(|| Failure::new("this host has no default route").hint("give --apiserver-advertise-address"))?;
    let server = cluster_of(&text_of(backup, &User::Admin.kubeconfig())?, &Disk::at("/"))?.server;
    let is_the_endpoint = split_endpoint(server.trim_start_matches("https://")).0.parse() == Ok(old);
    if new != old && (is_the_endpoint || new.is_ipv4() != old.is_ipv4()) {
        let problem = format!("the cluster's nodes know it as {old}, and would not find it at {new}");
        return Err(Failure::bad_input(problem).hint(format!("give this host the address {old}")));
    }
    Ok(new)
}

fn adapt(backup: &mut Backup, address: IpAddr, host: &Host) -> Result<()> {
    let (old, name) = (backup.description.address.to_string(), &backup.description.node_name);
    let own = [User::Kubelet, User::ControllerManager, User::Scheduler].map(User::kubeconfig).into_iter();
    for path in
        own.chain(Component::ALL.map(Component::manifest)).chain([KUBELET_FLAGS, KUBELET_CONFIG].map(PathBuf::from))
    {
        let Some(file) = backup.files.get_mut(&path) else { continue };
        let mut text =
            replace_address(&decode(&path.display().to_string(), &file.content)?, &old, &address.to_string());
        if path == Path::new(KUBELET_FLAGS) && host.name != *name && !text.contains("--hostname-override") {
            text = text.replacen("=\"", &format!("=\"--hostname-override={name} "), 1);
        }
        file.content = text.into();
    }
    Ok(())
}

/// Not where it is part of a longer address, or of a range.
fn replace_address(text: &str, old: &str, new: &str) -> String {
    let continues = |next: char| next.is_ascii_hexdigit() || next == '.' || (next == ':' && old.contains(':'));
    let (mut result, mut done) = (String::new(), 0);
    for (at, _) in text.match_indices(old) {
        let after = &text[at + old.len()..];
        let is_range = after.strip_prefix('/').is_some_and(|rest| rest.starts_with(|it: char| it.is_ascii_digit()));
        if !(text[..at].ends_with(continues) || after.starts_with(continues) || is_range) {
            result.extend([&text[done..at], new]);
            done = at + old.len();
        }
    }
    result + &text[done..]
}

fn require_empty_host(data_dir: &Path, marker: &str, disk: &Disk) -> Result<()> {
    let mut taken = Component::ALL
        .map(Component::manifest)
        .into_iter()
        .chain([User::Kubelet.kubeconfig(), data_dir.join("member")]);
    match taken.find(|path| path.exists()) {
        Some(path) if disk.read(Path::new(MARKER))?.as_deref() != Some(marker) => {
            let problem = format!("this host is not blank: it has {}", path.display());
            Err(Failure::new(problem).hint("`reset` frees it, and deletes its etcd data").preflight())
        }
        _ => Ok(()),
    }
}

/// A backup has no log and no empty folder, and the kubelet starts no pod that lacks such a volume.
fn create_missing_volumes(pod: &PodFile, recorder: &Recorder) -> Result<()> {
    for (path, kind) in pod.host_volumes().filter(|(path, kind)| ["Directory", "File"].contains(kind) && !path.exists())
    {
        recorder.claim(vec![path.to_owned()])?;
        match kind {
            "File" => write_atomically(path, "", 0o600)?,
            _ => fs_err::create_dir_all(path)?,
        }
    }
    Ok(())
}

/// The kubelet rotates a pair by moving a link.
fn write_file(path: &Path, SavedFile { content, mode }: &SavedFile) -> Result<()> {
    let name = path.file_name().and_then(|name| name.to_str()).unwrap_or_default();
    let Some(kind) = name.strip_suffix("-current.pem").filter(|kind| kind.starts_with("kubelet-")) else {
        return write_atomically(path, content, *mode);
    };
    let target = path.with_file_name(format!("{kind}-restored.pem"));
    write_atomically(&target, content, *mode)?;
    if_found(fs_err::remove_file(path))?;
    Ok(fs_err::os::unix::fs::symlink(target, path)?)
}

/// They may have expired since the backup, and may name the old address.
fn refresh_certificates(plane: ControlPlane<'_>, old: IpAddr, reporter: &Reporter) -> Result<()> {
    certs::reissue(plane.cluster, Path::new("/"), Path::new("/"), reporter)?;
    let (disk, keys) = (&Disk::at("/"), &Keys::prepare(key_algorithm(plane.cluster), 0));
    disk.apply(Issuer { plane, disk, keys, now: Timestamp::now() }.moved_from(old)?, reporter)
}

async fn start(plane: ControlPlane<'_>, reporter: &Reporter) -> Result<()> {
    let (node, disk, since) = (plane.node, Disk::at("/"), Timestamp::now());
    start_kubelet(node, reporter).await?;
    CrashWatch::new(&node.runtime_endpoint, since)?
        .guard(health::wait_for_control_plane(plane, &disk, reporter))
        .await?;
    // The cluster's endpoint may not lead here yet.
    let client = health::local_client(node, plane.address, &disk).await?;
    tokens::publish_authority(&client.kube(), &disk.require(&plane.pki("ca.crt"))?).await?;
    usable::a_job_runs(node, &client, false, reporter).await
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_whole_address_is_replaced() {
        let text = "--a=10.0.0.1 https://10.0.0.1:2380,10.0.0.10 110.0.0.1 10.0.0.1/8 https://10.0.0.1/x";
        assert_eq!(
            replace_address(text, "10.0.0.1", "N"),
            "--a=N https://N:2380,10.0.0.10 110.0.0.1 10.0.0.1/8 https://N/x"
        );
        assert_eq!(replace_address("[fd00::1]:1 fd00::1:2", "fd00::1", "N"), "[N]:1 fd00::1:2");
    }
}

//! Whether the files, folders and ports that a node needs are free.

use std::io::ErrorKind;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, TcpListener};
use std::path::Path;

use super::{Finding, Occupant};
use crate::layout::{
    CONTROLLER_MANAGER_PORT, Component, ETCD_CLIENT_PORT, ETCD_PEER_PORT, KUBELET_CONFIG, KUBELET_PORT, SCHEDULER_PORT,
};
use crate::owned_paths;
use crate::plan::Disk;
use crate::plan::kubeconfigs::User;
use crate::settings::{ControlPlane, argument};

pub(super) fn of_kubelet(occupant: Occupant) -> Option<Finding> {
    taken_port(None, KUBELET_PORT, Path::new(KUBELET_CONFIG), occupant)
}

pub(super) fn of_joining_node(ca_path: Option<&Path>, occupant: Occupant) -> Vec<Finding> {
    let paths = [User::Kubelet.kubeconfig(), owned_paths::bootstrap_kubeconfig()];
    paths.iter().map(AsRef::as_ref).chain(ca_path).filter_map(|path| taken_file(path, occupant)).collect()
}

pub(super) fn of_control_plane(plane: ControlPlane<'_>, occupant: Occupant, disk: &Disk) -> Vec<Finding> {
    let port = |port, owner: Component| taken_port(address_of(owner, plane), port, &owner.manifest(), occupant);
    let mut findings = vec![
        port(plane.address.port(), Component::ApiServer),
        port(SCHEDULER_PORT, Component::Scheduler),
        port(CONTROLLER_MANAGER_PORT, Component::ControllerManager),
    ];
    findings.extend(Component::ALL.map(|component| taken_file(&component.manifest(), occupant)));
    if let Some(etcd) = &plane.cluster.etcd.local {
        findings.extend([port(ETCD_CLIENT_PORT, Component::Etcd), port(ETCD_PEER_PORT, Component::Etcd)]);
        // Without its CA, the data cannot be that of an earlier run.
        if occupant == Occupant::Unknown || !disk.exists(&plane.pki("etcd/ca.crt")) {
            findings.push(taken_folder(&etcd.data_dir));
        }
    }
    findings.into_iter().flatten().collect()
}

/// `None` stands for every address of the host.
fn address_of(component: Component, ControlPlane { cluster, address, .. }: ControlPlane<'_>) -> Option<IpAddr> {
    let bound = |args| argument(args, "bind-address")?.parse().ok();
    let own = match component {
        Component::Etcd => Some(address.ip()),
        Component::ApiServer => bound(&cluster.api_server.extra_args),
        Component::ControllerManager => bound(&cluster.controller_manager.extra_args),
        Component::Scheduler => bound(&cluster.scheduler.extra_args),
    };
    own.filter(|own| cluster.release().checks_ports_by_address && !own.is_unspecified())
}

fn taken_file(path: &Path, occupant: Occupant) -> Option<Finding> {
    (occupant == Occupant::Unknown && path.exists()).then(|| Finding::at("FileAvailable", path, "already exists"))
}

/// A disk that is mounted for etcd counts as empty.
fn taken_folder(path: &Path) -> Option<Finding> {
    let is_used = std::fs::read_dir(path).ok()?.flatten().any(|entry| entry.file_name() != "lost+found");
    is_used.then(|| Finding::at("DirAvailable", path, "is not empty"))
}

/// Once an earlier run has written the file that starts its component, a port is that component's.
fn taken_port(address: Option<IpAddr>, port: u16, started_by: &Path, occupant: Occupant) -> Option<Finding> {
    let in_use = |bound: std::io::Result<TcpListener>| bound.is_err_and(|error| error.kind() == ErrorKind::AddrInUse);
    let addresses =
        address.map_or_else(|| vec![Ipv4Addr::UNSPECIFIED.into(), Ipv6Addr::UNSPECIFIED.into()], |own| vec![own]);
    let taken = !(occupant == Occupant::EarlierRun && started_by.exists())
        && addresses.into_iter().any(|address| in_use(TcpListener::bind((address, port))));
    taken.then(|| Finding::new(format!("Port-{port}"), format!("Port {port} is in use")))
}

#[cfg(test)]
mod tests {
    use careen_api::kubeadm::{Arg, ClusterConfiguration};

    use super::*;

    #[test]
    fn a_taken_port_passes_only_if_an_earlier_run_started_its_component() {
        let (folder, listener) = (tempfile::tempdir().unwrap(), TcpListener::bind("127.0.0.1:0").unwrap());
        let (manifest, port) = (folder.path().join("manifest"), listener.local_addr().unwrap().port());
        assert_eq!(taken_port(None, port, &manifest, Occupant::EarlierRun).unwrap().check, format!("Port-{port}"));
        std::fs::write(&manifest, "").unwrap();
        assert_eq!(taken_port(None, port, &manifest, Occupant::EarlierRun), None);
        assert!(taken_port(None, port, &manifest, Occupant::Unknown).is_some());
    }

    #[test]
    fn from_1_37_a_port_may_be_taken_on_another_address() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let (address, host) =
            (listener.local_addr().unwrap(), crate::host::Host { name: "a".into(), ..Default::default() });
        let node = &crate::settings::Node::new(Default::default(), Default::default(), host).unwrap();
        let is_taken = |version: &str, bound: &str| {
            let cluster =
                &mut ClusterConfiguration { kubernetes_version: version.parse().unwrap(), ..Default::default() };
            cluster.api_server.extra_args.push(Arg::new("bind-address", bound));
            let findings = of_control_plane(ControlPlane { node, cluster, address }, Occupant::Unknown, &Disk::at("/"));
            findings.iter().any(|finding| finding.check == format!("Port-{}", address.port()))
        };
        assert!(is_taken("1.36", "127.0.0.2") && is_taken("1.37", "127.0.0.1") && !is_taken("1.37", "127.0.0.2"));
    }
}

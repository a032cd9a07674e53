//! The records of a cluster whose nodes join by attestation. Each control plane has a copy, for its verifier.

use std::net::IpAddr;
use std::path::{Path, PathBuf};

use careen_api::agent::{Attestation, ListedMachine, MachineList, SecretAttestation, VERIFIER_PORT};
use careen_api::cluster::{NodeSpec, Role};
use careen_api::yaml;
use careen_core::Result;
use careen_core::files::write_atomically;
use careen_pki::CertificateKey;

use crate::node::disk;
use crate::paths::Paths;

const SECRET_ON_NODE: &str = "/etc/careen/machine-secret";
const LIST_ON_NODE: &str = "/etc/careen/machines.yaml";

fn original(paths: &Paths) -> PathBuf {
    paths.disks().join("machines.yaml")
}

/// Gives the machine a new secret. Its first address is the one that a verifier listens on.
pub(crate) fn enter(paths: &Paths, node: &NodeSpec, addresses: Vec<IpAddr>) -> Result<Attestation> {
    let (secret, control_plane) = (CertificateKey::generate()?.to_string(), node.role == Role::ControlPlane);
    disk::write(paths, &node.name, SECRET_ON_NODE, &secret, 0o600)?;
    let NodeSpec { name, labels, taints, .. } = node.clone();
    let machine = ListedMachine { name, secret, control_plane, addresses, labels, taints };
    let list = replace(paths, &node.name, Some(machine))?;
    let planes =
        list.machines.iter().filter(|machine| machine.control_plane).filter_map(|machine| machine.addresses.first());
    let secret = SecretAttestation {
        machine: node.name.clone(),
        secret_file: SECRET_ON_NODE.into(),
        machines_file: control_plane.then(|| LIST_ON_NODE.into()),
    };
    let verifiers = planes.map(|address| format!("{address}:{VERIFIER_PORT}")).collect();
    Ok(Attestation { verifiers, secret: Some(secret), ..Attestation::default() })
}

pub(crate) fn strike(paths: &Paths, machine: &str) -> Result<()> {
    if original(paths).exists() { replace(paths, machine, None).map(drop) } else { Ok(()) }
}

fn replace(paths: &Paths, name: &str, new: Option<ListedMachine>) -> Result<MachineList> {
    let path = original(paths);
    let mut list = if path.exists() { MachineList::read(&path)? } else { MachineList::default() };
    list.machines.retain(|machine| machine.name != name);
    list.machines.extend(new);
    let text = yaml::to_string(&list.to_document())?;
    write_atomically(&path, &text, 0o600)?;
    for plane in list.machines.iter().filter(|machine| machine.control_plane) {
        write_atomically(&paths.on_node(&plane.name, Path::new(LIST_ON_NODE)), &text, 0o600)?;
    }
    Ok(list)
}

//! What a `Cluster` file means inside a pod.

use std::net::IpAddr;

use careen_api::cluster::{ApiServer, ClusterFile, LocalSpec, Protocol};
use careen_core::{Context, Failure, Result};

use super::pod::{API_PORT, CHANNEL_PORT, READY_PORT};

/// Refuses a file that names files of its host, since those of a privileged pod include its node's devices.
pub(crate) fn check(file: &ClusterFile) -> Result<()> {
    // Exhaustive, so that a new field has to be judged here.
    let LocalSpec {
        ports,
        mounts,
        images,
        registries,
        api_server: _,
        load_balancer: _,
        dns_search: _,
        containerd_patches,
        containerd_json_patches,
    } = file.spec.provider.local().context("only a local cluster can run in a pod")?;
    let paths = [
        ("mounts", !mounts.is_empty()),
        ("images", !images.is_empty()),
        // They can name any file, and any program to run.
        ("containerdPatches", !containerd_patches.is_empty()),
        ("containerdJsonPatches", !containerd_json_patches.is_empty()),
        ("registries[].caFile", registries.iter().any(|registry| registry.ca_file.is_some())),
        ("registries[].passwordFile", registries.iter().any(|registry| registry.password_file.is_some())),
    ];
    let paths = paths.iter().filter(|(_, is_set)| *is_set).map(|(field, _)| format!("{field} names files of the host"));
    let taken = ports
        .iter()
        .filter(|port| port.protocol == Protocol::Tcp && [API_PORT, CHANNEL_PORT, READY_PORT].contains(&port.host))
        .map(|port| format!("ports has the host port {}, which the pod itself uses", port.host));
    let problems: Vec<_> = paths.chain(taken).map(|problem| format!("spec.provider.local.{problem}")).collect();
    if problems.is_empty() {
        return Ok(());
    }
    Err(Failure::bad_input("this cluster cannot run in a pod").because(problems.join("; ")))
}

/// Serves the API and the declared ports on the pod's address, which thereby gets into the API server's certificate.
pub(super) fn listen_on(file: &mut ClusterFile, address: IpAddr) {
    let Some(local) = file.spec.provider.local_mut() else { return };
    local.api_server = ApiServer { listen_address: address, port: API_PORT };
    local.ports.iter_mut().for_each(|port| port.listen_address = address);
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn file(local: serde_json::Value) -> ClusterFile {
        serde_json::from_value(json!({"spec": {"provider": {"local": local}}})).unwrap()
    }

    #[test]
    fn every_path_of_the_host_is_refused_by_name() {
        let registry = json!({"name": "a.example", "caFile": "ca", "passwordFile": "password"});
        let (mount, port) = (json!({"host": "a", "node": "/a"}), json!({"host": 6444, "node": 1}));
        let all = file(json!({"mounts": [mount], "images": ["a.tar"], "registries": [registry], "ports": [port]}));
        let failure = check(&all).unwrap_err().to_string();
        for field in ["mounts", "images", "caFile", "passwordFile", "6444"] {
            assert!(failure.contains(field), "{failure}");
        }
        let mirror = json!({"name": "docker.io", "mirrors": ["https://mirror.example"]});
        check(&file(json!({"registries": [mirror], "ports": [{"host": 80, "node": 30080}]}))).unwrap();
    }
}

//! kind lists nodes one by one; a `Cluster` file has counts, and settings that name a node.

use super::Translator;
use super::config::{self, Propagation};
use super::kubeadm_patches::SharedTaints;
use crate::cluster::nodes::MAX_NODES;
use crate::cluster::provider::local::loopback;
use crate::cluster::{Mount, NodeSettings, Port, Protocol, Role, WorkerGroup};
use crate::kubeadm::Taint;
use crate::{KubernetesVersion, Release, VersionError};

impl Translator<'_> {
    pub(super) fn nodes(&mut self, nodes: &[config::Node], shared: &SharedTaints) {
        let only = [config::Node::default()];
        let nodes = if nodes.is_empty() { &only } else { nodes };
        let (mut planes, mut workers) = (0, 0);
        for (index, node) in nodes.iter().enumerate() {
            let (role, count) = match node.role {
                config::Role::ControlPlane => (Role::ControlPlane, &mut planes),
                config::Role::Worker => (Role::Worker, &mut workers),
            };
            *count += 1;
            let name = format!("{}-{count}", role.name_prefix());
            let runs_init = role == Role::ControlPlane && *count == 1;
            // Any more are only counted, and so refused.
            if index < MAX_NODES {
                self.node(node, &format!("nodes[{index}]"), name, runs_init, shared);
            }
        }
        let spec = &mut self.file.spec;
        spec.control_plane.count = planes;
        if workers > 0 {
            spec.control_plane.taints = vec![Taint::control_plane()];
            spec.workers = vec![WorkerGroup { count: workers, ..WorkerGroup::default() }];
        }
        self.came_from("spec.controlPlane", "nodes");
        self.came_from("spec.workers", "nodes");
    }

    fn node(&mut self, node: &config::Node, path: &str, name: String, runs_init: bool, shared: &SharedTaints) {
        self.image(&node.image, &format!("{path}.image"));
        for (index, mount) in node.extra_mounts.iter().enumerate() {
            self.mount(mount, &format!("{path}.extraMounts[{index}]"), &name);
        }
        for (index, port) in node.extra_port_mappings.iter().enumerate() {
            self.port(port, &format!("{path}.extraPortMappings[{index}]"), &name);
        }
        let plain = NodeSettings { name, ..NodeSettings::default() };
        let taints = if runs_init { &shared.init } else { &shared.join };
        let mut settings = NodeSettings { labels: node.labels.clone(), taints: taints.clone(), ..plain.clone() };
        self.node_patches(node, path, runs_init, &mut settings);
        if settings != plain {
            let ours = format!("spec.nodes[{}]", self.file.spec.nodes.len());
            for key in node.labels.keys() {
                self.came_from(format!("{ours}.labels.{key}"), format!("{path}.labels.{key}"));
            }
            self.came_from(ours, format!("{path}.kubeadmConfigPatches"));
            self.file.spec.nodes.push(settings);
        }
    }

    fn image(&mut self, image: &str, path: &str) {
        if image.is_empty() {
            return;
        }
        let tagged = image.split_once('@').map_or(image, |(tagged, _digest)| tagged);
        let is_kinds = |repository: &str| repository == "kindest/node" || repository.ends_with("/kindest/node");
        let Some((_, tag)) = tagged.rsplit_once(':').filter(|(repository, _)| is_kinds(repository)) else {
            let usual = KubernetesVersion::DEFAULT;
            return self
                .error(path, format!("careen runs no node image; write kindest/node:{usual} for a version, and give nodes files with extraMounts"));
        };
        let version =
            KubernetesVersion::from_label(tag).and_then(|version| version.require_supported().map(|()| version));
        match (version, &self.file.spec.kubernetes_version) {
            (Err(VersionError::TooOld(old)), _) => {
                let (oldest, usual) = (Release::OLDEST, KubernetesVersion::DEFAULT);
                let remedy =
                    format!("write kindest/node:{usual} or another tag from v{oldest} on, or remove the image");
                self.error(path, format!("Kubernetes {old} is too old; {remedy}"));
            }
            (Err(error), _) => self.error(path, error),
            (Ok(version), None) => {
                self.file.spec.kubernetes_version = Some(version);
                self.came_from("spec.kubernetesVersion", path);
            }
            (Ok(version), Some(earlier)) if version != *earlier => {
                let message = format!("all nodes run one version, and an earlier one has {earlier}");
                self.error(path, message);
            }
            _ => {}
        }
    }

    fn mount(&mut self, mount: &config::Mount, path: &str, node: &str) {
        if mount.selinux_relabel {
            self.warn(&format!("{path}.selinuxRelabel"), "has no effect; careen does not relabel the host's files");
        }
        let ours = format!("spec.provider.local.mounts[{}]", self.local.mounts.len());
        self.came_from(format!("{ours}.host"), format!("{path}.hostPath"));
        self.came_from(ours, format!("{path}.containerPath"));
        self.local.mounts.push(Mount {
            host: mount.host_path.clone(),
            node: mount.container_path.clone(),
            read_only: mount.read_only,
            bidirectional: matches!(mount.propagation, Some(Propagation::Bidirectional)),
            node_name: Some(node.to_owned()),
        });
    }

    fn port(&mut self, port: &config::PortMapping, path: &str, node: &str) {
        let protocol = match port.protocol.to_uppercase().as_str() {
            "" | "TCP" => Protocol::Tcp,
            "UDP" => Protocol::Udp,
            "SCTP" => Protocol::Sctp,
            _ => return self.error(&format!("{path}.protocol"), "expected TCP, UDP or SCTP"),
        };
        if port.listen_address.is_none() {
            self.warn(path, "listens on 127.0.0.1 only, where kind would use 0.0.0.0; set listenAddress to choose");
        }
        let ours = format!("spec.provider.local.ports[{}]", self.local.ports.len());
        self.came_from(format!("{ours}.listenAddress"), format!("{path}.listenAddress"));
        self.came_from(ours, format!("{path}.hostPort"));
        self.local.ports.push(Port {
            host: port.host_port.try_into().unwrap_or(0),
            node: port.container_port,
            protocol,
            listen_address: port.listen_address.unwrap_or_else(loopback),
            node_name: Some(node.to_owned()),
        });
    }
}

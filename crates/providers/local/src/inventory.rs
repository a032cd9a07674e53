//! What the local provider remembers about a cluster's machines.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use careen_api::cluster::{FullSpec, GATEWAY, GATEWAY_V6, Mount, NodeSize, Port, Registry, node_share};
use careen_cluster::{ClusterFolder, Machine, MachineState};
use careen_core::{Failure, Result};
use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use crate::paths::Paths;
use crate::process_lock;

const FILE: &str = "local.json";

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Inventory {
    /// The host's port for the API server, kept across restarts while it is free.
    pub(crate) api_port: u16,
    /// The declared ports that leave their number to careen, as they were last opened.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) picked_ports: Vec<Port>,
    pub(crate) pause_image: String,
    pub(crate) machines: BTreeMap<String, MachineEntry>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct MachineEntry {
    pub(crate) slot: Slot,
    pub(crate) booted_with: BootSettings,
    /// The declared images that it has.
    pub(crate) images: Vec<FileVersion>,
}

impl Inventory {
    pub(crate) fn load(folder: &ClusterFolder) -> Result<Self> {
        Ok(folder.read(FILE)?.unwrap_or_default())
    }

    pub(crate) fn update<T>(folder: &ClusterFolder, change: impl FnOnce(&mut Self) -> T) -> Result<T> {
        let mut inventory = Self::load(folder)?;
        let result = change(&mut inventory);
        folder.write(FILE, &inventory)?;
        Ok(result)
    }

    pub(crate) fn reset(folder: &ClusterFolder) -> Result<()> {
        folder.write(FILE, &Self::default())
    }

    pub(crate) fn free_slot(&self) -> Slot {
        let free = |slot: &Slot| self.machines.values().all(|machine| machine.slot != *slot);
        (0..Slot::SPARE.0).map(Slot).find(free).unwrap_or(Slot::SPARE)
    }
}

/// The cluster's machines. Without a spec, none counts as outdated. This needs no privileges.
pub(crate) fn machines(folder: &ClusterFolder, spec: Option<&FullSpec>) -> Result<Vec<Machine>> {
    let paths = Paths::new(folder.path());
    // Nodes outlive a killed daemon by a moment, but they are cut off and doomed.
    let daemon_runs = process_lock::holder(&paths.daemon_lock())?.is_some();
    let observe = |(name, entry): (String, MachineEntry)| {
        let state = match process_lock::holder(&paths.node_lock(&name))?.filter(|_| daemon_runs) {
            None => MachineState::Stopped,
            Some(_) if spec.is_some_and(|spec| BootSettings::new(spec, &name) != entry.booted_with) => {
                MachineState::Outdated
            }
            Some(_) => MachineState::Running,
        };
        Ok(Machine { name, state })
    };
    Inventory::load(folder)?.machines.into_iter().map(observe).collect()
}

/// Those of `wanted`, or all if it is empty. It fails unless they run.
pub(crate) fn running_nodes(folder: &ClusterFolder, wanted: &[String]) -> Result<Vec<String>> {
    let machines = machines(folder, None)?;
    let all: Vec<_> = machines.iter().map(|machine| machine.name.clone()).collect();
    if let Some(unknown) = wanted.iter().find(|name| !all.contains(name)) {
        let failure = Failure::bad_input(format!("the cluster {} has no node named {unknown}", folder.name()));
        return Err(failure.hint(format!("its nodes are: {}", all.join(", "))));
    }
    let chosen = if wanted.is_empty() { all } else { wanted.to_vec() };
    match machines.iter().find(|machine| machine.state == MachineState::Stopped && chosen.contains(&machine.name)) {
        Some(stopped) => Err(Failure::new(format!("the node {} is stopped", stopped.name))
            .hint(format!("run `careen start {}`", folder.name()))),
        None if chosen.is_empty() => folder.finished_record().map(|_| chosen),
        None => Ok(chosen),
    }
}

/// A machine's place on the cluster's network. All of its addresses follow from it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Slot(pub(crate) u8);

impl Slot {
    /// Beyond the 250 that nodes can take.
    pub(crate) const SPARE: Self = Self(252);

    pub(crate) fn address(self) -> Ipv4Addr {
        Ipv4Addr::from(u32::from(GATEWAY) + 1 + u32::from(self.0))
    }

    pub(crate) fn address_in(self, is_ipv6: bool) -> IpAddr {
        if is_ipv6 {
            Ipv6Addr::from_bits(GATEWAY_V6.to_bits() + 1 + u128::from(self.0)).into()
        } else {
            self.address().into()
        }
    }

    /// Those that its Node has, the primary first.
    pub(crate) fn node_addresses(self, spec: &FullSpec) -> Vec<IpAddr> {
        spec.service_subnets.iter().map(|range| self.address_in(range.addr().is_ipv6())).collect()
    }

    /// Fixed, so that neighbours' ARP caches stay true when a node restarts.
    pub(crate) fn hardware_address(self) -> Vec<u8> {
        [&[0x02, 0xca], self.address().octets().as_slice()].concat()
    }

    pub(crate) fn bridge_port(self) -> String {
        format!("port{}", self.0)
    }

    pub(crate) fn pod_range(self, pod_subnet: IpNet) -> Option<IpNet> {
        pod_subnet.subnets(node_share(pod_subnet)).ok()?.nth(self.0.into())
    }
}

/// The part of the spec that a machine takes in only when it boots.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct BootSettings {
    pub(crate) mounts: Vec<Mount>,
    pub(crate) registries: Vec<Registry>,
    registry_files: Vec<FileVersion>,
    pub(crate) size: NodeSize,
    pub(crate) dns_search: Option<Vec<String>>,
    pub(crate) containerd_patches: Vec<String>,
    pub(crate) containerd_json_patches: Vec<String>,
}

impl BootSettings {
    pub(crate) fn new(spec: &FullSpec, node: &str) -> Self {
        let local = spec.provider.local().cloned().unwrap_or_default();
        let applies = |mount: &Mount| mount.node_name.as_deref().is_none_or(|name| name == node);
        let files = local.registries.iter().flat_map(|registry| registry.ca_file.iter().chain(&registry.password_file));
        Self {
            registry_files: files.map(|file| FileVersion::of(file)).collect(),
            mounts: local.mounts.into_iter().filter(applies).collect(),
            registries: local.registries,
            size: spec.nodes.iter().find(|it| it.name == node).map(|it| it.size).unwrap_or_default(),
            dns_search: local.dns_search,
            containerd_patches: local.containerd_patches,
            containerd_json_patches: local.containerd_json_patches,
        }
    }
}

/// Enough to tell that a file has changed, without reading it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct FileVersion {
    path: PathBuf,
    stamp: Option<(u64, i64, i64)>,
}

impl FileVersion {
    pub(crate) fn of(path: &Path) -> Self {
        // Not the modification time: reproducible builds give every version the same one.
        let stamp = path.metadata().ok().map(|file| (file.len(), file.ctime(), file.ctime_nsec()));
        Self { path: path.to_owned(), stamp }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slot_gives_a_node_its_addresses() {
        assert_eq!(Slot(2).address(), Ipv4Addr::new(10, 213, 0, 4));
        assert_eq!(Slot::SPARE.address(), Ipv4Addr::new(10, 213, 0, 254));
        assert_eq!(Slot(2).pod_range("10.244.0.0/16".parse().unwrap()), "10.244.2.0/24".parse().ok());
        assert_eq!(Slot(2).address_in(true).to_string(), "fd00:10:213::4");
        assert_eq!(Slot(2).pod_range("fd00:10:244::/56".parse().unwrap()), "fd00:10:244:2::/64".parse().ok());
        assert_eq!(Slot(2).pod_range("10.244.0.0/23".parse().unwrap()), None);
    }

    #[test]
    fn a_removed_machine_frees_its_slot() {
        let entry = |slot| MachineEntry { slot: Slot(slot), booted_with: BootSettings::default(), images: Vec::new() };
        let inventory =
            Inventory { machines: [("a".into(), entry(0)), ("c".into(), entry(2))].into(), ..Default::default() };
        assert_eq!(inventory.free_slot(), Slot(1));
    }
}

//! One node: its disk, its process 1, and the way into it.

pub(crate) mod containerd;
mod containerd_patches;
pub(crate) mod disk;
mod enter;
pub(crate) mod loop_devices;
mod mounts;
pub(crate) mod proxy;
pub(crate) mod serving_certificate;
pub(crate) mod size;

use std::time::{Duration, Instant};

use careen_api::cluster::Mount;
use careen_core::{Context, Result};
use careen_supervisor::{Service, supervise};
use rustix::process::{Pid, Signal, WaitOptions, kill_process_group, wait};
use rustix::thread::UnshareFlags;
use serde::{Deserialize, Serialize};

pub use self::enter::enter;
pub(crate) use self::enter::{command_on, enter_arguments};
use crate::cgroups::Cgroup;
use crate::paths::Paths;
use crate::sysctls::set_network_option;
use crate::system::{release_start_up_pages, unshare};
use crate::{process_lock, resident};

pub(crate) const CAREEN_ON_NODE: &str = "/usr/local/bin/careen";
/// How long pods get to save their work when a node is stopped.
const SHUTDOWN_GRACE: Duration = Duration::from_secs(3);

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct NodeSetup {
    pub(crate) name: String,
    pub(crate) mounts: Vec<Mount>,
    pub(crate) limits: size::Limits,
    pub(crate) proxy_environment: Vec<(String, String)>,
}

/// Process 1 of a node. The daemon has already given it a network and a process namespace.
pub fn node_init() -> Result<()> {
    let (_process_lock, setup) = resident::launched(|(paths, cgroup, setup): (Paths, Cgroup, NodeSetup)| {
        let process_lock = process_lock::announce(&paths.node_lock(&setup.name))?;
        become_node(&paths, &cgroup, &setup).with_context(|| format!("could not boot {}", setup.name))?;
        Ok((process_lock, setup))
    })?;
    release_start_up_pages();
    supervise(vec![Service::Containerd { environment: setup.proxy_environment }, Service::Kubelet, Service::Verifier])?;
    stop_pods();
    Ok(())
}

fn become_node(paths: &Paths, cgroup: &Cgroup, setup: &NodeSetup) -> Result<()> {
    cgroup.limit(setup.limits.processors.as_deref(), setup.limits.bytes)?;
    // The cgroup first: the new cgroup namespace takes the current group as its top.
    cgroup.join()?;
    unshare(UnshareFlags::NEWCGROUP | UnshareFlags::NEWNS | UnshareFlags::NEWUTS | UnshareFlags::NEWIPC)?;
    rustix::system::sethostname(setup.name.as_bytes())?;
    mounts::build(&paths.disk(&setup.name), cgroup, &setup.mounts, &setup.limits.masks()?)?;
    set_network_option("ipv4/ip_forward", "1")?;
    if cgroup.is_v2() {
        let top = Cgroup::of_process("self")?;
        top.move_into_child("init")?;
        top.delegate()?;
    }
    Ok(())
}

/// Whatever is left afterwards is killed by the kernel when this process ends.
fn stop_pods() {
    // Group 1 is kill(-1): everything in this namespace but the caller.
    let _ = kill_process_group(Pid::INIT, Signal::TERM);
    let asked = Instant::now();
    while asked.elapsed() < SHUTDOWN_GRACE && wait(WaitOptions::NOHANG).is_ok() {
        std::thread::sleep(Duration::from_millis(5));
    }
}

//! What a cluster needs from whoever supplies its machines.

use std::net::IpAddr;
use std::path::Path;

use careen_api::agent::Attestation;
use careen_api::cluster::NodeSpec;
use careen_core::{Failure, Reporter, Result};
use ipnet::IpNet;
use kube::Client;
use serde::{Deserialize, Serialize};
use tokio::process::Command;

use crate::{Origin, Record};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Machine {
    pub name: String,
    pub state: MachineState,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum MachineState {
    Running,
    /// Running, with settings that differ from the spec and that take a restart to change.
    Outdated,
    Stopped,
    /// It is dead or has been wiped, and the cluster may still count on it.
    Lost,
}

impl MachineState {
    pub fn is_running(self) -> bool {
        matches!(self, Self::Running | Self::Outdated)
    }
}

/// Makes, lists, reaches and destroys the machines of one cluster, to one spec. It knows nothing of
/// how they become Kubernetes nodes.
///
/// Every method may be killed at any point and called again. Those with a default are abilities that a provider may lack.
#[expect(async_fn_in_trait, reason = "callers drive these futures on their own task")]
pub trait Machines {
    fn list(&self) -> Result<Vec<Machine>>;

    /// Brings what the machines share in line with the spec, and returns the API server's URL as
    /// seen from this machine.
    async fn prepare(&self, reporter: &Reporter) -> Result<String>;

    /// Makes the machine if it does not exist, and starts it if it is stopped.
    async fn boot(&self, node: &NodeSpec, reporter: &Reporter) -> Result<()>;

    /// Does the part of [`Self::boot`] that need not wait, for a control plane whose turn to join is yet to come.
    async fn prepare_boot(&self, _node: &NodeSpec) -> Result<()> {
        Ok(())
    }

    /// Stops a machine and keeps its disk.
    async fn halt(&self, machine: &str) -> Result<()>;

    /// Removes a halted machine and its disk.
    async fn destroy(&self, machine: &str) -> Result<()>;

    /// Removes every machine and all that they share.
    async fn destroy_all(&self) -> Result<()>;

    /// A command that runs careen on the machine, as root.
    fn careen_on(&self, machine: &str, arguments: &[&str]) -> Result<Command>;

    /// Writes a file that only root can read.
    async fn write_file(&self, machine: &str, path: &Path, content: &str) -> Result<()>;

    async fn read_file(&self, machine: &str, path: &Path) -> Result<String>;

    /// Follows each change to the record, for a provider that keeps it where other machines can find it.
    async fn store(&self, _record: &Record) -> Result<()> {
        Ok(())
    }

    /// The name to check the API server's certificate for, if not that in the URL from [`Self::prepare`].
    fn server_name(&self) -> Option<&str> {
        None
    }

    /// Gives a cluster that has no machines a stopped copy of each of the snapshot's.
    async fn restore(&self, _origin: &Origin, _reporter: &Reporter) -> Result<()> {
        Err(Failure::bad_input("this cluster's provider cannot clone a snapshot"))
    }

    /// Enters a booted machine in the records that verifiers read, and tells how it proves who it is, and where.
    async fn attest(&self, _node: &NodeSpec) -> Result<Attestation> {
        Err(Failure::bad_input("this cluster's provider cannot attest its machines"))
    }

    /// Has the cluster's CA sign the serving certificate of a kubelet that is yet to start. For the first control plane,
    /// that takes making the CA.
    fn certify_kubelet(&self, _machine: &str) -> Result<()> {
        Ok(())
    }

    /// Gives a new cluster's worker its kubelet's client certificate, so that it need not wait for the controller manager.
    fn certify_first_worker(&self, _machine: &str) -> Result<()> {
        Ok(())
    }

    /// Puts what the spec wants on a booted machine, beyond Kubernetes itself.
    async fn provision(&self, _machine: &str, _reporter: &Reporter) -> Result<()> {
        Ok(())
    }

    /// Creates the provider's own objects, such as a storage class, in a new cluster.
    async fn install(&self, _client: &Client) -> Result<()> {
        Ok(())
    }

    /// Brings the objects that describe the spec to other tools in line with it.
    async fn announce(&self, _client: &Client) -> Result<()> {
        Ok(())
    }

    /// The addresses of a machine's pods, if the provider is the one that routes them.
    fn pod_ranges(&self, _machine: &str) -> Vec<IpNet> {
        Vec::new()
    }

    /// A booted machine's addresses, the primary first, unless it would find them by itself.
    fn node_addresses(&self, _machine: &str) -> Vec<IpAddr> {
        Vec::new()
    }

    /// Returns once all that the machines have been given would survive a power cut.
    async fn sync(&self) -> Result<()> {
        Ok(())
    }

    /// Puts the images of the spec's Kubernetes version on a machine that runs an older one.
    async fn load_release(&self, _node: &NodeSpec) -> Result<()> {
        Err(Failure::bad_input("this cluster's provider cannot change its version"))
    }

    /// From now on, a machine that boots has the programs of the spec's version. Running ones keep theirs.
    async fn switch_release(&self, _reporter: &Reporter) -> Result<()> {
        Ok(())
    }

    /// Every machine has booted since the switch.
    fn retire_old_releases(&self) -> Result<()> {
        Ok(())
    }
}

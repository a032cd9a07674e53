//! The processes that careen starts itself.

use std::ffi::OsString;
use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;

use careen_api::kubeadm::Duration;
use clap::Subcommand;

#[derive(Subcommand)]
pub(crate) enum Internal {
    #[command(flatten)]
    Native(Native),
    #[command(subcommand)]
    Runner(Runner),
    #[command(subcommand)]
    Ssh(Ssh),
    Backup {
        #[arg(long)]
        from_cluster: bool,
    },
    TimePlans,
    Refill {
        pool: String,
    },
    Watchdog {
        parent: u32,
    },
    HostAgent {
        #[arg(long)]
        address: IpAddr,
        #[arg(long)]
        timeout: Duration,
    },
    Probe {
        #[arg(long)]
        seconds: u64,
        #[arg(long, requires = "domain")]
        dns: Option<IpAddr>,
        #[arg(long)]
        domain: Option<String>,
    },
}

/// Those that need Linux.
#[derive(Subcommand)]
pub(crate) enum Native {
    Privileged,
    RootHelperStart,
    RootHelper,
    RootHelperCall,
    Daemon,
    Autoscaler,
    /// The name is there for `ps`.
    NodeInit {
        name: String,
    },
    Enter {
        pid: u32,
        #[arg(last = true)]
        command: Vec<OsString>,
    },
    /// Process 1 of a pod that hosts a cluster. It runs `host-agent` with these arguments.
    Host {
        #[arg(allow_hyphen_values = true)]
        arguments: Vec<String>,
    },
    /// Process 1 of an engine's container. It runs `runner wait`.
    RunnerInit {
        cluster: String,
    },
}

/// Those of a cluster in an engine's container.
#[derive(Subcommand)]
pub(crate) enum Runner {
    Wait { cluster: String },
    Answer { cluster: String },
    Machines { cluster: String },
    Receive { path: PathBuf, size: u64 },
    Relay { settings: String },
    RelayPeer { shared_loopback: Vec<SocketAddr> },
}

/// Those of a cluster over SSH. All but the balancer run on its hosts.
#[derive(Subcommand)]
pub(crate) enum Ssh {
    Answer,
    Serve,
    StopControlPlane,
    Balancer { folder: PathBuf },
}

//! The provider whose machines are your own servers.
//!
//! A command opens a session to each host, which locks it and describes it. The cluster's state is on its control
//! planes, so any machine with the file can go on. `placement` decides what each host is to the cluster, and the engine
//! of `careen-cluster` does the rest through `machines`. [`host`] is the part that runs on the hosts.

mod access;
mod adoption;
mod backups;
mod balancer;
mod checks;
mod down;
pub mod host;
mod hosts;
mod layout;
mod machines;
mod members;
mod placement;
mod provider;
mod remote;
mod rotation;
mod session;
mod ssh;
mod state;
mod survey;
mod transfer;
mod up;

pub use self::access::serve_balancer;
pub use self::provider::SshProvider;

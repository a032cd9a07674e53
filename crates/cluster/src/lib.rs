//! Many hosts: the [`Provider`] trait, and a cluster's life on top of it.

mod addons;
mod applied;
mod bootstrap;
pub mod child;
pub mod cloud;
mod consent;
mod converge;
mod drain;
pub mod dump;
pub mod external;
mod goal;
pub mod kubeconfig;
mod nodes;
mod pending;
mod plan;
mod provider;
mod removal;
mod roll;
mod snapshot;
mod status;
mod store;
mod usable;
pub mod volumes;

pub use addons::install_addons;
pub use applied::Applied;
pub use consent::Consent;
pub use converge::{await_pod_network, converge};
pub use goal::{Goal, plan_for};
pub use pending::Pending;
pub use plan::{Action, Plan};
pub use provider::{Machine, MachineState, Provider};
pub use snapshot::{Origin, Snapshot, SnapshotFolder, SnapshotStatus};
pub use status::{NodeStatus, State, Status};
pub use store::{ClusterFolder, Home, Record};
pub use usable::READY_AGAIN;

//! Scheduled backups: making, expiring and finding them. `careen_kubeadm::backup` has the archive itself.

pub mod catalogue;
pub mod keys;
mod schedule;
mod store;
pub mod timer;

pub use self::schedule::Schedule;
pub use self::store::Store;

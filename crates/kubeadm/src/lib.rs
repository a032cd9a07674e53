//! One host: the phases behind `init`, `join`, `upgrade` and `reset`.
//!
//! [`init`], [`join`], [`upgrade`] and [`reset`] each declare a tree of [`phases`] and say what each phase does. What a phase writes is
//! decided in `plan`, by synchronous functions that return plain data. The other modules observe and apply.

pub mod backup;
pub mod certs;
pub mod config;
pub mod containerd;
pub mod crashes;
mod cri;
mod dry_run;
pub mod encryption;
mod etcd;
mod grpc;
mod health;
mod host;
pub mod init;
mod installed;
pub mod join;
mod kubelet;
mod layout;
pub mod node;
mod owned_paths;
mod ownership;
pub mod phases;
mod plan;
mod pod_file;
mod preflight;
pub mod probe;
mod record;
mod registration;
mod replacement;
pub mod reset;
pub mod services;
mod settings;
mod stored;
pub mod systemd;
pub mod tokens;
pub mod upgrade;
mod usable;
mod users;

pub use self::certs::restart::stop_control_plane;
pub use self::etcd::{remove_dead_member, remove_member_at};
pub use self::plan::images::coredns_tag_after;

//! One host: the phases behind `init` and `join`.
//!
//! [`init`] and [`join`] each declare a tree of [`phases`] and say what each phase does. What a phase writes is
//! decided in `plan`, by synchronous functions that return plain data. The other modules observe and apply.

mod client;
pub mod crashes;
mod cri;
mod etcd;
mod grpc;
mod health;
mod host;
pub mod init;
pub mod join;
mod kubelet;
mod layout;
pub mod phases;
mod plan;
mod preflight;
mod registration;
mod settings;
pub mod supervisor;
pub mod tokens;
mod users;

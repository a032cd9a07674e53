//! The one Kubernetes client, and what controllers share.
//!
//! A [`Client`] comes from a user's [`Connection`], or from [`direct_client`] and its kin. Objects of known kinds go
//! through `kube::Api`, and those given as manifests through [`Objects`], to which [`RetryingClient`] adds retries.

mod answers;
mod connection;
pub mod controller;
pub mod manifest;
mod objects;
mod reason;
mod retrying;

pub use answers::{certificate_fault, explain, none_if_status, status_of, unless_status};
pub use connection::*;
pub use objects::{FIELD_MANAGER, Objects, collection_path, get_text, metadata, version_path};
pub use reason::Reason;
pub use retrying::{Refusals, RetryingClient};

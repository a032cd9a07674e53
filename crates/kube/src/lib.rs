//! The one Kubernetes client, and what controllers share.

mod connection;
pub mod controller;

pub use connection::*;

//! Runs the kubelet, containerd and the verifier on hosts that have no systemd.
//!
//! [`supervise`] is the server, fit to be process 1. [`Client`] talks to it over a Unix socket, one
//! line of JSON each way.

mod client;
pub mod daemon;
mod logs;
mod protocol;
mod server;
mod service;

pub use client::Client;
pub use logs::{log_path, tail};
pub use protocol::ServiceStatus;
pub use server::supervise;
pub use service::{KUBELET_CONFIG, KUBELET_FLAGS, Service, VERIFIER, VERIFIER_CONFIG, kubeadm_flags};

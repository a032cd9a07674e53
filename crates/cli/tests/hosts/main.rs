//! careen and the real kubeadm on blank systemd hosts. They need root, and what `scripts/test` installs.
#![expect(clippy::unwrap_used, reason = "the helpers of a test may panic as the test itself may")]

mod addons;
#[path = "../support/ageing.rs"]
mod ageing;
mod agent;
mod backup;
mod callers;
mod commands;
mod differential;
mod expiry;
mod harness;
mod high_availability;
mod mixed;
mod non_root;
mod other_hosts;
mod provider;
mod recovery;
mod runners;
mod scenario;
#[cfg(feature = "aws")]
#[expect(dead_code, reason = "these tests need no port")]
#[path = "../support/servers.rs"]
mod servers;
mod ssh;
#[path = "../support/mod.rs"]
mod support;
mod upgrade;
mod versions;

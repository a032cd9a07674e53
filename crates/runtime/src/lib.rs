//! What careen's commands share: failures, progress events, named waits, safe file writes and the
//! Kubernetes client.

pub mod controller;
mod events;
mod failure;
pub mod files;
pub mod kubernetes;
mod output_file;
mod wait;

pub use events::{Event, Reporter, Step};
pub use failure::{Context, Failure, FailureKind, Result};
pub use output_file::OutputFile;
pub use wait::{Check, Wait};

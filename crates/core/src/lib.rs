//! What every crate shares: failures, progress events, named waits and safe file writes.

mod events;
mod failure;
pub mod files;
mod output_file;
pub mod shell;
mod wait;

pub use events::{Event, Reporter, Step};
pub use failure::{Context, Failure, FailureKind, Result};
pub use output_file::OutputFile;
pub use wait::{Check, Wait};

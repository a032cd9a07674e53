//! Throwaway clusters for tests: test runs and warm pools, on one machine and as controllers.

pub mod operator;
pub mod standalone;
mod store;

pub use store::{FolderStore, LogStore};

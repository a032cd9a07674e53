//! The second day's work on a cluster that lasts.

use std::path::PathBuf;

use async_trait::async_trait;
use careen_core::{Reporter, Result};
use jiff::Timestamp;
use serde::Serialize;

use crate::UpOptions;

/// Any method may be killed at any point, and finishes when it is called again.
#[async_trait(?Send)]
pub trait Maintenance {
    /// Oldest first.
    async fn list_backups(&self, reporter: &Reporter) -> Result<Vec<StoredBackup>>;

    /// Returns once the cluster is usable, with the objects that the backup has.
    async fn restore(&self, restore: &Restore, options: &UpOptions, reporter: &Reporter) -> Result<()>;

    /// Replaces the CAs and the service account key.
    async fn rotate_ca(&self, options: &UpOptions, reporter: &Reporter) -> Result<()>;

    /// Replaces the key that Secrets are stored under.
    async fn rotate_secrets_key(&self, options: &UpOptions, reporter: &Reporter) -> Result<()>;
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct StoredBackup {
    pub created: Timestamp,
    pub name: String,
    pub bytes: u64,
    /// A bucket, or a host.
    pub place: String,
}

pub struct Restore {
    /// A file on this machine, or a stored backup's name. `None` for the newest.
    pub backup: Option<PathBuf>,
    /// `None` for the one that careen has kept on this machine.
    pub passphrase: Option<String>,
}

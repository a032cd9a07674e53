//! `spec.backups`, and its rules. The comments on the fields are the descriptions in the JSON schema.

use std::path::{Component, Path};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::check::Findings;
use crate::check::names::require;
use crate::kubeadm::Duration;

const SHORTEST_INTERVAL: std::time::Duration = std::time::Duration::from_mins(1);
/// Those that a backup holds, that go with the node, or that a reboot empties.
const UNFIT_FOLDERS: [&str; 9] = [
    "/dev",
    "/etc/careen",
    "/etc/kubernetes",
    "/opt/careen",
    "/run",
    "/tmp",
    "/var/lib/etcd",
    "/var/lib/kubelet",
    "/var/run",
];

/// Encrypted copies of etcd's data and the cluster's keys, made on a schedule.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Backups {
    /// s3://BUCKET/PREFIX, or the absolute path of a folder on each control plane.
    pub to: String,
    /// Default: 1h.
    #[serde(default = "hourly")]
    pub every: Duration,
    /// How many of the newest stay. Default: 48.
    #[serde(default = "two_days_of_them")]
    #[schemars(range(min = 1))]
    pub keep: u32,
}

fn hourly() -> Duration {
    Duration::from_hours(1)
}

fn two_days_of_them() -> u32 {
    48
}

impl Backups {
    /// `None` if they go to S3.
    pub fn folder(&self) -> Option<&Path> {
        (!self.to.starts_with("s3://")).then(|| Path::new(&self.to))
    }

    pub(super) fn check(&self, findings: &mut Findings) {
        let is_rare = self.every.0 >= SHORTEST_INTERVAL;
        findings.check("spec.backups.every", require(is_rare, || "must be at least 1m".into()));
        let Some(folder) = self.folder() else { return };
        if !folder.is_absolute() || folder.components().any(|part| part == Component::ParentDir) {
            let problem = format!("{:?} is neither s3://BUCKET/PREFIX nor an absolute path without ..", self.to);
            findings.error("spec.backups.to", problem);
        } else if let Some(unfit) = UNFIT_FOLDERS.iter().find(|unfit| folder.starts_with(unfit)) {
            findings.error("spec.backups.to", format!("backups would not last in {unfit}; try /var/backups/careen"));
        }
    }
}

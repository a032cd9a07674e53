//! The configuration file of the commands that work on a cluster that exists, or on none.

use std::path::PathBuf;

use careen_api::kubeadm::{Documents, Purpose};
use careen_core::{Failure, Reporter, Result};
use careen_kubeadm::certs::Subject;
use careen_kubeadm::config::{default_cluster, kubelet_version};
use clap::Args;

use super::common::accepted;

#[derive(Args)]
pub(super) struct ConfigFlag {
    /// A kubeadm configuration file
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
}

impl ConfigFlag {
    /// The file's `InitConfiguration` and `ClusterConfiguration`. One of them may be left to the defaults.
    pub(super) fn read(&self, reporter: &Reporter) -> Result<Option<Subject>> {
        let Some(path) = &self.config else { return Ok(None) };
        match accepted(Documents::read_for(Purpose::Init, path, &kubelet_version), reporter)? {
            Documents { init: None, cluster: None, .. } => Err(Failure::bad_input(format!(
                "{} has no InitConfiguration and no ClusterConfiguration",
                path.display()
            ))),
            Documents { init, cluster, .. } => {
                Ok(Some(Subject { init: init.unwrap_or_default(), cluster: cluster.unwrap_or_else(default_cluster) }))
            }
        }
    }
}

/// Where kubeadm lets the file hold over a flag, so does careen, but not in silence.
pub(super) fn warn_if_overruled(flag: &str, is_given: bool, reporter: &Reporter) {
    if is_given {
        reporter.warn(format!("{flag} has no effect together with --config"));
    }
}

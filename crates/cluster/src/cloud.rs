//! Clusters whose machines set themselves up. Their provider is in a crate that a build may leave out.

use std::path::Path;
use std::sync::OnceLock;
use std::time::Duration;

use careen_api::cluster::ClusterFile;
use careen_components::Settings;
use careen_core::{Failure, Reporter, Result};
use futures::future::LocalBoxFuture;

pub use crate::drain::{bare_pods_warning, drain, uncordon_all};
pub use crate::nodes::{configure as configure_node, delete as delete_node};
pub use crate::plan::fixed_changes;
pub use crate::usable::{default_namespace_is_set_up, is_control_plane, not_ready_because, with_unready_addons};
use crate::{ClusterFolder, Consent};

pub type Task<'a, T> = LocalBoxFuture<'a, Result<T>>;

#[derive(Clone)]
pub struct Options {
    pub components: Settings,
    pub timeout: Duration,
    pub consent: Consent,
}

pub struct Output {
    pub code: u8,
    pub stdout: Vec<u8>,
    pub stderr: Vec<u8>,
}

/// Each file has the cluster's name. All state is in the cloud, so any method may be killed, and called again anywhere.
pub trait Cloud: Sync {
    /// What `up` would do, a line for each step.
    fn plan<'a>(&'a self, file: &'a ClusterFile, consent: Consent, reporter: &'a Reporter) -> Task<'a, Vec<String>>;

    /// Returns once the cluster is usable, and tells whether that took a change. `folder` gets its record and kubeconfig.
    fn up<'a>(
        &'a self,
        folder: &'a ClusterFolder,
        file: &'a ClusterFile,
        options: &'a Options,
        reporter: &'a Reporter,
    ) -> Task<'a, bool>;

    /// An administrator's, if the cluster has been usable.
    fn kubeconfig<'a>(&'a self, file: &'a ClusterFile) -> Task<'a, Option<String>>;

    /// `folder` need not exist. Tells whether there was anything to remove.
    fn down<'a>(
        &'a self,
        folder: &'a ClusterFolder,
        file: &'a ClusterFile,
        consent: Consent,
        reporter: &'a Reporter,
    ) -> Task<'a, bool>;

    /// Writes a folder for each machine into `target`.
    fn dump<'a>(&'a self, file: &'a ClusterFile, target: &'a Path, reporter: &'a Reporter) -> Task<'a, ()>;

    fn exec<'a>(&'a self, file: &'a ClusterFile, node: &'a str, command: &'a [String]) -> Task<'a, Output>;
}

static AWS: OnceLock<&'static dyn Cloud> = OnceLock::new();

/// The program calls this as it starts.
pub fn provide_aws(provider: &'static dyn Cloud) {
    AWS.get_or_init(|| provider);
}

pub fn aws() -> Result<&'static dyn Cloud> {
    AWS.get().copied().ok_or_else(without_aws)
}

pub fn without_aws() -> Failure {
    Failure::bad_input("this careen was built without AWS support")
        .hint("build it with the feature aws: cargo install --locked --path crates/cli --features aws")
}

impl ClusterFolder {
    /// Its file, if its record can be read and says that the cluster is in a cloud.
    pub fn cloud_file(&self) -> Option<ClusterFile> {
        self.record().ok().flatten().map(|record| record.file).filter(|file| file.spec.provider.aws.is_some())
    }
}

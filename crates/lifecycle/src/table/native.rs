//! Local clusters that this machine runs itself.

use careen_api::cluster::ClusterFile;
use careen_cluster::{ClusterFolder, ClusterProvider};
use careen_provider_local::LocalProvider;
pub use careen_provider_local::keep_root;
pub use careen_provider_local::root_helper::is_running as has_root;
pub(super) use careen_provider_local::{
    delete_snapshot, doctor::examine, forget_changed_images, has_machines, runs_natively,
};

pub(super) fn provider(folder: ClusterFolder, file: ClusterFile) -> Box<dyn ClusterProvider> {
    Box::new(LocalProvider { folder, file })
}

//! A cluster's life, with whichever provider its file names. Only `table` knows which there are.

mod cluster;
mod table;

pub use self::cluster::{Cluster, status};
pub use self::table::{
    Instance, admit, delete_snapshot, examine, has_root, keep_root, not_built_in, provider_for, provider_role,
    runner_of, service_accounts, settle_runner, snapshot_file,
};

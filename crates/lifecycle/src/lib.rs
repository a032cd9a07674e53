//! A cluster's life, with whichever provider its file names. Only `table` knows which there are.

mod cluster;
mod table;

pub use self::cluster::{Cluster, status};
pub use self::table::{
    Instance, admit, has_root, keep_root, not_built_in, provider_for, provider_role, service_accounts, snapshot_file,
};

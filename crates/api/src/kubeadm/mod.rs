//! kubeadm's configuration. v1beta4 is the one form in memory; v1beta3 is converted as it is read or written.
//!
//! `Default` gives kubeadm's defaults, except those that depend on the host. The five kinds serialise with their
//! `apiVersion` and `kind`.

mod cluster;
mod common;
mod documents;
mod node;
pub(crate) mod read;
mod to_v1beta3;
mod upgrade;
pub(crate) mod v1beta3;
mod validate_cluster;
pub(crate) mod validate_node;
mod validate_version;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

pub use self::cluster::{
    ApiServer, ClusterConfiguration, ControlPlaneComponent, Dns, EncryptionAlgorithm, EnvVar, Etcd, ExternalEtcd,
    HostPathMount, LocalEtcd, Networking, Proxy,
};
pub use self::common::{Arg, Taint, TaintEffect};
pub(crate) use self::documents::Reading;
pub use self::documents::{Documents, Purpose, V1beta3};
pub use self::node::{
    ApiEndpoint, BootstrapToken, BootstrapTokenDiscovery, Discovery, FileDiscovery, InitConfiguration,
    JoinConfiguration, JoinControlPlane, NodeRegistration, Patches, PullPolicy, ResetConfiguration, Timeouts,
};
pub use self::upgrade::{UpgradeConfiguration, UpgradeDiff, UpgradePlan, UpgradeSettings};
use crate::check::Kind;
pub use crate::duration::{Duration, DurationError};
pub use crate::release::ImageTags;

pub const API_VERSION: &str = Kind::ClusterConfiguration.api_version();

const CERTIFICATES_DIR: &str = "/etc/kubernetes/pki";

/// Wraps the code that `#[serde(remote = "Self")]` derives, to write `apiVersion` and `kind` before the fields.
macro_rules! serde_with_type_meta {
    ($($kind:ident $name:literal),*) => {$(
        impl Serialize for $kind {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                #[derive(Serialize)]
                #[serde(rename_all = "camelCase")]
                struct Document<'a> {
                    api_version: &'a str,
                    kind: &'a str,
                    #[serde(flatten, with = $name)]
                    fields: &'a $kind,
                }
                Document { api_version: API_VERSION, kind: $name, fields: self }.serialize(serializer)
            }
        }

        impl<'de> Deserialize<'de> for $kind {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                $kind::deserialize(deserializer)
            }
        }
    )*};
}

serde_with_type_meta!(
    InitConfiguration "InitConfiguration",
    ClusterConfiguration "ClusterConfiguration",
    JoinConfiguration "JoinConfiguration",
    ResetConfiguration "ResetConfiguration",
    UpgradeConfiguration "UpgradeConfiguration"
);

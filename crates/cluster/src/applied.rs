//! What each node really has. A roll that has stopped leaves nodes with the settings of different files.

use careen_api::KubernetesVersion;
use careen_api::cluster::{FullSpec, Role};
use careen_api::kubeadm::ClusterConfiguration;
use careen_api::patches::Target;
use careen_components::sha256;
use serde::{Deserialize, Serialize};
use serde_json::json;

/// A field is cleared before the node is touched, and set once the node is known to have the value.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Applied {
    /// A digest of the documents and patches that its files are made from.
    pub settings: Option<String>,
    pub kubelet: Option<KubernetesVersion>,
    /// The last version that its control plane was healthy on. It is never cleared.
    pub control_plane: Option<KubernetesVersion>,
}

impl Applied {
    /// What a node has when it matches `spec`.
    pub fn matching(spec: &FullSpec, role: Role) -> Self {
        let version = &spec.kubernetes_version;
        let mut settings = match role {
            // A clone has the name of the cluster that was saved in its documents.
            Role::ControlPlane => {
                let cluster = ClusterConfiguration { cluster_name: String::new(), ..spec.cluster.clone() };
                json!([cluster, spec.kubelet, spec.kube_proxy, spec.patches])
            }
            Role::Worker => {
                let patches = spec.patches.iter().filter(|patch| patch.target == Target::KubeletConfiguration);
                json!([version, spec.kubelet, Vec::from_iter(patches)])
            }
        };
        settings.sort_all_objects();
        Self {
            settings: Some(sha256(settings.to_string().as_bytes())),
            kubelet: Some(version.clone()),
            control_plane: (role == Role::ControlPlane).then(|| version.clone()),
        }
    }

    pub fn runs_only(&self, version: &KubernetesVersion) -> bool {
        self.kubelet.as_ref() == Some(version) && self.control_plane.as_ref().is_none_or(|own| own == version)
    }
}

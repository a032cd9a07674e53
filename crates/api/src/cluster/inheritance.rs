//! The settings of a cluster that kubeadm made. They lie under its file, so that a file which leaves one out does not
//! take it away.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{ClusterFile, JoinMethod, PodNetwork};
use crate::Gate;
use crate::check::Kind;
use crate::kubeadm::{ClusterConfiguration, Taint};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Inheritance {
    pub cluster: ClusterConfiguration,
    pub kubelet: Value,
    /// `None` in a cluster without kube-proxy.
    pub kube_proxy: Option<Value>,
    pub taints_control_planes: bool,
}

impl Inheritance {
    fn documents(&self) -> Vec<(Kind, Value)> {
        let mut cluster = json!(self.cluster);
        // A null keeps careen's implied value away.
        for pointer in ["/controlPlaneEndpoint", "/networking/podSubnet"] {
            let field = pointer.split('/').skip(1).fold(&mut cluster, |value, key| &mut value[key]);
            if *field == "" {
                *field = Value::Null;
            }
        }
        cluster["featureGates"][Gate::RootlessControlPlane.name()] =
            Gate::RootlessControlPlane.is_on(&self.cluster).into();
        let taints = Vec::from_iter(self.taints_control_planes.then(Taint::control_plane));
        let mut documents = vec![
            (Kind::ClusterConfiguration, cluster),
            (Kind::InitConfiguration, json!({"nodeRegistration": {"taints": taints}})),
            (Kind::KubeletConfiguration, self.kubelet.clone()),
        ];
        documents.extend(self.kube_proxy.clone().map(|fields| (Kind::KubeProxyConfiguration, fields)));
        for fields in documents.iter_mut().filter_map(|(_, fields)| fields.as_object_mut()) {
            fields.retain(|key, _| !["apiVersion", "kind", "kubernetesVersion"].contains(&key.as_str()));
        }
        documents
    }
}

impl ClusterFile {
    /// The cluster keeps its own pod network, and its nodes go on joining with tokens.
    pub fn inheriting(mut self, inheritance: &Inheritance) -> Self {
        for (kind, fields) in inheritance.documents() {
            let is_overruled = kind == Kind::InitConfiguration && !self.spec.control_plane.taints.is_empty();
            if !is_overruled {
                self.documents.underlay(kind, fields);
            }
        }
        (self.spec.network.pod_network, self.spec.join) = (PodNetwork::None, JoinMethod::Token);
        self
    }

    /// What such a cluster matches on the day that it is adopted: this file's nodes, and none of its settings.
    pub fn as_inherited(&self, inheritance: &Inheritance) -> Self {
        let mut file = self.clone();
        for kind in [Kind::ClusterConfiguration, Kind::KubeletConfiguration, Kind::KubeProxyConfiguration] {
            file.documents.remove(kind);
        }
        (file.spec.kubernetes_version, file.spec.network, file.spec.patches) = Default::default();
        file.inheriting(inheritance)
    }
}

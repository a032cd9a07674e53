//! This host as a node.

use careen_api::agent::AgentFile;
use careen_api::kubeadm::NodeRegistration;
use careen_core::{Reporter, Result};
use careen_kubeadm::node::{Node, kubelet_kubeconfig};

pub(crate) fn node_of(file: &AgentFile) -> Result<Node> {
    let documents = &file.documents;
    let of_init = documents.init.as_ref().map(|init| (&init.node_registration, &init.timeouts));
    let of_join = documents.join.as_ref().map(|join| (&join.node_registration, &join.timeouts));
    let defaults = (NodeRegistration::default(), Default::default());
    let (registration, timeouts) = of_init.or(of_join).unwrap_or((&defaults.0, &defaults.1));
    Node::observe(registration, timeouts, None, &Reporter::silent())
}

pub(crate) fn is_node() -> bool {
    kubelet_kubeconfig().exists()
}

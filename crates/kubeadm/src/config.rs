//! The parts of the `config` commands that depend on the host, or on what the phases would write.

use std::net::{Ipv4Addr, SocketAddr};
use std::process::Command;
use std::sync::OnceLock;
use std::time::Duration;

use careen_api::KubernetesVersion;
use careen_api::kubeadm::{ApiEndpoint, ClusterConfiguration, Documents, NodeRegistration, Timeouts};
use careen_core::{Context, Failure, Reporter, Result};
use careen_pki::BootstrapToken;
use serde_json::Value;

use crate::cri::Runtime;
use crate::host::Host;
pub use crate::plan::images::all as images;
use crate::plan::{addons, kubelet};
use crate::settings::{ControlPlane, Node, runtime_endpoint, split_endpoint};

/// Long enough for a runtime that was started just before.
const RUNTIME_LIMIT: Duration = Duration::from_secs(10);

/// `None` if the host has no kubelet that tells its version.
pub fn kubelet_version() -> Option<KubernetesVersion> {
    static ANSWER: OnceLock<Option<KubernetesVersion>> = OnceLock::new();
    let ask = || {
        let output = Command::new(crate::kubelet::NAME).arg("--version").output().ok()?;
        KubernetesVersion::of_kubelet(&String::from_utf8_lossy(&output.stdout))
    };
    ANSWER.get_or_init(ask).clone()
}

/// The defaults, with the version of the host's kubelet.
pub fn default_cluster() -> ClusterConfiguration {
    ClusterConfiguration::on_host(&kubelet_version)
}

/// Writes down the values that `init`, `join` and `reset` would choose on this host.
pub fn fill_from_host(documents: &mut Documents) -> Result<()> {
    let host = Host::observe();
    if let Some(init) = &mut documents.init {
        fill_node(&mut init.node_registration, Some(&mut init.local_api_endpoint), &host)?;
        for settings in init.bootstrap_tokens.iter_mut().filter(|settings| settings.token.is_empty()) {
            settings.token = BootstrapToken::generate()?.to_string();
        }
    }
    if let Some(join) = &mut documents.join {
        let endpoint = join.control_plane.as_mut().map(|plane| &mut plane.local_api_endpoint);
        fill_node(&mut join.node_registration, endpoint, &host)?;
    }
    if let Some(reset) = &mut documents.reset {
        reset.cri_socket = runtime_endpoint(&reset.cri_socket, &host)?;
    }
    Ok(())
}

/// Only a control plane has an `endpoint`.
fn fill_node(registration: &mut NodeRegistration, endpoint: Option<&mut ApiEndpoint>, host: &Host) -> Result<()> {
    let node = Node::new(registration.clone(), Timeouts::default(), host.clone())?;
    if let Some(endpoint) = endpoint {
        endpoint.advertise_address = endpoint.advertise_address.or(host.address);
        registration.taints = Some(node.control_plane_taints());
    }
    (registration.name, registration.cri_socket) = (node.name, node.runtime_endpoint);
    Ok(())
}

pub fn default_kubelet_document() -> Result<Value> {
    Ok(kubelet::cluster_config(&default_cluster(), None)?.document)
}

pub fn default_kube_proxy_document() -> Result<Value> {
    let node = &Node::new(NodeRegistration::default(), Timeouts::default(), Host::default())?;
    let address = SocketAddr::new(Ipv4Addr::UNSPECIFIED.into(), ApiEndpoint::default().bind_port);
    Ok(addons::kube_proxy_config(ControlPlane { node, cluster: &default_cluster(), address }, None)?.document)
}

/// An empty `socket` stands for whichever runtime the host has. When `offline`, only a registry on this host is asked.
pub async fn pull_images(
    cluster: &ClusterConfiguration,
    socket: &str,
    offline: bool,
    reporter: &Reporter,
) -> Result<()> {
    let runtime = Runtime::at(&runtime_endpoint(socket, &Host::observe())?)?;
    runtime.wait_until_ready(RUNTIME_LIMIT).await?;
    for image in images(cluster) {
        let failed = || format!("failed to pull image {image:?}");
        if !offline || is_on_loopback(&image) {
            runtime.pull(&image).await.with_context(failed)?;
            reporter.note(format!("[config/images] Pulled {image}"));
        } else if runtime.has_image(&image).await? {
            reporter.note(format!("[config/images] Found {image}"));
        } else {
            let absent = Failure::new("the runtime does not have it, and CAREEN_OFFLINE is set").within(failed());
            return Err(absent.hint("import the image into the runtime, or unset CAREEN_OFFLINE"));
        }
    }
    Ok(())
}

pub(crate) fn is_on_loopback(image: &str) -> bool {
    let (host, _) = split_endpoint(image.split('/').next().unwrap_or_default());
    host == "localhost" || host.parse().is_ok_and(|address: std::net::IpAddr| address.is_loopback())
}

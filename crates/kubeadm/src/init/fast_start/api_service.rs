//! Makes the API's own Service, which the API server makes only once it is ready, and from then on keeps current.

use std::net::SocketAddr;

use careen_api::kubeadm::ClusterConfiguration;
use careen_core::Result;
use careen_kube::{manifest, unless_status};
use k8s_openapi::api::core::v1::Service;
use k8s_openapi::api::discovery::v1::EndpointSlice;
use kube::api::PostParams;
use kube::{Api, Client};

use crate::settings::{api_service_address, argument};

/// With any of these, the API server would make another.
const FLAGS: [&str; 5] = [
    "advertise-address",
    "secure-port",
    "service-cluster-ip-range",
    "endpoint-reconciler-type",
    "kubernetes-service-node-port",
];

pub(super) async fn publish(client: &Client, cluster: &ClusterConfiguration, server: SocketAddr) -> Result<()> {
    if FLAGS.iter().any(|flag| argument(&cluster.api_server.extra_args, flag).is_some()) {
        return Ok(());
    }
    let (service, slice): (Service, EndpointSlice) = manifest!(
        "api_service.yaml",
        service_address = api_service_address(cluster)?,
        family = if server.is_ipv4() { "IPv4" } else { "IPv6" },
        address = server.ip(),
        port = server.port(),
    )?;
    // A Service that exists has its address, and so is refused before the slice could be made.
    Api::namespaced(client.clone(), "default").create(&PostParams::default(), &service).await?;
    Ok(unless_status(409, Api::namespaced(client.clone(), "default").create(&PostParams::default(), &slice).await)?)
}

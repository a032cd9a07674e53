//! Puts the first CoreDNS pod behind its Service as soon as it answers.
//!
//! The controller manager's limit on its own requests keeps it from that for two more seconds. The EndpointSlice is
//! labelled as its own, so from then on it keeps it current.

use std::net::IpAddr;
use std::time::Duration;

use careen_core::{Check, Context, Result, Wait};
use k8s_openapi::api::core::v1::{Pod, Service};
use k8s_openapi::api::discovery::v1::EndpointSlice;
use kube::api::PostParams;
use kube::{Api, Client, Resource, ResourceExt};
use serde_json::json;
use tokio::time::timeout;

use super::first_pods::NAMESPACE;
use crate::probe::resolve;

const SERVICE: &str = "kube-dns";
/// By then the controller manager is about to do it.
const LIMIT: Duration = Duration::from_secs(3);
const ATTEMPT_LIMIT: Duration = Duration::from_millis(100);

pub(super) async fn publish(client: &Client, pod: &Pod, domain: &str) -> Result<()> {
    let pods = Api::<Pod>::namespaced(client.clone(), NAMESPACE);
    // The API's own Service may not exist yet, and CoreDNS would remember that.
    let name = format!("{SERVICE}.{NAMESPACE}.svc.{domain}");
    let answering = async || -> Result<IpAddr> {
        let status = pods.get(&pod.name_any()).await?.status.unwrap_or_default();
        let address = status.pod_ip.context("it has no address")?.parse()?;
        timeout(ATTEMPT_LIMIT, resolve(address, &name)).await.context("no answer")??;
        Ok(address)
    };
    let address = Wait::new("CoreDNS", LIMIT).poll(async || Ok(Check::retrying(answering().await))).await?;
    let service = Api::<Service>::namespaced(client.clone(), NAMESPACE).get(SERVICE).await?;
    let slices = Api::<EndpointSlice>::namespaced(client.clone(), NAMESPACE);
    slices.create(&PostParams::default(), &slice(&service, pod, address)?).await?;
    Ok(())
}

fn slice(service: &Service, pod: &Pod, address: IpAddr) -> Result<EndpointSlice> {
    let mut labels = service.labels().clone();
    labels.insert("kubernetes.io/service-name".into(), SERVICE.into());
    labels.insert("endpointslice.kubernetes.io/managed-by".into(), "endpointslice-controller.k8s.io".into());
    let ports = service.spec.iter().flat_map(|spec| spec.ports.iter().flatten());
    let ports: Vec<_> =
        ports.map(|port| json!({"name": port.name, "protocol": port.protocol, "port": port.target_port})).collect();
    let owners = [service.controller_owner_ref(&())];
    Ok(serde_json::from_value(json!({
        "metadata": {"generateName": format!("{SERVICE}-"), "labels": labels, "ownerReferences": owners},
        "addressType": if address.is_ipv4() { "IPv4" } else { "IPv6" },
        "ports": ports,
        "endpoints": [{
            "addresses": [address],
            "conditions": {"ready": true, "serving": true, "terminating": false},
            "nodeName": pod.spec.as_ref().map(|spec| &spec.node_name),
            "targetRef": {"kind": "Pod", "namespace": NAMESPACE, "name": pod.name_any(), "uid": pod.uid()},
        }],
    }))?)
}

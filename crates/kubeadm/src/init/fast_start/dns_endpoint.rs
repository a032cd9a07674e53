//! Puts the first CoreDNS pod behind its Service as soon as it answers.
//!
//! The controller manager's limit on its own requests keeps it from that for two more seconds. The EndpointSlice is
//! labelled as its own, so from then on it keeps it current.

use std::net::IpAddr;
use std::time::Duration;

use careen_core::{Context, Failure, Result, Wait};
use k8s_openapi::api::core::v1::{ObjectReference, Pod, Service, ServicePort};
use k8s_openapi::api::discovery::v1::{Endpoint, EndpointConditions, EndpointPort, EndpointSlice};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use kube::api::{ObjectMeta, PostParams};
use kube::{Api, Client, Resource, ResourceExt};
use tokio::time::timeout;

use super::first_pods::NAMESPACE;
use crate::cri::Runtime;
use crate::probe::resolve;

const SERVICE: &str = "kube-dns";
/// By then the controller manager is about to do it.
const LIMIT: Duration = Duration::from_secs(3);
const ATTEMPT_LIMIT: Duration = Duration::from_millis(100);

pub(super) async fn publish(client: &Client, runtime: &Runtime, pod: &Pod, domain: &str) -> Result<()> {
    // The API's own Service may not exist yet, and CoreDNS would remember that.
    let name = format!("{SERVICE}.{NAMESPACE}.svc.{domain}");
    let answering = async || -> Result<IpAddr> {
        // The kubelet reports it up to a second later.
        let address = runtime.address_of(&pod.name_any()).await?;
        timeout(ATTEMPT_LIMIT, resolve(address, &name)).await.context("no answer")??;
        Ok(address)
    };
    let address = Wait::new("CoreDNS", LIMIT).retry(answering).await?;
    let service = Api::<Service>::namespaced(client.clone(), NAMESPACE).get(SERVICE).await?;
    let slices = Api::<EndpointSlice>::namespaced(client.clone(), NAMESPACE);
    slices.create(&PostParams::default(), &slice(&service, pod, address)?).await?;
    // Until then, the controller manager may take the pod out again.
    let pods = Api::<Pod>::namespaced(client.clone(), NAMESPACE);
    let reported =
        async || pods.get(&pod.name_any()).await?.status.and_then(|it| it.pod_ip).context("it has no address");
    Wait::new("the kubelet to report CoreDNS", LIMIT).retry(reported).await.map(drop)
}

fn slice(service: &Service, pod: &Pod, address: IpAddr) -> Result<EndpointSlice> {
    let mut labels = service.labels().clone();
    labels.insert("kubernetes.io/service-name".into(), SERVICE.into());
    labels.insert("endpointslice.kubernetes.io/managed-by".into(), "endpointslice-controller.k8s.io".into());
    let ports = service.spec.iter().flat_map(|spec| spec.ports.iter().flatten());
    let on_pod = |port: &ServicePort| {
        let number = match &port.target_port {
            Some(IntOrString::Int(number)) => Some(*number),
            Some(IntOrString::String(name)) => return Err(Failure::new(format!("the port {name} has no number"))),
            None => None,
        };
        Ok(EndpointPort { name: port.name.clone(), protocol: port.protocol.clone(), port: number, app_protocol: None })
    };
    let endpoint = Endpoint {
        addresses: vec![address.to_string()],
        conditions: Some(EndpointConditions { ready: Some(true), serving: Some(true), terminating: Some(false) }),
        node_name: pod.spec.as_ref().and_then(|spec| spec.node_name.clone()),
        target_ref: Some(ObjectReference { api_version: None, ..pod.object_ref(&()) }),
        ..Endpoint::default()
    };
    let (generate_name, owner_references) =
        (Some(format!("{SERVICE}-")), service.controller_owner_ref(&()).map(|it| vec![it]));
    Ok(EndpointSlice {
        metadata: ObjectMeta { generate_name, labels: Some(labels), owner_references, ..ObjectMeta::default() },
        address_type: if address.is_ipv4() { "IPv4" } else { "IPv6" }.into(),
        ports: Some(ports.map(on_pod).collect::<Result<_>>()?),
        endpoints: vec![endpoint],
    })
}

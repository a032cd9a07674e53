//! Which address each Service has, and where its ports lead.

use std::collections::{BTreeMap, HashSet};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;

use careen_api::cluster::{GATEWAY, GATEWAY_V6, Protocol};
use careen_core::{Context, Result};
use ipnet::{IpNet, Ipv4Net};
use itertools::Itertools;
use k8s_openapi::api::core::v1::{Service, ServicePort, ServiceSpec};
use k8s_openapi::api::discovery::v1::EndpointSlice;
use kube::ResourceExt;

use crate::inventory::Slot;

#[derive(Debug, PartialEq)]
pub(super) struct Balanced {
    /// For its status.
    pub(super) addresses: Vec<String>,
    /// Each port of the host, and the places that can serve it.
    pub(super) ports: Vec<((Protocol, SocketAddr), Vec<SocketAddr>)>,
}

pub(super) fn published(service: &Service) -> impl Iterator<Item = &String> {
    let ingress =
        service.status.iter().flat_map(|status| &status.load_balancer).flat_map(|it| it.ingress.iter().flatten());
    ingress.filter_map(|entry| entry.ip.as_ref().or(entry.hostname.as_ref()))
}

fn loopback_address(service: &Service) -> Option<Ipv4Addr> {
    published(service).next()?.parse().ok().filter(Ipv4Addr::is_loopback)
}

/// One that has another controller's address is left to that, also without a class.
pub(super) fn is_ours(service: &Service) -> bool {
    service.spec.as_ref().is_some_and(|spec| spec.load_balancer_class.is_none())
        && (published(service).next().is_none() || loopback_address(service).is_some())
}

/// A Service keeps the last number of its address, also in another range.
pub(super) fn plan<'a>(
    range: Ipv4Net,
    services: &'a [Arc<Service>],
    slices: &[Arc<EndpointSlice>],
    nodes: &BTreeMap<&str, Slot>,
) -> Vec<(&'a Service, Result<Balanced>)> {
    let mut taken = HashSet::from([0, 255]);
    let kept =
        |service: &Arc<Service>| loopback_address(service).map(|it| it.octets()[3]).filter(|it| taken.insert(*it));
    let kept: Vec<_> = services.iter().map(kept).collect();
    let balance = |(service, kept): (&'a Arc<Service>, Option<u8>)| {
        let number = kept.or_else(|| (1..255).find(|number| taken.insert(*number)));
        let number = number.context("all 254 of this cluster's addresses are in use");
        (&**service, number.map(|number| balanced(service, range, number, slices, nodes)))
    };
    services.iter().zip(kept).map(balance).collect()
}

fn balanced(
    service: &Service,
    range: Ipv4Net,
    number: u8,
    slices: &[Arc<EndpointSlice>],
    nodes: &BTreeMap<&str, Slot>,
) -> Balanced {
    let spec = service.spec.clone().unwrap_or_default();
    let families = spec.ip_families.clone().unwrap_or_default();
    let family = families.first().map_or("IPv4", String::as_str);
    let address = Ipv4Addr::from(range.network().to_bits() + u32::from(number));
    // IPv6 has only one loopback address, so this one is for pods alone.
    let for_pods = Ipv6Addr::new(0xfd00, 0x10, 0x214, 0, 0, 0, 0, number.into());
    let for_pods = families.iter().any(|family| family == "IPv6").then(|| for_pods.to_string());
    let is_own = |slice: &&EndpointSlice| {
        slice.metadata.namespace == service.metadata.namespace
            && slice.labels().get("kubernetes.io/service-name") == service.metadata.name.as_ref()
            && slice.address_type == family
    };
    let slices: Vec<_> = slices.iter().map(|slice| &**slice).filter(is_own).collect();
    let port = |port: &ServicePort| {
        let protocol = match port.protocol.as_deref() {
            Some("UDP") => Protocol::Udp,
            Some("SCTP") => Protocol::Sctp,
            _ => Protocol::Tcp,
        };
        let mut targets =
            if admits_the_host(&spec) { targets(&spec, port, family, &slices, nodes) } else { Vec::new() };
        // Each node remembers its clients by itself.
        if spec.session_affinity.as_deref() == Some("ClientIP") {
            targets.truncate(1);
        }
        Some(((protocol, SocketAddr::from((address, u16::try_from(port.port).ok()?))), targets))
    };
    let addresses = [address.to_string()].into_iter().chain(for_pods).collect();
    Balanced { addresses, ports: spec.ports.iter().flatten().filter_map(port).collect() }
}

/// The cluster sees the host as its gateway.
fn admits_the_host(spec: &ServiceSpec) -> bool {
    let gateways = [IpAddr::from(GATEWAY), GATEWAY_V6.into()];
    let has_gateway = |range: IpNet| gateways.iter().any(|gateway| range.contains(gateway));
    let ranges = spec.load_balancer_source_ranges.as_deref().unwrap_or_default();
    ranges.is_empty() || ranges.iter().any(|range| range.trim().parse().is_ok_and(has_gateway))
}

/// The node ports of the nodes that have a ready endpoint, which suits either traffic policy. Without node ports, the
/// endpoints themselves.
fn targets(
    spec: &ServiceSpec,
    port: &ServicePort,
    family: &str,
    slices: &[&EndpointSlice],
    nodes: &BTreeMap<&str, Slot>,
) -> Vec<SocketAddr> {
    let name = port.name.as_deref().unwrap_or_default();
    let mut ready = Vec::new();
    for slice in slices {
        let mut ports = slice.ports.iter().flatten();
        let Some(number) = ports.find(|it| it.name.as_deref().unwrap_or_default() == name).and_then(|it| it.port)
        else {
            continue;
        };
        let endpoints =
            slice.endpoints.iter().filter(|it| it.conditions.as_ref().and_then(|it| it.ready) != Some(false));
        ready.extend(endpoints.map(|endpoint| (endpoint, number)));
    }
    let at = |address: IpAddr, port: i32| Some(SocketAddr::new(address, port.try_into().ok()?));
    let Some(node_port) = port.node_port else {
        return ready.iter().filter_map(|(it, port)| at(it.addresses.first()?.parse().ok()?, *port)).sorted().collect();
    };
    let mut slots: Vec<_> = ready.iter().filter_map(|(it, _)| nodes.get(it.node_name.as_deref()?)).collect();
    if slots.is_empty() && spec.external_traffic_policy.as_deref() != Some("Local") {
        slots.extend(nodes.values());
    }
    slots.iter().filter_map(|slot| at(slot.address_in(family == "IPv6"), node_port)).sorted().dedup().collect()
}

#[cfg(test)]
mod tests {
    use careen_api::yaml::from_str;

    use super::*;

    fn service(name: &str, spec: &str, address: &str) -> Arc<Service> {
        let ingress = if address.is_empty() { String::new() } else { format!("{{ip: {address}}}") };
        let text = format!(
            "{{metadata: {{name: {name}}}, spec: {{{spec}}}, status: {{loadBalancer: {{ingress: [{ingress}]}}}}}}"
        );
        Arc::new(from_str(&text).unwrap())
    }

    fn planned(services: &[Arc<Service>]) -> Vec<Result<Balanced>> {
        let slice = "{metadata: {labels: {kubernetes.io/service-name: web}}, addressType: IPv4, ports: [{port: 8080}], endpoints: [
            {addresses: [10.244.1.5], nodeName: b}, {addresses: [10.244.0.5], nodeName: a, conditions: {ready: false}}]}";
        let nodes = [("a", Slot(0)), ("b", Slot(1))].into();
        let plan = plan("127.20.1.0/24".parse().unwrap(), services, &[Arc::new(from_str(slice).unwrap())], &nodes);
        plan.into_iter().map(|(_, balanced)| balanced).collect()
    }

    #[test]
    fn numbers_are_kept_across_ranges_and_never_shared() {
        let services =
            [service("a", "ipFamilies: [IPv6]", ""), service("b", "", "127.99.0.1"), service("c", "", "127.20.1.1")];
        let addresses: Vec<_> = planned(&services).into_iter().map(|it| it.unwrap().addresses.join(" ")).collect();
        assert_eq!(addresses, ["127.20.1.2 fd00:10:214::2", "127.20.1.1", "127.20.1.3"]);
        let many = planned(&vec![service("a", "", ""); 255]);
        assert_eq!(many.iter().position(Result::is_err), Some(254));
    }

    #[test]
    fn other_controllers_keep_their_services() {
        let services =
            [service("a", "loadBalancerClass: x", ""), service("a", "", "192.0.2.1"), service("a", "", "127.20.1.1")];
        assert_eq!(services.map(|service| is_ours(&service)), [false, false, true]);
    }

    #[test]
    fn a_port_leads_where_the_service_allows() {
        let port = "ports: [{port: 80, nodePort: 30080}]";
        for (name, spec, expected) in [
            ("web", format!("{port}, externalTrafficPolicy: Local"), "10.213.0.3:30080"),
            ("none", format!("{port}, externalTrafficPolicy: Local"), ""),
            ("none", port.into(), "10.213.0.2:30080 10.213.0.3:30080"),
            ("none", format!("{port}, sessionAffinity: ClientIP"), "10.213.0.2:30080"),
            ("web", "ports: [{port: 80}]".into(), "10.244.1.5:8080"),
            ("web", format!("{port}, loadBalancerSourceRanges: [192.0.2.0/24]"), ""),
            ("web", format!("{port}, loadBalancerSourceRanges: [10.0.0.0/8]"), "10.213.0.3:30080"),
        ] {
            assert_eq!(
                planned(&[service(name, &spec, "")]).remove(0).unwrap().ports[0].1.iter().join(" "),
                expected,
                "{spec}"
            );
        }
    }
}

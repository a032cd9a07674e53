//! From NetworkPolicies to nftables rules. Only numbers and checked device names get into them.
//!
//! A node routes all traffic of its pods, and judges both ends of each new connection, after kube-proxy has chosen its
//! destination. It lets a pod pass only in the transaction that gives the pod its rules.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;

use ipnet::IpNet;
use itertools::{Itertools, iproduct};
use k8s_openapi::api::core::v1::{Namespace, Pod};
use k8s_openapi::api::networking::v1::{IPBlock, NetworkPolicy, NetworkPolicyPeer, NetworkPolicyPort};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use kube::ResourceExt;
use kube::core::{Selector, SelectorExt};

use crate::daemon::sandboxes::Sandbox;

pub(super) struct Endpoint<'a> {
    pub(super) node: &'a str,
    pub(super) sandbox: Sandbox,
    pub(super) pod: &'a Pod,
    pub(super) namespace: &'a Namespace,
}

/// The content of a node's table. `policies` is from [`for_policies`].
pub(super) fn for_node(node: &str, endpoints: &[Endpoint<'_>], policies: &str) -> String {
    let (mut from, mut to) = (String::new(), String::new());
    for Sandbox { device, addresses, .. } in endpoints.iter().filter(|it| it.node == node).map(|it| &it.sandbox) {
        for address in addresses {
            // No policy keeps a pod from itself, which it reaches this way through a Service.
            let own = format!("iifname \"{device}\" {} saddr {address}", family(*address));
            from += &format!("  {own} oifname \"{device}\" accept\n  {own} return\n");
        }
        to += &format!("  oifname \"{device}\" return\n");
    }
    format!(
        "chain from_known_pod {{\n{from}  drop\n}}\nchain to_known_pod {{\n{to}  drop\n}}\n{policies}\
         chain forward {{\n  type filter hook forward priority -5\n  ct state established,related accept\n  \
         iifname \"veth*\" jump from_known_pod\n  oifname \"veth*\" jump to_known_pod\n  jump egress\n  jump ingress\n}}\n"
    )
}

pub(super) fn for_policies(policies: &[Arc<NetworkPolicy>], endpoints: &[Endpoint<'_>]) -> String {
    [Direction::Egress, Direction::Ingress].map(|direction| direction.chain(policies, endpoints)).concat()
}

#[derive(Clone, Copy, PartialEq)]
enum Direction {
    Ingress,
    Egress,
}

/// Conditions on a packet, any one of which will do. An empty one always holds.
type AnyOf = Vec<String>;

impl Direction {
    /// It returns for what is allowed, and drops the rest of what concerns the pods that a policy selects.
    fn chain(self, policies: &[Arc<NetworkPolicy>], endpoints: &[Endpoint<'_>]) -> String {
        let (name, own_end, other_end) =
            if self == Self::Ingress { ("Ingress", "daddr", "saddr") } else { ("Egress", "saddr", "daddr") };
        let (mut allowed, mut isolated) = (Vec::new(), Vec::new());
        for policy in policies {
            let Some(spec) =
                policy.spec.as_ref().filter(|spec| spec.policy_types.iter().flatten().any(|it| it == name))
            else {
                continue;
            };
            let own = NetworkPolicyPeer { pod_selector: spec.pod_selector.clone(), ..NetworkPolicyPeer::default() };
            let subjects = selected(&own, policy, endpoints);
            let rules: Vec<_> = match self {
                Self::Ingress => spec.ingress.iter().flatten().map(|rule| (&rule.from, &rule.ports)).collect(),
                Self::Egress => spec.egress.iter().flatten().map(|rule| (&rule.to, &rule.ports)).collect(),
            };
            let destinations = if self == Self::Ingress { subjects.clone() } else { endpoints.iter().collect() };
            for (peers, ports) in rules {
                let peers = or_anything(peers, |peer| match &peer.ip_block {
                    Some(block) => Vec::from_iter(within(block, other_end)),
                    None => one_of(selected(peer, policy, endpoints), other_end),
                });
                let ports = or_anything(ports, |port| to_port(port, &destinations));
                let combinations = iproduct!(one_of(subjects.iter().copied(), own_end), &peers, &ports);
                let rules = combinations.map(|(own, peer, port)| format!("  {own} {peer} {port} return\n"));
                // No packet is of both families.
                allowed.extend(rules.filter(|rule| !(rule.contains(" ip ") && rule.contains(" ip6 "))));
            }
            isolated.extend(subjects);
        }
        let dropped = one_of(isolated, own_end).iter().map(|own| format!("  {own} drop\n")).join("");
        format!("chain {} {{\n{}{dropped}}}\n", name.to_lowercase(), allowed.concat())
    }
}

fn or_anything<T>(list: &Option<Vec<T>>, each: impl Fn(&T) -> AnyOf) -> AnyOf {
    match list.as_deref().unwrap_or_default() {
        [] => vec![String::new()],
        items => items.iter().flat_map(each).collect(),
    }
}

fn selected<'a>(peer: &NetworkPolicyPeer, policy: &NetworkPolicy, all: &'a [Endpoint<'a>]) -> Vec<&'a Endpoint<'a>> {
    // One that cannot be understood selects nothing.
    let parse = |selector: &Option<LabelSelector>| Selector::try_from(selector.clone().unwrap_or_default()).ok();
    let Some((pods, namespaces)) = parse(&peer.pod_selector).zip(parse(&peer.namespace_selector)) else {
        return Vec::new();
    };
    let is_in_scope = |endpoint: &Endpoint<'_>| match peer.namespace_selector {
        Some(_) => namespaces.matches(endpoint.namespace.labels()),
        None => endpoint.pod.metadata.namespace == policy.metadata.namespace,
    };
    all.iter().filter(|endpoint| is_in_scope(endpoint) && pods.matches(endpoint.pod.labels())).collect()
}

fn one_of<'a>(endpoints: impl IntoIterator<Item = &'a Endpoint<'a>>, end: &str) -> AnyOf {
    let addresses = endpoints.into_iter().flat_map(|endpoint| &endpoint.sandbox.addresses).sorted().dedup();
    let families = addresses.chunk_by(|address| family(**address));
    families.into_iter().map(|(family, mut set)| format!("{family} {end} {{ {} }}", set.join(", "))).collect()
}

fn within(block: &IPBlock, end: &str) -> Option<String> {
    let range = block.cidr.parse::<IpNet>().ok()?.trunc();
    let field = format!("{} {end}", family(range.addr()));
    let exceptions: Vec<IpNet> = block.except.iter().flatten().map(|range| range.parse()).try_collect().ok()?;
    let exceptions = exceptions.iter().filter(|it| range.contains(*it)).map(|it| format!(" {field} != {}", it.trunc()));
    Some(format!("{field} {range}{}", String::from_iter(exceptions)))
}

/// A name means whatever number the pod at the destination gives it.
fn to_port(port: &NetworkPolicyPort, destinations: &[&Endpoint<'_>]) -> AnyOf {
    let protocol = port.protocol.as_deref().unwrap_or("TCP");
    let Some((_, number)) = [("TCP", 6), ("UDP", 17), ("SCTP", 132)].into_iter().find(|it| it.0 == protocol) else {
        return Vec::new();
    };
    let transport = format!("meta l4proto {number}");
    let name = match (&port.port, port.end_port) {
        (None, _) => return vec![transport],
        (Some(IntOrString::Int(first)), Some(last)) if last > *first => {
            return vec![format!("{transport} th dport {first}-{last}")];
        }
        (Some(IntOrString::Int(only)), _) => return vec![format!("{transport} th dport {only}")],
        (Some(IntOrString::String(name)), _) => Some(name),
    };
    let mut by_number = BTreeMap::<_, Vec<_>>::new();
    for &endpoint in destinations {
        let containers = endpoint.pod.spec.iter().flat_map(|spec| &spec.containers);
        for declared in containers.flat_map(|container| container.ports.iter().flatten()) {
            if declared.name.as_ref() == name && declared.protocol.as_deref().unwrap_or("TCP") == protocol {
                by_number.entry(declared.container_port).or_default().push(endpoint);
            }
        }
    }
    let conditions = |(number, pods)| iproduct!(one_of(pods, "daddr"), [number]);
    by_number
        .into_iter()
        .flat_map(conditions)
        .map(|(pods, number)| format!("{pods} {transport} th dport {number}"))
        .collect()
}

fn family(address: IpAddr) -> &'static str {
    if address.is_ipv4() { "ip" } else { "ip6" }
}

#[cfg(test)]
mod tests {
    use careen_api::yaml::from_str;

    use super::*;

    #[test]
    fn each_part_of_a_policy_becomes_rules_for_the_families_that_it_can_match() {
        let namespaces: [Namespace; 2] = ["{metadata: {name: shop}}", "{metadata: {name: ops, labels: {team: ops}}}"]
            .map(|it| from_str(it).unwrap());
        let pod = |namespace: &str, app: &str, port: u16| -> Pod {
            let spec = format!("{{containers: [{{name: a, ports: [{{name: http, containerPort: {port}}}]}}]}}");
            from_str(&format!("{{metadata: {{namespace: {namespace}, labels: {{app: {app}}}}}, spec: {spec}}}"))
                .unwrap()
        };
        let pods = [pod("shop", "web", 8080), pod("shop", "db", 81), pod("ops", "web", 80)];
        let endpoints = [(0, "a", 0), (1, "b", 0), (2, "a", 1)].map(|(index, node, namespace): (usize, _, usize)| {
            let addresses = [format!("10.0.0.{index}"), format!("fd00::1{index}")].map(|it| it.parse().unwrap()).into();
            let sandbox = Sandbox { device: format!("veth{index}"), addresses, ..Sandbox::default() };
            Endpoint { node, sandbox, pod: &pods[index], namespace: &namespaces[namespace] }
        });
        let policy = "
            metadata: {namespace: shop}
            spec:
              podSelector: {matchExpressions: [{key: app, operator: NotIn, values: [db]}]}
              policyTypes: [Ingress, Egress]
              ingress:
                - {from: [{namespaceSelector: {matchLabels: {team: ops}}, podSelector: {}}], ports: [{port: http}]}
                - {from: [{podSelector: {matchLabels: {app: nobody}}}]}
              egress:
                - to: [{ipBlock: {cidr: 192.0.2.9/24, except: [192.0.2.0/28, 192.0.2.0/30]}}]
                  ports: [{protocol: UDP, port: 1000, endPort: 2000}, {protocol: SCTP}]
                - {to: [{podSelector: {matchLabels: {app: db}}}]}";
        let policies = for_policies(&[Arc::new(from_str(policy).unwrap())], &endpoints);
        insta::assert_snapshot!(for_node("a", &endpoints, &policies));
    }
}

//! Forwarding, and proxies that the components would inherit and send the cluster's own traffic to.

use std::net::IpAddr;
use std::path::Path;

use careen_api::kubeadm::EnvVar;
use ipnet::IpNet;

use super::Finding;
use crate::settings::ControlPlane;

pub(super) fn forwarding(address: IpAddr) -> Option<Finding> {
    let path = match address {
        IpAddr::V4(_) => Path::new("/proc/sys/net/ipv4/ip_forward"),
        IpAddr::V6(_) => Path::new("/proc/sys/net/ipv6/conf/default/forwarding"),
    };
    match std::fs::read_to_string(path) {
        Ok(content) if content.starts_with('1') => None,
        Ok(_) => Some(Finding::at("FileContent", path, "contents are not set to 1")),
        Err(_) => Some(Finding::at("FileContent", path, "does not exist")),
    }
}

pub(super) fn proxied_host(host: &str, variables: &[EnvVar]) -> Option<Finding> {
    let problem =
        format!("connections to {host} use the proxy in HTTPS_PROXY; if that is not meant, add it to NO_PROXY");
    is_proxied(host, variables).then(|| Finding::warning("HTTPProxy", problem))
}

pub(super) fn proxied_cluster(plane: ControlPlane<'_>) -> Vec<Finding> {
    let (variables, networking) = (&plane.node.host.proxy_variables, &plane.cluster.networking);
    let mut findings = Vec::from_iter(proxied_host(&plane.address.ip().to_string(), variables));
    for range in networking.service_subnets().into_iter().chain(networking.pod_subnets()) {
        if range.hosts().next().is_some_and(|first| is_proxied(&first.to_string(), variables)) {
            let problem = format!("connections to {range} use the proxy in HTTPS_PROXY; add that range to NO_PROXY");
            findings.push(Finding::warning("HTTPProxyCIDR", problem));
        }
    }
    findings
}

fn is_proxied(host: &str, variables: &[EnvVar]) -> bool {
    let value = |name: &str| variables.iter().find(|it| it.name.eq_ignore_ascii_case(name)).map(|it| it.value.as_str());
    let address = host.parse::<IpAddr>().ok();
    let exempts = |entry: &str| match (entry.parse::<IpNet>(), address) {
        (Ok(range), Some(address)) => range.contains(&address),
        _ => entry == "*" || entry == host || host.ends_with(&format!(".{}", entry.trim_start_matches(['*', '.']))),
    };
    value("https_proxy").is_some()
        && !(host == "localhost" || address.is_some_and(|address| address.is_loopback()))
        && !value("no_proxy").unwrap_or_default().split(',').map(str::trim).any(exempts)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_proxy_exempts_ranges_addresses_and_domains() {
        let variable =
            |(name, value): (&str, &str)| EnvVar { name: name.into(), value: value.into(), value_from: None };
        let variables = [("HTTPS_PROXY", "http://proxy"), ("no_proxy", "10.0.0.0/8, 192.0.2.1,.corp")].map(variable);
        let hosts = ["10.96.0.1", "192.0.2.1", "api.corp", "127.0.0.1", "192.0.2.11", "acorp"];
        assert_eq!(hosts.map(|host| is_proxied(host, &variables)), [false, false, false, false, true, true]);
        assert!(!is_proxied("192.0.2.11", &variables[1..]));
    }
}

//! The registries and proxies on the user's loopback, which a local cluster's nodes reach by the same address.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use careen_api::cluster::Registry;
use http::Uri;
use itertools::Itertools;

pub fn endpoints<'a>(registries: &'a [Registry], proxies: impl Iterator<Item = &'a String>) -> Vec<SocketAddr> {
    let registries = registries.iter().flat_map(|registry| registry.mirrors.iter().chain([&registry.name]));
    registries.chain(proxies).filter_map(|url| address(url)).sorted().dedup().collect()
}

/// `None` unless it is on loopback.
pub fn address(url_or_host: &str) -> Option<SocketAddr> {
    let url: Uri = url_or_host.parse().ok()?;
    let address = match url.host()?.trim_matches(['[', ']']) {
        "localhost" => IpAddr::from(Ipv4Addr::LOCALHOST),
        literal => literal.parse().ok().filter(IpAddr::is_loopback)?,
    };
    Some(SocketAddr::new(address, url.port_u16().unwrap_or(if url.scheme_str() == Some("https") { 443 } else { 80 })))
}

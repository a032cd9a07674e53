//! The etcd member on a control-plane node.

use std::net::SocketAddr;

use careen_api::kubeadm::LocalEtcd;

use super::pod::{Probes, StaticPod, environment, writable_folder};
use crate::layout::{Component, ETCD_CLIENT_PORT, ETCD_METRICS_PORT, ETCD_PEER_PORT};
use crate::plan::flags::Flags;
use crate::plan::images;
use crate::settings::{ControlPlane, argument, split_endpoint};

/// How a joining node finds the members.
pub(crate) const CLIENT_URLS_ANNOTATION: &str = "kubeadm.kubernetes.io/etcd.advertise-client-urls";

pub(crate) struct Peer {
    pub name: String,
    pub url: String,
}

/// The URL by which the other members know this node's.
pub(crate) fn peer_url(plane: ControlPlane<'_>) -> String {
    let local = plane.cluster.etcd.local.as_ref();
    let given = local.and_then(|local| argument(&local.extra_args, "initial-advertise-peer-urls"));
    given.map_or_else(|| advertised_url(plane, ETCD_PEER_PORT), Into::into)
}

fn advertised_url(plane: ControlPlane<'_>, port: u16) -> String {
    format!("https://{}", SocketAddr::new(plane.address.ip(), port))
}

pub(super) fn pod(plane: ControlPlane<'_>, local: &LocalEtcd, members: &[Peer]) -> StaticPod {
    let version = images::etcd_version(plane.cluster);
    let client_url = advertised_url(plane, ETCD_CLIENT_PORT);
    let loopback = |port| SocketAddr::new(plane.loopback(), port);
    let metrics_url = format!("http://{}", loopback(ETCD_METRICS_PORT));
    let name = argument(&local.extra_args, "name").unwrap_or(&plane.node.name);

    let mut flags = Flags::default();
    flags.set("name", name);
    flags.set("data-dir", local.data_dir.display());
    flags.set("advertise-client-urls", &client_url);
    flags.set("listen-client-urls", format!("https://{},{client_url}", loopback(ETCD_CLIENT_PORT)));
    flags.set("listen-metrics-urls", &metrics_url);
    flags.set("initial-advertise-peer-urls", peer_url(plane));
    flags.set("listen-peer-urls", advertised_url(plane, ETCD_PEER_PORT));
    flags.set("client-cert-auth", true);
    flags.set("peer-client-cert-auth", true);
    flags.set("snapshot-count", 10_000);
    for (name, file) in [
        ("cert-file", "etcd/server.crt"),
        ("key-file", "etcd/server.key"),
        ("trusted-ca-file", "etcd/ca.crt"),
        ("peer-cert-file", "etcd/peer.crt"),
        ("peer-key-file", "etcd/peer.key"),
        ("peer-trusted-ca-file", "etcd/ca.crt"),
    ] {
        flags.set(name, plane.pki(file).display());
    }
    if version >= [3, 6, 0] {
        flags.set("feature-gates", "InitialCorruptCheck=true");
        flags.set("watch-progress-notify-interval", "5s");
    } else {
        flags.set("experimental-initial-corrupt-check", true);
        flags.set("experimental-watch-progress-notify-interval", "5s");
    }
    let others = members.iter().filter(|peer| peer.url != peer_url(plane));
    let others = others.map(|Peer { name, url }| format!(",{name}={url}"));
    flags.set("initial-cluster", format!("{name}={}{}", peer_url(plane), others.collect::<String>()));
    if !members.is_empty() {
        flags.set("initial-cluster-state", "existing");
    }

    StaticPod {
        component: Component::Etcd,
        image: images::etcd(plane.cluster),
        flags: flags.overridden_by(&local.extra_args, plane.cluster.release()),
        env: environment(&[], &local.extra_envs),
        annotation: Some((CLIENT_URLS_ANNOTATION, client_url)),
        requests: vec![("cpu", "100m"), ("memory", "100Mi")],
        mounts: vec![writable_folder("etcd-data", &local.data_dir), writable_folder("etcd-certs", plane.pki("etcd"))],
        probes: probes(argument(&local.extra_args, "listen-metrics-urls").unwrap_or(&metrics_url), version),
    }
}

fn probes(metrics_urls: &str, version: [u32; 3]) -> Probes {
    let url = metrics_urls.split(',').next().unwrap_or_default().trim_end_matches('/');
    let (scheme, endpoint) = url.split_once("://").unwrap_or(("http", url));
    let (host, port) = split_endpoint(endpoint);
    let (live, ready) = if version >= [3, 5, 11] {
        ("/livez", "/readyz")
    } else {
        ("/health?exclude=NOSPACE&serializable=true", "/health?serializable=false")
    };
    Probes {
        host: host.to_owned(),
        port: port.unwrap_or(ETCD_METRICS_PORT),
        scheme: if scheme == "https" { "HTTPS" } else { "HTTP" },
        liveness: live,
        readiness: Some(ready),
        startup: ready,
    }
}

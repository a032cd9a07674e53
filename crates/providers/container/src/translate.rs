//! The user's file as the careen in the container must see it, and what has to be brought there for that.

use std::net::{Ipv4Addr, SocketAddr};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use careen_api::cluster::{ApiServer, ClusterFile, Protocol};
use careen_cluster::loopback;
use careen_components::sha256;
use careen_core::{Context, Failure, Result};

use crate::container::PROXY_VARIABLES;
use crate::placement::Placement;
use crate::relay::{Forward, Routes};

/// In the cluster's folder inside.
pub(crate) const COPIES: &str = "copies";
const INNER_API_PORT: u16 = 6443;
/// Each relayed port gets the next address from here. Load balancers have those from 127.16.0.0.
const FIRST_INNER_ADDRESS: Ipv4Addr = Ipv4Addr::new(127, 1, 0, 1);

pub(crate) struct Translation {
    pub(crate) file: ClusterFile,
    pub(crate) binds: Vec<Bind>,
    /// Each of the user's files that the cluster reads, and its place inside.
    pub(crate) copies: Vec<(PathBuf, PathBuf)>,
    /// `None` where the container has this machine's network.
    pub(crate) routes: Option<Routes>,
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Bind {
    source: String,
    target: String,
    is_shared: bool,
}

impl Bind {
    /// The value of `--mount`, which is a line of CSV.
    pub(crate) fn as_option(&self) -> String {
        let propagation = if self.is_shared { ",bind-propagation=rshared" } else { "" };
        format!("type=bind,\"source={}\",target={}{propagation}", self.source.replace('"', "\"\""), self.target)
    }
}

pub(crate) fn translate(file: &ClusterFile, cluster: &str, placement: &Placement) -> Result<Translation> {
    let (mut file, mut binds, mut copies) = (file.clone(), Vec::new(), Vec::new());
    let local = file.spec.provider.local_mut().context("it is no local cluster")?;
    for mount in &mut local.mounts {
        let source = mount.host.to_str().context("a mount's path is not UTF-8")?.to_owned();
        let target = format!("/host/{}", short_digest(&(&source, mount.bidirectional)));
        mount.host = target.clone().into();
        binds.push(Bind { source, target, is_shared: mount.bidirectional });
    }
    binds.sort();
    binds.dedup();

    let folder = placement.inner_home().join("clusters").join(cluster).join(COPIES);
    let of_registries = local.registries.iter_mut().flat_map(|it| it.ca_file.iter_mut().chain(&mut it.password_file));
    for path in local.images.iter_mut().chain(of_registries) {
        let copy = folder.join(name_of_copy(path));
        copies.push((std::mem::replace(path, copy.clone()), copy));
    }
    let routes = (!placement.engine.shares_network).then(|| relay_ports(&mut file)).transpose()?;
    Ok(Translation { file, binds, copies, routes })
}

/// A file that has changed gets another name, which is how the cluster learns of it.
fn name_of_copy(path: &Path) -> String {
    short_digest(&(path, path.metadata().ok().map(|file| (file.len(), file.ctime(), file.ctime_nsec()))))
}

fn short_digest(value: &impl std::fmt::Debug) -> String {
    sha256(format!("{value:?}").as_bytes())[..16].to_owned()
}

/// Moves every listener to the container's own loopback, where nothing else takes ports. The API server's comes first.
fn relay_ports(file: &mut ClusterFile) -> Result<Routes> {
    let local = file.spec.provider.local_mut().context("it is no local cluster")?;
    let api = std::mem::replace(&mut local.api_server, ApiServer { port: INNER_API_PORT, ..ApiServer::default() });
    let inner = SocketAddr::new(local.api_server.listen_address, INNER_API_PORT);
    let mut forwards = vec![Forward { protocol: Protocol::Tcp, outer: (api.listen_address, api.port).into(), inner }];
    for (port, address) in local.ports.iter_mut().zip(FIRST_INNER_ADDRESS.to_bits()..) {
        if port.protocol == Protocol::Sctp {
            return Err(Failure::bad_input("an SCTP port cannot be forwarded from an engine on another machine"));
        }
        let (outer, address) = ((port.listen_address, port.host).into(), Ipv4Addr::from_bits(address));
        (port.listen_address, port.host) = (address.into(), port.node);
        forwards.push(Forward { protocol: port.protocol, outer, inner: (address, port.node).into() });
    }
    let proxies = PROXY_VARIABLES.iter().filter(|name| !name.eq_ignore_ascii_case("no_proxy"));
    let proxies = Vec::from_iter(proxies.filter_map(|name| std::env::var(name).ok()));
    let shared_loopback = loopback::endpoints(&local.registries, proxies.iter());
    if api.listen_address != inner.ip() {
        file.add_api_address(api.listen_address);
    }
    Ok(Routes { forwards, shared_loopback })
}

#[cfg(test)]
mod tests {
    use careen_api::cluster::{Resolved, expand};
    use serde_json::json;

    use super::*;

    fn translated(local: &str, shares_network: bool) -> Result<Translation> {
        let text = format!(
            "{{apiVersion: careen.dev/v1alpha1, kind: Cluster, metadata: {{name: dev}}, spec: {{provider: {{local: {local}}}}}}}"
        );
        let file = ClusterFile::parse("cluster.yaml", &text, Path::new("/")).unwrap().0;
        let engine = json!({"runner": "docker", "variables": {}, "arch": "amd64", "sharesNetwork": shares_network});
        translate(&file, "dev", &serde_json::from_value(json!({"engine": engine, "owner": "me"})).unwrap())
    }

    #[test]
    fn only_another_machines_ports_are_moved_and_the_certificate_keeps_the_address() {
        let local = "{apiServer: {listenAddress: 192.0.2.7}, ports: [{host: 80, node: 30080}, {node: 30080, protocol: UDP}], registries: [{name: 'localhost:5001'}]}";
        let direct = translated(local, true).unwrap();
        assert!(direct.routes.is_none() && direct.file.spec.provider.ports()[0].host == 80);

        let Translation { file, routes, .. } = translated(local, false).unwrap();
        let Routes { forwards, shared_loopback } = routes.unwrap();
        assert_eq!(
            Vec::from_iter(forwards.iter().map(|it| format!("{} {} {}", it.protocol, it.outer, it.inner))),
            ["TCP 192.0.2.7:0 127.0.0.1:6443", "TCP 127.0.0.1:80 127.1.0.1:30080", "UDP 127.0.0.1:0 127.1.0.2:30080"]
        );
        assert!(shared_loopback.contains(&"127.0.0.1:5001".parse().unwrap()));
        assert!(
            expand(&file, &Resolved::default()).unwrap().cluster.api_server.cert_sans.contains(&"192.0.2.7".into())
        );
        assert!(translated("{ports: [{node: 1, protocol: SCTP}]}", false).is_err());
    }

    #[test]
    fn a_mounts_path_stays_one_field() {
        let bind = Bind { source: "/a,\"b\",readonly".into(), target: "/host/1".into(), is_shared: false };
        assert_eq!(bind.as_option(), r#"type=bind,"source=/a,""b"",readonly",target=/host/1"#);
    }
}

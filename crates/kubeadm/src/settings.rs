//! The configuration with everything that depends on the host or on the Kubernetes version filled in.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::{Path, PathBuf};

use careen_api::Gate;
use careen_api::kubeadm::{
    ApiEndpoint, Arg, ClusterConfiguration, EncryptionAlgorithm, NodeRegistration, Patches, Taint, Timeouts,
};
use careen_api::patches::{self, Patch};
use careen_core::{Context, Failure, Reporter, Result};
use careen_pki::KeyAlgorithm;
use ipnet::IpNet;

use crate::host::{Host, RUNTIME_SOCKETS};
use crate::layout::{KUBELET_CERTIFICATE, KUBELET_PKI, KUBERNETES};

#[derive(Clone, Debug)]
pub struct Node {
    pub name: String,
    /// A `unix://` URL.
    pub runtime_endpoint: String,
    pub registration: NodeRegistration,
    pub timeouts: Timeouts,
    pub(crate) patches: Vec<Patch>,
    pub(crate) host: Host,
    /// Where the kubeconfig phases write.
    pub(crate) kubeconfig_dir: PathBuf,
}

impl Node {
    pub(crate) fn new(registration: NodeRegistration, timeouts: Timeouts, host: Host) -> Result<Self> {
        Ok(Self {
            name: if registration.name.is_empty() { host.name.clone() } else { registration.name.clone() },
            runtime_endpoint: runtime_endpoint(&registration.cri_socket, &host)?,
            registration,
            timeouts,
            patches: Vec::new(),
            host,
            kubeconfig_dir: KUBERNETES.into(),
        })
    }

    pub fn observe(
        registration: &NodeRegistration,
        timeouts: &Timeouts,
        patches: Option<&Patches>,
        reporter: &Reporter,
    ) -> Result<Self> {
        let (patches, notes) = match patches.filter(|patches| !patches.directory.as_os_str().is_empty()) {
            Some(Patches { directory }) => patches::read_directory(directory)
                .context("could not read the patches")
                .map_err(Failure::blame_input)?,
            None => Default::default(),
        };
        notes.iter().for_each(|note| reporter.detail(format!("[patches] {note}")));
        Ok(Self { patches, ..Self::new(registration.clone(), timeouts.clone(), Host::observe())? })
    }

    /// The name of the Node object, which a kubelet flag can make differ from the configured one.
    pub fn registered_name(&self) -> &str {
        argument(&self.registration.kubelet_extra_args, "hostname-override").unwrap_or(&self.name)
    }

    /// The link that the kubelet moves to its newest client certificate and key.
    pub fn kubelet_certificate(&self) -> PathBuf {
        let folder = argument(&self.registration.kubelet_extra_args, "cert-dir").unwrap_or(KUBELET_PKI);
        Path::new(folder).join(KUBELET_CERTIFICATE)
    }

    /// The same for its serving certificate, with `serverTLSBootstrap`.
    pub fn kubelet_serving_certificate(&self) -> PathBuf {
        self.kubelet_certificate().with_file_name("kubelet-server-current.pem")
    }

    pub(crate) fn control_plane_taints(&self) -> Vec<Taint> {
        self.registration.taints.clone().unwrap_or_else(|| vec![Taint::control_plane()])
    }

    /// Where this node's API server is reached.
    pub(crate) fn advertised(&self, endpoint: &ApiEndpoint) -> Result<SocketAddr> {
        let address = endpoint.advertise_address.filter(|address| !address.is_unspecified()).or(self.host.address);
        address.map(|address| SocketAddr::new(address, endpoint.bind_port)).ok_or_else(|| {
            Failure::new("could not choose the API server's address, because this host has no default route")
                .hint("pass --apiserver-advertise-address, or set localAPIEndpoint.advertiseAddress")
        })
    }
}

/// One control-plane node of one cluster.
#[derive(Clone, Copy)]
pub(crate) struct ControlPlane<'a> {
    pub node: &'a Node,
    pub cluster: &'a ClusterConfiguration,
    pub address: SocketAddr,
}

impl ControlPlane<'_> {
    pub(crate) fn local_url(&self) -> String {
        format!("https://{}", self.address)
    }

    /// The `host:port` that the whole cluster uses.
    pub(crate) fn endpoint(&self) -> String {
        match split_endpoint(&self.cluster.control_plane_endpoint) {
            ("", _) => self.address.to_string(),
            (host, port) => join_endpoint(host, port.unwrap_or(self.address.port())),
        }
    }

    pub(crate) fn cluster_url(&self) -> String {
        format!("https://{}", self.endpoint())
    }

    pub(crate) fn kubelet_url(&self) -> String {
        if Gate::KubeletLocalMode.is_on(self.cluster) { self.local_url() } else { self.cluster_url() }
    }

    pub(crate) fn loopback(&self) -> IpAddr {
        if self.address.is_ipv6() { Ipv6Addr::LOCALHOST.into() } else { Ipv4Addr::LOCALHOST.into() }
    }

    pub(crate) fn pki(&self, file: &str) -> PathBuf {
        self.cluster.certificates_dir.join(file)
    }
}

/// Refuses a control plane that would quietly differ from what was asked for.
pub(crate) fn require_supported(cluster: &ClusterConfiguration) -> Result<()> {
    cluster.kubernetes_version.require_supported().map_err(|error| Failure::from(error).blame_input())
}

/// The runtime that was asked for, or else the host's only one.
pub(crate) fn runtime_endpoint(given: &str, host: &Host) -> Result<String> {
    match (given, host.runtime_sockets.as_slice()) {
        ("", []) => Ok(format!("unix://{}", RUNTIME_SOCKETS[0])),
        ("", [only]) => Ok(format!("unix://{only}")),
        ("", several) => {
            let problem = format!("found multiple CRI endpoints on the host: {}", several.join(", "));
            Err(Failure::bad_input(problem).hint("choose one with --cri-socket, or criSocket in the file"))
        }
        (given, _) => Ok(given.to_owned()),
    }
}

pub(crate) fn key_algorithm(cluster: &ClusterConfiguration) -> KeyAlgorithm {
    match cluster.key_algorithm() {
        EncryptionAlgorithm::Rsa2048 => KeyAlgorithm::Rsa2048,
        EncryptionAlgorithm::Rsa3072 => KeyAlgorithm::Rsa3072,
        EncryptionAlgorithm::Rsa4096 => KeyAlgorithm::Rsa4096,
        EncryptionAlgorithm::EcdsaP256 => KeyAlgorithm::EcdsaP256,
        EncryptionAlgorithm::EcdsaP384 => KeyAlgorithm::EcdsaP384,
    }
}

pub(crate) fn api_service_address(cluster: &ClusterConfiguration) -> Result<IpAddr> {
    service_address(cluster, 1)
}

pub(crate) fn dns_service_address(cluster: &ClusterConfiguration) -> Result<IpAddr> {
    service_address(cluster, 10)
}

fn service_address(cluster: &ClusterConfiguration, index: u8) -> Result<IpAddr> {
    let nth = |range: &IpNet| {
        let address: IpAddr = match range.network() {
            IpAddr::V4(first) => Ipv4Addr::from_bits(first.to_bits().checked_add(index.into())?).into(),
            IpAddr::V6(first) => Ipv6Addr::from_bits(first.to_bits().checked_add(index.into())?).into(),
        };
        range.contains(&address).then_some(address)
    };
    let networking = &cluster.networking;
    networking.service_subnets().first().and_then(nth).ok_or_else(|| {
        Failure::bad_input(format!("the service subnet {:?} has no address number {index}", networking.service_subnet))
    })
}

/// The last value of a flag, which is the one that a program heeds.
pub fn argument<'a>(arguments: &'a [Arg], name: &str) -> Option<&'a str> {
    arguments.iter().rfind(|argument| argument.name == name).map(|argument| argument.value.as_str())
}

/// Reads `host` or `host:port`. An IPv6 address loses its brackets.
pub(crate) fn split_endpoint(endpoint: &str) -> (&str, Option<u16>) {
    let (host, port) = match endpoint.rsplit_once(':') {
        Some((host, port)) if host.ends_with(']') || !host.contains(':') => (host, port.parse().ok()),
        _ => (endpoint, None),
    };
    (host.trim_start_matches('[').trim_end_matches(']'), port)
}

pub(crate) fn join_endpoint(host: &str, port: u16) -> String {
    if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn endpoints_split_in_every_address_family() {
        assert_eq!(split_endpoint("lb.example.com"), ("lb.example.com", None));
        assert_eq!(split_endpoint("192.0.2.1:443"), ("192.0.2.1", Some(443)));
        assert_eq!(split_endpoint("fd00::5"), ("fd00::5", None));
        assert_eq!(split_endpoint("[fd00::5]"), ("fd00::5", None));
        assert_eq!(split_endpoint("[fd00::5]:443"), ("fd00::5", Some(443)));
    }

    #[test]
    fn a_service_range_too_small_for_dns_is_refused() {
        let mut cluster = ClusterConfiguration::default();
        cluster.networking.service_subnet = "10.96.0.0/29".into();
        assert_eq!(api_service_address(&cluster).unwrap().to_string(), "10.96.0.1");
        assert!(dns_service_address(&cluster).is_err());
    }

    #[test]
    fn several_runtimes_need_a_choice() {
        let host = Host { runtime_sockets: RUNTIME_SOCKETS.to_vec(), ..Host::default() };
        assert!(Node::new(NodeRegistration::default(), Timeouts::default(), host.clone()).is_err());
        let chosen = NodeRegistration { cri_socket: "unix:///run/crio.sock".into(), ..NodeRegistration::default() };
        assert_eq!(Node::new(chosen, Timeouts::default(), host).unwrap().runtime_endpoint, "unix:///run/crio.sock");
    }

    #[test]
    fn a_gate_that_is_set_decides_the_keys_either_way() {
        for (gate, expected) in
            [(Some(true), KeyAlgorithm::EcdsaP256), (Some(false), KeyAlgorithm::Rsa2048), (None, KeyAlgorithm::Rsa4096)]
        {
            let mut cluster =
                ClusterConfiguration { encryption_algorithm: EncryptionAlgorithm::Rsa4096, ..Default::default() };
            cluster.feature_gates.extend(gate.map(|on| ("PublicKeysECDSA".into(), on)));
            assert_eq!(key_algorithm(&cluster), expected);
        }
    }
}

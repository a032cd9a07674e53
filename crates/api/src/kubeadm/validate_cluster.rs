//! The rules for the documents that a whole cluster shares, and the defaults that follow from their other fields.

use ipnet::IpNet;
use serde_json::Value;
use strum::VariantArray;

use super::validate_node::args;
use super::{Arg, ClusterConfiguration, Etcd, ExternalEtcd, HostPathMount, InitConfiguration, LocalEtcd};
use crate::Gate;
use crate::check::{Findings, names};

pub(super) fn cluster(cluster: &mut ClusterConfiguration, findings: &mut Findings) {
    findings.check("kubernetesVersion", cluster.kubernetes_version.require_supported());
    if let Some(warning) = cluster.kubernetes_version.untested_warning() {
        findings.warn("kubernetesVersion", warning);
    }
    if !cluster.control_plane_endpoint.is_empty() {
        findings.check("controlPlaneEndpoint", names::endpoint(&cluster.control_plane_endpoint).map(drop));
    }
    findings.check("certificatesDir", names::absolute_path(&cluster.certificates_dir));
    image_repository(&cluster.image_repository, "imageRepository", findings);
    image_repository(&cluster.dns.image_repository, "dns.imageRepository", findings);
    for gate in cluster.feature_gates.keys() {
        findings.check(
            format!("featureGates.{gate}"),
            names::one_of(gate, &Vec::from_iter(Gate::VARIANTS.iter().map(|it| it.name()))),
        );
    }
    alternative_names(&mut cluster.api_server.cert_sans, "apiServer.certSANs", findings);
    let ClusterConfiguration { api_server, controller_manager, scheduler, .. } = &cluster;
    component(&api_server.extra_args, &api_server.extra_volumes, "apiServer", findings);
    component(&controller_manager.extra_args, &controller_manager.extra_volumes, "controllerManager", findings);
    component(&scheduler.extra_args, &scheduler.extra_volumes, "scheduler", findings);
    etcd(&mut cluster.etcd, findings);
    networking(cluster, findings);
    validity_periods(cluster, findings);
}

fn image_repository(repository: &str, path: &str, findings: &mut Findings) {
    if !repository.is_empty() {
        findings.check(path, names::image_repository(repository));
    }
}

fn alternative_names(list: &mut [String], path: &str, findings: &mut Findings) {
    for (index, name) in list.iter_mut().enumerate() {
        name.make_ascii_lowercase();
        findings.check(format_args!("{path}[{index}]"), names::subject_alternative_name(name));
    }
}

fn component(extra_args: &[Arg], volumes: &[HostPathMount], path: &str, findings: &mut Findings) {
    const TYPES: [&str; 7] =
        ["DirectoryOrCreate", "Directory", "FileOrCreate", "File", "Socket", "CharDevice", "BlockDevice"];
    args(extra_args, &format!("{path}.extraArgs"), findings);
    for (index, volume) in volumes.iter().enumerate() {
        let path = format!("{path}.extraVolumes[{index}]");
        if [&volume.name, &volume.host_path, &volume.mount_path].iter().any(|field| field.is_empty()) {
            findings.error(&path, "needs name, hostPath and mountPath");
        }
        if !volume.path_type.is_empty() {
            findings.check(format!("{path}.pathType"), names::one_of(&volume.path_type, &TYPES));
        }
    }
}

fn etcd(etcd: &mut Etcd, findings: &mut Findings) {
    match (&etcd.local, &etcd.external) {
        (Some(_), Some(_)) => findings.error("etcd", "takes local or external, not both"),
        (None, Some(external)) => external_etcd(external, findings),
        (_, None) => {
            let local = etcd.local.get_or_insert_with(LocalEtcd::default);
            findings.check("etcd.local.dataDir", names::absolute_path(&local.data_dir));
            image_repository(&local.image_repository, "etcd.local.imageRepository", findings);
            args(&local.extra_args, "etcd.local.extraArgs", findings);
            alternative_names(&mut local.server_cert_sans, "etcd.local.serverCertSANs", findings);
            alternative_names(&mut local.peer_cert_sans, "etcd.local.peerCertSANs", findings);
        }
    }
}

fn external_etcd(external: &ExternalEtcd, findings: &mut Findings) {
    let ExternalEtcd { endpoints, http_endpoints, ca_file, cert_file, key_file } = external;
    if endpoints.is_empty() {
        findings.error("etcd.external.endpoints", "needs at least one URL");
    }
    if cert_file.is_empty() != key_file.is_empty() {
        findings.error("etcd.external", "certFile and keyFile go together");
    } else if !cert_file.is_empty() && ca_file.is_empty() {
        findings.error("etcd.external", "certFile and keyFile need caFile too");
    }
    for (field, file) in [("caFile", ca_file), ("certFile", cert_file), ("keyFile", key_file)] {
        if !file.is_empty() {
            findings.check(format!("etcd.external.{field}"), names::absolute_path(file));
        }
    }
    let uses_tls = [ca_file, cert_file, key_file].iter().any(|file| !file.is_empty());
    let lists = [("endpoints", endpoints), ("httpEndpoints", http_endpoints)].into_iter();
    for (field, (index, endpoint)) in lists.flat_map(|(field, list)| list.iter().enumerate().map(move |it| (field, it)))
    {
        let path = format!("etcd.external.{field}[{index}]");
        if uses_tls && !endpoint.starts_with("https://") {
            findings.error(path, format!("{endpoint:?} must start with https://, since certificates are given"));
        } else if !endpoint.starts_with("unix://") {
            findings.check(path, names::http_url(endpoint));
        }
    }
}

fn networking(cluster: &ClusterConfiguration, findings: &mut Findings) {
    const SERVICES: &str = "networking.serviceSubnet";
    const PODS: &str = "networking.podSubnet";
    findings.check("networking.dnsDomain", names::dns_name(&cluster.networking.dns_domain));
    let services = ranges(&cluster.networking.service_subnet, SERVICES, findings);
    for range in &services {
        // Cluster DNS takes the tenth address, and the API server allocates from at most 20 bits.
        let (widest, narrowest) = (range.max_prefix_len() - 20, range.max_prefix_len() - 4);
        if !(widest..=narrowest).contains(&range.prefix_len()) {
            findings.error(SERVICES, format!("{range} must be between a /{widest} and a /{narrowest}"));
        }
    }
    if cluster.networking.pod_subnet.is_empty() {
        return;
    }
    let pods = ranges(&cluster.networking.pod_subnet, PODS, findings);
    for range in &pods {
        if let Some(service) = services.iter().find(|service| names::overlap(**service, *range)) {
            findings.error(PODS, format!("the pod range {range} overlaps the service range {service}"));
        }
        match cluster.node_prefix_len(*range) {
            None => findings.error("controllerManager.extraArgs", "node-cidr-mask-size is not a prefix length"),
            Some(node) if node < range.prefix_len() => {
                findings.error(PODS, format!("{range} is smaller than the /{node} that each node takes"));
            }
            Some(node) if node - range.prefix_len() > 16 => {
                findings
                    .error(PODS, format!("{range} is too large; with a /{node} per node, /{} is the most", node - 16));
            }
            Some(_) => {}
        }
    }
}

fn ranges(list: &str, path: &str, findings: &mut Findings) -> Vec<IpNet> {
    let parsed: Result<Vec<IpNet>, String> = list.split(',').map(|range| names::range(range.trim())).collect();
    match parsed.as_deref() {
        Ok(ranges @ ([_] | [IpNet::V4(_), IpNet::V6(_)] | [IpNet::V6(_), IpNet::V4(_)])) => return ranges.to_vec(),
        Ok(_) => findings.error(path, "takes one range, or one IPv4 and one IPv6 range"),
        Err(message) => findings.error(path, message),
    }
    Vec::new()
}

fn validity_periods(cluster: &ClusterConfiguration, findings: &mut Findings) {
    let usual = ClusterConfiguration::default();
    let (leaf, ca) = (cluster.certificate_validity_period, cluster.ca_certificate_validity_period);
    for (path, period, usual) in [
        ("certificateValidityPeriod", leaf, usual.certificate_validity_period),
        ("caCertificateValidityPeriod", ca, usual.ca_certificate_validity_period),
    ] {
        if period > usual {
            findings.warn(path, format!("{period} is longer than the recommended {usual}"));
        }
    }
    if leaf > ca {
        findings.warn("certificateValidityPeriod", format!("{leaf} is longer than the CA's own {ca}"));
    }
}

/// Only a warning: such clusters exist, and work until an address collides.
pub(super) fn advertise_address(init: &InitConfiguration, cluster: &ClusterConfiguration, findings: &mut Findings) {
    let Some(address) = init.local_api_endpoint.advertise_address else { return };
    let networking = &cluster.networking;
    for (name, ranges) in [("pod", networking.pod_subnets()), ("service", networking.service_subnets())] {
        if let Some(range) = ranges.iter().find(|range| range.contains(&address)) {
            findings.warn("localAPIEndpoint.advertiseAddress", format!("{address} is inside the {name} range {range}"));
        }
    }
}

pub(super) fn kubelet(document: &Value, findings: &mut Findings) {
    choice(document, "cgroupDriver", &["cgroupfs", "systemd"], findings);
}

pub(super) fn kube_proxy(document: &Value, findings: &mut Findings) {
    choice(document, "mode", &["iptables", "ipvs", "nftables"], findings);
}

fn choice(document: &Value, field: &str, choices: &[&str], findings: &mut Findings) {
    if let Some(given) = document[field].as_str().filter(|given| !given.is_empty()) {
        findings.check(field, names::one_of(given, choices));
    }
}

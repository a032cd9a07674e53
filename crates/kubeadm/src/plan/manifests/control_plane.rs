//! The API server, the controller manager and the scheduler.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use careen_api::kubeadm::{Arg, ControlPlaneComponent, ExternalEtcd, HostPathMount};

use super::pod::{Probes, StaticPod, environment, file, folder, writable_folder};
use crate::layout::{CONTROLLER_MANAGER_PORT, Component, ETCD_CLIENT_PORT, FLEX_VOLUME_PLUGINS, SCHEDULER_PORT};
use crate::plan::certificates::Ca;
use crate::plan::flags::Flags;
use crate::plan::kubeconfigs::User;
use crate::plan::{Disk, images};
use crate::settings::{ControlPlane, argument};

const ENDPOINT_ANNOTATION: &str = "kubeadm.kubernetes.io/kube-apiserver.advertise-address.endpoint";
const SYSTEM_CERTIFICATES: &str = "/etc/ssl/certs";

pub(super) fn api_server(plane: ControlPlane<'_>) -> StaticPod {
    let (cluster, extra) = (plane.cluster, &plane.cluster.api_server);
    let mut flags = Flags::default();
    flags.set("advertise-address", plane.address.ip());
    flags.set("allow-privileged", true);
    flags.set("enable-admission-plugins", "NodeRestriction");
    flags.set("enable-bootstrap-token-auth", true);
    flags.set("kubelet-preferred-address-types", "InternalIP,ExternalIP,Hostname");
    flags.set("requestheader-allowed-names", "front-proxy-client");
    flags.set("requestheader-extra-headers-prefix", "X-Remote-Extra-");
    flags.set("requestheader-group-headers", "X-Remote-Group");
    flags.set("requestheader-username-headers", "X-Remote-User");
    flags.set("secure-port", plane.address.port());
    flags.set("service-account-issuer", format!("https://kubernetes.default.svc.{}", cluster.networking.dns_domain));
    flags.set("service-cluster-ip-range", &cluster.networking.service_subnet);
    for (name, file) in [
        ("client-ca-file", "ca.crt"),
        ("kubelet-client-certificate", "apiserver-kubelet-client.crt"),
        ("kubelet-client-key", "apiserver-kubelet-client.key"),
        ("proxy-client-cert-file", "front-proxy-client.crt"),
        ("proxy-client-key-file", "front-proxy-client.key"),
        ("requestheader-client-ca-file", "front-proxy-ca.crt"),
        ("service-account-key-file", "sa.pub"),
        ("service-account-signing-key-file", "sa.key"),
        ("tls-cert-file", "apiserver.crt"),
        ("tls-private-key-file", "apiserver.key"),
    ] {
        flags.set(name, plane.pki(file).display());
    }
    // The API server refuses to have both.
    if argument(&extra.extra_args, "authorization-config").is_none() {
        flags.set("authorization-mode", "Node,RBAC");
    }
    add_etcd_flags(&mut flags, plane);

    let mut mounts = trust_mounts(plane);
    mounts.extend(cluster.etcd.external.iter().flat_map(|external| external_etcd_mounts(plane, external)));
    mounts.extend_from_slice(&extra.extra_volumes);
    StaticPod {
        component: Component::ApiServer,
        image: images::kubernetes(cluster, Component::ApiServer.name()),
        flags: flags.overridden_by(&extra.extra_args, plane.cluster.release()),
        env: environment(&plane.node.host.proxy_variables, &extra.extra_envs),
        annotation: Some((ENDPOINT_ANNOTATION, plane.address.to_string())),
        requests: vec![("cpu", "250m")],
        mounts,
        probes: Probes {
            host: plane.address.ip().to_string(),
            port: plane.address.port(),
            scheme: "HTTPS",
            liveness: "/livez",
            readiness: Some("/readyz"),
            startup: "/livez",
        },
    }
}

fn add_etcd_flags(flags: &mut Flags, plane: ControlPlane<'_>) {
    if let Some(external) = &plane.cluster.etcd.external {
        flags.set("etcd-servers", external.endpoints.join(","));
        if !external.ca_file.is_empty() {
            flags.set("etcd-cafile", &external.ca_file);
        }
        if !external.cert_file.is_empty() && !external.key_file.is_empty() {
            flags.set("etcd-certfile", &external.cert_file);
            flags.set("etcd-keyfile", &external.key_file);
        }
        return;
    }
    let loopback = format!("https://{}", SocketAddr::new(plane.loopback(), ETCD_CLIENT_PORT));
    let local = plane.cluster.etcd.local.as_ref();
    let advertised = local.and_then(|local| argument(&local.extra_args, "advertise-client-urls"));
    flags.set("etcd-servers", advertised.unwrap_or(&loopback));
    flags.set("etcd-cafile", plane.pki("etcd/ca.crt").display());
    flags.set("etcd-certfile", plane.pki("apiserver-etcd-client.crt").display());
    flags.set("etcd-keyfile", plane.pki("apiserver-etcd-client.key").display());
}

pub(super) fn controller_manager(plane: ControlPlane<'_>, disk: &Disk) -> StaticPod {
    let (cluster, extra) = (plane.cluster, &plane.cluster.controller_manager);
    let mut flags = client_flags(User::ControllerManager);
    flags.set("cluster-name", &cluster.cluster_name);
    flags.set("controllers", "*,bootstrapsigner,tokencleaner");
    flags.set("use-service-account-credentials", true);
    for (name, file) in [
        ("client-ca-file", "ca.crt"),
        ("requestheader-client-ca-file", "front-proxy-ca.crt"),
        ("root-ca-file", "ca.crt"),
        ("service-account-private-key-file", "sa.key"),
    ] {
        flags.set(name, plane.pki(file).display());
    }
    let can_sign = !Ca::Cluster.is_external(plane.cluster, disk);
    for (name, file) in [("cluster-signing-cert-file", "ca.crt"), ("cluster-signing-key-file", "ca.key")] {
        flags.set(name, if can_sign { plane.pki(file) } else { PathBuf::new() }.display());
    }
    if !cluster.networking.pod_subnet.is_empty() {
        flags.set("allocate-node-cidrs", true);
        flags.set("cluster-cidr", &cluster.networking.pod_subnet);
        flags.set("service-cluster-ip-range", &cluster.networking.service_subnet);
    }

    let plugins = argument(&extra.extra_args, "flex-volume-plugin-dir").unwrap_or(FLEX_VOLUME_PLUGINS);
    let mut mounts = trust_mounts(plane);
    mounts.push(file("kubeconfig", User::ControllerManager.kubeconfig()));
    mounts.extend(cluster.release().mounts_flex_volumes.then(|| writable_folder("flexvolume-dir", plugins)));
    let probes = local_probes(&extra.extra_args, CONTROLLER_MANAGER_PORT, "/healthz");
    client_pod(plane, Component::ControllerManager, extra, flags, mounts, probes)
}

pub(super) fn scheduler(plane: ControlPlane<'_>) -> StaticPod {
    let extra = &plane.cluster.scheduler;
    let mounts = vec![file("kubeconfig", User::Scheduler.kubeconfig())];
    let probes = Probes { readiness: Some("/readyz"), ..local_probes(&extra.extra_args, SCHEDULER_PORT, "/livez") };
    client_pod(plane, Component::Scheduler, extra, client_flags(User::Scheduler), mounts, probes)
}

fn client_pod(
    plane: ControlPlane<'_>,
    component: Component,
    extra: &ControlPlaneComponent,
    flags: Flags,
    mut mounts: Vec<HostPathMount>,
    probes: Probes,
) -> StaticPod {
    mounts.extend_from_slice(&extra.extra_volumes);
    StaticPod {
        component,
        image: images::kubernetes(plane.cluster, component.name()),
        flags: flags.overridden_by(&extra.extra_args, plane.cluster.release()),
        env: environment(&plane.node.host.proxy_variables, &extra.extra_envs),
        annotation: None,
        requests: vec![("cpu", if component == Component::ControllerManager { "200m" } else { "100m" })],
        mounts,
        probes,
    }
}

fn client_flags(user: User) -> Flags {
    let mut flags = Flags::default();
    flags.set("bind-address", "127.0.0.1");
    flags.set("leader-elect", true);
    for name in ["kubeconfig", "authentication-kubeconfig", "authorization-kubeconfig"] {
        flags.set(name, user.kubeconfig().display());
    }
    flags
}

fn local_probes(extra: &[Arg], default_port: u16, path: &'static str) -> Probes {
    let host = match argument(extra, "bind-address") {
        None => "127.0.0.1",
        Some("0.0.0.0" | "::") => "",
        Some(address) => address,
    };
    let port = argument(extra, "secure-port").and_then(|port| port.parse().ok()).unwrap_or(default_port);
    Probes { host: host.to_owned(), port, scheme: "HTTPS", liveness: path, readiness: None, startup: path }
}

/// The cluster's certificates and the system's.
fn trust_mounts(plane: ControlPlane<'_>) -> Vec<HostPathMount> {
    let mut mounts =
        vec![folder("k8s-certs", &plane.cluster.certificates_dir), folder("ca-certs", SYSTEM_CERTIFICATES)];
    let named_after_path = |path: &&str| folder(&path.trim_start_matches('/').replace('/', "-"), path);
    mounts.extend(plane.node.host.trust_folders.iter().map(named_after_path));
    mounts
}

/// The folders of an external etcd's files, except those that another mount covers.
fn external_etcd_mounts(plane: ControlPlane<'_>, external: &ExternalEtcd) -> Vec<HostPathMount> {
    let files = [&external.ca_file, &external.cert_file, &external.key_file];
    let folders: BTreeSet<&Path> = files.into_iter().filter_map(|file| Path::new(file).parent()).collect();
    let mut mounts = trust_mounts(plane);
    let standard = mounts.len();
    for path in folders.into_iter().filter(|path| path.is_absolute()) {
        if !mounts.iter().any(|mount| path.starts_with(&mount.host_path)) {
            mounts.push(folder(&format!("etcd-certs-{}", mounts.len() - standard), path));
        }
    }
    mounts.split_off(standard)
}

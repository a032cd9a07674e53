//! The settings that suit nodes in namespaces, and that make them start sooner.

use std::net::SocketAddr;

use serde_json::json;

use super::LocalSpec;
use crate::Release;
use crate::check::Kind::{
    ClusterConfiguration as Cluster, InitConfiguration as Init, JoinConfiguration as Join,
    KubeProxyConfiguration as KubeProxy, KubeletConfiguration as Kubelet,
};
use crate::cluster::implied::{Row, has_own_etcd};
use crate::cluster::{API_SERVER_PORT, ClusterFile, PodNetwork, Resolved};
use crate::patches::{Patch, PatchType, Target};

const HELD: &str = "the gateway holds calls until an API server is ready, so none is backed off";
const ELECTS_ITSELF: &str = "at each start, even a lone member waits out an election timeout";
const COLLECTS_LESS: &str = "fewer garbage collections make it start sooner, for more memory";

pub(in crate::cluster) fn endpoint(file: &ClusterFile) -> SocketAddr {
    SocketAddr::new(file.default_service_subnets().gateway(), API_SERVER_PORT)
}

#[rustfmt::skip]
pub(in crate::cluster) fn values(own: &LocalSpec, file: &ClusterFile, resolved: &Resolved) -> Vec<Row> {
    let local = Some("provider.local");
    let one_control_plane = (file.spec.control_plane.count == 1).then_some("controlPlane.count");
    let builtin_network = (file.spec.network.pod_network == PodNetwork::Builtin).then_some("network.podNetwork");
    let local_etcd = local.filter(|_| has_own_etcd(file));
    // etcd checks these two against each other, so whoever sets one gets neither.
    let mut etcd_flags = file.documents.get(Cluster)["etcd"]["local"]["extraArgs"].as_array().into_iter().flatten();
    let has_own_timing = etcd_flags.any(|flag| flag["name"] == "heartbeat-interval" || flag["name"] == "election-timeout");
    let lone_etcd = local_etcd.and(one_control_plane).filter(|_| !has_own_timing);
    let gateway = endpoint(file);
    let endpoint = format!("https://{gateway}");
    let release = Release::of(&file.version().or_else(|| resolved.kubernetes_version.clone()).unwrap_or_default());
    let containerd = "unix:///run/containerd/containerd.sock";
    let roomy_heap = || json!({"name": "GOGC", "value": "300"});
    vec![
        (Cluster, "controlPlaneEndpoint", json!(gateway), local, "the gateway forwards to the control planes"),
        (Cluster, "apiServer/certSANs/-", json!("localhost"), local, "the API server is forwarded from the host"),
        (Cluster, "apiServer/certSANs/-", json!("127.0.0.1"), local, "the API server is forwarded from the host"),
        (Cluster, "apiServer/certSANs/-", json!(own.api_server.listen_address), Some("provider.local.apiServer.listenAddress"), "clients connect to it"),
        (Cluster, "etcd/local/extraArgs/unsafe-no-fsync", json!("true"), local_etcd.filter(|_| resolved.skips_sync), "the cluster is thrown away"),
        (Cluster, "etcd/local/extraArgs/heartbeat-interval", json!("20"), lone_etcd, ELECTS_ITSELF),
        (Cluster, "etcd/local/extraArgs/election-timeout", json!("100"), lone_etcd, ELECTS_ITSELF),
        (Cluster, "controllerManager/extraArgs/master", json!(endpoint), local, HELD),
        (Cluster, "scheduler/extraArgs/master", json!(endpoint), local, HELD),
        (Cluster, "etcd/local/extraEnvs/-", roomy_heap(), local_etcd, COLLECTS_LESS),
        (Cluster, "apiServer/extraEnvs/-", roomy_heap(), local, COLLECTS_LESS),
        (Cluster, "controllerManager/extraEnvs/-", roomy_heap(), local, COLLECTS_LESS),
        (Cluster, "scheduler/extraEnvs/-", roomy_heap(), local, COLLECTS_LESS),
        (Cluster, "controllerManager/extraArgs/kube-api-qps", json!("500"), local, "controllers start without throttling"),
        (Cluster, "controllerManager/extraArgs/kube-api-burst", json!("1000"), local, "controllers start without throttling"),
        (Cluster, "controllerManager/extraArgs/leader-elect", json!("false"), one_control_plane, "one replica needs no election"),
        (Cluster, "scheduler/extraArgs/leader-elect", json!("false"), one_control_plane, "one replica needs no election"),
        (Cluster, "controllerManager/extraArgs/allocate-node-cidrs", json!("false"), builtin_network, "careen gives each node its range"),

        (Init, "skipPhases/-", json!("preflight"), local, "careen made the node itself"),
        (Init, "nodeRegistration/imagePullPolicy", json!("Never"), local, "the images are already loaded"),
        (Join, "nodeRegistration/imagePullPolicy", json!("Never"), local, "the images are already loaded"),
        (Init, "nodeRegistration/criSocket", json!(containerd), local, "each node runs containerd"),
        (Join, "nodeRegistration/criSocket", json!(containerd), local, "each node runs containerd"),

        (Kubelet, "cgroupDriver", json!("cgroupfs"), local, "nodes have no systemd"),
        (Kubelet, "failSwapOn", json!(false), local, "the host may have swap"),
        (Kubelet, "failCgroupV1", json!(false), local.filter(|_| release.refuses_cgroup_v1), "the host may have cgroup v1"),
        (Kubelet, "oomScoreAdj", json!(0), local, "the kubelet must not outrank your own programs when memory runs out"),
        (Kubelet, "resolvConf", json!("/etc/resolv.conf"), local, "the node's resolver, not the host's"),
        (Kubelet, "imageGCHighThresholdPercent", json!(100), local, "loaded images cannot be pulled again"),
        (Kubelet, "evictionHard/nodefs.available", json!("0%"), local, "the disk is the host's"),
        (Kubelet, "evictionHard/nodefs.inodesFree", json!("0%"), local, "the disk is the host's"),
        (Kubelet, "evictionHard/imagefs.available", json!("0%"), local, "the disk is the host's"),
        (Kubelet, "serializeImagePulls", json!(false), local, "pods start sooner"),

        (KubeProxy, "mode", json!("iptables"), local, "it works on the most kernels"),
        (KubeProxy, "conntrack/maxPerCore", json!(0), local, "the limit is a setting of the whole host"),
        (KubeProxy, "iptables/minSyncPeriod", json!("0s"), local, "new Services work sooner"),
        (KubeProxy, "oomScoreAdj", json!(0), local.filter(|_| !resolved.shields_kube_proxy), "it must not outrank your own programs, and starts late where it may not"),
    ]
}

pub(in crate::cluster) fn patches(file: &ClusterFile) -> Vec<(Patch, &'static str)> {
    let strategic = |target, patch| Patch { target, kind: PatchType::Strategic, patch };
    let direct = json!([
        {"name": "KUBERNETES_SERVICE_HOST", "value": endpoint(file).ip()},
        {"name": "KUBERNETES_SERVICE_PORT", "value": API_SERVER_PORT.to_string()},
    ]);
    let coredns = json!({"name": "coredns", "env": direct, "readinessProbe": null});
    let coredns = json!({"spec": {"replicas": 1, "template": {"spec": {"containers": [coredns]}}}});
    let asks = |name, cpu| json!({"spec": {"containers": [{"name": name, "resources": {"requests": {"cpu": cpu}}}]}});
    let proxy = json!({"spec": {"template": asks("kube-proxy", "100m")}});
    let yields = "a smaller share of busy processors, so that the API server starts first";
    vec![
        (strategic(Target::CoreDnsDeployment, coredns), "one CoreDNS, which waits for no probe and no kube-proxy"),
        (strategic(Target::KubeProxyDaemonSet, proxy), "with no request, it would start last on busy processors"),
        (strategic(Target::KubeControllerManager, asks("kube-controller-manager", "100m")), yields),
        (strategic(Target::KubeScheduler, asks("kube-scheduler", "50m")), yields),
    ]
}

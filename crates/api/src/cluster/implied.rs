//! What the short fields imply. A row is used only where the user has neither set nor unset the value.

use serde_json::{Value, json};

use super::{API_SERVER_PORT, ClusterFile, GATEWAY, JoinMethod, POD_SUBNET, PodNetwork, Resolved, SERVICE_SUBNET};
use crate::{
    Release,
    check::Kind::{
        self, ClusterConfiguration as Cluster, InitConfiguration as Init, JoinConfiguration as Join,
        KubeProxyConfiguration as KubeProxy, KubeletConfiguration as Kubelet,
    },
    patches::{Patch, PatchType, Target},
};

/// The field that implies a row. `None` if, in this file, it does not.
type Cause = Option<&'static str>;

/// A document, a path, a value, a cause and a reason.
///
/// The step after `extraArgs` or `kubeletExtraArgs` is the name of a flag, and a last step of `-` adds to a list.
/// A row whose value is null is left out. Of two rows for one path, the first holds.
pub(super) type Row = (Kind, &'static str, Value, Cause, &'static str);

fn local(file: &ClusterFile) -> Cause {
    file.spec.provider.aws.is_none().then_some("provider.local")
}

const HELD: &str = "the gateway holds calls until an API server is ready, so none is backed off";
const ELECTS_ITSELF: &str = "at each start, even a lone member waits out an election timeout";
const BY_CONTROLLER: &str = "the cloud controller sets nodes up and routes their pods' addresses";
const COLLECTS_LESS: &str = "fewer garbage collections make it start sooner, for more memory";

#[rustfmt::skip]
pub(super) fn values(file: &ClusterFile, resolved: &Resolved) -> Vec<Row> {
    let spec = &file.spec;
    let when = |holds: bool, field| holds.then_some(field);
    let (local, aws) = (local(file), when(spec.provider.aws.is_some(), "provider.aws"));
    let provider = local.or(aws);
    let one_control_plane = local.and(when(spec.control_plane.count == 1, "controlPlane.count"));
    let builtin_network = local.and(when(spec.network.pod_network == PodNetwork::Builtin, "network.podNetwork"));
    let attested = when(spec.join == JoinMethod::Attested, "join");
    let certificates = file.documents.get(Cluster)["certificatesDir"].as_str().unwrap_or("/etc/kubernetes/pki");
    let local_etcd = local.filter(|_| file.documents.get(Cluster)["etcd"]["external"].is_null());
    // etcd checks these two against each other, so whoever sets one gets neither.
    let mut etcd_flags = file.documents.get(Cluster)["etcd"]["local"]["extraArgs"].as_array().into_iter().flatten();
    let has_own_timing = etcd_flags.any(|flag| flag["name"] == "heartbeat-interval" || flag["name"] == "election-timeout");
    let lone_etcd = local_etcd.and(one_control_plane).filter(|_| !has_own_timing);
    let listen_address = local.map(|_| spec.provider.local.api_server.listen_address);
    let endpoint = format!("https://{GATEWAY}:{API_SERVER_PORT}");
    let release = Release::of(&file.version().or_else(|| resolved.kubernetes_version.clone()).unwrap_or_default());
    let containerd = "unix:///run/containerd/containerd.sock";
    let roomy_heap = || json!({"name": "GOGC", "value": "300"});
    vec![
        (Cluster, "clusterName", json!(file.name), Some("metadata.name"), "the same name"),
        (Cluster, "kubernetesVersion", json!(spec.kubernetes_version), Some("kubernetesVersion"), "the same version"),
        (Cluster, "networking/podSubnet", json!(spec.network.pod_subnet), Some("network.podSubnet"), "the same range"),
        (Cluster, "networking/serviceSubnet", json!(spec.network.service_subnet), Some("network.serviceSubnet"), "the same range"),

        (Cluster, "kubernetesVersion", json!(resolved.kubernetes_version), provider, "the Kubernetes that was fetched"),
        (Cluster, "networking/podSubnet", json!(POD_SUBNET), provider, "a /24 for each node"),
        (Cluster, "networking/serviceSubnet", json!(SERVICE_SUBNET), provider, "the same range as in kind"),
        (Cluster, "controlPlaneEndpoint", json!(format!("{GATEWAY}:{API_SERVER_PORT}")), local, "the gateway forwards to the control planes"),
        (Cluster, "apiServer/certSANs/-", json!("localhost"), local, "the API server is forwarded from the host"),
        (Cluster, "apiServer/certSANs/-", json!("127.0.0.1"), local, "the API server is forwarded from the host"),
        (Cluster, "apiServer/certSANs/-", json!(listen_address), Some("provider.local.apiServer.listenAddress"), "clients connect to it"),
        (Cluster, "encryptionAlgorithm", json!("ECDSA-P256"), provider, "these keys are quick to make"),
        (Cluster, "etcd/local/imageTag", json!(resolved.etcd_tag), local_etcd.or(aws), "the etcd that was fetched"),
        (Cluster, "etcd/local/extraArgs/unsafe-no-fsync", json!("true"), local_etcd.filter(|_| resolved.skips_sync), "the cluster is thrown away"),
        (Cluster, "etcd/local/extraArgs/heartbeat-interval", json!("20"), lone_etcd, ELECTS_ITSELF),
        (Cluster, "etcd/local/extraArgs/election-timeout", json!("100"), lone_etcd, ELECTS_ITSELF),
        (Cluster, "featureGates/RootlessControlPlane", json!(true), Some("kind: Cluster"), "each component runs as its own user"),
        (Cluster, "controllerManager/extraArgs/master", json!(endpoint), local, HELD),
        (Cluster, "scheduler/extraArgs/master", json!(endpoint), local, HELD),
        (Cluster, "etcd/local/extraEnvs/-", roomy_heap(), local_etcd, COLLECTS_LESS),
        (Cluster, "apiServer/extraEnvs/-", roomy_heap(), local, COLLECTS_LESS),
        (Cluster, "controllerManager/extraEnvs/-", roomy_heap(), local, COLLECTS_LESS),
        (Cluster, "scheduler/extraEnvs/-", roomy_heap(), local, COLLECTS_LESS),
        (Cluster, "dns/imageTag", json!(resolved.coredns_tag), provider, "the CoreDNS that was fetched"),
        (Cluster, "controllerManager/extraArgs/kube-api-qps", json!("500"), local, "controllers start without throttling"),
        (Cluster, "controllerManager/extraArgs/kube-api-burst", json!("1000"), local, "controllers start without throttling"),
        (Cluster, "controllerManager/extraArgs/leader-elect", json!("false"), one_control_plane, "one replica needs no election"),
        (Cluster, "scheduler/extraArgs/leader-elect", json!("false"), one_control_plane, "one replica needs no election"),
        (Cluster, "controllerManager/extraArgs/allocate-node-cidrs", json!("false"), builtin_network, "careen gives each node its range"),
        (Cluster, "apiServer/extraArgs/kubelet-certificate-authority", json!(format!("{certificates}/ca.crt")), attested, "kubelets have certificates from the cluster's CA"),

        (Cluster, "controllerManager/extraArgs/cloud-provider", json!("external"), aws, BY_CONTROLLER),
        (Init, "nodeRegistration/kubeletExtraArgs/cloud-provider", json!("external"), aws, BY_CONTROLLER),
        (Join, "nodeRegistration/kubeletExtraArgs/cloud-provider", json!("external"), aws, BY_CONTROLLER),
        (Init, "timeouts/kubernetesAPICall", json!("5m"), aws, "a new load balancer takes minutes to pass traffic"),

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
        (Kubelet, "serverTLSBootstrap", json!(true), attested, "the verifier approves a machine's own addresses"),

        (KubeProxy, "mode", json!("iptables"), local, "it works on the most kernels"),
        (KubeProxy, "conntrack/maxPerCore", json!(0), local, "the limit is a setting of the whole host"),
        (KubeProxy, "iptables/minSyncPeriod", json!("0s"), local, "new Services work sooner"),
    ]
}

/// A patch, its cause and its reason. These go before the user's patches, which can therefore undo them.
pub(super) fn patches(file: &ClusterFile) -> Vec<(Patch, Cause, &'static str)> {
    let local = local(file);
    let strategic = |target, patch| Patch { target, kind: PatchType::Strategic, patch };
    let direct = json!([
        {"name": "KUBERNETES_SERVICE_HOST", "value": GATEWAY},
        {"name": "KUBERNETES_SERVICE_PORT", "value": API_SERVER_PORT.to_string()},
    ]);
    let coredns = json!({"name": "coredns", "env": direct, "readinessProbe": null});
    let coredns = json!({"spec": {"replicas": 1, "template": {"spec": {"containers": [coredns]}}}});
    let asks = |name, cpu| json!({"spec": {"containers": [{"name": name, "resources": {"requests": {"cpu": cpu}}}]}});
    let proxy = json!({"spec": {"template": asks("kube-proxy", "100m")}});
    let yields = "a smaller share of busy processors, so that the API server starts first";
    vec![
        (
            strategic(Target::CoreDnsDeployment, coredns),
            local,
            "one CoreDNS, which waits for no probe and no kube-proxy",
        ),
        (
            strategic(Target::KubeProxyDaemonSet, proxy),
            local,
            "with no request, it would start last on busy processors",
        ),
        (strategic(Target::KubeControllerManager, asks("kube-controller-manager", "100m")), local, yields),
        (strategic(Target::KubeScheduler, asks("kube-scheduler", "50m")), local, yields),
    ]
}

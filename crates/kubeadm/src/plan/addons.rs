//! CoreDNS and kube-proxy.

use careen_api::kubeadm::ClusterConfiguration;
use careen_api::patches::Target;
use careen_api::yaml;
use careen_core::Result;
use serde_json::{Value, json};

use super::objects::{
    JOINING_GROUP, SYSTEM, cluster_role_binding, config_map, group, readable_by, service_account,
    service_account_subject, tcp_port,
};
use super::stored_config::ComponentConfig;
use super::{images, patch};
use crate::settings::{ControlPlane, dns_service_address};

pub(crate) const COREDNS_DEPLOYMENT_PATH: &str = "/apis/apps/v1/namespaces/kube-system/deployments/coredns";
pub(crate) const COREDNS_CONFIG_PATH: &str = "/api/v1/namespaces/kube-system/configmaps/coredns";
pub(crate) const PATCHES_ANNOTATION: &str = "careen.dev/patches";

/// The first CoreDNS whose cache plugin takes `disable`.
const CACHE_DISABLE_SINCE: [u32; 3] = [1, 9, 4];

pub(crate) struct Addon {
    /// What the workload needs. It comes first, so that no pod fails once and is then backed off.
    pub support: Vec<Value>,
    pub workload: Value,
    /// kubeadm's output.
    pub lines: Vec<String>,
}

/// What administrators tune on a running CoreDNS, and a second run therefore keeps.
#[derive(Default)]
pub(crate) struct RunningCoreDns {
    pub replicas: Option<u64>,
    pub has_corefile: bool,
}

pub(crate) fn coredns(plane: ControlPlane<'_>, running: &RunningCoreDns) -> Result<Addon> {
    let cluster = plane.cluster;
    let mut workload: Value = yaml::from_str(include_str!("templates/coredns.yaml"))?;
    if let Some(replicas) = running.replicas {
        workload["spec"]["replicas"] = replicas.into();
    }
    let container = &mut workload["spec"]["template"]["spec"]["containers"][0];
    container["image"] = images::coredns(cluster).into();
    if cluster.release().names_probe_ports {
        for (probe, name) in [("livenessProbe", "liveness-probe"), ("readinessProbe", "readiness-probe")] {
            let number = std::mem::replace(&mut container[probe]["httpGet"]["port"], name.into());
            extend(&mut container["ports"], [tcp_port(name, serde_json::from_value(number)?)]);
        }
    }
    let mut lines = patch_and_note(plane, Target::CoreDnsDeployment, &mut workload)?;
    lines.push("[addons] Applied essential addon: CoreDNS".into());

    let mut service: Value = yaml::from_str(include_str!("templates/coredns-service.yaml"))?;
    service["spec"]["clusterIP"] = dns_service_address(cluster)?.to_string().into();
    let mut support = yaml::documents(include_str!("templates/coredns-support.yaml"))?;
    support.push(service);
    if !running.has_corefile {
        support.push(config_map(SYSTEM, "coredns", &[("Corefile", corefile(cluster))]));
    }
    Ok(Addon { support, workload, lines })
}

fn corefile(cluster: &ClusterConfiguration) -> String {
    let uncached = " {\n       disable success $DOMAIN\n       disable denial $DOMAIN\n    }";
    include_str!("templates/Corefile")
        .replace("$CACHE_OPTIONS", if images::coredns_version(cluster) >= CACHE_DISABLE_SINCE { uncached } else { "" })
        .replace("$DOMAIN", &cluster.networking.dns_domain)
}

/// The user's document over kubeadm's defaults.
pub(crate) fn kube_proxy_config(plane: ControlPlane<'_>, given: Option<&Value>) -> Result<ComponentConfig> {
    let mut recommended = vec![
        ("/bindAddress", json!(if plane.address.is_ipv6() { "::" } else { "0.0.0.0" })),
        ("/clientConnection/kubeconfig", json!("/var/lib/kube-proxy/kubeconfig.conf")),
    ];
    if !plane.cluster.networking.pod_subnet.is_empty() {
        recommended.push(("/clusterCIDR", json!(plane.cluster.networking.pod_subnet)));
    }
    let mut config = ComponentConfig::new(include_str!("templates/kube-proxy.yaml"), &recommended, given)?;
    if config.document["mode"] == "" {
        config.document["mode"] = plane.cluster.release().proxy_mode.into();
    }
    Ok(config)
}

pub(crate) fn kube_proxy(plane: ControlPlane<'_>, config: &ComponentConfig) -> Result<Addon> {
    let mut workload: Value = yaml::from_str(include_str!("templates/kube-proxy-daemon-set.yaml"))?;
    let container = &mut workload["spec"]["template"]["spec"]["containers"][0];
    container["image"] = images::kubernetes(plane.cluster, "kube-proxy").into();
    extend(&mut container["env"], plane.node.host.proxy_variables.iter().map(|variable| json!(variable)));
    let mut lines = patch_and_note(plane, Target::KubeProxyDaemonSet, &mut workload)?;
    lines.push("[addons] Applied essential addon: kube-proxy".into());

    let kubeconfig = include_str!("templates/kube-proxy-kubeconfig.yaml").replace("$SERVER", &plane.cluster_url());
    let data = [("config.conf", yaml::to_string(&config.document)?), ("kubeconfig.conf", kubeconfig)];
    let mut files = config.config_map("kube-proxy", &mut data.map(|(key, text)| (key, text.trim_end().to_owned())));
    files["metadata"]["labels"]["app"] = "kube-proxy".into();
    let mut support = readable_by(files, "kube-proxy", &[group(JOINING_GROUP)]);
    support.push(service_account("kube-proxy"));
    support.push(cluster_role_binding(
        "kubeadm:node-proxier",
        "system:node-proxier",
        service_account_subject("kube-proxy"),
    ));
    Ok(Addon { support, workload, lines })
}

/// Whichever control plane is upgraded last applies them again, and it may never have been given them.
fn patch_and_note(plane: ControlPlane<'_>, target: Target, workload: &mut Value) -> Result<Vec<String>> {
    let lines = patch(&plane.node.patches, target, workload)?;
    let own: Vec<_> = plane.node.patches.iter().filter(|patch| patch.target == target).collect();
    if let Some(metadata) = workload.get_mut("metadata").and_then(Value::as_object_mut).filter(|_| !own.is_empty())
        && let Some(annotations) = metadata.entry("annotations").or_insert(json!({})).as_object_mut()
    {
        annotations.insert(PATCHES_ANNOTATION.into(), serde_json::to_string(&own)?.into());
    }
    Ok(lines)
}

fn extend(list: &mut Value, items: impl IntoIterator<Item = Value>) {
    if let Value::Array(list) = list {
        list.extend(items);
    }
}

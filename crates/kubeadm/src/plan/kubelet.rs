//! The kubelet's configuration: the cluster's, and this node's files made from it.

use careen_api::kubeadm::{ClusterConfiguration, Taint};
use careen_api::patches::{Patch, PatchType, Target};
use careen_api::{Gate, Program, yaml};
use careen_core::Result;
use itertools::Itertools;
use serde_json::{Value, json};

use super::flags::Flags;
use super::stored_config::ComponentConfig;
use super::{Disk, PUBLIC, Plan, images};
use crate::layout::{KUBELET_CONFIG, KUBELET_FLAGS, KUBELET_HEALTH_PORT, KUBELET_INSTANCE_CONFIG};
use crate::settings::{Node, dns_service_address};

/// What every kubelet of the cluster starts from: the user's document over kubeadm's defaults.
pub(crate) fn cluster_config(cluster: &ClusterConfiguration, given: Option<&Value>) -> Result<ComponentConfig> {
    let recommended = [
        ("/authentication/anonymous/enabled", json!(false)),
        ("/authentication/webhook/enabled", json!(true)),
        ("/authentication/x509/clientCAFile", json!(cluster.certificates_dir.join("ca.crt"))),
        ("/authorization/mode", json!("Webhook")),
        ("/clusterDNS", json!([dns_service_address(cluster)?])),
        ("/clusterDomain", json!(cluster.networking.dns_domain)),
        ("/healthzBindAddress", json!("127.0.0.1")),
        ("/healthzPort", json!(KUBELET_HEALTH_PORT)),
        ("/rotateCertificates", json!(true)),
        ("/staticPodPath", json!(crate::layout::MANIFESTS)),
    ];
    let mut config = ComponentConfig::new(include_str!("templates/kubelet.yaml"), &recommended, given)?;
    // kubeadm overrules the user here. Only a patch can turn rotation off.
    config.document["rotateCertificates"] = json!(true);
    Ok(config)
}

/// A worker registers with its taints, because it may not change them afterwards.
pub(crate) fn flags_file(node: &Node, cluster: &ClusterConfiguration, register_with: &[Taint]) -> Plan {
    let mut flags = Flags::default();
    if !Gate::NodeLocalCriSocket.is_on(cluster) {
        flags.set("container-runtime-endpoint", &node.runtime_endpoint);
    }
    if cluster.release().names_pause_image {
        flags.set("pod-infra-container-image", images::pause(cluster));
    }
    if node.name != node.host.name {
        flags.set("hostname-override", &node.name);
    }
    if !register_with.is_empty() {
        flags.set("register-with-taints", register_with.iter().join(","));
    }
    let line = flags.overridden_by(&node.registration.kubelet_extra_args, cluster.release()).join(" ");
    // The value must not be able to end its quotes and set other variables.
    let quoted = line.replace('\\', r"\\").replace('"', r#"\""#).replace('\n', " ");
    let mut plan =
        Plan::saying(format!("[kubelet-start] Writing kubelet environment file with flags to file {KUBELET_FLAGS:?}"));
    plan.write(KUBELET_FLAGS, format!("KUBELET_KUBEADM_ARGS=\"{quoted}\"\n"), PUBLIC);
    plan
}

/// A kubelet does not start with a flag that it no longer has. kubeadm's own is taken out, and a user's is named.
pub(crate) fn without_retired_flags(cluster: &ClusterConfiguration, disk: &Disk) -> Result<Plan> {
    let (mut plan, release, own) = (Plan::default(), cluster.release(), "--pod-infra-container-image=");
    let mut text = disk.read(KUBELET_FLAGS.as_ref())?.unwrap_or_default();
    if let Some((before, rest)) = text.split_once(own).filter(|_| !release.names_pause_image) {
        text = format!("{before}{}", rest.trim_start_matches(|it: char| !it.is_whitespace() && it != '"'));
        plan.write(KUBELET_FLAGS, &text, PUBLIC);
    }
    for flag in text.split([' ', '"', '=']).filter_map(|word| word.strip_prefix("--")) {
        if let Some(since) = release.flag_went_in(Program::Kubelet, flag) {
            plan.warn(format!("take --{flag} out of {KUBELET_FLAGS}: from {since}, a kubelet does not start with it"));
        }
    }
    Ok(plan)
}

pub(crate) fn config_files(node: &Node, cluster: &ClusterConfiguration, shared: &Value) -> Result<Plan> {
    let (mut plan, mut config, mut patches) = (Plan::default(), shared.clone(), node.patches.clone());
    let writing = |path: &str| format!("[kubelet-start] Writing kubelet configuration to file {path:?}");
    if let (Some(path), Some(fields)) = (node.host.resolv_conf, config.as_object_mut()) {
        fields.entry("resolvConf").or_insert(json!(path));
    }
    if Gate::NodeLocalCriSocket.is_on(cluster) {
        let endpoint = json!(node.runtime_endpoint);
        plan.say(writing(KUBELET_INSTANCE_CONFIG));
        plan.write(KUBELET_INSTANCE_CONFIG, format!("containerRuntimeEndpoint: {endpoint}\n"), PUBLIC);
        let patch = json!({"containerRuntimeEndpoint": endpoint});
        patches.push(Patch { target: Target::KubeletConfiguration, kind: PatchType::Strategic, patch });
    }
    plan.patch(&patches, Target::KubeletConfiguration, &mut config)?;
    plan.say(writing(KUBELET_CONFIG));
    plan.write(KUBELET_CONFIG, yaml::to_string(&config)?, PUBLIC);
    Ok(plan)
}

//! Which changes of version and of configuration are safe. No I/O.

use careen_api::KubernetesVersion;
use careen_api::kubeadm::{ClusterConfiguration, UpgradeSettings};

use crate::kubelet::KUBELET_SKEW;
use crate::settings::split_endpoint;

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Objection {
    pub text: String,
    /// `--force` overrides it.
    pub is_forceable: bool,
}

/// kubeadm's policy. `running` has the version of every API server, so that none is left two minors behind.
pub(super) fn skew(
    running: &[KubernetesVersion],
    target: &KubernetesVersion,
    kubelets: &[KubernetesVersion],
    settings: &UpgradeSettings,
) -> Vec<Objection> {
    let mut all = Vec::new();
    let mut object = |is_forceable, text| all.push(Objection { text, is_forceable });
    if let Err(error) = target.require_supported() {
        object(false, error.to_string());
    }
    if let Some(far) = running.iter().find(|it| it.major != target.major || it.minor.abs_diff(target.minor) > 1) {
        object(target.pre_release.is_some(), format!("{target} is more than one minor version away from {far}"));
    }
    if let Some(stage) = target.pre_release.as_ref().filter(|_| !running.contains(target))
        && !(settings.allow_experimental_upgrades || settings.allow_rc_upgrades && stage.starts_with("rc"))
    {
        object(true, format!("{target} is an unstable version, and no --allow-*-upgrades flag allows it"));
    }
    if let Some(old) = kubelets.iter().find(|kubelet| kubelet.minor + KUBELET_SKEW < target.minor) {
        object(true, format!("a kubelet is at {old}, over {KUBELET_SKEW} minor versions behind {target}"));
    }
    if let Some(new) = kubelets.iter().find(|kubelet| kubelet.minor > target.minor) {
        object(true, format!("a kubelet is at {new}, and may not be newer than {target}"));
    }
    all
}

/// Each difference that no running cluster can take, with the reason.
pub fn unsafe_changes(old: &ClusterConfiguration, new: &ClusterConfiguration) -> Vec<String> {
    let (before, after) = (&old.networking, &new.networking);
    let still_covered =
        before.pod_subnets().iter().all(|range| after.pod_subnets().iter().any(|it| it.contains(range)));
    let endpoint = |cluster: &ClusterConfiguration| {
        let (host, port) = split_endpoint(&cluster.control_plane_endpoint);
        (host.to_owned(), port)
    };
    let ((old_host, old_port), (new_host, new_port)) = (endpoint(old), endpoint(new));
    let data = |cluster: &ClusterConfiguration| cluster.etcd.local.as_ref().map(|local| local.data_dir.clone());
    let rules = [
        (
            before.service_subnets() != after.service_subnets(),
            "networking.serviceSubnet: every Service has its address from the old range",
        ),
        (!still_covered, "networking.podSubnet: nodes have their ranges from the old one, so it can only grow"),
        (before.dns_domain != after.dns_domain, "networking.dnsDomain: service account tokens name it as their issuer"),
        (
            old_host != new_host || new_port.is_some_and(|port| port != old_port.unwrap_or(6443)),
            "controlPlaneEndpoint: every node's kubeconfig has the old one",
        ),
        (old.certificates_dir != new.certificates_dir, "certificatesDir: every node has its keys in the old one"),
        (data(old) != data(new), "etcd: its data would stay in the old place, and the cluster would start empty"),
    ];
    rules.into_iter().filter(|(applies, _)| *applies).map(|(_, text)| text.to_owned()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn objections(running: &[&str], target: &str, kubelet: &str, settings: &UpgradeSettings) -> Vec<bool> {
        let running: Vec<_> = running.iter().map(|text| text.parse().unwrap()).collect();
        let found = skew(&running, &target.parse().unwrap(), &[kubelet.parse().unwrap()], settings);
        found.into_iter().map(|objection| objection.is_forceable).collect()
    }

    #[test]
    fn skew_is_kubeadm_s() {
        let plain = UpgradeSettings::default();
        assert_eq!(objections(&["1.33.4", "1.34.3"], "1.34.3", "1.31.0", &plain), [false; 0]);
        assert_eq!(objections(&["1.33.4", "1.34.3"], "1.35.0", "1.33.0", &plain), [false]);
        assert_eq!(objections(&["1.33.4"], "1.32.0", "1.32.0", &plain), [false]);
        assert_eq!(objections(&["1.33.4"], "1.34.3", "1.30.0", &plain), [true]);
        assert_eq!(objections(&["1.34.3"], "1.33.4", "1.34.3", &plain), [true]);
        let candidates = UpgradeSettings { allow_rc_upgrades: true, ..plain };
        assert_eq!(objections(&["1.34.3"], "1.35.0-rc.1", "1.34.3", &candidates), [false; 0]);
        assert_eq!(objections(&["1.34.3"], "1.35.0-beta.1", "1.34.3", &candidates), [true]);
    }

    #[test]
    fn a_pod_range_may_grow_and_a_service_range_may_not_move() {
        let with = |pods: &str, services: &str| {
            let mut cluster = ClusterConfiguration::default();
            (cluster.networking.pod_subnet, cluster.networking.service_subnet) = (pods.into(), services.into());
            cluster
        };
        let old = with("10.244.0.0/16", "10.96.0.0/16");
        assert!(unsafe_changes(&old, &with("10.244.0.0/15", "10.96.0.0/16")).is_empty());
        assert_eq!(unsafe_changes(&old, &with("10.244.0.0/17", "10.97.0.0/16")).len(), 2);
    }
}

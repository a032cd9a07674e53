//! Between v1beta3 and v1beta4, in both directions.

use careen_api::{kubeadm::Documents, yaml};
use proptest::prelude::*;
use serde_json::{Value, json};

fn parse(text: &str) -> Documents {
    Documents::parse("k.yaml", text).unwrap_or_else(|problems| panic!("{problems}\n{text}")).0
}

/// Settings that both versions can hold.
#[derive(Clone, Debug)]
struct Settings {
    flags: [std::collections::BTreeMap<String, String>; 6],
    timeouts: [Option<String>; 2],
    taints: Option<Value>,
    external_etcd: bool,
    port: u16,
    name: String,
}

prop_compose! {
    fn settings()(
        flags in prop::array::uniform6(prop::collection::btree_map("[a-z][a-z-]{0,8}", ".{0,8}", 0..4)),
        timeouts in prop::array::uniform2(prop::option::of("[1-9]{1,2}h[0-9]{1,2}m[0-9]\\.[0-9]{1,3}s")),
        taints in prop::option::of(prop::collection::btree_set("[a-z0-9]{1,4}", 0..3)),
        (external_etcd, port, name) in (any::<bool>(), 1..=u16::MAX, "[a-z0-9]{1,6}"),
    ) -> Settings {
        let taints = taints.map(|keys| keys.iter().map(|key| json!({"key": key, "effect": "NoExecute"})).collect());
        Settings { flags, timeouts, taints, external_etcd, port, name }
    }
}

impl Settings {
    fn file(&self, version: &str) -> String {
        let Self { timeouts: [control_plane, discovery], taints, port, name, .. } = self;
        let is_old = version == "v1beta3";
        let [first_kubelet, kubelet, api, manager, scheduler, etcd] = self.flags.clone().map(|map| match is_old {
            true => json!(map),
            false => map.iter().map(|(name, value)| json!({"name": name, "value": value})).collect(),
        });
        let mut init = json!({
            "kind": "InitConfiguration", "localAPIEndpoint": {"bindPort": port}, "skipPhases": [name],
            "nodeRegistration": {"name": name, "kubeletExtraArgs": first_kubelet, "taints": taints},
            "bootstrapTokens": [{"description": name, "ttl": discovery}],
        });
        let etcd = match self.external_etcd {
            true => json!({"external": {"endpoints": ["http://192.0.2.1:2379"]}}),
            false => json!({"local": {"extraArgs": etcd, "imageTag": name}}),
        };
        let mut cluster = json!({
            "kind": "ClusterConfiguration", "clusterName": name, "etcd": etcd, "scheduler": {"extraArgs": scheduler},
            "apiServer": {"extraArgs": api, "certSANs": [name]}, "controllerManager": {"extraArgs": manager},
        });
        let mut join = json!({
            "kind": "JoinConfiguration", "nodeRegistration": {"kubeletExtraArgs": kubelet, "taints": taints},
            "discovery": {"file": {"kubeConfigPath": "https://192.0.2.1/config"}}, "patches": {"directory": name},
        });
        if is_old {
            cluster["apiServer"]["timeoutForControlPlane"] = json!(control_plane);
            join["discovery"]["timeout"] = json!(discovery);
        } else {
            init["timeouts"] = json!({"controlPlaneComponentHealthCheck": control_plane});
            join["timeouts"] = json!({"discovery": discovery});
        }
        let kubelet =
            json!({"apiVersion": "kubelet.config.k8s.io/v1beta1", "kind": "KubeletConfiguration", "maxPods": port});
        let versioned = [init, cluster, join].map(|mut document| {
            document["apiVersion"] = json!(format!("kubeadm.k8s.io/{version}"));
            document
        });
        yaml::stream(versioned.into_iter().chain([kubelet]))
    }
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn v1beta3_survives_the_way_through_v1beta4(settings in settings()) {
        let old = parse(&settings.file("v1beta3"));
        prop_assert_eq!(&old, &parse(&settings.file("v1beta4")));
        let new = parse(&old.to_yaml().unwrap());
        prop_assert_eq!(&old, &new);
        prop_assert_eq!(&old, &parse(&new.to_v1beta3_yaml().unwrap()));
    }

    #[test]
    fn v1beta4_survives_the_way_through_v1beta3(settings in settings()) {
        let new = parse(&settings.file("v1beta4"));
        let text = new.to_v1beta3_yaml().unwrap();
        let (old, warnings) = Documents::parse("k.yaml", &text).unwrap();
        prop_assert_eq!(text.matches("apiVersion: kubeadm.k8s.io/v1beta3\n").count(), 3);
        prop_assert!(warnings.iter().all(|warning| warning.message.contains("deprecated")), "{warnings:?}");
        prop_assert_eq!(old.to_yaml().unwrap(), new.to_yaml().unwrap());
    }
}

#[test]
fn a_timeout_moves_to_a_document_that_was_not_there() {
    let text =
        "apiVersion: kubeadm.k8s.io/v1beta4\nkind: InitConfiguration\ntimeouts: {controlPlaneComponentHealthCheck: 9s}";
    assert_eq!(parse(&parse(text).to_v1beta3_yaml().unwrap()).init, parse(text).init);
}

#[test]
fn all_that_v1beta3_cannot_hold_is_named() {
    let documents = [
        "InitConfiguration\ndryRun: true\ntimeouts: {etcdAPICall: 1s}\nnodeRegistration: {imagePullSerial: false}",
        "ClusterConfiguration\nencryptionAlgorithm: RSA-4096\ncertificateValidityPeriod: 1h\n\
         caCertificateValidityPeriod: 2h\nproxy: {disabled: true}\ndns: {disabled: true}\n\
         scheduler: {extraEnvs: [{name: A}], extraArgs: [{name: v, value: '1'}, {name: v, value: '2'}]}",
        "ResetConfiguration",
        "UpgradeConfiguration",
    ];
    let text = documents.map(|rest| format!("apiVersion: kubeadm.k8s.io/v1beta4\nkind: {rest}\n")).join("---\n");
    insta::assert_snapshot!(parse(&text).to_v1beta3_yaml().unwrap_err());
}

use std::collections::BTreeMap;

use careen_api::{
    KubernetesVersion,
    kubeadm::{ClusterConfiguration, Documents, InitConfiguration, JoinConfiguration, Purpose},
    yaml,
};
use proptest::prelude::*;
use serde_json::{Value, json};

use crate::lines;

fn parse(text: &str) -> Documents {
    Documents::parse("k.yaml", text).unwrap_or_else(|problems| panic!("{problems}")).0
}

#[test]
fn v1beta3_converts_as_in_kubeadm() {
    let (documents, warnings) = Documents::parse("k.yaml", include_str!("data/v1beta3.yaml")).unwrap();
    let (_comment, kubeadms) = include_str!("data/v1beta3-migrated.yaml").split_once('\n').unwrap();
    assert_eq!(documents.to_yaml().unwrap(), kubeadms);
    insta::assert_snapshot!(lines(&warnings));
}

#[test]
fn every_problem_is_reported_at_once() {
    insta::assert_snapshot!(Documents::parse("k.yaml", include_str!("data/kubeadm-faulty.yaml")).unwrap_err());
}

#[test]
fn what_kubeadm_warns_about_stays_a_warning() {
    let text = "\
apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfigration
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: stable-1.33
clusterName: a
clusterName: b
podSubnet: 10.1.0.0/16
apiserver: {}
certificateValidityPeriod: 9000h
dns: {imageTag: 1.30}
---
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
maxPod: 3
";
    let (documents, warnings) = Documents::parse("k.yaml", text).unwrap();
    insta::assert_snapshot!(lines(&warnings));
    let cluster = documents.cluster.unwrap();
    assert_eq!(cluster.kubernetes_version, KubernetesVersion::new(1, 33, 4));
    assert_eq!((cluster.cluster_name.as_str(), cluster.dns.image_tag.as_str()), ("b", "1.30"));
}

#[test]
fn no_taints_differ_from_unset_taints() {
    let taints = |field: &str| {
        let text =
            format!("apiVersion: kubeadm.k8s.io/v1beta4\nkind: InitConfiguration\nnodeRegistration: {{{field}}}");
        parse(&parse(&text).to_yaml().unwrap()).init.unwrap().node_registration.taints
    };
    assert_eq!((taints(""), taints("taints: null"), taints("taints: []")), (None, None, Some(Vec::new())));
}

#[test]
fn a_command_passes_over_documents_that_it_does_not_use() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let (init, join) = (Some(InitConfiguration::default()), Some(JoinConfiguration::default()));
    std::fs::write(&file, Documents { init: init.clone(), join, ..Documents::default() }.to_yaml().unwrap()).unwrap();
    assert_eq!(Documents::read_for(Purpose::Init, &file).unwrap().0, Documents { init, ..Documents::default() });
    assert!(Documents::read_for(Purpose::Join, &file).unwrap_err().to_string().contains("discovery: needs"));
}

#[test]
fn values_from_flags_meet_the_same_rules() {
    let mut cluster = ClusterConfiguration::default();
    cluster.networking.pod_subnet = "10.96.0.0/16".into();
    assert_eq!(
        Documents { cluster: Some(cluster), ..Documents::default() }.validate().unwrap_err().to_string(),
        "ClusterConfiguration networking.podSubnet: the pod range 10.96.0.0/16 overlaps the service range 10.96.0.0/12"
    );
}

#[test]
fn the_stored_configuration_reads_back() {
    let cluster = parse(include_str!("data/v1beta3.yaml")).cluster.unwrap();
    assert_eq!(yaml::from_str::<ClusterConfiguration>(&yaml::to_string(&cluster).unwrap()).unwrap(), cluster);
}

fn file(version: &str, documents: [(&str, Value); 2]) -> String {
    let write = |(kind, mut fields): (&str, Value)| {
        fields["apiVersion"] = json!(format!("kubeadm.k8s.io/{version}"));
        fields["kind"] = json!(kind);
        yaml::to_string(&fields).unwrap()
    };
    documents.map(write).join("---\n")
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn both_versions_mean_the_same_and_survive_writing(
        maps in prop::array::uniform5(prop::collection::btree_map("[a-z][a-z-]{0,8}", ".{0,8}", 0..4)),
        timeout in "[1-9]{1,2}h[0-9]{1,2}m[0-9]\\.[0-9]{1,3}s",
        taints in prop::option::of(prop::collection::btree_set("[a-z0-9]{1,4}", 0..3)),
    ) {
        let taints = taints.map(|keys| Value::from_iter(keys.iter().map(|key| json!({"key": key, "effect": "NoExecute"}))));
        let documents = |[kubelet, api, manager, scheduler, etcd]: [Value; 5]| [
            ("InitConfiguration", json!({"nodeRegistration": {"kubeletExtraArgs": kubelet, "taints": taints}})),
            ("ClusterConfiguration", json!({
                "apiServer": {"extraArgs": api}, "controllerManager": {"extraArgs": manager},
                "scheduler": {"extraArgs": scheduler}, "etcd": {"local": {"extraArgs": etcd}},
            })),
        ];
        let list = |map: BTreeMap<_, _>| map.iter().map(|(name, value)| json!({"name": name, "value": value})).collect();
        let (mut old, mut new) = (documents(maps.clone().map(|map| json!(map))), documents(maps.map(list)));
        old[1].1["apiServer"]["timeoutForControlPlane"] = json!(timeout);
        new[0].1["timeouts"] = json!({"controlPlaneComponentHealthCheck": timeout});

        let converted = parse(&file("v1beta3", old));
        prop_assert_eq!(&converted, &parse(&file("v1beta4", new)));
        prop_assert_eq!(&converted, &parse(&converted.to_yaml().unwrap()));
    }
}

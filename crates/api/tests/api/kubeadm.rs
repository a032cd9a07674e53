use careen_api::{
    KubernetesVersion,
    kubeadm::{ClusterConfiguration, Documents, InitConfiguration, JoinConfiguration, Purpose},
    yaml,
};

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
fn a_required_field_that_is_empty_is_named() {
    let text = "\
apiVersion: kubeadm.k8s.io/v1beta4
kind: JoinConfiguration
discovery: {file: {kubeConfigPath: /a}}
nodeRegistration:
  taints:
    - {key: a, effect: ''}
    - {key: '', effect: NoSchedule}
";
    insta::assert_snapshot!(Documents::parse("k.yaml", text).unwrap_err(), @r"
    k.yaml:6:7: nodeRegistration.taints[0]: needs effect
    k.yaml:7:7: nodeRegistration.taints[1]: needs key
    ");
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
    assert_eq!(
        Documents::read_for(Purpose::Init, &file, &|| None).unwrap().0,
        Documents { init, ..Documents::default() }
    );
    assert!(Documents::read_for(Purpose::Join, &file, &|| None).unwrap_err().to_string().contains("discovery: needs"));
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

use careen_api::{
    cluster::{ClusterFile, FullSpec, Origin, Resolved, expand},
    kubeadm::EncryptionAlgorithm,
    patches::Target,
};
use serde_json::json;

use crate::{CLUSTER, accepted, expanded, flags, in_repository};

fn with_cluster_configuration(fields: &str) -> FullSpec {
    expanded(&format!("{CLUSTER}---\napiVersion: kubeadm.k8s.io/v1beta4\nkind: ClusterConfiguration\n{fields}"))
}

fn example() -> FullSpec {
    let text = std::fs::read_to_string(in_repository("examples/cluster.yaml")).unwrap();
    let resolved =
        Resolved { etcd_tag: Some("3.6.5-0".into()), coredns_tag: Some("v1.12.1".into()), ..Resolved::default() };
    expand(&accepted(&text), &resolved).unwrap()
}

#[test]
fn the_full_spec_shows_each_origin() {
    insta::assert_snapshot!(example().to_annotated_yaml().unwrap());
}

#[test]
fn the_full_spec_is_a_file_that_means_the_same() {
    let (full, again) = (example(), expanded(&example().to_annotated_yaml().unwrap()));
    assert_eq!((full.nodes, full.provider, full.patches), (again.nodes, again.provider, again.patches));
    assert_eq!((full.init, full.join, full.cluster), (again.init, again.join, again.cluster));
    assert_eq!((full.kubelet, full.kube_proxy), (again.kubelet, again.kube_proxy));
}

#[test]
fn origins_are_data_too() {
    let origins = example().origins().unwrap();
    let at = |path: &str| origins.iter().find(|origin| origin.path == path).unwrap();
    assert_eq!(
        json!(at("apiServer.extraArgs[0].value")),
        json!({"document": "ClusterConfiguration", "path": "apiServer.extraArgs[0].value", "value": "7", "origin": "file"})
    );
    assert_eq!(at("networking.dnsDomain").origin, Origin::Default);
    assert!(matches!(at("clusterName").origin, Origin::Implied { by: "metadata.name", .. }));
}

#[test]
fn no_file_at_all_is_one_untainted_node() {
    let full = expand(&ClusterFile::default(), &Resolved::default()).unwrap();
    assert_eq!(
        json!(full.nodes),
        json!([{"name": "control-plane-1", "role": "control-plane", "labels": {}, "taints": [], "kubeletExtraArgs": []}])
    );
}

#[test]
fn nodes_take_their_names_and_settings_from_their_groups() {
    let full = expanded(&format!(
        "{CLUSTER}spec:
  controlPlane: {{count: 3}}
  workers: [{{count: 1}}, {{name: idle, count: 0}}, {{name: gpu, count: 2, taints: [{{key: gpu, effect: NoExecute}}]}}]
  nodes: [{{name: gpu-2, taints: []}}]
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
nodeRegistration: {{taints: [{{key: first, effect: NoSchedule}}]}}"
    ));
    let described = full.nodes.iter().map(|node| node.taints.iter().fold(node.name.clone(), |a, b| format!("{a} {b}")));
    assert_eq!(
        described.collect::<Vec<_>>().join(", "),
        "control-plane-1 first:NoSchedule, control-plane-2, control-plane-3, worker-1, gpu-1 gpu:NoExecute, gpu-2"
    );
    assert!(!flags(&full.cluster.scheduler.extra_args).contains(&"leader-elect=false".into()));
}

#[test]
fn the_users_values_hold_over_implied_ones() {
    let full = with_cluster_configuration(
        "kubernetesVersion: 1.33\nencryptionAlgorithm: RSA-3072\nnetworking: {podSubnet: 10.1.2.3/16}
scheduler: {extraArgs: [{name: leader-elect, value: true}]}\napiServer: {certSANs: [example.com, localhost]}",
    );
    assert_eq!((full.kubernetes_version.bare(), full.pod_subnets.to_string()), ("1.33.4".into(), "10.1.0.0/16".into()));
    assert_eq!(full.cluster.encryption_algorithm, EncryptionAlgorithm::Rsa3072);
    assert_eq!(flags(&full.cluster.scheduler.extra_args), ["leader-elect=true", "master=https://10.213.0.1:6443"]);
    assert_eq!(full.cluster.api_server.cert_sans, ["example.com", "localhost", "127.0.0.1"]);
}

#[test]
fn one_of_etcds_timings_is_never_mixed_with_an_implied_other() {
    let full = with_cluster_configuration("etcd: {local: {extraArgs: [{name: heartbeat-interval, value: '100'}]}}");
    assert!(full.cluster.etcd.local.unwrap().extra_args.iter().all(|arg| arg.name != "election-timeout"));
}

#[test]
fn kube_proxy_keeps_its_rank_only_in_a_cluster_that_was_made_with_it() {
    let score =
        |resolved: Resolved| expand(&ClusterFile::default(), &resolved).unwrap().kube_proxy["oomScoreAdj"].clone();
    assert_eq!(score(Resolved::default()), 0);
    assert!(score(serde_json::from_value(json!({"etcdTag": "3.6.5-0"})).unwrap()).is_null());
}

#[test]
fn etcd_syncs_unless_the_cluster_is_thrown_away_or_was_made_without() {
    let syncs = |resolved: Resolved| {
        let etcd = expand(&ClusterFile::default(), &resolved).unwrap().cluster.etcd.local.unwrap();
        etcd.extra_args.iter().all(|arg| arg.name != "unsafe-no-fsync")
    };
    assert!(syncs(Resolved::default()));
    assert!(!syncs(Resolved { skips_sync: true, ..Resolved::default() }));
    assert!(!syncs(serde_json::from_value(json!({"etcdTag": "3.6.5-0"})).unwrap()));
}

#[test]
fn null_unsets_an_implied_value() {
    let full = with_cluster_configuration(
        "encryptionAlgorithm: null\ncontrollerManager: {extraArgs: null}
etcd: {local: {extraArgs: [{name: election-timeout, value: null}]}}
---\napiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\nevictionHard: {nodefs.available: null}",
    );
    assert_eq!(full.cluster.encryption_algorithm, EncryptionAlgorithm::Rsa2048);
    assert_eq!(full.cluster.controller_manager.extra_args, []);
    assert!(full.cluster.etcd.local.unwrap().extra_args.iter().all(|arg| arg.name != "election-timeout"));
    let eviction = &full.kubelet["evictionHard"];
    assert_eq!((eviction.get("nodefs.available"), &eviction["imagefs.available"]), (None, &json!("0%")));
}

#[test]
fn external_etcd_implies_no_local_one() {
    assert_eq!(
        with_cluster_configuration("etcd: {external: {endpoints: ['http://192.0.2.9']}}").cluster.etcd.local,
        None
    );
}

#[test]
fn a_cni_of_ones_own_gets_node_ranges_from_kubernetes() {
    let allocates = |network: &str| {
        let full = expanded(&format!("{CLUSTER}spec: {{network: {{podNetwork: {network}}}}}"));
        !flags(&full.cluster.controller_manager.extra_args).contains(&"allocate-node-cidrs=false".into())
    };
    assert_eq!((allocates("Builtin"), allocates("None")), (false, true));
}

#[test]
fn the_users_patches_come_last() {
    let full = expanded(&format!(
        "{CLUSTER}spec: {{patches: [{{target: corednsdeployment, patch: 'spec: {{replicas: 3}}'}}]}}"
    ));
    let mut deployment = json!({});
    careen_api::patches::apply(&full.patches, Target::CoreDnsDeployment, &mut deployment).unwrap();
    assert_eq!(deployment["spec"]["replicas"], 3);
    assert_eq!(deployment["spec"]["template"]["spec"]["containers"][0]["env"][0]["value"], "10.213.0.1");
}

#[test]
fn a_node_has_its_own_size_or_else_its_group_s() {
    let file = |resources: &str| {
        let workers = format!("workers: [{{count: 2, resources: {resources}}}]");
        let nodes = "nodes: [{name: worker-2, resources: {memory: 1G}}]";
        format!("apiVersion: careen.dev/v1alpha1\nkind: Cluster\nspec: {{{workers}, {nodes}}}")
    };
    let nodes = crate::expanded(&file("{cpu: 2000m, memory: 1.5Gi}")).nodes;
    let sizes: Vec<_> = nodes.iter().map(|node| (node.size.processors, node.size.bytes)).collect();
    assert_eq!(sizes, [(None, None), (Some(2), Some(3 << 29)), (Some(2), Some(999_999_488))]);
    for (resources, problem) in [
        ("{cpu: 500m}", "not a whole number"),
        ("{cpu: 0}", "not a whole number"),
        ("{memory: 2GB}", "not a quantity"),
        ("{memory: 512}", "less than the 256Mi"),
    ] {
        assert!(crate::refused(&file(resources)).contains(problem), "{resources}");
    }
}

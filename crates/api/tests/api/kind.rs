use careen_api::cluster::{ClusterFile, Resolved, expand};

use crate::{accepted, expanded, in_repository, lines, refused};

const KIND: &str = "apiVersion: kind.x-k8s.io/v1alpha4\nkind: Cluster\n";

#[test]
fn every_field_is_translated_or_named() {
    let (file, warnings) = ClusterFile::parse("kind.yaml", include_str!("data/kind-full.yaml"), "/").unwrap();
    let written = file.to_yaml().unwrap();
    insta::assert_snapshot!(format!("{}\n{written}", lines(&warnings)));
    assert_eq!(accepted(&written), file);
}

#[test]
fn what_would_give_another_cluster_is_refused() {
    insta::assert_snapshot!(refused(include_str!("data/kind-faulty.yaml")));
}

#[test]
fn the_ingress_label_goes_on_just_its_node() {
    let (file, _) = ClusterFile::read(in_repository("examples/kind.yaml")).unwrap();
    let full = expand(&file, &Resolved::default()).unwrap();
    let labelled: Vec<_> = full.nodes.iter().map(|node| node.labels.get("ingress-ready").map(String::as_str)).collect();
    assert_eq!(labelled, [Some("true"), None]);
    assert_eq!(full.init.node_registration.kubelet_extra_args, []);
}

#[test]
fn control_planes_are_tainted_only_beside_workers() {
    let taints =
        |fields: &str| expanded(&format!("{KIND}{fields}")).nodes.iter().map(|n| n.taints.len()).collect::<Vec<_>>();
    let two = "nodes: [{role: control-plane}, {role: worker}]\n";
    let untaint = "kubeadmConfigPatches: ['{kind: InitConfiguration, nodeRegistration: {taints: []}}']";
    assert_eq!(taints(""), [0]);
    assert_eq!(taints(two), [1, 0]);
    assert_eq!(taints(&format!("{two}{untaint}")), [0, 0]);
}

#[test]
fn a_relative_path_starts_where_kind_starts_it_or_else_at_the_file() {
    let folder = tempfile::tempdir().unwrap();
    for name in ["src", "beside"] {
        std::fs::create_dir(folder.path().join(name)).unwrap();
    }
    let text = format!(
        "{KIND}nodes: [extraMounts: [{{hostPath: src, containerPath: /a}}, {{hostPath: beside, containerPath: /b}}]]"
    );
    let mounts =
        ClusterFile::parse("kind.yaml", &text, &folder).unwrap().0.spec.provider.local().unwrap().mounts.clone();
    assert_eq!(mounts[0].host, std::env::current_dir().unwrap().join("src"));
    assert_eq!(mounts[1].host, folder.path().join("beside"));
}

#[test]
fn families_patches_and_ports_that_docker_would_handle_are_translated() {
    let (file, warnings) = ClusterFile::parse("kind.yaml", include_str!("data/kind-dual.yaml"), "/").unwrap();
    let written = file.to_yaml().unwrap();
    insta::assert_snapshot!(format!("{}\n{written}", lines(&warnings)));
    assert_eq!(accepted(&written), file);
    let full = expand(&file, &Resolved::default()).unwrap();
    assert_eq!(full.service_subnets.to_string(), "fd00:10:96::/112,10.96.0.0/16");
    assert_eq!(full.cluster.control_plane_endpoint, "[fd00:10:213::1]:6443");
}

use std::fs;

use careen_api::{
    KubernetesVersion,
    cluster::{ClusterFile, Overrides, json_schema, validate_name},
};
use serde_json::json;

use crate::{CLUSTER, accepted, in_repository, lines, refused};

#[test]
fn every_problem_is_reported_at_once() {
    insta::assert_snapshot!(refused(include_str!("data/cluster-faulty.yaml")));
}

#[test]
fn problems_that_stand_alone() {
    let deep = "---\napiVersion: kubeadm.k8s.io/v1beta4\nkind: ClusterConfiguration\n";
    let files = [
        "# nothing\n".to_owned(),
        "a: [b\nc: d".to_owned(),
        deep.to_owned(),
        "apiVersion: careen.dev/v1\nkind: Cluster".to_owned(),
        format!("{CLUSTER}---\n{CLUSTER}"),
        format!("{CLUSTER}metadata:\n  name: {{{{ name }}}}"),
        format!("{CLUSTER}spec: {{kubernetesVersion: 1.32.9}}"),
        format!("{CLUSTER}spec: {{kubernetesVersion: 1.40}}"),
        format!("{CLUSTER}spec: {{kubernetesVersion: ''}}"),
        format!("{CLUSTER}spec: {{kubernetesVersion: 1.34}}\n{deep}kubernetesVersion: v1.33.4"),
        format!("{CLUSTER}spec: {{network: {{podSubnet: 10.1.0.0/16}}}}\n{deep}networking: {{podSubnet: 10.2.0.0/16}}"),
        format!("{CLUSTER}spec:\n  network:\n    serviceSubnet: 10.244.0.0/20"),
        format!("{CLUSTER}spec:\n  workers: [{{count: 2}}]\n  network: {{podSubnet: 10.1.0.0/23}}"),
        format!("{CLUSTER}spec:\n  network: {{podSubnet: 10.1.0.0/25}}"),
        format!("{CLUSTER}spec:\n  workers: [{{count: 4294967295}}]"),
        format!("{CLUSTER}spec:\n  \"a\\e[2J\\nb\": 1"),
    ];
    insta::assert_snapshot!(files.map(|text| refused(&text)).join("\n"));
}

#[test]
fn a_newer_version_is_a_warning() {
    let (_, warnings) =
        ClusterFile::parse("c.yaml", &format!("{CLUSTER}spec: {{kubernetesVersion: 1.35.0}}"), "/").unwrap();
    assert_eq!(
        lines(&warnings),
        "c.yaml:3:8: spec.kubernetesVersion: Kubernetes 1.35.0 is newer than 1.34, the newest that careen is tested with\n"
    );
}

#[test]
fn spelling_changes_nothing() {
    let plain = format!(
        "{CLUSTER}spec:\n  kubernetesVersion: v1.34.3\n  workers:\n  - {{name: a, count: 2}}\n  - {{name: b, count: 2}}\n  \
         patches:\n  - target: etcd\n    patch: |\n      a: b\n      c: d\n"
    );
    let anchors = format!(
        "{CLUSTER}spec:\n  kubernetesVersion: 1.34\n  workers: [&a {{name: a, count: 2}}, {{<<: *a, name: b}}]\n  \
         network:\n  controlPlane: {{count: 1}}\n  patches: [{{target: etcd, patch: {{c: d, a: b}}}}]"
    );
    let json = json!({"kind": "Cluster", "apiVersion": "careen.dev/v1alpha1", "spec": accepted(&plain).spec});
    let utf16 = |bytes: fn(u16) -> [u8; 2]| format!("\u{feff}{plain}").encode_utf16().flat_map(bytes).collect();
    let spellings: [Vec<u8>; 7] = [
        plain.replace('\n', "\r\n").into(),
        format!("\u{feff}{plain}").into(),
        format!("# a\n---\n---\n{plain}---\n# b\n").into(),
        anchors.into(),
        format!("{json:#}").replace("  ", "\t").into(),
        utf16(u16::to_le_bytes),
        utf16(u16::to_be_bytes),
    ];
    let file = tempfile::NamedTempFile::new().unwrap();
    for bytes in spellings {
        fs::write(&file, bytes).unwrap();
        assert_eq!(ClusterFile::read(&file).unwrap(), (accepted(&plain), Vec::new()));
    }
}

#[test]
fn unreadable_and_oversized_files_are_refused() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let problem = || ClusterFile::read(&file).unwrap_err().to_string();
    fs::write(&file, b"kind: \xe9").unwrap();
    assert!(problem().ends_with("save it as UTF-8"));
    file.as_file().set_len(1 << 36).unwrap();
    assert!(problem().ends_with("larger than the limit of 4 MiB for a configuration file"));
    fs::remove_file(&file).unwrap();
    assert!(problem().contains("cannot be read: No such file"));
}

#[test]
fn a_flood_of_problems_is_cut_short() {
    let fields: String = (0..5000).map(|n| format!("  field{n}: 1\n")).collect();
    let problems = refused(&format!("{CLUSTER}spec:\n{fields}"));
    assert_eq!(
        (problems.lines().count(), problems.lines().next()),
        (201, Some("c.yaml: only 200 problems are listed"))
    );
}

#[test]
fn host_paths_become_absolute() {
    let folder = tempfile::tempdir().unwrap();
    let (path, image) = (folder.path().join("c.yaml"), folder.path().join("app.tar"));
    fs::write(&image, "").unwrap();
    let local = "{images: [./app.tar], mounts: [{host: ~/, node: /home}]}";
    fs::write(&path, format!("{CLUSTER}spec: {{provider: {{local: {local}}}}}")).unwrap();
    let local = ClusterFile::read(&path).unwrap().0.spec.provider.local().unwrap().clone();
    assert_eq!(local.images, [image]);
    assert_eq!(local.mounts[0].host, std::env::home_dir().unwrap());
}

#[test]
fn the_examples_survive_storing_and_writing() {
    for example in ["examples/cluster.yaml", "examples/kind.yaml", "examples/ssh.yaml"] {
        let (file, warnings) = ClusterFile::read(in_repository(example)).unwrap();
        assert_eq!(warnings, []);
        assert_eq!(serde_json::from_str::<ClusterFile>(&serde_json::to_string(&file).unwrap()).unwrap(), file);
        assert_eq!(accepted(&file.to_yaml().unwrap()), file);
    }
}

#[test]
fn the_published_schema_is_current() {
    crate::assert_published("cluster.json", &json_schema());
}

#[test]
fn the_workers_flag_needs_one_group_to_mean() {
    let counts = |groups: &str| {
        let file = accepted(&format!("{CLUSTER}spec: {{workers: {groups}}}"));
        let changed = file.with_overrides(Overrides { workers: Some(4), ..Overrides::default() });
        changed.map(|file| file.spec.workers.iter().map(|group| group.count).collect::<Vec<_>>())
    };
    assert_eq!(counts("[]"), Ok(vec![4]));
    assert_eq!(counts("[{name: a}]"), Ok(vec![4]));
    assert_eq!(counts("[{name: a}, {name: default}]"), Ok(vec![1, 4]));
    assert!(counts("[{name: a}, {name: b}]").unwrap_err().to_string().contains("any of the groups a, b"));
}

#[test]
fn flags_hold_over_the_file_and_are_checked() {
    let file = accepted(&format!(
        "{CLUSTER}spec: {{workers: [{{count: 2}}], nodes: [{{name: worker-2, labels: {{a: b}}}}]}}\n---\n\
         apiVersion: kubeadm.k8s.io/v1beta4\nkind: ClusterConfiguration\nkubernetesVersion: v1.34.3"
    ));
    let older = Some(KubernetesVersion::new(1, 33, 4));
    let overrides = Overrides { workers: Some(1), kubernetes_version: older.clone(), ..Overrides::default() };
    let spec = file.clone().with_overrides(overrides).unwrap().spec;
    assert_eq!((spec.kubernetes_version, spec.nodes), (older, Vec::new()));
    for bad in [
        Overrides { control_planes: Some(2), ..Overrides::default() },
        Overrides { workers: Some(250), ..Overrides::default() },
        Overrides { name: Some("../a".into()), ..Overrides::default() },
        Overrides { kubernetes_version: Some(KubernetesVersion::new(1, 32, 0)), ..Overrides::default() },
    ] {
        assert_eq!(file.clone().with_overrides(bad).unwrap_err().iter().count(), 1);
    }
}

#[test]
fn names_are_short_dns_labels() {
    assert!(["a", "0-a", &"a".repeat(40)].iter().all(|name| validate_name(name).is_ok()));
    assert!(["", "A", "-a", "a-", "a.b", "a/b", "é", &"a".repeat(41)].iter().all(|name| validate_name(name).is_err()));
}

#[test]
fn the_controllers_published_schema_is_current() {
    let schema = careen_api::controller::ControllerConfiguration::json_schema();
    crate::assert_published("controller-configuration.json", &schema);
}

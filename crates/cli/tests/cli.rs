//! The real binary's output for commands that make no cluster.
#![expect(clippy::unwrap_used, reason = "the helpers of a test may panic as the test itself may")]

use std::path::Path;
use std::process::Command;

use insta::assert_snapshot;

const HEADER: &str = "apiVersion: careen.dev/v1alpha1\nkind: Cluster\n";

fn careen(folder: &Path, arguments: &str) -> String {
    let mut command = Command::new(env!("CARGO_BIN_EXE_careen"));
    command.args(arguments.split(' ')).current_dir(folder).env_clear().env("HOME", folder).env("CAREEN_OFFLINE", "1");
    let output = command.output().unwrap();
    let (data, messages) = (String::from_utf8(output.stdout).unwrap(), String::from_utf8(output.stderr).unwrap());
    format!("exit {}\n--- stdout\n{data}--- stderr\n{messages}", output.status.code().unwrap())
        .replace(folder.to_str().unwrap(), "~")
}

/// Runs careen beside one file, and checks that it made nothing.
fn with_file(name: &str, content: &str, arguments: &str) -> String {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join(name), content).unwrap();
    let output = careen(folder.path(), arguments);
    assert_eq!(std::fs::read_dir(folder.path()).unwrap().count(), 1, "{output}");
    assert_eq!(std::fs::read_to_string(folder.path().join(name)).unwrap(), content);
    output
}

#[test]
fn a_wrong_file_gets_every_problem_at_once() {
    let spec = "\
metadata: {name: Dev}
spec:
  kubernetesVersion: 1.30
  controlPlane: {count: 2}
  wokers: []
  provider:
    local:
      ports: [{host: 8080, node: http}]
      mounts: [{host: ./absent, node: /src}]
";
    assert_snapshot!(with_file("dev.yaml", &format!("{HEADER}{spec}"), "up -f dev.yaml"));
}

#[test]
fn a_kind_field_that_cannot_be_honoured_is_named() {
    let file = "kind: Cluster\napiVersion: kind.x-k8s.io/v1alpha4\nnetworking:\n  ipFamily: ipv5\n";
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("kind.yaml"), file).unwrap();
    assert_snapshot!(careen(folder.path(), "up -f kind.yaml"));
    assert_eq!(std::fs::read_to_string(folder.path().join("kind.yaml")).unwrap(), file);
    assert_eq!(careen(folder.path(), "list -o json"), careen(tempfile::tempdir().unwrap().path(), "list -o json"));
    // A plain `up` goes on with that file, and makes no default cluster in its place.
    assert!(careen(folder.path(), "up --dry-run").contains("networking.ipFamily"));
}

#[test]
fn the_way_a_file_was_saved_changes_nothing() {
    let clean = format!("{HEADER}spec:\n  kubernetesVersion: \"1.33.4\"\n  workers:\n    - count: 2\n");
    let expected = with_file("c.yaml", &clean, "spec -f c.yaml --full");
    assert!(expected.contains("kubernetesVersion: v1.33.4"), "{expected}");
    let variants = [
        clean.replace('\n', "\r\n"),
        format!("\u{feff}{clean}"),
        format!("# Mine.\n---\n---\n{}---\n# Nothing.\n", clean.replace("spec:", "spec: # here")),
        clean.replace("\"1.33.4\"", "v1.33.4"),
        clean.replace("\"1.33.4\"", "1.33"),
    ];
    for variant in variants {
        assert_eq!(with_file("c.yaml", &variant, "spec -f c.yaml --full"), expected, "{variant:?}");
    }
}

#[test]
fn a_dry_run_prints_the_plan() {
    assert_snapshot!(with_file("c.yaml", HEADER, "up -f c.yaml --control-planes 3 --workers 1 --dry-run"));
}

#[test]
fn a_kubeconfig_that_cannot_be_read_stops_up_before_it_starts() {
    assert_snapshot!(with_file("config", "clusters: [\n", "up --kubeconfig config"));
}

#[test]
fn under_its_own_name_careen_has_both_sets_of_commands() {
    let run = |command| with_file("x", "", command);
    assert_eq!(run("version"), run("--version"));
    let help = run("kubeconfig --help");
    assert!(help.contains("\n  get ") && help.contains("\n  user "), "{help}");
    assert!(run("-v 5 token generate").starts_with("exit 0"));
    assert!(run("token --no-such-flag").starts_with("exit 1"));
    assert!(run("list --no-such-flag").starts_with("exit 2"));
    assert!(run("down token").contains("no cluster named token"));
}

#[test]
fn mistakes_on_the_command_line_say_what_to_do() {
    let commands = [
        "status dev",
        "up ../dev",
        "up --kubernetes-version 1.30",
        "up --control-planes 2",
        "down dev",
        "list -o json",
    ];
    assert_snapshot!(commands.map(|command| format!("$ careen {command}\n{}", with_file("x", "", command))).join("\n"));
}

#[test]
fn the_upstream_workflow_covers_each_supported_minor() {
    let workflow: serde_json::Value =
        careen_api::yaml::from_str(include_str!("../../../.github/workflows/upstream.yaml")).unwrap();
    let rows = workflow["jobs"]["test"]["strategy"]["matrix"]["kubernetes"].as_array().unwrap();
    let supported: Vec<_> = careen_api::Release::ALL.iter().map(|release| format!("1.{}", release.minor)).collect();
    assert_eq!(rows.iter().map(|row| row["minor"].as_str().unwrap()).collect::<Vec<_>>(), supported);
}

/// Runs careen on a host whose kubelet is a script that tells this version.
fn beside_kubelet(version: &str, config: &str, arguments: &str) -> String {
    use std::os::unix::fs::PermissionsExt;
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("c.yaml"), config).unwrap();
    std::fs::write(folder.path().join("kubelet"), format!("#!/bin/sh\necho Kubernetes {version}\n")).unwrap();
    std::fs::set_permissions(folder.path().join("kubelet"), std::fs::Permissions::from_mode(0o755)).unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_careen"));
    let output = command
        .args(arguments.split(' '))
        .current_dir(&folder)
        .env_clear()
        .env("PATH", folder.path())
        .output()
        .unwrap();
    String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
}

#[test]
fn the_host_s_kubelet_gives_the_version_that_is_not_named() {
    let init = "{apiVersion: kubeadm.k8s.io/v1beta4, kind: InitConfiguration}";
    for (flags, expected) in [
        ("", "v1.35.2"),
        (" --config c.yaml", "v1.35.2"),
        (" --kubernetes-version stable-1", "v1.35.2"),
        (" --kubernetes-version stable-1.36", "v1.36.6"),
    ] {
        let images = beside_kubelet("v1.35.2", init, &format!("config images list{flags}"));
        assert!(images.contains(&format!("kube-apiserver:{expected}\n")), "{flags}: {images}");
    }
    assert!(beside_kubelet("v1.35.2", "", "config print init-defaults").contains("kubernetesVersion: 1.35.0\n"));
}

#[test]
fn a_deprecated_api_can_be_allowed_and_a_removed_one_cannot() {
    let old = "{apiVersion: kubeadm.k8s.io/v1beta3, kind: InitConfiguration}";
    let allowing = "config validate --config c.yaml --allow-deprecated-api";
    assert!(beside_kubelet("v1.36.0", old, "config validate --config c.yaml").contains("v1beta3 is deprecated"));
    assert_eq!(beside_kubelet("v1.36.0", old, allowing), "ok\n");
    assert!(beside_kubelet("v1.37.0", old, allowing).contains("no longer reads v1beta3"));
}

#[test]
fn a_file_is_checked_for_the_version_of_the_flag() {
    let file =
        format!("{HEADER}---\n{{apiVersion: kubelet.config.k8s.io/v1beta1, kind: KubeletConfiguration, novel: 1}}");
    assert!(with_file("c.yaml", &file, "up -f c.yaml --dry-run").starts_with("exit 2"));
    let newer = with_file("c.yaml", &file, "up -f c.yaml --dry-run --kubernetes-version 1.99.0");
    assert!(newer.starts_with("exit 0") && newer.matches("is newer than").count() == 1, "{newer}");
}

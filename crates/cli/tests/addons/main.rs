//! `careen addon` against a real API server. What the commands do is tested with the library.
#![expect(clippy::unwrap_used, reason = "the helpers of a test may panic as the test itself may")]

#[path = "../../../addons/tests/addons/support/api_server.rs"]
mod api_server;
mod helm;
mod offline;

use std::io::Write;
use std::path::Path;
use std::process::{Command, Stdio};

use api_server::{kubeconfig, kubectl};
use serde_json::Value;

const MAP: &str = "{apiVersion: v1, kind: ConfigMap, metadata: {name: c}, data: {key: '{{ .Values.key }}'}}";

/// Gives standard output, and then standard error.
#[track_caller]
fn addon(folder: &Path, arguments: &str, input: &str, code: i32) -> (String, String) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_careen"));
    command.arg("addon").args(arguments.split(' ')).current_dir(folder).env("CAREEN_OFFLINE", "1");
    command.env("KUBECONFIG", "config").env_remove("KUBERNETES_SERVICE_HOST");
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
    let output = child.wait_with_output().unwrap();
    let (data, messages) = (String::from_utf8(output.stdout).unwrap(), String::from_utf8(output.stderr).unwrap());
    assert_eq!(output.status.code(), Some(code), "{arguments}: {data}{messages}");
    (data, messages)
}

fn folder_with(files: &[(&str, &str)]) -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    std::fs::create_dir_all(folder.path().join("chart/templates")).unwrap();
    files.iter().for_each(|(name, content)| std::fs::write(folder.path().join(name), content).unwrap());
    folder
}

#[test]
fn apply_asks_and_every_command_works_as_the_printed_account() {
    let config = std::fs::read_to_string(kubeconfig()).unwrap();
    let chart = "{apiVersion: v2, name: c, version: 1.0.0}";
    let folder = folder_with(&[
        ("config", &config),
        ("chart/Chart.yaml", chart),
        ("chart/templates/c.yaml", MAP),
        ("v.yaml", "key: one"),
    ]);
    let run = |arguments: &str, input: &str, code| addon(folder.path(), arguments, input, code);
    let value = || kubectl("get -n team configmap c --ignore-not-found -o jsonpath={.data.key}", "");
    let (source, account) =
        ("demo --source chart -n team --values v.yaml", "--as system:serviceaccount:default:installer");

    assert!(run(&format!("plan {source} {account}"), "", 1).1.contains("careen addon permissions"));
    kubectl("apply -f -", &run(&format!("permissions {source} --service-account default/installer"), "", 0).0);
    assert!(run(&format!("apply {source}"), "", 2).1.contains("pass --yes"));
    assert!(run(&format!("apply {source}"), "n\n", 1).0.contains("+ ConfigMap team/c"));
    assert_eq!(value(), "");
    run(&format!("apply {source} {account}"), "y\n", 0);
    assert_eq!(run(&format!("apply {source} {account}"), "", 0).0, "demo is up to date, at revision 1\n");

    let plan = run(&format!("apply {source} --set key=$(two) --yes -o json {account}"), "", 0).0;
    assert_eq!(serde_json::from_str::<Value>(&plan).unwrap()["addons"][0]["changes"][0]["action"], "update");
    assert_eq!(value(), "$(two)");
    run(&format!("rollback demo --yes {account}"), "", 0);
    assert_eq!(value(), "one");
    let listed = run("list --kubeconfig config --context lab", "", 0).0;
    assert_eq!(
        listed.lines().find(|line| line.starts_with("demo")).unwrap().split_whitespace().take(5).collect::<Vec<_>>(),
        ["demo", "installed", "3", "1,2", "1"]
    );
    run(&format!("remove demo --yes {account}"), "", 0);
    assert!(run("remove demo", "", 0).1.contains("nothing to remove"));
    assert_eq!(value(), "");
}

#[test]
fn permissions_need_no_cluster_and_mistakes_say_what_to_do() {
    let folder = folder_with(&[("m.yaml", MAP), ("bad.yaml", "apiVersion: v1\nkind: [")]);
    let transcript = |(arguments, input, code): (&str, &str, i32)| {
        let (data, messages) = addon(folder.path(), arguments, input, code);
        format!("$ careen addon {arguments}\n{data}{messages}").replace(folder.path().to_str().unwrap(), "~")
    };
    let commands = [
        ("permissions demo --source - -n team --service-account ci/installer", MAP, 0),
        ("permissions demo --source bad.yaml", "", 2),
        ("plan demo --source m.yaml", "", 2),
        ("plan demo", "", 2),
        ("plan Demo --source m.yaml", "", 2),
        ("apply -f m.yaml", "", 2),
        ("list --context absent", "", 2),
    ];
    insta::assert_snapshot!(commands.map(transcript).join("\n"));
}

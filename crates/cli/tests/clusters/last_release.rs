//! What the last release stored opens whole.

use std::process::Command;

use serde_json::json;

use crate::harness::Sandbox;
use crate::leftovers::processes;
use crate::support::{installed, succeeds};

const CHART: &str =
    "{apiVersion: v1, kind: Secret, metadata: {name: generated}, stringData: {key: x{{ randAlphaNum 9 }}}}";

fn old_careen(sandbox: &Sandbox, arguments: &str) -> Command {
    let mut command = sandbox.command(installed("CAREEN_TEST_TOOLS").join("last-release/careen"));
    command.args(arguments.split(' '));
    command
}

#[test]
#[ignore = "slow"]
fn a_stopped_cluster_an_add_on_a_snapshot_and_a_pool_of_the_last_release_open_whole() {
    let sandbox = Sandbox::new();
    let old = |arguments| succeeds(&mut old_careen(&sandbox, arguments), b"");
    sandbox.write("chart/Chart.yaml", "{apiVersion: v2, name: c, version: 1.0.0}");
    sandbox.write("chart/templates/t.yaml", CHART);
    sandbox.write("values.yaml", "a: 1");
    let generated = || sandbox.kubectl("get secret generated -o jsonpath={.data.key}");
    old("up old --workers 1");
    old("addon apply app --source chart --yes");
    let first = generated();
    old("addon apply app --source chart --values values.yaml --yes");
    let second = generated();
    for arguments in ["stop old", "snapshot save old base", "pool set ci --size 1 --snapshot base --wait"] {
        old(arguments);
    }

    assert_eq!(sandbox.careen_json("status old")["state"], "stopped");
    assert_eq!(sandbox.careen_json("snapshot list")[0]["name"], "base");
    let spare = sandbox.careen_json("pool list")[0]["ready"][0].as_str().unwrap().to_owned();
    let lent = succeeds(sandbox.careen_command("run --pool ci -- sh -c").arg("echo $CAREEN_CLUSTER"), b"");
    assert_eq!(lent.trim(), spare);
    sandbox.careen("pool delete ci");

    sandbox.careen("start old");
    assert_eq!(
        sandbox.careen("addon apply app --source chart --values values.yaml"),
        "app is up to date, at revision 2\n"
    );
    assert_eq!(generated(), second);
    sandbox.careen("addon rollback app --yes");
    assert_eq!(generated(), first);
    let skips_sync = |cluster| {
        sandbox
            .on_node(cluster, "control-plane-1", "cat /etc/kubernetes/manifests/etcd.yaml")
            .contains("unsafe-no-fsync")
    };
    assert!(skips_sync("old"));
    assert_eq!(sandbox.careen("up old --dry-run"), "upgrade the control plane on control-plane-1\n");
    sandbox.careen("up old");
    assert!(!skips_sync("old") && generated() == first);
    assert_eq!(sandbox.careen_json("up old --dry-run"), json!({"actions": []}));
    sandbox.careen("down old");

    sandbox.careen("up clone --snapshot base");
    assert!(!skips_sync("clone") && generated() == second);
    sandbox.load_busybox("clone");
    sandbox.assert_usable("clone", "worker-1");
    sandbox.careen("down clone");
    sandbox.careen("snapshot delete base");
    for listing in ["list", "snapshot list", "pool list"] {
        assert_eq!(sandbox.careen_json(listing), json!([]), "{listing}");
    }
}

#[test]
#[ignore = "slow"]
fn clusters_that_the_last_release_left_running_are_listed_restarted_and_removed() {
    let sandbox = Sandbox::new();
    let old = |arguments| succeeds(&mut old_careen(&sandbox, arguments), b"");
    old("up removed");
    assert_eq!(sandbox.careen_json("list")[0]["state"], "running");
    sandbox.careen("down removed");
    assert_eq!(processes(&sandbox, "removed"), []);

    old("up restarted");
    sandbox.kubectl("create configmap kept");
    assert_eq!(sandbox.on_node("restarted", "control-plane-1", "hostname"), "control-plane-1\n");
    sandbox.careen("up restarted --workers 1");
    sandbox.load_busybox("restarted");
    sandbox.assert_usable("restarted", "worker-1");
    sandbox.careen("stop restarted");
    assert_eq!(processes(&sandbox, "restarted"), []);
    sandbox.careen("start restarted");
    sandbox.kubectl("get configmap kept");
    sandbox.assert_usable("restarted", "worker-1");
}

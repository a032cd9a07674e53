//! A spare is frozen, and neither it nor its user can tell afterwards.

use std::thread::sleep;
use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};

use crate::harness::{Sandbox, busybox_archive};
use crate::leftovers;
use crate::support::{eventually, installed};

/// The kubelet gives containerd 30 seconds, and the node controller gives a kubelet 50.
#[test]
#[ignore = "slow"]
fn a_spare_outlasts_each_grace_period() {
    thaws_unharmed(json!({}), Duration::from_secs(55));
}

#[test]
#[ignore = "slow"]
fn leaders_and_workers_outlast_ten_minutes() {
    thaws_unharmed(json!({"controlPlane": {"count": 3}, "workers": [{"count": 1}]}), Duration::from_mins(10));
}

#[test]
#[ignore = "slow"]
fn a_frozen_spare_can_be_entered_stopped_and_removed_without_its_daemon() {
    let sandbox = Sandbox::new();
    let spares = frozen_spares(&sandbox, json!({}), 3);
    assert_eq!(sandbox.on_node(&spares[0], "control-plane-1", "echo inside"), "inside\n");
    sandbox.careen(&format!("stop {}", spares[1]));
    leftovers::kill(&sandbox, &spares[2], "internal daemon");
    sandbox.careen("pool delete ci");
    spares.iter().for_each(|spare| assert_eq!(leftovers::processes(&sandbox, spare), []));
}

fn thaws_unharmed(spec: Value, time_frozen: Duration) {
    let sandbox = Sandbox::new();
    let spare = frozen_spares(&sandbox, spec, 1).remove(0);
    let (frozen_since, used) = (Timestamp::now(), switches(&sandbox, &spare));
    sandbox.careen("pool list");
    sandbox.careen("list");
    sleep(time_frozen);
    assert_eq!(switches(&sandbox, &spare), used);

    // A refill would only make this test slow.
    let turn = std::fs::File::open(sandbox.path("home/pools/ci")).unwrap();
    turn.lock().unwrap();
    // The pause lets each kubelet report on its node.
    let script = r#"echo "$CAREEN_CLUSTER"; "$0" "$KUBECONFIG" --timeout 120 >&2; sleep 12
        "$1" get nodes,pods,events --all-namespaces -o json"#;
    let mut run = sandbox.careen_command("run --pool ci -- sh -ec");
    run.arg(script).arg(concat!(env!("CARGO_MANIFEST_DIR"), "/../../lab/usable"));
    let output = run.arg(installed("CAREEN_TEST_LAB").join("bin/kubectl")).output().unwrap();
    let (errors, output) = (String::from_utf8(output.stderr).unwrap(), String::from_utf8(output.stdout).unwrap());
    let (claimed, objects) = output.split_once('\n').unwrap_or_default();
    assert!(claimed == spare && !objects.is_empty(), "{claimed}: {errors}");

    let objects: Value = serde_json::from_str(objects).unwrap();
    let of_kind = |kind: &'static str| objects["items"].as_array().unwrap().iter().filter(move |it| it["kind"] == kind);
    let is_old = |time: &Value| time.as_str().is_some_and(|time| time.parse::<Timestamp>().unwrap() < frozen_since);
    let pods = Vec::from_iter(of_kind("Pod").filter(|pod| pod["metadata"]["namespace"] == "kube-system"));
    assert!(pods.len() >= 6);
    for object in of_kind("Node").chain(pods.iter().copied()) {
        let ready = object["status"]["conditions"].as_array().unwrap().iter().find(|it| it["type"] == "Ready").unwrap();
        assert!(
            ready["status"] == "True" && is_old(&ready["lastTransitionTime"]),
            "{}: {ready}",
            object["metadata"]["name"]
        );
    }
    for container in pods.iter().map(|pod| &pod["status"]["containerStatuses"][0]) {
        assert!(is_old(&container["state"]["running"]["startedAt"]), "{container}");
    }
    for event in of_kind("Event").filter(|event| event["reason"] == "NodeNotReady") {
        assert!(is_old(&event["lastTimestamp"]), "{event}");
    }
}

fn frozen_spares(sandbox: &Sandbox, mut spec: Value, size: usize) -> Vec<String> {
    spec["provider"] = json!({"local": {"images": [busybox_archive()]}});
    sandbox.cluster_file("x", spec);
    sandbox.careen(&format!("pool set ci --size {size} -f cluster.yaml --wait"));
    let spares: Vec<String> = serde_json::from_value(sandbox.careen_json("pool list")[0]["ready"].clone()).unwrap();
    for spare in &spares {
        eventually("the freeze", || {
            let before = switches(sandbox, spare);
            sleep(Duration::from_secs(1));
            (switches(sandbox, spare) == before).then_some(()).ok_or("it runs".into())
        });
    }
    spares
}

/// How often the threads of the cluster's nodes have been given a processor.
fn switches(sandbox: &Sandbox, cluster: &str) -> u64 {
    let on_nodes = leftovers::processes(sandbox, cluster).into_iter().map(|(pid, _)| format!("/proc/{pid}"));
    let on_nodes =
        on_nodes.filter(|it| std::fs::read_to_string(format!("{it}/cgroup")).is_ok_and(|it| it.contains("/node-")));
    let threads = on_nodes.flat_map(|process| std::fs::read_dir(format!("{process}/task"))).flatten().flatten();
    let statuses = Vec::from_iter(threads.flat_map(|thread| std::fs::read_to_string(thread.path().join("status"))));
    let counts = statuses.iter().flat_map(|status| status.lines()).filter_map(|line| line.split_once("ctxt_switches:"));
    let total = counts.map(|(_, count)| count.trim().parse::<u64>().unwrap()).sum();
    assert!(total > 0);
    total
}

//! `careen bench boot`, as a gate.

use serde_json::json;

use crate::harness::Sandbox;

/// `careen bench boot --save lab/boot-baseline.json` writes it again.
const BASELINE: &str = include_str!("../../../../lab/boot-baseline.json");
const GATE: &str = "bench boot --rounds 1 --baseline baseline.json";

#[test]
fn no_client_sends_many_more_requests_than_it_did_and_one_that_polls_is_named() {
    let sandbox = Sandbox::new();
    sandbox.write("baseline.json", BASELINE);
    assert!(sandbox.careen(&format!("{GATE} --requests-only")).contains("kube-controller-manager"));

    let in_a_loop = json!({"nodeStatusUpdateFrequency": "20ms", "nodeStatusReportFrequency": "20ms"});
    sandbox.cluster_file("polls", json!({"patches": [{"target": "kubeletconfiguration", "patch": in_a_loop}]}));
    let failure = sandbox.careen_fails(1, &format!("{GATE} --requests-only -f cluster.yaml"));
    assert!(failure.contains("kubelet sent"), "{failure}");
    assert_eq!(sandbox.careen_json("list"), json!([]));
}

#[test]
#[ignore = "slow"]
fn the_stage_of_a_component_that_was_slowed_is_named() {
    let sandbox = Sandbox::new();
    sandbox.careen("bench boot --rounds 1 --save baseline.json");
    assert!(sandbox.read("baseline.json").contains(r#""thaw":"#));
    let mount = json!({"name": "sleep", "mountPath": "/sleep"});
    let delay = json!({"name": "delay", "image": "registry.k8s.io/kube-scheduler:v1.34.3", "command": ["/sleep", "20"], "volumeMounts": [mount]});
    let spec =
        json!({"initContainers": [delay], "volumes": [{"name": "sleep", "hostPath": {"path": "/usr/bin/busybox"}}]});
    sandbox.cluster_file("slow", json!({"patches": [{"target": "kube-scheduler", "patch": {"spec": spec}}]}));
    let failure = sandbox.careen_fails(1, &format!("{GATE} -f cluster.yaml"));
    assert!(failure.contains("the stage control-plane-1/wait-control-plane/kube-scheduler took"), "{failure}");
}

//! `down` never reports success while a cluster lives.

use std::net::TcpListener;

use serde_json::json;

use crate::harness::Sandbox;

#[test]
fn a_record_that_cannot_be_read_is_not_taken_for_a_local_cluster_s() {
    let (sandbox, record) = (Sandbox::new(), "home/clusters/far/cluster.json");
    for (content, remedy) in [(r#"{"format": 1, "crea"#, "down -f FILE"), (r#"{"format": 99}"#, "newer careen")] {
        sandbox.write(record, content);
        for command in ["down far", "stop far"] {
            assert!(sandbox.careen_fails(1, command).contains(remedy), "{command}");
        }
        assert_eq!(sandbox.read(record), content);
    }
    sandbox.write("home/clusters/far/disks/node", "");
    sandbox.careen_fails(1, "down far");
    sandbox.write(record, "");
    sandbox.careen("down far");
    assert!(!sandbox.path("home/clusters/far").exists());
}

#[test]
fn a_cluster_that_only_the_kubeconfig_knows_is_not_reported_gone() {
    let (sandbox, listener) = (Sandbox::new(), TcpListener::bind("127.0.0.1:0").unwrap());
    let context_at = |server: &str| {
        let contexts = json!([{"name": "careen-far", "context": {"cluster": "careen-far"}}]);
        let clusters = json!([{"name": "careen-far", "cluster": {"server": format!("https://{server}")}}]);
        sandbox.write("kubeconfig", json!({"contexts": contexts, "clusters": clusters}).to_string());
    };
    context_at("api.example:6443");
    assert!(sandbox.careen_fails(1, "down far").contains("down -f FILE"));
    context_at(&listener.local_addr().unwrap().to_string());
    assert!(sandbox.careen_fails(1, "down far").contains("CAREEN_HOME"));
    drop(listener);
    sandbox.careen("down far");
}

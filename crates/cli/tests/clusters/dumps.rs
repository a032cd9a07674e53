//! What a dump must not hold.

use serde_json::json;

use crate::harness::Sandbox;

#[test]
fn a_dump_holds_no_variable_and_no_credential() {
    let sandbox = Sandbox::new();
    sandbox.write("password", "LEAK of a registry\n");
    let registry = json!({"name": "localhost:5001", "username": "ci", "passwordFile": "password"});
    sandbox.cluster_file("leaky", json!({"provider": {"local": {"registries": [registry]}}}));
    let server = json!({"extraEnvs": [{"name": "OF_SERVER", "value": "LEAK-in-a-manifest"}]});
    let document = json!({"apiVersion": "kubeadm.k8s.io/v1beta4", "kind": "ClusterConfiguration", "apiServer": server});
    sandbox.write("cluster.yaml", format!("{}---\n{document}", sandbox.read("cluster.yaml")));
    sandbox.careen("up -f cluster.yaml");
    sandbox.load_busybox("leaky");
    let env = json!([{"name": "GREETING", "value": "LEAK-in-a-variable"}]);
    let container = json!({"env": env, "args": ["--token=LEAK-in-an-argument"]});
    sandbox.pod("talker", "echo said $GREETING $0; sleep 1000", json!({}), container);
    sandbox.wait_for_pod("talker");
    sandbox.kubectl("annotate pod talker example.com/key=LEAK-in-an-annotation");

    sandbox.careen("dump leaky --to dump");
    let mut all = String::new();
    for file in walkdir::WalkDir::new(sandbox.path("dump")).into_iter().flatten().filter(|it| it.file_type().is_file())
    {
        let text = String::from_utf8_lossy(&std::fs::read(file.path()).unwrap()).into_owned();
        assert_eq!(text.lines().find(|line| line.contains("LEAK")), None, "{}", file.path().display());
        all += &text;
    }
    for kept in
        ["said REDACTED --token=REDACTED", "name: GREETING", "name: OF_SERVER", "--authorization-mode=Node,RBAC"]
    {
        assert!(all.contains(kept), "no {kept}");
    }
}

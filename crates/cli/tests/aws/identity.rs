//! `careen aws node-identity`, against a stand-in for instance metadata.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::process::Command;

use serde_json::json;

use crate::cloud::{Cloud, until_equal};
use crate::harness::assert_has;
use crate::servers::Background;
use crate::support::{attempt, eventually};

/// Gives its address.
fn serve_metadata(instance: &'static str) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let head: Vec<_> =
                BufReader::new(&stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
            let answers = [("token", "t"), ("instance-id", instance), ("zone", "us-east-1b"), ("region", "us-east-1")];
            let (_, body) = answers.into_iter().find(|(path, _)| head[0].contains(path)).unwrap();
            let headers = format!(
                "x-aws-ec2-metadata-token-ttl-seconds: 600\r\nContent-Length: {}\r\nConnection: close",
                body.len()
            );
            write!(stream, "HTTP/1.1 200 OK\r\n{headers}\r\n\r\n{body}").unwrap();
        }
    });
    address
}

#[test]
fn it_sets_its_own_node_s_provider_id_and_can_change_nothing_else() {
    let cloud = Cloud::new("");
    ["mine", "other"].iter().for_each(|name| cloud.register(name, json!({})));
    let spec = json!({"nodeName": "mine", "serviceAccountName": "careen-node-identity", "containers": [{"name": "c", "image": "i"}]});
    cloud.admin.create("/api/v1/namespaces/kube-system/pods", &json!({"metadata": {"name": "own"}, "spec": spec}));
    let kubeconfig = cloud.kubeconfig_of("careen-node-identity", "--bound-object-kind=Pod --bound-object-name=own");
    let patch = |node: &str, patch: &str| {
        attempt(
            cloud
                .cluster
                .kubectl_command(&format!("patch node {node} --dry-run=server -p {patch} --kubeconfig"))
                .arg(&kubeconfig),
        )
    };
    // The server takes a moment to load the policy.
    eventually("the policy", || match patch("other", r#"{"spec":{"providerID":"aws:///z/i-1"}}"#) {
        Err(refusal) if refusal.contains("only the node that it runs on") => Ok(()),
        other => Err(format!("{other:?}")),
    });
    for change in
        [r#"{"spec":{"taints":null}}"#, r#"{"spec":{"unschedulable":true}}"#, r#"{"metadata":{"labels":{"a":"b"}}}"#]
    {
        assert_has(patch("mine", change).unwrap_err(), "only the provider ID");
    }

    let on_instance = |instance| {
        let mut command = Command::new(env!("CARGO_BIN_EXE_careen"));
        cloud.account.configure(&mut command).args(["aws", "node-identity", "--kubeconfig"]).arg(&kubeconfig);
        command.env("NODE_NAME", "mine").env("AWS_EC2_METADATA_SERVICE_ENDPOINT", serve_metadata(instance));
        command
    };
    let _running = Background::start(&mut on_instance("i-0abc"));
    until_equal("the provider ID", json!("aws:///us-east-1b/i-0abc"), || {
        cloud.node("mine")["spec"]["providerID"].take()
    });
    assert_has(attempt(&mut on_instance("i-0def")).unwrap_err(), "delete the Node");
}

#[test]
fn manifests_refuse_a_flag_that_the_controller_would() {
    let mut command = Command::new(env!("CARGO_BIN_EXE_careen"));
    command.args(["aws", "manifests", "--api-server=127.0.0.1:1", "--", "--node-name-policy=guess"]);
    assert_has(attempt(&mut command).unwrap_err(), "is not Auto");
}

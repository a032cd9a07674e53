//! `careen verifier`, with proofs from sessions of moto's roles.

use std::process::Command;
use std::time::Duration;

use careen_agent::attestation::Reason;
use careen_aws_sdk::Component;
use careen_pki::{Authority, Certificate, Validity};
use careen_provider_aws::InstanceProver;
use serde_json::{Value, json};

use crate::caller::{Caller, new_key};
use crate::cloud::{Cloud, tagged, text};
use crate::rig::Account;
use crate::servers::{Background, free_port};
use crate::support::succeeds;

fn create_role(account: &Account, name: &str, principal: Value) {
    let statement = json!({"Effect": "Allow", "Action": "sts:AssumeRole", "Principal": principal});
    let trust = json!({"Version": "2012-10-17", "Statement": [statement]}).to_string();
    account.call("iam:CreateRole", json!({"RoleName": name, "AssumeRolePolicyDocument": trust}));
}

#[test]
fn only_a_running_instance_of_the_cluster_s_account_role_and_tag_enrols() {
    let (cloud, stranger) = (Cloud::new(""), Account::new());
    let (account, ec2) = (&cloud.account, json!({"Service": "ec2.amazonaws.com"}));
    for (owner, role) in [(account, "planes"), (account, "workers"), (account, "unlisted"), (&stranger, "workers")] {
        create_role(owner, role, ec2.clone());
    }
    create_role(account, "open", json!({"AWS": format!("arn:aws:iam::{}:root", account.id)}));

    let folder = tempfile::tempdir().unwrap();
    let (path, authority_key) = (|name| folder.path().join(name), new_key());
    let validity = Validity::starting(jiff::Timestamp::now(), Duration::from_hours(1)).unwrap();
    let authority = Authority::self_signed("kubernetes", authority_key.clone(), validity).unwrap().certificate().pem();
    let (port, metrics) = (free_port(), free_port());
    let settings = json!({
        "verifier": {"address": format!("127.0.0.1:{port}")}, "metrics": {"address": format!("127.0.0.1:{metrics}")},
        "aws": {"cluster": "lab", "controlPlaneRoles": ["planes"], "workerRoles": ["workers", "open"]},
    });
    let own = json!({"apiVersion": "careen.dev/v1alpha1", "kind": "AgentConfiguration", "attestation": settings});
    let cluster = json!({"apiVersion": "kubeadm.k8s.io/v1beta4", "kind": "ClusterConfiguration", "certificatesDir": folder.path()});
    for (name, content) in
        [("ca.crt", &*authority), ("ca.key", authority_key.pem()), ("agent", &format!("{own}\n---\n{cluster}"))]
    {
        std::fs::write(path(name), content).unwrap();
    }
    let stored = json!({"metadata": {"name": "kubeadm-config"}, "data": {"ClusterConfiguration": cluster.to_string()}});
    cloud.admin.create("/api/v1/namespaces/kube-system/configmaps", &stored);
    let mut verifier = Command::new(env!("CARGO_BIN_EXE_careen"));
    verifier.arg("verifier").arg("--config").arg(path("agent")).arg("--kubeconfig").arg(&cloud.cluster.kubeconfig);
    account.configure(&mut verifier).env("AWS_ACCESS_KEY_ID", account.confined_key(Component::Verifier, None));
    let _verifier = Background(verifier.stderr(std::fs::File::create(path("log")).unwrap()).spawn().unwrap());
    let mut caller = Caller::new(port, &authority);

    let template = [
        ("k8s.io/cluster-autoscaler/node-template/label/team", "a"),
        ("k8s.io/cluster-autoscaler/node-template/taint/gpu", "yes:NoExecute"),
    ];
    let [worker, plane, dead] = [(); 3].map(|()| text(&cloud.instance(tagged("instance", &template))["InstanceId"]));
    let untagged = text(&cloud.instance(json!([]))["InstanceId"]);
    account.call("ec2:TerminateInstances", json!({"InstanceIds": [dead]}));
    let key = new_key();
    let as_role = |owner: &Account, role: &str, instance: &str, control_plane: bool| {
        caller
            .request(&InstanceProver(owner.session(role, instance)), &key, |claim| claim.control_plane = control_plane)
    };
    let good = as_role(account, "workers", &worker, false);
    let altered = |field: &str, value: Value| {
        let mut request = good.clone();
        request.proof[field] = value;
        request
    };
    // Nothing listens there, and the verifier must not find that out.
    let elsewhere = altered("url", format!("http://127.0.0.1:{}/", free_port()).into());
    let mut borrowed = as_role(account, "workers", &worker, false);
    borrowed.proof = good.proof.clone();
    let refused = [
        (Reason::WrongStsHost, elsewhere),
        (Reason::BadProof, borrowed),
        (Reason::Malformed, altered("signature", "0, SignedHeaders=host".into())),
        (Reason::WrongAccount, as_role(&stranger, "workers", &worker, false)),
        (Reason::WrongRole, as_role(account, "unlisted", &worker, false)),
        (Reason::UnsafeRole, as_role(account, "open", &worker, false)),
        (Reason::NotRunning, as_role(account, "workers", &dead, false)),
        (Reason::WrongCluster, as_role(account, "workers", &untagged, false)),
        (Reason::UnknownMachine, as_role(account, "workers", "i-0123456789abcdef0", false)),
        (Reason::NotControlPlane, as_role(account, "workers", &worker, true)),
    ];
    let for_plane = as_role(account, "planes", &plane, true);
    refused.iter().for_each(|(reason, request)| caller.refused(*reason, request));
    assert_eq!(cloud.admin.get("/api/v1/nodes")["items"], json!([]));

    let grant = caller.granted(&good);
    let certificate = Certificate::from_pem(&grant.certificate).unwrap();
    assert!(certificate.belongs_to(&key) && certificate.is_signed_by(&Certificate::from_pem(&authority).unwrap()));
    assert_eq!((certificate.common_name, grant.shared_files.len()), (format!("system:node:{worker}"), 0));
    let node = cloud.node(&worker);
    assert_eq!(node["spec"]["providerID"], format!("aws:///us-east-1a/{worker}"));
    assert_eq!(node["metadata"]["labels"]["team"], "a");
    assert_eq!(node["spec"]["taints"][0], json!({"key": "gpu", "value": "yes", "effect": "NoExecute"}));
    assert!(caller.granted(&for_plane).shared_files.iter().any(|file| file.content == authority_key.pem()));

    let numbers =
        succeeds(Command::new("curl").args(["-sSf", "--noproxy", "*", &format!("127.0.0.1:{metrics}/metrics")]), b"");
    caller.assert_reported(&std::fs::read_to_string(path("log")).unwrap(), &numbers);
}

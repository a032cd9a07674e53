//! A local cluster whose nodes join by attestation.

use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use careen_agent::attestation::{Reason, SecretProver};
use careen_api::agent::SecretAttestation;
use careen_pki::{Authority, Certificate, PrivateKey, Profile, Usage, Validity};
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use crate::caller::{Caller, new_key};
use crate::harness::{Sandbox, busybox_archive, free_port};
use crate::support::{attempt, eventually, succeeds};

const PLANE: &str = "control-plane-1";
const WORKER: &str = "system:node:worker-1";

#[test]
fn nodes_join_by_proof_and_get_nothing_that_is_not_theirs() {
    let (sandbox, port) = (Sandbox::new(), free_port());
    let group = json!({"count": 1, "labels": {"node-role.kubernetes.io/batch": "yes"}});
    let local = json!({"ports": [{"host": port, "node": 3988}], "images": [busybox_archive()]});
    sandbox.cluster_file("proof", json!({"join": "Attested", "workers": [group], "provider": {"local": local}}));
    sandbox.careen("up -f cluster.yaml");
    sandbox.assert_usable("proof", "worker-1");
    let node: Value =
        serde_json::from_str(&sandbox.kubectl("get node worker-1 -o json --show-managed-fields")).unwrap();
    assert_eq!(node["spec"]["providerID"], "careen:///worker-1");
    let mut managers = node["metadata"]["managedFields"].as_array().unwrap().iter().map(Value::to_string);
    assert!(managers.any(|fields| fields.contains("providerID") && fields.contains("batch")), "{node}");

    // The API server reaches a kubelet only if its CA vouches for it.
    let on = |node: &str, script: &str| sandbox.on_node("proof", node, script);
    on(
        PLANE,
        "grep -q kubelet-certificate-authority=/etc/kubernetes/pki/ca.crt /etc/kubernetes/manifests/kube-apiserver.yaml",
    );
    let reach =
        |node: &str| attempt(&mut sandbox.kubectl_command(&format!("get --raw /api/v1/nodes/{node}/proxy/healthz")));
    assert_eq!([PLANE, "worker-1"].map(reach), [(); 2].map(|()| Ok("ok".into())));

    let [authority, authority_key] =
        ["crt", "key"].map(|kind| on(PLANE, &format!("cat /etc/kubernetes/pki/ca.{kind}")));
    let mut caller = Caller::new(port, &authority);
    let prover = |machine: &str, secret_of: &str| {
        sandbox.write(secret_of, on(secret_of, "cat /etc/careen/machine-secret"));
        SecretProver(SecretAttestation {
            machine: machine.into(),
            secret_file: sandbox.path(secret_of),
            machines_file: None,
        })
    };
    let (worker, key) = (prover("worker-1", "worker-1"), on("worker-1", "cat /var/lib/careen/enrolment.key"));
    let key = PrivateKey::from_pem(&key).unwrap();
    let again = caller.request(&worker, &key, |_| ());
    assert!(caller.granted(&again).shared_files.is_empty());
    let refused = [
        (Reason::Replayed, again),
        (Reason::Expired, caller.request(&worker, &key, |claim| claim.issued -= SignedDuration::from_mins(6))),
        (Reason::WrongName, caller.request(&worker, &key, |claim| claim.name = Some(PLANE.into()))),
        (Reason::BadProof, caller.request(&prover(PLANE, "worker-1"), &key, |_| ())),
        (Reason::UnknownMachine, caller.request(&prover("stranger", "worker-1"), &key, |_| ())),
        (Reason::SecondKey, caller.request(&worker, &new_key(), |_| ())),
        (Reason::NameTaken, caller.request(&prover(PLANE, PLANE), &new_key(), |claim| claim.control_plane = true)),
        (Reason::WrongCluster, caller.request(&worker, &key, |claim| claim.cluster = "sha256:00".into())),
        (Reason::NotControlPlane, caller.request(&worker, &key, |claim| claim.control_plane = true)),
    ];
    refused.iter().for_each(|(reason, request)| caller.refused(*reason, request));

    // The node's own status has the address, and that counts for nothing. Its kubelet would ask for it too.
    let signal_kubelet =
        |name: &str| on("worker-1", &format!("kill -{name} $(grep -lx kubelet /proc/[0-9]*/comm | cut -d/ -f3)"));
    signal_kubelet("STOP");
    let addresses = json!({"status": {"addresses": [{"type": "ExternalIP", "address": "10.213.0.2"}]}});
    sandbox.kubectl(&format!("patch node worker-1 --subresource=status -p {addresses}"));
    let serving = |address: &str| Profile {
        alt_names: vec!["worker-1".into(), address.into()],
        usage: Usage::Server,
        ..Profile::client(WORKER, &["system:nodes"])
    };
    let signing_request = |profile: Profile, signer: &str, usage: &str| {
        let request = STANDARD.encode(profile.signing_request(&key).unwrap());
        let spec = json!({"request": request, "signerName": format!("kubernetes.io/{signer}"), "usages": ["digital signature", usage]});
        json!({"apiVersion": "certificates.k8s.io/v1", "kind": "CertificateSigningRequest", "metadata": {"name": signer}, "spec": spec})
    };
    let greedy = signing_request(serving("10.213.0.2"), "kubelet-serving", "server auth").to_string();
    succeeds(
        &mut sandbox.kubectl_command(&format!("create -f - --as={WORKER} --as-group=system:nodes")),
        greedy.as_bytes(),
    );
    sandbox.kubectl("wait csr/kubelet-serving --for=condition=Denied --timeout=120s");
    caller.refusals.push(Reason::WrongAddress);
    let metrics = on(PLANE, "busybox wget -qO- http://127.0.0.1:10298/metrics");
    caller.assert_reported(&on(PLANE, "cat /var/log/careen/careen-verifier.log"), &metrics);

    let by_token = signing_request(
        Profile::client("system:node:new", &["system:nodes"]),
        "kube-apiserver-client-kubelet",
        "client auth",
    );
    sandbox.write("by-token.json", by_token.to_string());
    let token = on(PLANE, "careen token create");
    let server = sandbox.careen_json("status proof")["server"].take();
    sandbox.write("ca.crt", &authority);
    let flags = format!(
        "--kubeconfig=/dev/null --certificate-authority=ca.crt --server={} --token={}",
        server.as_str().unwrap(),
        token.trim()
    );
    let refusal = attempt(&mut sandbox.kubectl_command(&format!("create --validate=false -f by-token.json {flags}")))
        .unwrap_err();
    assert!(refusal.contains("a bootstrap token gets no certificate"), "{refusal}");

    // Both certificates are near their end when the kubelet starts.
    let signer =
        Authority::new(Certificate::from_pem(&authority).unwrap(), PrivateKey::from_pem(&authority_key).unwrap())
            .unwrap();
    let ending =
        Validity::starting(Timestamp::now() - SignedDuration::from_hours(24), Duration::from_hours(25)).unwrap();
    let store = |kind: &str| format!("/var/lib/kubelet/pki/kubelet-{kind}-current.pem");
    for (kind, profile) in [("client", Profile::client(WORKER, &["system:nodes"])), ("server", serving("10.213.0.3"))] {
        let pair = signer.issue(&profile, &key, ending).unwrap().pem() + key.pem();
        on("worker-1", &format!("printf %s '{pair}' >{}", store(kind)));
    }
    signal_kubelet("KILL");
    for kind in ["client", "server"] {
        eventually(kind, || {
            let pem = attempt(sandbox.careen_command("exec proof worker-1 -- cat").arg(store(kind)))?;
            let end = Certificate::from_pem(&pem).unwrap().validity.not_after;
            if end > ending.not_after { Ok(()) } else { Err(format!("it ends at {end}")) }
        });
    }
    eventually("the kubelet", || reach("worker-1"));

    // A machine that takes a removed one's name enrols as a new one.
    sandbox.careen("up proof --workers 0");
    caller.refused(Reason::UnknownMachine, &caller.request(&worker, &key, |_| ()));
    sandbox.careen("up proof --workers 1");
}

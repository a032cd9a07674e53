//! `careen agent` on systemd hosts that each have a secret.

use std::process::Command;

use serde_json::{Value, json};

use crate::harness::{Host, Lab};
use crate::scenario::{assert_says, config, interrupt};
use crate::support::{attempt, eventually, installed, succeeds};

const AGENT: &str = "careen agent";
const WITHOUT_PROGRAMS: &str = "systemctl disable --now containerd kubelet; umount -l /usr/local/{bin,lib} /opt/cni/bin
                                rm /etc/systemd/system/{containerd,kubelet}.service /etc/containerd/config.toml
                                rm -r /var/lib/containerd/*; systemctl daemon-reload; sysctl -w net.ipv4.ip_forward=0";

fn secret(number: u8) -> String {
    number.to_string().repeat(32)
}

fn configure(host: &Host<'_>, mut attestation: Value, documents: &str) {
    let machine = |n: u8| json!({"name": format!("host{n}"), "secret": secret(n), "controlPlane": n < 3, "addresses": [format!("192.0.2.{n}")]});
    let list =
        json!({"apiVersion": "careen.dev/v1alpha1", "kind": "MachineList", "machines": ([1, 2, 3].map(machine))});
    attestation["secret"] = json!({"machine": format!("host{}", host.number), "secretFile": "/root/secret"});
    if host.number < 3 {
        host.write("/root/machines.yaml", list.to_string());
        attestation["secret"]["machinesFile"] = "/root/machines.yaml".into();
    }
    host.write("/root/secret", format!("\u{feff}{}\r\n", secret(host.number)));
    let own = json!({"apiVersion": "careen.dev/v1alpha1", "kind": "AgentConfiguration", "kubernetesVersion": "1.34.3", "attestation": attestation});
    host.write("/etc/careen/agent.yaml", format!("{own}\n---\n{documents}"));
}

fn status(host: &Host<'_>) -> Value {
    serde_json::from_str(&host.run("cat /var/lib/careen/agent.json")).unwrap()
}

#[test]
fn one_command_makes_each_host_a_node_and_finishes_after_a_kill() {
    let lab = Lab::new();
    let [first, second, worker] = [1, 2, 3].map(|number| lab.boot(number));
    configure(&first, json!({}), &config("", "encryptionAlgorithm: ECDSA-P256"));
    first.run(AGENT);
    let pin = careen_pki::ca_cert_hash(&first.run("cat /etc/kubernetes/pki/ca.crt")).unwrap();
    let through =
        |number: u8| json!({"verifiers": ["192.0.2.1:1", format!("192.0.2.{number}:3988")], "caCertHashes": [pin]});
    let as_plane = "{apiVersion: kubeadm.k8s.io/v1beta4, kind: JoinConfiguration, controlPlane: {}}";

    configure(&second, through(1), as_plane);
    interrupt(&second, AGENT, "/var/lib/careen/discovery.conf");
    first.run("kubectl -n kube-system get configmap careen-enrolment-host2");
    assert_eq!(status(&second)["state"], "Working");
    second.run(AGENT);
    second.run("kubectl --server https://192.0.2.2:6443 get --raw /api/v1/nodes/host2/proxy/healthz");

    // This one has no runtime and no kubelet, and asks the other replica.
    worker.run(WITHOUT_PROGRAMS);
    worker.run("mkdir /var/cache/careen");
    succeeds(
        Command::new("cp")
            .arg("-a")
            .arg(installed("CAREEN_CACHE").join("components"))
            .arg(worker.path("/var/cache/careen")),
        b"",
    );
    configure(&worker, through(2), "");
    worker.run(AGENT);
    worker.run("ctr -n k8s.io images import /images/busybox.tar; ! test -e /etc/kubernetes/pki/ca.key");
    first.assert_usable("host3");
    assert_eq!(status(&worker)["state"], "Ready");
    assert_says(&first.run("kubectl get events --field-selector involvedObject.name=host3"), &["AgentFinished"]);
    assert_says(&worker.run("cat /dev/console"), &["careen agent: Joining the cluster", "AgentFinished"]);

    let processes = "systemctl show -p MainPID kubelet careen-verifier";
    for host in [&first, &second, &worker] {
        let before = host.run(processes);
        assert_eq!(host.run(&format!("{AGENT}; {processes}")), before);
    }
    worker.run(&format!("rm /var/lib/kubelet/pki/kubelet-client-*; {AGENT}; kubectl --kubeconfig /etc/kubernetes/kubelet.conf get node host3"));

    worker.run("careen reset -f; ! test -e /var/lib/careen");
    configure(&worker, through(1), "");
    let refusal = worker.fails(1, AGENT);
    assert_says(&status(&worker)["failure"].to_string(), &["SecondKey"]);
    let (_, command) = refusal.split_once("an administrator runs: ").unwrap();
    first.run(&command.lines().next().unwrap().replace("NAME", "host3"));
    worker.run(AGENT);
    eventually("the kubelet", || attempt(&mut first.command("kubectl get --raw /api/v1/nodes/host3/proxy/healthz")));

    second.run("careen reset -f; ! systemctl cat careen-verifier");
}

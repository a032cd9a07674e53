//! A cluster that the real kubeadm made.

use serde_json::json;

use super::{Laptop, PLANE, WORKER};
use crate::harness::Lab;
use crate::scenario::{assert_says, config, join_arguments};
use crate::upgrade::{OLD_KUBEADM, with_old_release};

const CONTAINERS: &str = "ctr -n k8s.io tasks list | grep RUNNING | sort; systemctl show -p MainPID kubelet containerd";

#[test]
#[ignore = "slow"]
fn a_cluster_of_kubeadms_is_adopted_with_no_restart_and_keeps_its_settings_through_an_upgrade() {
    let lab = Lab::new();
    let laptop = Laptop::new(&lab);
    let [plane, worker, spare] = [1, 2, 3].map(|number| lab.boot_without_careen(number));
    [&plane, &worker, &spare].iter().for_each(|host| laptop.start_sshd(host));
    with_old_release(&plane, &["kube-apiserver", "kube-controller-manager", "kube-scheduler", "kube-proxy"]);
    with_old_release(&worker, &["kube-proxy"]);
    spare.run("ctr -n k8s.io images tag registry.k8s.io/coredns/coredns:v1.12.{1,0}");
    let settings = "encryptionAlgorithm: ECDSA-P256\napiServer: {extraArgs: [{name: event-ttl, value: 7h}]}";
    plane.write("/root/init.yaml", config("", settings).replace("v1.34.3", "v1.33.4"));
    let output = plane.run(&format!("{OLD_KUBEADM} init --config /root/init.yaml"));
    worker.run(&format!("{OLD_KUBEADM} {}", join_arguments(&output)));
    plane.run("kubectl create deployment shop --image=docker.io/library/busybox:lab --replicas=2 -- sleep 9999");
    plane.run("kubectl wait -A --all deployments --for=condition=Available --timeout=3m; kubectl wait -A --all pods --for=condition=Ready");
    let before = [&plane, &worker].map(|host| host.run(CONTAINERS));

    let refusal = |hosts: &[(u8, &str)], code, flags: &str| {
        laptop.describe(hosts, json!({}));
        laptop.ends_in("home", code, &format!("up -f prod.yaml{flags}"))
    };
    assert_says(&refusal(&[(3, PLANE), (2, WORKER)], 1, " --yes"), &["admin@host2 is a node of another cluster"]);
    assert_says(&refusal(&[(1, PLANE)], 2, " --yes"), &["leaves out its nodes host2"]);
    assert_says(&refusal(&[(1, PLANE), (2, WORKER)], 2, ""), &["adopt the cluster on host1, host2"]);
    laptop.careen("up -f prod.yaml --yes");
    assert_says(&laptop.careen("up -f prod.yaml"), &["needed no change"]);
    assert_eq!([&plane, &worker].map(|host| host.run(CONTAINERS)), before);

    let runtime = worker.run("systemctl show -p MainPID containerd");
    laptop.describe(&[(1, PLANE), (2, WORKER), (3, PLANE)], json!({"kubernetesVersion": "1.34"}));
    laptop.careen("up -f prod.yaml");
    assert_eq!(laptop.nodes(), "host1=v1.34.3,host2=v1.34.3,host3=v1.34.3,");
    [&plane, &spare].iter().for_each(|host| drop(host.run("pgrep -f 'kube-apiserver .*--event-ttl=7h'")));
    assert_eq!(worker.run("systemctl show -p MainPID containerd"), runtime);
    // The components from packages have an older one.
    assert!(laptop.kubectl("-n kube-system get deployment coredns -o jsonpath={..image}").ends_with(":v1.12.0"));
    laptop.assert_usable("host2");
}

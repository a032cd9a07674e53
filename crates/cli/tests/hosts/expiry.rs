//! Certificates that are about to expire, and those that have.

use std::path::PathBuf;

use crate::ageing::{age, expired};
use crate::harness::{Host, Lab};
use crate::scenario::{assert_says, config, join_arguments, restarted_by, word_after};

fn folders(hosts: [&Host<'_>; 2]) -> Vec<PathBuf> {
    hosts.iter().flat_map(|host| ["/etc/kubernetes", "/var/lib/kubelet/pki"].map(|path| host.path(path))).collect()
}

#[test]
fn a_timer_renews_ahead_and_one_command_on_each_node_recovers_what_has_expired() {
    let lab = Lab::new();
    let [plane, worker] = [1, 2].map(|number| lab.boot(number));
    plane.write("/root/init.yaml", config("", "encryptionAlgorithm: ECDSA-P256"));
    let output = plane.run("kubeadm init --config /root/init.yaml");
    worker.run(&format!("kubeadm {}", join_arguments(&output)));

    let renew = |ahead: &str| {
        let commands = format!("careen certs timer enable --ahead {ahead}; systemctl start careen-renew.service");
        restarted_by(&plane, || drop(plane.run(&commands)))
    };
    assert_eq!(renew("720h"), [""; 0]);
    assert_eq!(renew("9000h"), ["kube-apiserver", "kube-controller-manager", "kube-scheduler"]);
    plane.run("systemctl is-active careen-renew.timer; careen certs timer disable");
    plane.fails(1, "systemctl cat careen-renew.timer");

    let now_expired = || expired(&folders([&plane, &worker]).iter().map(AsRef::as_ref).collect::<Vec<_>>());
    age(&folders([&plane, &worker]).iter().map(AsRef::as_ref).collect::<Vec<_>>());
    [&plane, &worker].into_iter().for_each(Host::reboot);
    assert!(now_expired().len() >= 25, "{:?}", now_expired());
    plane.fails(1, "kubectl get nodes");

    let output = plane.run("careen certs recover");
    assert_says(&worker.fails(1, "careen certs recover"), &["a worker needs --token"]);
    worker.run(&format!("careen certs recover --token {}", word_after(&output, "--token")));
    plane.assert_usable("host1");
    plane.assert_usable("host2");
    // The kubelet leaves the pairs that it has moved on from.
    let is_in_use = |path: &PathBuf| !path.to_string_lossy().contains("/kubelet-client-");
    assert_eq!(now_expired().into_iter().filter(is_in_use).collect::<Vec<_>>(), [] as [PathBuf; 0]);
}

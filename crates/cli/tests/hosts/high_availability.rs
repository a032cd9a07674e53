//! Three control planes with stacked etcd.

use crate::harness::{Host, Lab};
use crate::scenario::{Snapshot, assert_says, config, interrupt, join_arguments, word_after};
use crate::support::{attempt, eventually};

const ETCDCTL: &str = "cd /etc/kubernetes/pki/etcd; etcdctl --cacert ca.crt --cert peer.crt --key peer.key \
                       --endpoints https://127.0.0.1:2379";

fn members(host: &Host<'_>) -> Vec<String> {
    let list = host.run(&format!("{ETCDCTL} member list | cut -d, -f3 | sort"));
    list.lines().map(|name| name.trim().to_owned()).collect()
}

/// The kubelet is disabled first, so the control plane stays dead until the test revives it.
fn cut_power(host: &Host<'_>) {
    host.run("systemctl disable kubelet");
    host.reboot();
}

fn write_through(host: &Host<'_>, name: &str) {
    let kubectl = format!("kubectl --server https://192.0.2.{}:6443 --request-timeout 5s", host.number);
    let write = format!("{kubectl} annotate --overwrite namespace default {name}=by-host{}", host.number);
    eventually("a write", || attempt(&mut host.command(&write)));
}

#[test]
fn writes_survive_any_one_control_plane_and_a_dead_member_can_be_replaced() {
    let lab = Lab::new();
    let hosts = [1, 2, 3].map(|number| lab.boot(number));
    let [first, second, third] = &hosts;
    first.write("/root/init.yaml", config("", "encryptionAlgorithm: ECDSA-P256"));
    let output = first.run("careen init --config /root/init.yaml --upload-certs --skip-phases=addon");
    let key = word_after(&output, "--certificate-key");
    let join = format!("careen {} --control-plane --certificate-key {key}", join_arguments(&output));

    let bad_flag = "[{op: add, path: /spec/containers/0/command/-, value: --no-such-flag}]";
    second.write("/root/patches/etcd+json.yaml", bad_flag);
    assert_says(&second.fails(1, &format!("{join} --patches /root/patches")), &["no-such-flag"]);
    assert_eq!(members(first), ["host1"]);
    second.run(&join);
    interrupt(third, &join, "/etc/kubernetes/manifests/etcd.yaml");
    third.run(&join);
    assert_eq!(members(first), ["host1", "host2", "host3"]);
    assert_says(&first.fails(1, "careen remove-etcd-member host2"), &["is alive"]);

    for victim in &hosts {
        cut_power(victim);
        for survivor in hosts.iter().filter(|host| host.number != victim.number) {
            write_through(survivor, &format!("without-host{}", victim.number));
        }
        if victim.number != third.number {
            victim.run("systemctl enable --now kubelet");
            write_through(victim, "revived");
        }
    }

    let fourth = lab.boot(4);
    let blank = Snapshot::of(&fourth);
    let refusal = fourth.fails(1, &join);
    assert_says(&refusal, &["the etcd member host3 (https://192.0.2.3:2380) is dead"]);
    blank.assert_unchanged(&fourth);
    // From 1.37 a quorum is enough for this check, so the join gets as far as the kubelet, which is skipped here.
    let stored = |from: &str, to: &str| {
        first.run(&format!(
            "kubectl -n kube-system get configmap kubeadm-config -o yaml | sed s/{from}/{to}/ | kubectl replace -f -"
        ))
    };
    stored("v1.34.3", "v1.37.0");
    fourth.run(&format!(
        "{join} --skip-phases preflight,kubelet-start,etcd-join,kubelet-wait-bootstrap,control-plane-join,wait-control-plane
         careen reset -f"
    ));
    stored("v1.37.0", "v1.34.3");
    let (_, command) = refusal.split_once("on a control plane that works: ").unwrap();
    second.run(command.lines().next().unwrap());
    fourth.run(&join);
    assert_eq!(members(first), ["host1", "host2", "host4"]);

    fourth.run("careen reset -f");
    blank.assert_unchanged(&fourth);
    second.run("careen reset phase remove-etcd-member; ! test -e /var/lib/etcd/member");
    assert_eq!(members(first), ["host1"]);
    write_through(first, "alone");
    assert_says(&first.run("careen reset -f"), &["the last etcd member"]);
}

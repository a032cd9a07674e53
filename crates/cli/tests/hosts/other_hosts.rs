//! A host that kubeadm set up, and a host without systemd.

use crate::harness::Lab;
use crate::scenario::{Snapshot, assert_says, config};
use crate::support::{attempt, eventually};

/// Runs `script` where systemd cannot be seen. Mounts below `/var/lib/kubelet` still reach the runtime.
fn without_systemd(script: &str) -> String {
    let hide = "mount --make-slave /run; mount -t tmpfs none /run/systemd";
    format!("unshare --mount --propagation unchanged bash -ec '{hide}; {script}'")
}

#[test]
fn a_host_of_kubeadms_is_refused_until_it_is_reset() {
    let lab = Lab::new();
    let host = lab.boot(1);
    host.write("/root/init.yaml", config("", "encryptionAlgorithm: ECDSA-P256"));
    host.run("kubeadm init --config /root/init.yaml");
    eventually("kube-proxy", || attempt(&mut host.command("iptables-save | grep -q KUBE-SVC-")));
    assert_says(&host.fails(1, "careen init --config /root/init.yaml"), &["[ERROR DirAvailable--var-lib-etcd]"]);

    host.run("careen reset -f --skip-phases=remove-etcd-member; test -e /var/lib/etcd/member");
    host.run("careen reset -f");
    let left = host.run(
        "find /etc/kubernetes/*/ /etc/kubernetes/*.conf /var/lib/{etcd,kubelet,careen} /var/log/{pods,containers} \
            -mindepth 1 2>/dev/null || true
         find /etc/kubernetes ! -type d
         ctr -n k8s.io containers list -q
         { iptables-save; ip6tables-save; } | grep -o '^:KUBE[^ ]*'",
    );
    // Nothing tells whether route_localnet was on before, so it stays on, and so does the rule that guards it.
    assert_eq!(left, ":KUBE-FIREWALL\n");
}

#[test]
fn without_systemd_careen_supervises_the_kubelet() {
    let lab = Lab::new();
    let host = lab.boot(1);
    host.run("sed -i 's/SystemdCgroup = true/SystemdCgroup = false/' /etc/containerd/config.toml");
    host.run("systemctl restart containerd; systemctl disable kubelet");
    let blank = Snapshot::of(&host);
    host.write("/root/init.yaml", config("", "encryptionAlgorithm: ECDSA-P256"));
    assert_says(&host.run(&without_systemd("careen init --config /root/init.yaml")), &["careen supervise --detach"]);
    host.assert_usable("host1");

    let process = |name: &str| host.run(&format!("grep -lx {name} /proc/[0-9]*/comm | cut -d/ -f3")).trim().to_owned();
    let healthy = || eventually("the kubelet", || attempt(&mut host.command("curl -sf 127.0.0.1:10248/healthz")));
    let killed = process("kubelet");
    // From /etc/default/kubelet.
    assert_says(&host.run(&format!("cat /proc/{killed}/cmdline")), &["--image-gc-high-threshold=100"]);
    host.run(&format!("kill -KILL {killed}; while [[ -e /proc/{killed} ]]; do sleep 0.02; done"));
    healthy();

    // As after a power cut, the socket is left behind.
    host.run(&format!("kill -KILL {} {}", process("careen"), process("kubelet")));
    eventually("both to end", || attempt(&mut host.command("! grep -qxE 'careen|kubelet' /proc/[0-9]*/comm")));
    host.run(&without_systemd("careen supervise --detach; careen supervise --detach"));
    healthy();
    assert_eq!(process("careen").lines().count(), 1);

    host.run(&without_systemd("careen reset -f"));
    eventually("both to end", || attempt(&mut host.command("! grep -qxE 'careen|kubelet' /proc/[0-9]*/comm")));
    blank.assert_unchanged(&host);
}

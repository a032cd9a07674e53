//! The control plane under `RootlessControlPlane`, judged by what its running processes can do.

use std::collections::BTreeSet;
use std::process::Command;

use crate::harness::{DROP_IN, Host, Lab, lab_file};
use crate::scenario;
use crate::support::{attempt, eventually, installed, succeeds};

const API_SERVER_KEYS: &str = "apiserver.key apiserver-kubelet-client.key front-proxy-client.key sa.key";
const USER_FILES: &str =
    "cat /etc/{passwd,group,shadow,gshadow}; stat -c '%a %U:%G' /etc/{passwd,group,shadow,gshadow}";

fn config(init: &str, cluster: &str) -> String {
    scenario::config(init, &format!("featureGates: {{RootlessControlPlane: true}}\n{cluster}"))
}

fn load_capable_api_server(host: &Host<'_>) {
    let mut build = Command::new("python3");
    build.arg(lab_file("images.py")).arg(installed("CAREEN_TEST_LAB")).arg("1.34.3").arg(host.path("/root/api.tar"));
    succeeds(&mut build, b"");
    host.run("ctr -n k8s.io images import /root/api.tar");
}

fn pid(host: &Host<'_>, program: &str) -> String {
    eventually(program, || attempt(&mut host.command(&format!("pgrep -f '^{program} '")))).trim().to_owned()
}

/// Tries every file that holds a private key with the ids of the running process, inside its container and outside.
fn assert_confined(host: &Host<'_>, program: &str, own_keys: &str) {
    let pid = pid(host, program);
    let status = host.run(&format!("cat /proc/{pid}/status"));
    let field = |name: &str| -> Vec<&str> {
        status.lines().find_map(|line| line.strip_prefix(name)).unwrap().split_whitespace().collect()
    };
    let (users, primary, groups) = (field("Uid:"), field("Gid:"), field("Groups:"));
    assert!(!users.iter().chain(&primary).chain(&groups).any(|id| *id == "0"), "{program}:\n{status}");
    let capabilities = if program == "kube-apiserver" { "0000000000000400" } else { "0000000000000000" };
    assert_eq!(field("CapBnd:"), [capabilities], "{program}");

    let (user, group) = (users[1], primary[1]);
    let groups = [&[group], &groups[..]].concat().join(",");
    let readable = host.run(&format!(
        "keys=$(grep -rlE 'PRIVATE KEY|client-key-data' /etc/kubernetes /var/lib/kubelet/pki /srv)
         for root in / /proc/{pid}/root; do
           cd $root
           setpriv --reuid {user} --regid {group} --groups {groups} grep -ls . $(printf '.%s ' $keys) || true
         done"
    ));
    let readable: BTreeSet<_> = readable.lines().filter_map(|path| path.rsplit('/').next()).collect();
    assert_eq!(readable, own_keys.split(' ').collect(), "{program} on host{}", host.number);
}

fn assert_all_confined(host: &Host<'_>) {
    assert_confined(host, "etcd", "server.key peer.key");
    assert_confined(host, "kube-apiserver", &format!("{API_SERVER_KEYS} apiserver-etcd-client.key"));
    assert_confined(host, "kube-controller-manager", "ca.key sa.key controller-manager.conf");
    assert_confined(host, "kube-scheduler", "scheduler.conf");
}

#[test]
fn components_read_only_their_own_keys_through_init_join_renewal_and_reset() {
    let lab = Lab::new();
    let [first, second] = [1, 2].map(|number| lab.boot(number));
    let audit = "apiServer:
  extraArgs: [{name: audit-policy-file, value: /policy}, {name: audit-log-path, value: /log/audit}]
  extraVolumes:
    - {name: policy, hostPath: /opt/policy, mountPath: /policy}
    - {name: log, hostPath: /var/log/api, mountPath: /log}";
    first.write("/root/kubeadm.yaml", config("localAPIEndpoint: {bindPort: 443}", audit).replace(":6443", ":443"));
    for host in [&first, &second] {
        host.write(
            "/opt/policy",
            "apiVersion: audit.k8s.io/v1\nkind: Policy\nrules: [{level: Metadata, verbs: [delete]}]\n",
        );
    }
    let users_before = second.run(USER_FILES);
    let init = format!("{DROP_IN} init --config /root/kubeadm.yaml --upload-certs");

    let refusal = first.fails(1, &format!("chmod 600 /opt/policy; {init}"));
    assert!(refusal.contains("[ERROR NonRootAccess]") && refusal.contains("cannot read /opt/policy"), "{refusal}");
    // The lab's own image lacks the capability. Meanwhile, an editor has the host's users open.
    first.write("/root/editor", "#!/bin/sh\ntouch /root/editing; sleep 3; echo late:x:2000:2000:::/bin/false >>$1\n");
    let crash = first.fails(
        1,
        &format!(
            "chmod 644 /opt/policy; chmod +x /root/editor; EDITOR=/root/editor vipw >/dev/null 2>&1 &
             until [[ -e /root/editing ]]; do sleep 0.1; done; {init}"
        ),
    );
    assert!(crash.contains("NET_BIND_SERVICE"), "{crash}");
    first.run("id late; id kubeadm-kas; grpck -r");

    [&first, &second].into_iter().for_each(load_capable_api_server);
    let output = first.run(&init).replace("\\\n", " ");
    first.assert_usable("host1");
    assert_all_confined(&first);
    first.run("test -s /var/log/api/audit");

    let arguments = output.lines().find_map(|line| Some(line.split_once("kubeadm join ")?.1)).unwrap();
    second.run(&format!("umask 077; {DROP_IN} join {arguments}"));
    assert_all_confined(&second);

    for (host, port) in [(&first, 443), (&second, 6443)] {
        renew_and_restart(host, port);
        assert_all_confined(host);
    }
    first.assert_usable("host1");

    second.run(&format!("{DROP_IN} reset --force"));
    assert_eq!(second.run(USER_FILES), users_before);
    assert_eq!(
        second.run(r"find /etc /var/log /var/lib -xdev -name containerd -prune -o \( -nouser -o -nogroup \) -print"),
        ""
    );
}

fn renew_and_restart(host: &Host<'_>, port: u16) {
    let sums = "cd /etc/kubernetes; md5sum pki/apiserver.crt pki/etcd/peer.crt scheduler.conf";
    let before = host.run(sums);
    host.run(&format!("{DROP_IN} certs renew all"));
    assert!(host.run(sums).lines().all(|line| !before.contains(line)));
    for (program, health) in [
        ("etcd", "http://127.0.0.1:2381/readyz"),
        ("kube-apiserver", &format!("https://127.0.0.1:{port}/readyz")),
        ("kube-controller-manager", "https://127.0.0.1:10257/healthz"),
        ("kube-scheduler", "https://127.0.0.1:10259/healthz"),
    ] {
        let old = pid(host, program);
        host.run(&format!("kill -KILL {old}; while [[ -e /proc/{old} ]]; do sleep 0.1; done"));
        eventually(program, || attempt(&mut host.command(&format!("curl -fksS {health}"))));
    }
}

#[test]
fn an_external_etcd_with_dual_stack_and_then_ipv6_alone() {
    let lab = Lab::new();
    let host = lab.boot(1);
    let init = format!("{DROP_IN} init --config /root/kubeadm.yaml");
    host.run(
        "ip addr add fd00::1/64 dev eth0 nodad; ip -6 route add default via fd00::254
         sysctl -qw net.ipv6.conf.all.forwarding=1
         mkdir /srv/etcd; cd /srv/etcd
         openssl req -x509 -newkey rsa:2048 -nodes -keyout client.key -out client.crt -subj /CN=etcd \\
           -addext subjectAltName=IP:127.0.0.1
         systemd-run -u external /usr/local/bin/etcd --data-dir /root/etcd --client-cert-auth \\
           --listen-client-urls https://127.0.0.1:2379 --advertise-client-urls https://127.0.0.1:2379 \\
           --cert-file $PWD/client.crt --key-file $PWD/client.key --trusted-ca-file $PWD/client.crt",
    );
    let external = "  external:
    endpoints: [https://127.0.0.1:2379]
    caFile: /srv/etcd/client.crt
    certFile: /srv/etcd/client.crt
    keyFile: /srv/etcd/client.key";
    let dual_stack = config("", "certificatesDir: /srv/pki")
        .replace("  local:\n    imageTag: 3.5.16-0", external)
        .replace("10.244.0.0/16", "10.244.0.0/16,fd01::/56\n  serviceSubnet: 10.96.0.0/16,fd02::/112");
    host.write("/root/kubeadm.yaml", dual_stack);
    host.run(&init);
    host.assert_usable("host1");
    assert_confined(&host, "kube-apiserver", &format!("{API_SERVER_KEYS} client.key"));
    assert_confined(&host, "kube-controller-manager", "ca.key sa.key controller-manager.conf");
    assert_eq!(host.run("kubectl get node host1 -o jsonpath={.spec.podCIDRs}"), r#"["10.244.0.0/24","fd01::/64"]"#);

    host.run(&format!("{DROP_IN} reset --force --cert-dir /srv/pki; systemctl stop external"));
    assert_eq!(host.run("stat -c %u /srv/etcd/client.key"), "0\n");

    let ipv6 = config(r#"localAPIEndpoint: {advertiseAddress: "fd00::1"}"#, "")
        .replace("192.0.2.1:6443", r#""[fd00::1]:6443""#)
        .replace("10.244.0.0/16", "fd01::/56\n  serviceSubnet: fd02::/112")
        .replace("  taints: []", r#"  kubeletExtraArgs: [{name: node-ip, value: "fd00::1"}]"#);
    host.write("/root/kubeadm.yaml", ipv6);
    host.run(&init);
    assert_all_confined(&host);
    let through_service = "curl -fsS -m 2 --cacert /etc/kubernetes/pki/ca.crt 'https://[fd02::1]/readyz'";
    eventually("the API's Service", || attempt(&mut host.command(through_service)));
}

//! One control plane and one worker, through everything that goes wrong, and back to blank hosts.

use crate::harness::{Host, Lab};
use crate::scenario::{Snapshot, TOKEN, assert_says, config, interrupt, join_arguments, word_after};
use crate::support::{attempt, eventually};

const CLUSTER: &str = "certificatesDir: /srv/ssl\nfeatureGates: {RootlessControlPlane: true}";
const INIT: &str = "careen init --config /root/init.yaml --upload-certs";
const SCHEDULER: &str = "/etc/kubernetes/manifests/kube-scheduler.yaml";

#[test]
fn failures_name_their_cause_reruns_finish_and_reset_restores_the_hosts() {
    let lab = Lab::new();
    let (first, second) = (lab.boot(1), lab.boot(2));
    first.run(
        "mkdir -p /srv/ssl /etc/kubernetes/manifests /srv/volume
         touch /srv/ssl/theirs.key /etc/kubernetes/manifests/.theirs /var/lib/kubelet/config.json /srv/volume/data
         iptables -N KUBE-ROUTER-INPUT; iptables -A INPUT -j KUBE-ROUTER-INPUT",
    );
    let blank = [&first, &second].map(Snapshot::of);
    let text = config("", CLUSTER).replace("  local:\n", "  local:\n    dataDir: /srv/etcd\n");
    first.write("/root/init.yaml", &text);

    preflight_names_each_problem(&first);
    dry_runs_and_single_phases_need_no_cluster(&first);
    blank[0].assert_unchanged(&first);

    let output = init_finishes_after_kills_and_a_crash(&first, &text);
    first.write("/root/other.yaml", text.replace("certificatesDir", "clusterName: other\ncertificatesDir"));
    let refusal = first.fails(1, "careen init --config /root/other.yaml");
    assert_says(&refusal, &["[ERROR Port-6443]", "[ERROR DirAvailable--srv-etcd]", "manifests-etcd.yaml]"]);
    patches_are_remembered(&first);
    the_address_of_a_service_that_was_never_stored_is_freed(&first);

    let join = format!("careen {}", join_arguments(&output));
    refused_and_dry_joins_change_nothing(&first, &second, &join, word_after(&output, "--certificate-key"));
    blank[1].assert_unchanged(&second);
    join_finishes_after_a_kill_and_a_dead_kubelet(&second, &join);
    first.assert_usable("host2");
    assert_says(&first.fails(1, &join), &["[ERROR FileAvailable--etc-kubernetes-kubelet.conf]"]);

    // As a kubelet leaves it that is stopped in the middle of writing a checkpoint.
    second.run("touch /var/lib/kubelet/.1546703331; echo y | careen reset");
    blank[1].assert_unchanged(&second);
    reset_asks_first_and_never_deletes_through_a_mount(&first);
    blank[0].assert_unchanged(&first);
    first.run("careen reset -f");
    blank[0].assert_unchanged(&first);
}

fn the_address_of_a_service_that_was_never_stored_is_freed(host: &Host<'_>) {
    host.run(
        "export KUBECONFIG=/etc/kubernetes/admin.conf
         kubectl get ipaddress 10.96.0.10 -o yaml | grep -v resourceVersion >/root/address.yaml
         kubectl -n kube-system delete service kube-dns
         kubectl create -f /root/address.yaml
         careen init phase addon coredns --config /root/init.yaml
         kubectl -n kube-system get service kube-dns",
    );
}

fn preflight_names_each_problem(host: &Host<'_>) {
    let broken = "sysctl -qw net.ipv4.ip_forward=0; trap 'sysctl -qw net.ipv4.ip_forward=1' EXIT
                  taskset 1 env PATH=/usr/bin HTTPS_PROXY=http://127.0.0.1:9 careen init phase preflight \
                  --config /root/init.yaml --node-name unknown";
    let checks = [
        "[ERROR NumCPU]",
        "[ERROR FileContent--proc-sys-net-ipv4-ip_forward]",
        "[ERROR FileExisting-losetup]",
        "[ERROR KubeletVersion]",
        "[WARNING Hostname]",
        "[WARNING HTTPProxy]",
        "[WARNING HTTPProxyCIDR]",
    ];
    assert_says(&host.fails(1, broken), &checks);
    host.run(&format!("{broken} --ignore-preflight-errors=all"));
}

fn dry_runs_and_single_phases_need_no_cluster(host: &Host<'_>) {
    let plan = host.run(&format!("KUBEADM_INIT_DRYRUN_DIR=/root/dry {INIT} --dry-run"));
    assert_says(&plan, &[&format!("Would write file {SCHEDULER:?} with content"), "name: kubeadm-config"]);
    assert!(!plan.contains("PRIVATE KEY") && !plan.contains("client-key-data"), "{plan}");
    host.run("cd /root/dry; ls ca.crt etcd/peer.key admin.conf kube-apiserver.yaml config.yaml");

    let offline = "unshare --net careen init phase";
    host.run(&format!(
        "{offline} certs ca --cert-dir /root/ca
         {offline} kubeconfig admin --cert-dir /root/ca --kubeconfig-dir /root/out --control-plane-endpoint lb.test
         grep -q https://lb.test:6443 /root/out/admin.conf"
    ));
    assert_says(&host.run(&format!("{offline} addon coredns --print-manifest")), &["kind: Deployment"]);
    assert_says(&host.fails(1, &format!("{offline} certs apiserver --cert-dir /root/ca")), &["no default route"]);
}

fn init_finishes_after_kills_and_a_crash(host: &Host<'_>, text: &str) -> String {
    interrupt(host, INIT, "/srv/ssl/ca.crt");
    let authority = host.run("cat /srv/ssl/ca.{crt,key}");
    interrupt(host, INIT, "/srv/etcd/member/wal");
    let etcdctl = "etcdctl --cacert /srv/ssl/etcd/ca.crt --cert /srv/ssl/etcd/peer.crt --key /srv/ssl/etcd/peer.key \
                   --endpoints https://127.0.0.1:2379";
    eventually("etcd", || attempt(&mut host.command(&format!("{etcdctl} put marker kept"))));

    interrupt(host, INIT, SCHEDULER);

    let misspelt = "scheduler: {extraArgs: [{name: leader-elcet, value: 'true'}]}\ncertificatesDir";
    host.write("/root/misspelt.yaml", text.replace("certificatesDir", misspelt));
    // The old scheduler's health must not be taken for the new one's.
    eventually("the scheduler", || attempt(&mut host.command("curl -fksS https://127.0.0.1:10259/livez")));
    assert_says(&host.fails(1, "careen init --config /root/misspelt.yaml"), &["unknown flag: --leader-elcet"]);

    let output = host.run(INIT);
    assert_eq!(host.run("cat /srv/ssl/ca.{crt,key}"), authority);
    assert_eq!(host.run(&format!("{etcdctl} get marker --print-value-only")), "kept\n");
    output
}

fn patches_are_remembered(host: &Host<'_>) {
    host.write("/root/patches/kube-scheduler.yaml", "metadata: {labels: {patched: here}}");
    let is_patched_after = |phase: &str| {
        host.run(&format!("careen init phase --config /root/init.yaml {phase}"));
        host.run(&format!("cat {SCHEDULER}")).contains("patched: here")
    };
    assert!(is_patched_after("control-plane scheduler --patches /root/patches"));
    host.run("rm /root/patches/*");
    assert!(is_patched_after("etcd local --patches /root/patches"));
    assert!(is_patched_after("control-plane all"));
    assert!(!is_patched_after("control-plane scheduler --patches="));
    assert!(!is_patched_after("control-plane scheduler"));
}

fn refused_and_dry_joins_change_nothing(first: &Host<'_>, host: &Host<'_>, join: &str, key: &str) {
    let expired = first.run("careen token create --ttl 1s; sleep 1");
    assert_says(&host.fails(1, &join.replace(TOKEN, expired.trim())), &["unknown or has expired"]);
    let wrong_hash = join.replace(word_after(join, "--discovery-token-ca-cert-hash"), &format!("sha256:{:064}", 0));
    assert_says(&host.fails(1, &wrong_hash), &["CA does not match"]);

    // This one is refused late, with keys, kubeconfigs, users and two manifests already made.
    let as_control_plane = format!("{join} --control-plane --certificate-key {key}");
    host.write("/root/patches/kube-scheduler+json.yaml", "[{op: remove, path: /absent}]");
    assert_says(&host.fails(1, &format!("{as_control_plane} --patches /root/patches")), &["does not apply"]);

    let plan = host.run(&format!("KUBEADM_JOIN_DRYRUN_DIR=/root/dry {as_control_plane} --dry-run"));
    assert_says(&plan, &["Would add an etcd member", "host1=https://192.0.2.1:2380", "Would start the kubelet"]);
    let traces = first.run("kubectl get nodes,csr -o yaml");
    assert!(!traces.contains("host2") && !traces.contains("system:bootstrap:"), "{traces}");
}

fn join_finishes_after_a_kill_and_a_dead_kubelet(host: &Host<'_>, join: &str) {
    interrupt(host, join, "/etc/kubernetes/kubelet.conf");
    host.write("/root/broken/kubeletconfiguration.yaml", "tlsMinVersion: neither");
    assert_says(&host.fails(1, &format!("{join} --patches /root/broken")), &["kubelet", "neither"]);
    assert_says(&host.run(&format!("{join} --patches=")), &["This node has joined the cluster"]);
}

fn reset_asks_first_and_never_deletes_through_a_mount(host: &Host<'_>) {
    assert_says(&host.fails(1, "echo n | careen reset"), &["won't proceed"]);
    assert_says(&host.run("careen reset --dry-run"), &["Would delete \"/srv/etcd/member\"", "-X KUBE-SERVICES"]);
    host.run("kubectl get nodes; ls /srv/ssl/ca.key /srv/etcd/member");

    let volume = "'/var/lib/kubelet/plugins/a volume'";
    host.run(&format!("mkdir {volume}; mount --bind /srv/volume {volume}"));
    assert_says(&host.fails(1, &format!("cd {volume}; careen reset -f")), &["could not unmount", "a volume"]);
    host.write("/root/reset.yaml", "{apiVersion: kubeadm.k8s.io/v1beta4, kind: ResetConfiguration, force: true}");
    host.run("careen reset --config /root/reset.yaml");
}

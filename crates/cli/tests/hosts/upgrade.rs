//! `upgrade`, to another version and to another configuration.

use crate::harness::{DROP_IN, Host, Lab};
use crate::scenario::{assert_says, config, join_arguments, restarted_by};
use crate::support::{attempt, eventually, installed};

pub(crate) const OLD_KUBEADM: &str = "/opt/1.33/kubeadm";
const MANIFESTS: &str = "/etc/kubernetes/manifests";
const FAST_KEYS: &str = "encryptionAlgorithm: ECDSA-P256";
const IMAGES: &str = "kubectl -n kube-system get pods -o jsonpath='{..containers[*].image}'";

/// Gives a host the programs and images of 1.33 beside its own, and has it run that kubelet.
pub(crate) fn with_old_release(host: &Host<'_>, images: &[&str]) {
    host.run("mkdir /opt/1.33");
    for program in ["kubeadm", "kubelet"] {
        let source = installed("CAREEN_TEST_LAB").join("1.33/bin").join(program);
        std::fs::copy(source, host.path("/opt/1.33").join(program)).unwrap();
    }
    host.run("mount --bind /opt/1.33/kubelet /usr/local/bin/kubelet");
    host.run("ctr -n k8s.io images tag registry.k8s.io/coredns/coredns:v1.12.{1,0}");
    for name in images {
        let archive = installed("CAREEN_CACHE").join(format!("components/v1.33.4-amd64/images/{name}.tar"));
        std::fs::copy(archive, host.path("/root/image.tar")).unwrap();
        host.run("ctr -n k8s.io images import /root/image.tar");
    }
}

/// Gives what `init` printed.
fn found_old_cluster(host: &Host<'_>, program: &str) -> String {
    with_old_release(host, &["kube-apiserver", "kube-controller-manager", "kube-scheduler", "kube-proxy"]);
    host.write("/root/init.yaml", config("", FAST_KEYS).replace("v1.34.3", "v1.33.4"));
    let output = host.run(&format!("{program} init --config /root/init.yaml"));
    host.assert_usable("host1");
    output
}

fn assert_serves(host: &Host<'_>, version: &str) {
    assert_says(&host.run("kubectl get --raw /version"), &[version]);
    assert_says(&host.run("kubectl -n kube-system get configmap kubeadm-config -o yaml"), &[version]);
}

/// Kills `command` as soon as it begins `step`.
fn kill_at(host: &Host<'_>, command: &str, step: &str) {
    host.fails(
        137,
        &format!(
            r#"coproc {{ exec {command} --progress json 2>&1; }}; pid=$COPROC_PID
               while read -r line; do
                 echo "$line" >&2
                 if [[ $line == *'"started","step":"{step}"'* ]]; then kill -KILL $pid; break; fi
               done <&"${{COPROC[0]}}"
               wait $pid"#
        ),
    );
}

#[test]
fn a_cluster_of_kubeadms_is_upgraded_despite_a_broken_image_and_a_kill_at_each_phase() {
    let lab = Lab::new();
    let [plane, worker] = [1, 2].map(|number| lab.boot(number));
    with_old_release(&worker, &["kube-proxy"]);
    let output = found_old_cluster(&plane, OLD_KUBEADM);
    worker.run(&format!("{OLD_KUBEADM} {}", join_arguments(&output)));

    let plan = plane.run("careen upgrade plan").split_whitespace().collect::<Vec<_>>().join(" ");
    assert_says(&plan, &["kube-apiserver host1 v1.33.4 v1.34.3", "kubelet host2 v1.33.4 v1.34.3"]);
    assert_says(&plane.fails(1, "careen upgrade apply v1.35.0 --force"), &["more than one minor version"]);
    assert_says(&plane.fails(1, "careen upgrade apply v1.34.3 </dev/null"), &["won't proceed"]);
    plane.run(&format!("sed -i '/- --leader-elect/a\\    - --v=1' {MANIFESTS}/kube-scheduler.yaml"));
    let diff = plane.run("careen upgrade diff v1.34.3 2>&1");
    assert_says(&diff, &["+    image: registry.k8s.io/kube-apiserver:v1.34.3", "kube-scheduler.yaml will be lost"]);
    assert_eq!(diff.matches("will be lost").count(), 1, "{diff}");

    let apply = format!("{DROP_IN} upgrade apply v1.34.3 --yes");
    let of_etcd = || plane.run("sha256sum /etc/kubernetes/pki/etcd/{server,peer,healthcheck-client}.crt");
    let old_certificates = of_etcd();
    plane.run("truncate -s 1G /etc/kubernetes/huge");
    assert_says(&plane.fails(1, &apply), &["could not make the backup", "/etc/kubernetes/huge"]);
    plane.run("rm /etc/kubernetes/huge");
    let image = "registry.k8s.io/kube-apiserver:v1.34.3";
    plane.run(&format!("ctr -n k8s.io images tag --force docker.io/library/busybox:lab {image}"));
    assert_says(&plane.fails(1, &apply), &["was rolled back", "kube-apiserver"]);
    assert_serves(&plane, "v1.33.4");
    assert_eq!(plane.run("stat -c %a /etc/kubernetes/tmp/careen-backup-*"), "600\n");
    plane.assert_usable("host2");

    plane.run("ctr -n k8s.io images import /images/kube-apiserver.tar");
    for step in [
        "preflight",
        "control-plane",
        "control-plane/kube-apiserver",
        "control-plane/kube-controller-manager",
        "control-plane/kube-scheduler",
        "upload-config/kubeadm",
        "upload-config/kubelet",
        "kubelet-config",
        "bootstrap-token",
        "addon/coredns",
        "addon/kube-proxy",
        "post-upgrade",
    ] {
        if step == "control-plane/kube-controller-manager" {
            // This one is killed while no API server runs.
            let replaced =
                format!("until grep -q {image} {MANIFESTS}/kube-apiserver.yaml; do kill -0 $!; sleep 0.01; done");
            plane.fails(137, &format!("{apply} & {replaced}; sleep 1; kill -KILL $!; wait $!"));
        }
        kill_at(&plane, &apply, step);
    }
    assert_says(&plane.run(&apply), &["SUCCESS"]);
    assert_serves(&plane, "v1.34.3");
    assert_eq!(restarted_by(&plane, || drop(plane.run(&apply))), [""; 0]);
    assert!(of_etcd().lines().all(|line| !old_certificates.contains(line)));

    worker.run("careen upgrade node");
    for host in [&plane, &worker] {
        host.run("umount -l /usr/local/bin/kubelet; systemctl restart kubelet");
    }
    let all = format!("{IMAGES}; kubectl get nodes");
    eventually("the new version", || {
        attempt(&mut plane.command(&all)).and_then(|text| if text.contains("v1.33") { Err(text) } else { Ok(()) })
    });
    plane.assert_usable("host2");
}

#[test]
#[ignore = "slow"]
fn kubeadm_upgrades_a_cluster_of_careens() {
    let lab = Lab::new();
    let plane = lab.boot(1);
    found_old_cluster(&plane, "careen");
    plane.run("kubeadm upgrade apply v1.34.3 --yes --etcd-upgrade=false");
    assert_serves(&plane, "v1.34.3");
    plane.assert_usable("host1");
}

#[test]
fn a_new_configuration_restarts_only_what_it_changes() {
    let lab = Lab::new();
    let plane = lab.boot(1);
    plane.write("/root/patches/kube-scheduler.yaml", "metadata: {labels: {team: platform}}");
    plane.write("/root/init.yaml", config("", FAST_KEYS));
    plane.run("careen init --config /root/init.yaml --patches /root/patches; rm -r /root/patches");
    plane.assert_usable("host1");
    let apply = "careen upgrade apply --reconfigure --config /root/new.yaml --yes";
    let reconfigure = |cluster: &str| {
        plane.write("/root/new.yaml", config("", &format!("{FAST_KEYS}\n{cluster}")));
        let mut output = String::new();
        (restarted_by(&plane, || output = plane.run(apply)), output)
    };

    plane.write("/root/new.yaml", config("", "").replace("networking:", "networking:\n  serviceSubnet: 10.0.0.0/16"));
    assert_says(&plane.fails(1, apply), &["networking.serviceSubnet: every Service"]);

    let (restarted, output) =
        reconfigure("apiServer: {certSANs: [api.example]}\nscheduler: {extraArgs: [{name: v, value: '2'}]}");
    assert_eq!(restarted, ["kube-scheduler"]);
    assert_says(&output, &["+    - --v=2"]);
    plane.fails(1, &format!("grep -r careen.dev/interim {MANIFESTS}"));
    plane.run(&format!("grep -q 'team: platform' {MANIFESTS}/kube-scheduler.yaml"));
    let by_name = "kubectl --tls-server-name api.example get --raw /readyz";
    eventually("the new certificate", || attempt(&mut plane.command(by_name)));

    // These two are replaced side by side, and the one that works goes back with the other.
    let manifests = || plane.run(&format!("cat {MANIFESTS}/*"));
    let (before, flag) = (manifests(), |name| format!("{{extraArgs: [{{name: {name}, value: '3'}}]}}"));
    let broken = format!(
        "{FAST_KEYS}\napiServer: {{certSANs: [api.example]}}\ncontrollerManager: {}\nscheduler: {}",
        flag("v"),
        flag("vee")
    );
    plane.write("/root/new.yaml", config("", &broken));
    assert_says(&plane.fails(1, apply), &["was rolled back", "unknown flag: --vee"]);
    assert_eq!(manifests(), before);

    let users = "ps -o user:12= -C etcd,kube-apiserver,kube-controller-manager,kube-scheduler | sort | xargs";
    reconfigure("featureGates: {RootlessControlPlane: true}");
    assert_eq!(plane.run(users), "kubeadm-etcd kubeadm-kas kubeadm-kcm kubeadm-ks\n");
    reconfigure("");
    assert_eq!(plane.run(users), "root root root root\n");
    assert_eq!(plane.run("grep kubeadm /etc/passwd || find /etc/kubernetes /var/lib/etcd ! -user root"), "");
}

#[test]
fn the_api_server_makes_way_for_a_new_etcd_and_comes_back_also_if_that_is_broken_or_careen_is_killed() {
    let lab = Lab::new();
    let plane = lab.boot(1);
    plane.write("/root/init.yaml", config("", FAST_KEYS));
    plane.run("careen init --config /root/init.yaml; kubectl create configmap kept");
    let apply = "careen upgrade apply --reconfigure --config /root/new.yaml --yes --skip-phases post-upgrade";
    let give_etcd = |flag: &str| {
        let local = format!("  local:\n    extraArgs: [{{name: {flag}, value: '9000'}}]\n");
        plane.write("/root/new.yaml", config("", FAST_KEYS).replace("  local:\n", &local));
    };
    let manifests = |names| plane.run(&format!("cat {MANIFESTS}/{names}.yaml"));
    let api_server = manifests("kube-apiserver");
    eventually("etcd's mirror pod", || attempt(&mut plane.command("kubectl -n kube-system get pod etcd-host1")));

    give_etcd("snapshot-count");
    plane.run(apply);
    plane.run("pgrep -f '^etcd .*--snapshot-count=9000'");
    assert_eq!(manifests("kube-apiserver"), api_server);
    plane.fails(1, "journalctl -u kubelet | grep 'Failed deleting a mirror pod.*Timeout'");

    let before = manifests("*");
    give_etcd("snapshot-cont");
    assert_says(&plane.fails(1, apply), &["was rolled back", "etcd"]);
    assert_eq!(manifests("*"), before);

    give_etcd("max-txn-ops");
    let paused =
        format!("until grep -q careen.dev/interim {MANIFESTS}/kube-apiserver.yaml; do kill -0 $!; sleep 0.01; done");
    plane.fails(137, &format!("{apply} & {paused}; kill -KILL $!; wait $!"));
    plane.run(apply);
    plane.run("pgrep -f '^etcd .*--max-txn-ops=9000'");
    plane.run("kubectl get configmap kept");
}

#[test]
fn the_only_node_asks_each_new_coredns_whether_it_works() {
    let lab = Lab::new();
    let plane = lab.boot(1);
    plane.write("/root/init.yaml", config("", FAST_KEYS));
    plane.run("careen init --config /root/init.yaml");
    plane.assert_usable("host1");
    let patch = |fields: &str| {
        let patch = format!("spec: {{template: {{spec: {{containers: [{{name: coredns, {fields}}}]}}}}}}");
        plane.write("/root/patches/corednsdeployment.yaml", patch);
    };

    patch("readinessProbe: {initialDelaySeconds: 3600}");
    plane.run("careen upgrade node --patches /root/patches");

    // An old pod still answers for the Service.
    patch("args: [-conf, /none]");
    let impatient = "timeouts: {upgradeManifests: 15s}\nnode: {patches: {directory: /root/patches}}";
    plane.write(
        "/root/upgrade.yaml",
        format!("apiVersion: kubeadm.k8s.io/v1beta4\nkind: UpgradeConfiguration\n{impatient}"),
    );
    assert_says(&plane.fails(1, "careen upgrade node --config /root/upgrade.yaml"), &["CoreDNS", "not all ready"]);
}

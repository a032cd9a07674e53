//! What differs by version, as far as the programs of 1.34 can show it, and etcd's way to its next minor.

use crate::harness::{Host, Lab};
use crate::scenario::{assert_says, config, join_arguments, word_after};

const FAST_KEYS: &str = "encryptionAlgorithm: ECDSA-P256";
const ETCD: &str = "/etc/kubernetes/manifests/etcd.yaml";
const STORED: &str = "kubectl -n kube-system get configmap kubeadm-config -o yaml";

/// The script's commands find a kubelet that only tells this version.
fn beside_kubelet(version: &str, script: &str) -> String {
    format!(
        "mkdir -p /root/bin; printf '#!/bin/sh\\necho Kubernetes {version}\\n' >/root/bin/kubelet; chmod +x /root/bin/kubelet
         export PATH=/root/bin:$PATH; {script}"
    )
}

fn tag_etcd(host: &Host<'_>, tag: &str) {
    host.run(&format!("ctr -n k8s.io images tag registry.k8s.io/etcd:3.5.16-0 registry.k8s.io/etcd:{tag}"));
}

fn etcd_tag(host: &Host<'_>) -> String {
    host.run(&format!("sed -n 's|.*image: .*/etcd:||p' {ETCD}")).trim().to_owned()
}

/// The lab's etcd is 3.5 under any tag. This patch keeps its flags, so that it starts as 3.6 too.
fn keep_etcd_s_flags(host: &Host<'_>) {
    host.run(&format!(
        "mkdir -p /root/patches
         (echo 'spec: {{containers: [{{name: etcd, command: [etcd'; sed -n 's/^ *- \\(--.*\\)/ , \"\\1\"/p' {ETCD}; echo ' ]}}]}}') \
           >/root/patches/etcd.yaml"
    ));
}

#[test]
fn preflight_goes_by_the_host_s_kubelet() {
    let lab = Lab::new();
    let host = lab.boot(1);
    let has_v1 = host.run("stat -fc %T /sys/fs/cgroup") != "cgroup2fs\n";
    let has_old_runtime =
        host.run("containerd --version").split_whitespace().nth(2).unwrap().trim_start_matches('v').starts_with("1.");
    for (version, is_new) in [("v1.34.9", false), ("v1.35.2", true)] {
        let output = host.run(&beside_kubelet(version, "careen init phase preflight --dry-run 2>&1 || true"));
        assert!(!output.contains("KubeletVersion"), "{output}");
        assert_eq!(
            output.contains("[ERROR SystemVerification]: this host has cgroups v1"),
            is_new && has_v1,
            "{output}"
        );
        assert_eq!(output.contains("[WARNING ContainerRuntimeVersion]"), is_new && has_old_runtime, "{output}");
    }
    let manifest = "careen init phase control-plane scheduler; cat /etc/kubernetes/manifests/kube-scheduler.yaml";
    assert_says(&host.run(&beside_kubelet("v1.36.1", manifest)), &["kube-scheduler:v1.36.1"]);
}

#[test]
fn a_late_patch_reaches_kubelets_by_its_binding_and_an_upgrade_keeps_what_it_does_not_know() {
    let lab = Lab::new();
    let [first, second] = [1, 2].map(|number| lab.boot(number));
    for host in [&first, &second] {
        host.run("for name in apiserver controller-manager scheduler proxy; do ctr -n k8s.io images tag registry.k8s.io/kube-$name:v1.34.{3,9}; done");
    }
    let gate = format!("{FAST_KEYS}\nfeatureGates: {{WaitForAllControlPlaneComponents: true}}");
    let kubelet =
        "novelProxy: 1\n---\n{apiVersion: kubelet.config.k8s.io/v1beta1, kind: KubeletConfiguration, novelKubelet: 1}";
    first.write("/root/init.yaml", config("", &gate).replace("v1.34.3", "v1.34.9") + kubelet);
    let output = first.run("careen init --config /root/init.yaml --upload-certs");
    let logs =
        |number| format!("kubectl --server https://192.0.2.{number}:6443 get --raw /api/v1/nodes/host1/proxy/healthz");
    let unbind = "kubectl delete clusterrolebinding kubeadm:apiserver-kubelet-client";
    first.run(&logs(1));
    first.run(unbind);
    let key = word_after(&output, "--certificate-key");
    second.run(&format!("careen {} --control-plane --certificate-key {key}", join_arguments(&output)));
    first.run(unbind);
    assert!(
        !second
            .run("openssl x509 -noout -subject -in /etc/kubernetes/pki/apiserver-kubelet-client.crt")
            .contains("admins")
    );

    first.run("kubectl wait nodes --all --for=condition=Ready --timeout=120s");
    first.run("careen upgrade apply v1.34.9 --yes");
    first.run("kubectl get clusterrolebinding kubeadm:apiserver-kubelet-client");
    assert_says(&first.run("kubectl -n kube-system get configmap kube-proxy -o yaml"), &["novelProxy: 1"]);
    for host in [&first, &second] {
        host.run("grep -x 'novelKubelet: 1' /var/lib/kubelet/config.yaml");
    }

    let plan = first.run("careen upgrade plan --print-config 2>&1");
    assert_says(&plan, &["upgrade apply v1.35.9", "no longer has the gate WaitForAllControlPlaneComponents"]);

    // From 1.37 a single phase does not depend on the cluster's endpoint.
    first.run(
        "sed -i s/192.0.2.1:6443/192.0.2.1:1/ /etc/kubernetes/{,super-}admin.conf; sed -i s/v1.34.9/v1.37.0/ /root/init.yaml
         timeout 30 careen init phase upload-config kubeadm --config /root/init.yaml",
    );
    assert_says(&second.run(STORED), &["v1.37.0"]);
}

#[test]
fn a_lone_etcd_goes_by_way_of_the_late_patch_or_stays() {
    let lab = Lab::new();
    let host = lab.boot(1);
    host.write("/root/init.yaml", config("", FAST_KEYS));
    host.run("careen init --config /root/init.yaml");
    tag_etcd(&host, "3.6.5-0");
    host.write("/root/new.yaml", config("", FAST_KEYS).replace("3.5.16-0", "''"));
    let output = host.run("careen upgrade apply --reconfigure --config /root/new.yaml --yes 2>&1");
    assert_says(&output, &["could not get registry.k8s.io/etcd:3.5.32-0", "etcd stays at 3.5.16-0"]);
    assert_says(&host.run(STORED), &["imageTag: 3.5.16-0"]);

    // The pin was careen's own, so the next upgrade goes on. 3.6 does not come up, and the patch is where it ends.
    tag_etcd(&host, "3.5.32-0");
    assert_says(&host.fails(1, "careen upgrade apply v1.34.3 --yes"), &["was rolled back", "feature-gates"]);
    assert_eq!(etcd_tag(&host), "3.5.32-0");

    keep_etcd_s_flags(&host);
    host.run("careen upgrade apply v1.34.3 --yes --patches /root/patches");
    assert_eq!(etcd_tag(&host), "3.6.5-0");
    let stored = host.run(STORED);
    assert!(!stored.contains("imageTag") && !stored.contains("etcd-pin"), "{stored}");
}

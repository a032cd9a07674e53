//! The `init`, `join` and `reset` command lines of the tools that call kubeadm, through a link of that name.

use crate::harness::{DROP_IN, Host, Lab};
use crate::scenario::{TOKEN, assert_says, config, word_after};

fn kubeadm(host: &Host<'_>, arguments: &str) -> String {
    host.run(&format!("{DROP_IN} {arguments}"))
}

fn nodes(host: &Host<'_>, selector: &str) -> String {
    host.run(&format!("kubectl get nodes -l '{selector}' -o jsonpath='{{.items[*].metadata.name}}'"))
}

fn join_config(init_output: &str, more: &str) -> String {
    let hash = word_after(init_output, "--discovery-token-ca-cert-hash");
    format!(
        "apiVersion: kubeadm.k8s.io/v1beta4\nkind: JoinConfiguration\n{more}\n\
         discovery: {{bootstrapToken: {{apiServerEndpoint: '192.0.2.1:6443', token: {TOKEN}, caCertHashes: ['{hash}']}}}}"
    )
}

#[test]
#[ignore = "slow"]
fn kind_cluster_api_kubespray_and_minikube() {
    let lab = Lab::new();
    let (first, second) = (lab.boot(1), lab.boot(2));
    for caller in [kind, cluster_api, kubespray, minikube] {
        caller(&first, &second);
    }
}

fn kind(first: &Host<'_>, second: &Host<'_>) {
    let file = |address: &str| include_str!("kind.yaml").replace("$ADDRESS", address);
    first.write("/kind/kubeadm.conf", file("192.0.2.1"));
    second.write("/kind/kubeadm.conf", file("192.0.2.2"));
    let output = kubeadm(first, "init --config=/kind/kubeadm.conf --skip-token-print --v=6");
    assert!(!output.contains(TOKEN) && !output.contains("[preflight]"), "{output}");
    kubeadm(second, "join --config /kind/kubeadm.conf --v=6");
    let provider = first.run("kubectl --context kubernetes-admin@kind get node host2 -o jsonpath={.spec.providerID}");
    assert_eq!(provider, "kind://docker/kind/192.0.2.2");

    // A node's entrypoint does this when its address has changed.
    first.write("/kind/kubeadm.conf", file("192.0.2.77"));
    first.run("rm /etc/kubernetes/pki/apiserver.{crt,key}");
    assert_says(&kubeadm(first, "init phase certs apiserver --config /kind/kubeadm.conf"), &["192.0.2.77"]);
    for host in [second, first] {
        kubeadm(host, "reset -f");
    }
}

fn cluster_api(first: &Host<'_>, second: &Host<'_>) {
    // It brings the CA itself.
    kubeadm(first, "init phase certs ca");
    let authority = first.run("cat /etc/kubernetes/pki/ca.crt");
    first.write("/run/kubeadm/kubeadm.yaml", config("", ""));
    let output = kubeadm(first, "init --config /run/kubeadm/kubeadm.yaml --v 5");
    second.write("/run/kubeadm/kubeadm-join-config.yaml", join_config(&output, "nodeRegistration: {name: machine}"));
    kubeadm(second, "join --config /run/kubeadm/kubeadm-join-config.yaml --v 5");
    assert_eq!(second.run("cat /etc/kubernetes/pki/ca.crt"), authority);

    // With Ignition, the file is elsewhere.
    first.run(&format!("mv /run/kubeadm/kubeadm.yaml /etc/kubeadm.yml; {DROP_IN} init --config /etc/kubeadm.yml"));
    second.run(&format!("mv /run/kubeadm/*.yaml /etc/kubeadm.yml; {DROP_IN} join --config /etc/kubeadm.yml"));
    assert_eq!(nodes(first, ""), "host1 machine");
    assert_says(&first.run("kubectl -n kube-system get configmap kubeadm-config -o yaml"), &["ClusterConfiguration"]);
    for host in [second, first] {
        kubeadm(host, "reset -f");
    }
}

fn kubespray(first: &Host<'_>, second: &Host<'_>) {
    const FILE: &str = "/etc/kubernetes/kubeadm-config.yaml";
    first.write(FILE, config("", "certificatesDir: /etc/kubernetes/ssl"));
    let lists = "--ignore-preflight-errors= --skip-phases=addon/coredns,addon/kube-proxy";
    let output = kubeadm(first, &format!("init --config={FILE} {lists} --upload-certs"));
    assert_eq!(word_after(&output, "--certificate-key").len(), 64);
    assert_eq!(first.run("kubectl -n kube-system get deployments,daemonsets -o name"), "");
    for phase in ["upload-config all", "addon kube-proxy", "etcd local", "control-plane all"] {
        kubeadm(first, &format!("init phase {phase} --config {FILE}"));
    }
    assert_eq!(first.run("kubectl -n kube-system get deployments,daemonsets -o name"), "daemonset.apps/kube-proxy\n");

    let upload = kubeadm(first, &format!("init phase --config {FILE} upload-certs --upload-certs"));
    let key = upload.lines().last().unwrap();
    let more = format!("caCertPath: /etc/kubernetes/ssl/ca.crt\ncontrolPlane: {{certificateKey: '{key}'}}");
    second.write(FILE, join_config(&output, &more));
    for phase in ["download-certs", "certs"] {
        kubeadm(second, &format!("join phase control-plane-prepare {phase} --config {FILE}"));
    }
    second.run("test -e /etc/kubernetes/ssl/apiserver-etcd-client.crt");
    kubeadm(second, &format!("join --config {FILE} --ignore-preflight-errors=all --skip-phases="));
    assert_eq!(nodes(first, "node-role.kubernetes.io/control-plane"), "host1 host2");
    // Without a file, the later phases find the cluster through admin.conf.
    for phase in ["etcd-join", "control-plane-join all"] {
        kubeadm(second, &format!("join phase {phase} --control-plane"));
    }
    for host in [second, first] {
        kubeadm(host, "reset -f --cert-dir /etc/kubernetes/ssl");
        assert_eq!(host.run("find /etc/kubernetes ! -type d"), format!("{FILE}\n"));
    }
}

fn minikube(first: &Host<'_>, second: &Host<'_>) {
    const FILE: &str = "/var/tmp/minikube/kubeadm.yaml";
    const SOCKET: &str = "unix:///run/containerd/containerd.sock";
    let text = config("", "certificatesDir: /var/lib/minikube/certs");
    first.write(FILE, text.replace("  local:\n", "  local:\n    dataDir: /var/lib/minikube/etcd\n"));
    // It brings the CA itself, and counts on reset to leave it.
    kubeadm(first, "init phase certs ca --cert-dir /var/lib/minikube/certs");
    first.write("/var/lib/minikube/etcd/stray", "");
    let ignored = "DirAvailable--etc-kubernetes-manifests,DirAvailable--var-lib-minikube,\
                   DirAvailable--var-lib-minikube-etcd,FileAvailable--etc-kubernetes-manifests-etcd.yaml,Port-10250,\
                   Swap,NumCPU,Mem,SystemVerification,FileContent--proc-sys-net-bridge-bridge-nf-call-iptables";
    let output = kubeadm(first, &format!("init --config {FILE} --ignore-preflight-errors={ignored} 2>&1"));
    let scraped = ["[certs]", "[control-plane]", "[bootstrap-token]", "[WARNING DirAvailable--var-lib-minikube-etcd]"];
    assert_says(&output, &scraped);
    for phase in ["certs all", "kubeconfig all", "kubelet-start", "control-plane all", "etcd local", "addon all"] {
        kubeadm(first, &format!("init phase {phase} --config {FILE}"));
    }

    let printed = kubeadm(first, "token create --print-join-command --ttl=0");
    let join = printed.trim().strip_prefix("kubeadm ").unwrap();
    second.run("mkdir -p /var/lib/minikube/certs");
    second.write("/var/lib/minikube/certs/ca.crt", first.run("cat /var/lib/minikube/certs/ca.crt"));
    kubeadm(second, &format!("{join} --ignore-preflight-errors=all --cri-socket {SOCKET} --node-name=m02"));
    assert_eq!(nodes(first, ""), "host1 m02");
    kubeadm(second, &format!("reset --cri-socket {SOCKET} --force"));

    for file in ["ca.key", "sa.key", "sa.pub", "front-proxy-ca.crt", "front-proxy-ca.key", "etcd/ca.crt", "etcd/ca.key"]
    {
        let path = format!("/var/lib/minikube/certs/{file}");
        second.write(&path, first.run(&format!("cat {path}")));
    }
    let role = "--control-plane --apiserver-advertise-address=192.0.2.2 --apiserver-bind-port=8443";
    kubeadm(second, &format!("{join} --ignore-preflight-errors=all --cri-socket {SOCKET} --node-name=m03 {role}"));
    assert_eq!(nodes(second, "node-role.kubernetes.io/control-plane"), "host1 m03");
    kubeadm(first, &format!("reset --cri-socket {SOCKET} --force"));
    let left = first.run("cd /var/lib/minikube; find . ! -type d | sort");
    assert_eq!(left, "./certs/ca.crt\n./certs/ca.key\n./etcd/stray\n");
}

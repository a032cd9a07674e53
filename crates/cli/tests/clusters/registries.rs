//! Image pulls, from a real registry that asks for a password.

use serde_json::json;

use crate::harness::{BUSYBOX, Background, Sandbox, busybox_archive};
use crate::mirror::Mirror;
use crate::support::{attempt, eventually, installed, succeeds};

const PASSWORD: &str = "s3cret \"'$x";
/// bcrypt of the password.
const ACCOUNTS: &str = "ci:$2b$04$N4kxY6Yrhm5p.GCeSpJFSeju4ywe1lihQ.05EqVq2CBrJp6x0BPga\n";

fn registry(sandbox: &Sandbox, address: &str, tls: serde_json::Value) -> Background {
    let config = json!({
        "version": "0.1",
        "storage": {"filesystem": {"rootdirectory": sandbox.path("registry")}},
        "http": {"addr": address, "tls": tls},
        "auth": {"htpasswd": {"realm": "test", "path": "accounts"}},
    });
    let file = format!("registry-{address}.json");
    sandbox.write(&file, config.to_string());
    let server = Background::start(
        sandbox.command(installed("CAREEN_TEST_TOOLS").join("usr/bin/docker-registry")).args(["serve", &file]),
    );
    eventually("the registry", || attempt(sandbox.command("curl").args(["-sS", address])));
    server
}

#[test]
fn images_are_pulled_from_outside_and_from_mirrors_on_loopback() {
    pull_from_registries(&Sandbox::on_private_host(), "");
}

#[test]
fn containerd_2_pulls_from_the_same_registries() {
    let mut sandbox = Sandbox::on_private_host();
    let _mirror = Mirror::start(&mut sandbox, 0);
    pull_from_registries(&sandbox, " --kubernetes-version 1.35");
}

fn pull_from_registries(sandbox: &Sandbox, flags: &str) {
    let names = "--no-daemon --conf-file= --no-resolv --no-hosts --bind-interfaces --listen-address=127.0.0.53 \
                 --local=/#/ --host-record=images.test,192.0.2.10";
    let _dns = Background::start(sandbox.command("dnsmasq").args(names.split(' ')));
    eventually("the name server", || attempt(sandbox.command("busybox").args(["nslookup", "-type=a", "images.test."])));
    let certificate = "req -x509 -newkey rsa:2048 -nodes -subj /CN=images.test -addext subjectAltName=DNS:images.test -keyout tls.key -out tls.crt";
    succeeds(sandbox.command("openssl").args(certificate.split(' ')), b"");
    sandbox.write("accounts", ACCOUNTS);
    sandbox.write("password", format!("{PASSWORD}\r\n"));
    let _remote = registry(sandbox, "192.0.2.10:5443", json!({"certificate": "tls.crt", "key": "tls.key"}));
    let _local = registry(sandbox, "127.0.0.1:5000", json!({}));

    let registries = json!([
        {"name": "images.test:5443", "caFile": "tls.crt", "username": "ci", "passwordFile": "password"},
        {"name": "192.0.2.10:5443", "insecureSkipVerify": true, "username": "ci", "passwordFile": "password"},
        {"name": "docker.io", "mirrors": ["http://localhost:5000"], "username": "ci", "passwordFile": "password"},
        {"name": "localhost:5000"},
    ]);
    let mut spec = json!({"provider": {"local": {"registries": registries, "images": [busybox_archive()]}}});
    sandbox.cluster_file("pulls", spec.clone());
    sandbox.careen(&format!("up -f cluster.yaml{flags}"));
    let mut push =
        sandbox.careen_command("exec pulls control-plane-1 -- ctr -n k8s.io images push --plain-http --user");
    succeeds(push.args([&format!("ci:{PASSWORD}"), "localhost:5000/team/app:1", BUSYBOX]), b"");

    let images = [
        ("remote", "images.test:5443/team/app:1"),
        ("unverified", "192.0.2.10:5443/team/app:1"),
        ("mirrored", "team/app:1"),
        ("local", "localhost:5000/team/app:1"),
    ];
    for (name, image) in images {
        sandbox.pod(name, "sleep 1000", json!({}), json!({"image": image, "imagePullPolicy": "Always"}));
    }
    images.iter().for_each(|(name, _)| sandbox.wait_for_pod(name));
    assert!(!sandbox.careen("spec -f cluster.yaml --full").contains("s3cret"));
    assert!(!sandbox.read("home/clusters/pulls/cluster.json").contains("s3cret"));

    // Pods have egress too, by name, but not to the host's loopback.
    assert!(sandbox.kubectl("exec remote -- nslookup -type=a images.test.").contains("192.0.2.10"));
    sandbox.kubectl("exec remote -- nc -w 5 192.0.2.10 5443 -e true");
    assert!(
        sandbox.kubectl("exec remote -- cat /etc/resolv.conf").contains(" cluster.local test\n"),
        "the host's search domain"
    );
    assert!(attempt(&mut sandbox.kubectl_command("exec remote -- nc -w 2 169.254.213.2 5000 -e true")).is_err());

    // The node has every layer, so none is sent.
    sandbox.load_busybox("pulls");
    spec["provider"]["local"]["containerdPatches"] =
        json!(["plugins.'io.containerd.grpc.v1.cri'.enable_unprivileged_ports = false"]);
    sandbox.cluster_file("pulls", spec);
    sandbox.careen(&format!("up -f cluster.yaml{flags}"));
    sandbox.pod("patched", "sleep 1000", json!({}), json!({"image": images[0].1, "imagePullPolicy": "Always"}));
    sandbox.wait_for_pod("patched");
    assert_eq!(sandbox.in_pod("patched", "cat /proc/sys/net/ipv4/ip_unprivileged_port_start").unwrap(), "1024\n");
}

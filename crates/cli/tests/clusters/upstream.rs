//! The path that users take: an empty cache, upstream's shapes, a poor connection and a desktop's environment.

use serde_json::json;

use crate::environment::as_on_a_desktop;
use crate::harness::{Sandbox, busybox_archive};
use crate::mirror::{ADDRESS, Mirror};
use crate::support::{attempt, eventually, succeeds};

/// The cache's owner.
const USER: u32 = 1234;

#[test]
fn the_default_cluster_comes_up_on_containerd_1() {
    comes_up(None, "1.7.");
}

/// With 1.35's names, flags and settings. The programs behind them are 1.34's.
#[test]
fn a_newer_cluster_comes_up_on_containerd_2() {
    comes_up(Some("1.35"), "2.");
}

fn comes_up(version: Option<&str>, containerd: &str) {
    let mut sandbox = Sandbox::on_private_host();
    let mirror = Mirror::start(&mut sandbox, 5);
    std::fs::create_dir(sandbox.path("cache")).unwrap();
    std::os::unix::fs::chown(sandbox.path("cache"), Some(USER), Some(USER)).unwrap();
    sandbox.write("password", "s3cret");
    let registries = json!([{"name": ADDRESS, "username": "me", "passwordFile": "password"}]);
    let local = json!({"registries": registries, "images": [busybox_archive()]});
    sandbox.cluster_file("shaped", json!({"kubernetesVersion": version, "provider": {"local": local}}));
    succeeds(&mut as_on_a_desktop(&sandbox, ADDRESS, "up -f cluster.yaml"), b"");

    assert_eq!(sandbox.careen_json("components list")[0]["source"], "upstream");
    for seen in [" slow\n", " cut\n", " 206 ", " 401 "] {
        assert!(mirror.log().contains(seen), "no {seen:?} in {}", mirror.log());
    }
    let runtime = sandbox.kubectl("get nodes -o jsonpath={..containerRuntimeVersion}");
    assert!(runtime.starts_with(&format!("containerd://{containerd}")), "{runtime}");
    assert_eq!(sandbox.on_node("shaped", "control-plane-1", "ctr deprecations list | grep -c bin_dir || true"), "0\n");
    sandbox.assert_usable("shaped", "control-plane-1");
    sandbox.assert_pods_can_be_reached();
    // The node's kubectl is a newer one.
    assert_eq!(sandbox.on_node("shaped", "control-plane-1", "kubectl exec web -- hostname"), "web\n");

    let unprivileged = json!({"securityContext": {"runAsUser": 1000, "capabilities": {"drop": ["ALL"]}}});
    sandbox.pod(
        "low-port",
        "httpd -p 80; cat /proc/sys/net/ipv4/ping_group_range >/dev/shm/ping; sleep 1000",
        json!({}),
        unprivileged,
    );
    let range =
        eventually("a low port", || attempt(&mut sandbox.kubectl_command("exec low-port -- cat /dev/shm/ping")));
    assert_eq!(range, "0\t2147483647\n");

    // Only pulls go through the proxy, and a login reaches a registry's token service.
    sandbox.pod("proxied", "", json!({}), json!({"image": "images.example/app:1"}));
    sandbox.pod("private", "", json!({}), json!({"image": format!("{ADDRESS}/private/pause:1"), "command": null}));
    sandbox.wait_for_pod("private");
    let tunnels = eventually("a pull through the proxy", || {
        let tunnels: Vec<_> =
            mirror.log().lines().filter(|line| line.starts_with("CONNECT")).map(String::from).collect();
        if tunnels.is_empty() { Err(mirror.log()) } else { Ok(tunnels) }
    });
    assert!(tunnels.iter().all(|line| line.contains(" images.example:443 ")), "{tunnels:?}");

    // The second cluster takes its images from the cache, which its owner can delete.
    sandbox.careen("down shaped");
    sandbox.careen("up -f cluster.yaml");
    assert_eq!(sandbox.on_node("shaped", "control-plane-1", &format!("find /var/lib/containerd -user {USER}")), "");
    let mut delete = sandbox.command("env");
    delete
        .args(["-C", "cache", "setpriv", "--clear-groups"])
        .args(["--reuid", "--regid"].map(|id| format!("{id}={USER}")));
    succeeds(delete.args(["rm", "-rf", "unpacked"]), b"");
    sandbox.assert_usable("shaped", "control-plane-1");
}

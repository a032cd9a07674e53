//! What three control planes go through while a client writes.

use super::writer::Writer;
use super::{Laptop, PLANE, WORKER, spec, start_of, with_backups};
use crate::harness::Lab;
use crate::scenario::assert_says;
use crate::support::{attempt, eventually};

const UP: &str = "up -f prod.yaml --yes";

#[test]
#[ignore = "slow"]
fn three_control_planes_are_upgraded_repaired_and_given_new_keys_and_lose_no_write() {
    let lab = Lab::new();
    let laptop = Laptop::new(&lab);
    let [first, second, _third, worker] = [1, 2, 3, 4].map(|number| laptop.blank_host(number));
    let spec = |version| with_backups(spec(version), "/var/backups/careen", "10m");
    let mut hosts = [(1, PLANE), (2, PLANE), (3, PLANE), (4, WORKER)];
    laptop.describe(&hosts, spec("1.33"));
    let events = laptop.careen(&format!("{UP} --progress json"));
    let (_, later) = events.split_once(r#""finished","step":"install-host2""#).unwrap();
    assert_says(later, &[&start_of("install-host3"), &start_of("install-admin@host4")]);
    laptop.kubectl("create secret generic kept --from-literal=a=b");

    // Both releases have the same containerd, but for this.
    worker.run(
        "cd /opt/careen/current/bin; cp containerd old; echo >>old; mv old containerd; systemctl restart containerd",
    );
    let [runtime, same_runtime] = [&worker, &second].map(|host| host.run("pgrep -x containerd"));
    let inode_of_runc = || worker.run("stat -c %i /opt/careen/current/bin/runc");
    let (runc, writer) = (inode_of_runc(), Writer::start(&laptop, "upgrade"));
    laptop.describe(&hosts, spec("1.34"));
    laptop.kill_at(UP, &start_of("upgrade-host2/control-plane/kube-apiserver"), || ());
    laptop.careen(UP);
    assert_eq!(laptop.nodes(), "host1=v1.34.3,host2=v1.34.3,host3=v1.34.3,host4=v1.34.3,");
    assert_ne!(worker.run("pgrep -x containerd"), runtime);
    assert_eq!(second.run("pgrep -x containerd"), same_runtime);
    assert_says(&worker.run("readlink /proc/$(pgrep -x containerd)/exe"), &["/v1.34.3-"]);
    let of_taken_ports = second.run("grep -rl 'address already in use' /var/log/pods || true");
    assert_eq!(of_taken_ports, "", "the old control plane has gone before the new kubelet starts its own");
    assert_eq!(inode_of_runc(), runc, "a program that the host has is not sent again");
    writer.finish(&laptop, "the upgrade");

    let writer = Writer::start(&laptop, "loss");
    drop(first);
    eventually("the API", || {
        attempt(&mut laptop.kubectl_command("kubeconfig", "get secret kept --request-timeout=5s"))
    });
    assert_says(&laptop.ends_in("home", 1, UP), &["host1 cannot be used", "none was changed"]);
    assert_says(&laptop.careen("status prod"), &["degraded", "host1 is stopped"]);
    let _fifth = laptop.blank_host(5);
    hosts[0].0 = 5;
    laptop.describe(&hosts, spec("1.34"));
    assert_says(&laptop.ends_in("home", 2, "up -f prod.yaml"), &["remove host1 from the cluster"]);
    laptop.careen(UP);
    assert_eq!(laptop.nodes(), "host2=v1.34.3,host3=v1.34.3,host4=v1.34.3,host5=v1.34.3,");
    writer.finish(&laptop, "the loss and the replacement");

    let writer = Writer::start(&laptop, "rotation");
    std::fs::copy(laptop.path("kubeconfig"), laptop.path("old-kubeconfig")).unwrap();
    let keys = || {
        second.run("cd /etc/kubernetes/pki; cat ca.crt front-proxy-ca.crt etcd/ca.crt sa.pub careen-encryption.yaml")
    };
    let (old_keys, token) = (keys(), laptop.kubectl("create token default"));
    let restarts = || laptop.kubectl("-n kube-system get pods -l k8s-app -o jsonpath={..uid}{..restartCount}");
    let add_ons = restarts();
    laptop.kill_at("certs rotate-ca --cluster prod --yes", &start_of("host3/kubelet"), || ());
    assert_says(&laptop.ends_in("home", 1, "secrets rotate-key --cluster prod"), &["careen certs rotate-ca"]);
    laptop.careen("certs rotate-ca --cluster prod");
    let refusal = |command: &mut _| attempt(command).unwrap_err();
    assert_says(&refusal(&mut laptop.kubectl_command("old-kubeconfig", "get nodes")), &["You must be logged in"]);
    let as_pod = format!("curl -sk -H 'Authorization: Bearer {}' https://127.0.0.1:7443/api", token.trim());
    assert_says(&worker.run(&as_pod), &["Unauthorized"]);
    laptop.careen("secrets rotate-key --cluster prod");
    writer.finish(&laptop, "the rotations");
    assert_eq!(laptop.kubectl("get secret kept -o go-template={{.data.a|base64decode}}"), "b");
    let (new_keys, is_key) =
        (keys(), |line: &&str| line.len() > 50 && !line.starts_with("MI") && !line.contains("k8s.io"));
    let kept = old_keys.lines().filter(is_key).filter(|line| new_keys.contains(line)).count();
    assert!(kept == 0 && old_keys.lines().count().abs_diff(new_keys.lines().count()) < 8, "{old_keys}\n{new_keys}");

    // CoreDNS and kube-proxy learn of a new Service with the CA that they started with.
    laptop.load_busybox();
    laptop.kubectl("create service clusterip later --tcp=80");
    let address = laptop.kubectl("get service later -o jsonpath={.spec.clusterIP}");
    eventually("kube-proxy", || attempt(&mut worker.command(&format!("iptables-save | grep {address}"))));
    laptop.kubectl("run asks --image=docker.io/library/busybox:lab --restart=OnFailure -- nslookup -type=a later.default.svc.cluster.local.");
    laptop.kubectl("wait pod/asks --for=jsonpath={.status.phase}=Succeeded --timeout=2m");
    assert_says(&laptop.kubectl("logs asks"), &[&address]);
    assert_eq!(restarts(), add_ons);

    // A live control plane leaves, and joins again as a worker, under the new CA.
    hosts[1].1 = WORKER;
    laptop.describe(&hosts, spec("1.34"));
    laptop.careen(UP);
    second.run(
        "test ! -e /var/lib/etcd/member; test ! -e /etc/careen/cluster.json; test ! -e /etc/kubernetes/pki/ca.key",
    );
    laptop.assert_usable("host2");
}

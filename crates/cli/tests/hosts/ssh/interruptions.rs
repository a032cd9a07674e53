//! Commands that are killed, cut off or run at once, and hosts that lose their power or are lost.

use std::process::Stdio;

use super::{Laptop, PLANE, WORKER, spec, start_of, with_backups};
use crate::harness::Lab;
use crate::scenario::assert_says;
use crate::support::{attempt, eventually, succeeds};

const UP: &str = "up -f prod.yaml --yes";

#[test]
#[ignore = "slow"]
fn the_same_command_finishes_what_a_kill_or_a_lost_connection_left() {
    let lab = Lab::new();
    let laptop = Laptop::new(&lab);
    let [plane, worker] = [1, 2].map(|number| laptop.blank_host(number));
    laptop.describe(&[(1, PLANE)], spec("1.34"));
    for step in ["configure", "install-host1", "host1/init/wait-control-plane"] {
        laptop.kill_at(UP, &start_of(step), || ());
    }
    // Whichever comes second waits, and then finds nothing to do.
    let both = ["home", "elsewhere"].map(|home| laptop.command_in(home, UP).stderr(Stdio::piped()).spawn().unwrap());
    let said = both.map(|up| up.wait_with_output().unwrap()).map(|output| {
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stderr).unwrap()
    });
    assert_eq!(
        said.iter().filter(|it| it.contains("Waiting: the careen of") && it.contains("needed no change")).count(),
        1
    );
    laptop.kubectl("create configmap kept");

    // No word of the caller's end reaches the hosts.
    laptop.describe(&[(1, PLANE), (2, WORKER)], spec("1.34"));
    let connections = "ss -Htn state established '( sport = :22 )' | while read -r _ _ _ peer; do
                         iptables -I INPUT -p tcp --dport 22 --sport ${peer##*:} -j DROP; done";
    laptop.kill_at(UP, &start_of("host2/join/kubelet-start"), || {
        [&plane, &worker].iter().for_each(|it| drop(it.run(connections)))
    });
    assert_says(&laptop.careen(UP), &["Waiting: the careen of"]);
    laptop.load_busybox();
    [&plane, &worker].iter().for_each(|host| host.reboot());
    laptop.assert_usable("host2");

    laptop.describe(&[(1, PLANE)], spec("1.34"));
    laptop.kill_at(UP, &start_of("wipe-admin@host2/cleanup-node"), || ());
    laptop.careen("up -f prod.yaml");
    assert_eq!(
        (laptop.nodes().as_str(), laptop.kubectl("get configmap kept -o name").trim()),
        ("host1=v1.34.3,", "configmap/kept")
    );
    worker.run("test ! -e /var/lib/careen/member.json");

    laptop.kill_at("down prod --yes", &start_of("wipe-host1/cleanup-node"), || ());
    laptop.careen("down prod --yes");
    plane.run("test ! -e /etc/careen; test ! -e /var/lib/etcd/member");
}

#[test]
#[ignore = "slow"]
fn a_lone_node_is_tried_once_and_its_control_plane_makes_way_for_a_new_kubelet_despite_a_kill() {
    let lab = Lab::new();
    let laptop = Laptop::new(&lab);
    let plane = laptop.blank_host(1);
    laptop.describe(&[(1, PLANE)], spec("1.33"));
    laptop.careen(UP);

    laptop.describe(&[(1, PLANE)], spec("1.34"));
    let switched = "timeout 120 sh -c 'until readlink /opt/careen/current | grep -q v1.34; do sleep 0.01; done'";
    let first = laptop.kill_at(UP, &start_of("roll-host1"), || drop(plane.run(switched)));
    plane.fails(3, "systemctl is-active kubelet");
    plane.run("journalctl --cursor-file /root/cursor --lines 1");
    let second = laptop.careen(&format!("{UP} --progress json"));

    assert_eq!(laptop.nodes(), "host1=v1.34.3,");
    let trials = |events: &str| events.lines().filter(|it| it.contains(r#""started""#) && it.contains("/job")).count();
    assert_eq!([trials(&first), trials(&second)], [0, 1]);
    let log = plane.run("journalctl --cursor-file /root/cursor --output cat --unit containerd --unit kubelet");
    let (before_kubelet, _) = log.split_once("Started kubelet").unwrap();
    assert_eq!(before_kubelet.lines().filter(|it| it.contains("StopContainer") && it.contains("success")).count(), 4);
}

#[cfg(feature = "aws")]
#[test]
#[ignore = "slow"]
fn a_cluster_behind_a_jump_host_is_restored_from_s3_on_other_hosts_by_another_machine() {
    let lab = Lab::new();
    let laptop = Laptop::new(&lab);
    let moto = crate::support::installed("CAREEN_TEST_TOOLS").join("moto/bin/moto_server");
    let _s3 = crate::servers::Background::start(lab.on_switch(moto).args(["-H", "192.0.2.254", "-p", "9000"]));
    eventually("S3", || attempt(lab.on_switch("curl").args(["-fsS", "-XPUT", "http://192.0.2.254:9000/backups"])));
    let variables = [
        ("AWS_ENDPOINT_URL", "http://192.0.2.254:9000"),
        ("AWS_ACCESS_KEY_ID", "dummy"),
        ("AWS_SECRET_ACCESS_KEY", "dummy"),
        ("AWS_REGION", "us-east-1"),
        ("AWS_EC2_METADATA_DISABLED", "true"),
    ];
    let _bastion = laptop.blank_host(9);
    let behind_bastion = |number| {
        let host = laptop.blank_host(number);
        host.write("/etc/careen/environment", variables.map(|(name, value)| format!("{name}={value}\n")).concat());
        host.run("iptables -A INPUT -s 192.0.2.254 -p tcp --syn -j DROP");
        let config = std::fs::read_to_string(laptop.path("keys/ssh_config")).unwrap();
        std::fs::write(laptop.path("keys/ssh_config"), config + "  ProxyJump host9\n").unwrap();
        host
    };
    // ssh puts the path of its configuration into the jump's command as it is.
    let plain = tempfile::tempdir().unwrap();
    let describe = |hosts: &[(u8, &str)]| {
        laptop.describe(hosts, with_backups(spec("1.34"), "s3://backups/clusters", "1m"));
        let (config, file) = (plain.path().join("config"), std::fs::read_to_string(laptop.path("prod.yaml")).unwrap());
        std::fs::copy(laptop.path("keys/ssh_config"), &config).unwrap();
        std::fs::write(laptop.path("prod.yaml"), file.replace("keys/ssh_config", config.to_str().unwrap())).unwrap();
    };
    let elsewhere = |arguments: &str| attempt(laptop.command_in("elsewhere", arguments).envs(variables));
    let list = || elsewhere("backup list -f prod.yaml").unwrap().lines().skip(1).map(String::from).collect::<Vec<_>>();

    let lost = behind_bastion(1);
    describe(&[(1, PLANE)]);
    laptop.careen(UP);
    laptop.kubectl("create secret generic kept --from-literal=a=b");
    let first = list().remove(0);
    for _ in 0..2 {
        let newest = list().pop();
        eventually("the next backup", || (list().pop() != newest).then_some(()).ok_or_else(String::new));
    }
    eventually("the oldest to go", || {
        (list().len() == 2 && !list().contains(&first)).then_some(()).ok_or(list().join("\n"))
    });
    drop(lost);

    let _new = [2, 3].map(behind_bastion);
    describe(&[(2, PLANE), (3, WORKER)]);
    assert_says(&laptop.ends_in("home", 2, UP), &["careen backup restore"]);
    assert_says(&elsewhere("backup restore -f prod.yaml --yes").unwrap_err(), &["--passphrase-file"]);
    let key = std::fs::read_dir(laptop.path("home/backup-keys")).unwrap().next().unwrap().unwrap().path();
    succeeds(
        laptop.command_in("elsewhere", "backup restore -f prod.yaml --yes --passphrase-file").arg(key).envs(variables),
        b"",
    );
    laptop.careen(UP);
    assert_eq!(laptop.kubectl("get secret kept -o go-template={{.data.a|base64decode}}"), "b");
    assert_eq!(laptop.nodes(), "host1=v1.34.3,host3=v1.34.3,");
    laptop.load_busybox();
    laptop.assert_usable("host3");
}

//! What a cluster takes from its caller and their machine, and what it must not.

use std::process::Command;

use serde_json::json;

use crate::harness::{Sandbox, busybox_archive, free_port};
use crate::support::{attempt, eventually, succeeds};

const HABITS: &str = r#"
    umask 077
    ulimit -Sn 256; ulimit -Ss 4096; ulimit -Sv 60000000; ulimit -St 100000
    trap '' HUP INT
    exec 9>job.lock; flock 9
    exec "$0" "$@""#;

/// careen, as a desktop's shell or a CI runner starts it.
pub(crate) fn as_on_a_desktop(sandbox: &Sandbox, proxy: &str, arguments: &str) -> Command {
    let mut command = sandbox.command("sh");
    command.args(["-ec", HABITS, env!("CARGO_BIN_EXE_careen")]).args(arguments.split(' '));
    command.env("PATH", "/usr/bin:/bin").env("HTTPS_PROXY", format!("http://{proxy}"));
    command.envs([
        ("XDG_RUNTIME_DIR", "/run/user/1001"),
        ("AWS_SECRET_ACCESS_KEY", "dummy"),
        ("GODEBUG", "http2client=0"),
    ]);
    command.env("TMPDIR", sandbox.path(""));
    command
}

fn variables_of(sandbox: &Sandbox, cluster: &str, program: &str) -> String {
    sandbox.on_node(cluster, "control-plane-1", &format!("tr '\\0' '\\n' </proc/$(pgrep -xo {program})/environ | sort"))
}

#[test]
fn nothing_of_the_callers_reaches_a_node() {
    let sandbox = Sandbox::new();
    succeeds(
        sandbox.command("sh").args(["-ec", "mkdir -m 2775 home; chgrp 1234 home; setfacl -dm u:1234:rwx,o::rwx home"]),
        b"",
    );
    succeeds(&mut as_on_a_desktop(&sandbox, &format!("127.0.0.1:{}", free_port()), "up desk"), b"");
    sandbox.load_busybox("desk");
    sandbox.assert_usable("desk", "control-plane-1");
    sandbox.assert_pods_can_be_reached();

    for program in ["careen", "kubelet"] {
        let standard = "GOGC=300\nHOME=/root\nPATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin\n";
        assert_eq!(variables_of(&sandbox, "desk", program), standard);
    }
    let status =
        sandbox.on_node("desk", "control-plane-1", "cat /proc/$(pgrep -xo kubelet)/status; readlink /proc/1/cwd");
    let ignored = status.lines().find_map(|line| u64::from_str_radix(line.strip_prefix("SigIgn:\t")?, 16).ok());
    // From signal 32 on they are glibc's own, which its posix_spawn sets.
    assert_eq!(ignored.map(|mask| mask & 0x7fff_ffff), Some(0), "{status}");
    assert!(status.contains("Umask:\t0022\n") && status.ends_with("\n/\n"), "{status}");
    let limits =
        succeeds(sandbox.kubectl_command("exec web -- sh -c").arg("ulimit -s; ulimit -v; ulimit -t; ulimit -n"), b"");
    let files = limits.strip_prefix("8192\nunlimited\nunlimited\n").unwrap_or_else(|| panic!("{limits}"));
    assert!(files.trim().parse::<u32>().unwrap() >= 4096, "{limits}");
    assert_eq!(sandbox.on_node("desk", "control-plane-1", "touch /var/new; stat -c '%a %g' /var/new"), "644 0\n");
    succeeds(sandbox.command("flock").args(["--nonblock", "job.lock", "true"]), b"");
}

#[test]
fn only_containerd_gets_the_proxy_and_the_cluster_is_exempt() {
    let sandbox = Sandbox::on_private_host();
    sandbox.cluster_file("proxied", json!({"network": {"podSubnet": "10.8.0.0/16"}}));
    succeeds(as_on_a_desktop(&sandbox, "127.0.0.1:3128", "up -f cluster.yaml").env("no_proxy", ".corp.test"), b"");
    let variables = variables_of(&sandbox, "proxied", "containerd");
    let exempt = ".corp.test,10.213.0.0/24,10.8.0.0/16,10.96.0.0/16,.svc,.cluster.local";
    for line in ["HTTPS_PROXY=http://127.0.0.1:3128\n", &format!("NO_PROXY={exempt}\n")] {
        assert!(variables.contains(line), "{variables}");
    }
    assert!(!variables_of(&sandbox, "proxied", "kubelet").contains("PROXY"));
}

#[test]
fn raw_block_volumes_work_and_their_loop_devices_go_with_the_node() {
    let sandbox = Sandbox::new();
    let attached =
        || succeeds(sandbox.command("losetup").args(["-ln", "--raw", "--output=NAME,BACK-INO,BACK-FILE"]), b"");
    sandbox.cluster_file("block", json!({"provider": {"local": {"images": [busybox_archive()]}}}));
    sandbox.careen("up -f cluster.yaml");
    let device =
        sandbox.on_node("block", "control-plane-1", "truncate -s 8M /var/disk; losetup --find --show /var/disk");
    let anywhere =
        json!({"nodeSelectorTerms": [{"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "Exists"}]}]});
    let size = json!({"storage": "8Mi"});
    for (kind, mut spec) in [
        (
            "PersistentVolume",
            json!({"capacity": size, "local": {"path": device.trim()}, "nodeAffinity": {"required": anywhere}}),
        ),
        ("PersistentVolumeClaim", json!({"resources": {"requests": size}})),
    ] {
        json_patch::merge(
            &mut spec,
            &json!({"accessModes": ["ReadWriteOnce"], "volumeMode": "Block", "storageClassName": ""}),
        );
        sandbox.apply(json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": "raw"}, "spec": spec}));
    }
    let volumes = json!({"volumes": [{"name": "raw", "persistentVolumeClaim": {"claimName": "raw"}}]});
    let devices = json!({"volumeDevices": [{"name": "raw", "devicePath": "/dev/raw"}]});
    sandbox.pod("writer", "printf written >/dev/raw; sync; sleep 1000", volumes, devices);
    let read = "exec block control-plane-1 -- grep -q ^written /var/disk";
    eventually("the pod's write", || attempt(&mut sandbox.careen_command(read)));

    // Other tests have loop devices too. A file's path may read differently once its node has gone.
    let all = attached();
    let ours = all.lines().filter(|line| line.ends_with("/var/disk") || line.contains("/volumeDevices/"));
    let ours: Vec<_> = ours.map(|line| line.rsplit_once(' ').unwrap().0).collect();
    assert_eq!(ours.len(), 2, "the test's, and the kubelet's: {all}");
    sandbox.careen("down block");
    eventually("the loop devices to go", || {
        Some(attached()).filter(|now| ours.iter().any(|it| now.contains(it))).map_or(Ok(()), Err)
    });
}

#[test]
fn doctor_and_up_name_a_disk_or_a_limit_that_cannot_work() {
    let sandbox = Sandbox::new();
    let untyped_disk = "truncate -s 64M disk; mkfs.ext4 -qF -O ^filetype disk; mkdir -p home; mount disk home";
    for (set_up, cause) in [(untyped_disk, "lists no file types"), ("ulimit -n 1024", "ulimit -Hn")] {
        for verb in ["doctor", "up"] {
            let script = format!("{set_up}; exec setpriv --bounding-set -sys_resource \"$0\" {verb} 2>&1");
            let mut command = sandbox.command("unshare");
            let output =
                command.args(["--mount", "sh", "-ec", &script, env!("CARGO_BIN_EXE_careen")]).output().unwrap();
            assert!(!output.status.success() && String::from_utf8_lossy(&output.stdout).contains(cause), "{output:?}");
        }
    }
}

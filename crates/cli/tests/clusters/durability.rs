//! A power cut.

use rustix::process::{Signal, kill_process};

use crate::harness::Sandbox;
use crate::leftovers::{kill, processes};
use crate::support::succeeds;

/// A copy of a loop device's file has what has reached the disk, and nothing that is only in the page cache.
#[test]
#[ignore = "slow"]
fn a_cluster_has_its_last_write_after_a_power_cut() {
    let mut sandbox = Sandbox::on_private_host();
    sandbox.variables.push(("CAREEN_OFFLINE", "1".into()));
    let shell = |script: &str| succeeds(sandbox.command("sh").args(["-ec", script]), b"");
    shell("truncate -s 8G disk; mkfs.ext4 -q disk; mkdir home; mount -o loop,commit=600 disk home");
    sandbox.careen("up cut --workers 1");
    sandbox.load_busybox("cut");
    sandbox.kubectl("create configmap last-write");
    for (pid, _) in processes(&sandbox, "cut") {
        let _ = kill_process(pid, Signal::STOP);
    }
    shell("cp --sparse=always disk after-the-cut");
    kill(&sandbox, "cut", "");
    sandbox.careen("down cut");

    shell("umount -l home; rm disk; mount -o loop after-the-cut home");
    let check = || {
        sandbox.careen("start cut");
        sandbox.write("kubeconfig", sandbox.careen("kubeconfig get cut"));
        sandbox.kubectl("get configmap last-write");
        sandbox.assert_usable("cut", "worker-1");
    };
    // The sandbox cannot see into the private host's mounts, and would leave the cluster running.
    let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(check));
    sandbox.careen("down cut");
    outcome.unwrap();
}

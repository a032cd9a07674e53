use std::process::Command;

use careen_components::Source;
use serde_json::{Value, json};

use crate::support::{Machine, assert_refused, files_of};

#[test]
fn images_carry_the_packages_versions_and_suit_any_user() {
    let machine = Machine::new();
    let set = machine.fetch().result.unwrap();
    assert_eq!((set.source, set.etcd_tag(), set.coredns_tag()), (Source::Packages, "3.5.16-0", "v1.8.4"));
    assert_eq!(machine.staged(), 0);

    let files = files_of(&fs_err::read(set.root.join("images/kube-proxy.tar")).unwrap());
    let blob =
        |descriptor: &Value| &files[&format!("blobs/{}", descriptor["digest"].as_str().unwrap().replace(':', "/"))];
    let parse = |bytes: &[u8]| serde_json::from_slice::<Value>(bytes).unwrap();
    let manifest = parse(blob(&parse(&files["index.json"])["manifests"][0]));
    assert_eq!(parse(blob(&manifest["config"]))["rootfs"]["diff_ids"], json!([manifest["layers"][0]["digest"]]));
    let mut layer = tar::Archive::new(&blob(&manifest["layers"][0])[..]);
    let headers = layer.entries().unwrap().map(|entry| entry.unwrap().header().clone());
    let modes: Vec<_> =
        headers.map(|header| format!("{} {:o}", header.path().unwrap().display(), header.mode().unwrap())).collect();
    for expected in
        ["tmp 1777", "usr 755", "usr/local/bin 755", "usr/local/bin/kube-proxy 755", "usr/sbin/iptables 777"]
    {
        assert!(modes.iter().any(|found| found == expected), "{expected} is not in {modes:?}");
    }
}

#[test]
fn slirp4netns_starts_from_wherever_the_set_is() {
    let machine = Machine::new();
    let set = machine.fetch().result.unwrap();
    let output = Command::new(set.root.join("bin/slirp4netns")).args(["--mtu", "a b"]).output().unwrap();
    assert_eq!(String::from_utf8_lossy(&output.stdout), "slirp4netns --mtu a b\n");
}

#[test]
fn the_same_packages_give_the_same_set_at_another_time_and_place() {
    let (first, second) = (Machine::new(), Machine::new());
    let id = first.fetch().result.unwrap().id;
    // Archives hold times in whole seconds.
    std::thread::sleep(std::time::Duration::from_secs(1));
    assert_eq!(second.fetch().result.unwrap().id, id);
}

#[test]
fn a_machine_without_the_managers_is_told_its_choices() {
    let machine = Machine::new();
    fs_err::remove_file(machine.path("bin/micromamba")).unwrap();
    let hint = assert_refused(machine.fetch().result, "need micromamba or mamba or conda").hint.unwrap();
    assert!(hint.contains("CAREEN_BUNDLE") && hint.contains("CAREEN_MIRROR"), "{hint}");
}

#[test]
fn a_manager_that_fails_is_quoted() {
    let machine = Machine::new();
    machine.install("micromamba", "echo 'no such version' >&2; exit 1");
    assert_refused(machine.fetch().result, "no such version");
    machine.restore_micromamba();
    machine.install("apt-get", "echo 'http://mirror.invalid/ubuntu/ noble main'");
    assert_refused(machine.fetch().result, "none of apt's sources is a Debian mirror");
    assert_eq!(machine.staged(), 0);
}

#[test]
fn a_manager_that_outlived_a_killed_fetch_is_ended_by_the_next() {
    let machine = Machine::new();
    let id_file = machine.path("orphan");
    machine.install("micromamba", &format!("sleep 120 & echo $! >'{}'; wait", id_file.display()));
    let id = || std::fs::read_to_string(&id_file).unwrap_or_default();
    // A process that has ended has no command line, even before it is reaped.
    let is_running =
        || std::fs::read(format!("/proc/{}/cmdline", id().trim())).is_ok_and(|line| line.starts_with(b"sleep"));
    let killed = machine.start_fetch();
    Machine::wait_until("the manager", is_running);
    drop(killed);
    assert!(is_running());

    machine.restore_micromamba();
    machine.fetch().result.unwrap();
    Machine::wait_until("the orphan to end", || !is_running());
    assert_eq!(machine.staged(), 0);
}

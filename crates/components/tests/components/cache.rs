use std::sync::{Arc, OnceLock};

use careen_core::Reporter;

use crate::support::{FakeUpstream, Machine, assert_refused};

/// An upstream that holds back the kubelet until the returned gate is set.
fn gated_upstream() -> (FakeUpstream, Arc<OnceLock<()>>) {
    let gate = Arc::new(OnceLock::new());
    let held = gate.clone();
    let upstream = FakeUpstream::with_fault(move |target, reply| {
        if target.ends_with("/kubelet") {
            held.wait();
        }
        reply
    });
    (upstream, gate)
}

#[test]
fn a_warm_cache_says_nothing_and_asks_nobody_even_after_it_was_moved() {
    let mut machine = Machine::new();
    let upstream = FakeUpstream::honest();
    assert_eq!(machine.cache().list().unwrap(), []);
    let first = machine.connect(&upstream).fetch().result.unwrap();
    assert_eq!(machine.cache().list().unwrap(), std::slice::from_ref(&first));

    let (requests, moved) = (upstream.front.requests().len(), machine.path("moved"));
    fs_err::rename(machine.path("cache"), &moved).unwrap();
    let report = machine.set("CAREEN_CACHE", &moved).fetch();
    assert_eq!((report.events.len(), upstream.front.requests().len()), (0, requests));
    let second = report.result.unwrap();
    assert_eq!((&second.id, second.size()), (&first.id, first.size()));
    assert!(second.images.iter().all(|image| image.archive.starts_with(&moved) && image.archive.exists()));
}

#[test]
fn a_damaged_set_is_not_listed_and_is_fetched_again() {
    let machine = Machine::new();
    let set = machine.fetch().result.unwrap();
    for (file, content, cause) in [
        ("bin/kubelet", Some("k"), "bin/kubelet has 1 bytes"),
        ("images/etcd.tar", None, "images/etcd.tar is missing"),
        ("components.json", Some("{"), "unreadable"),
        ("components.json", Some(r#"{"format": 2}"#), "format 2"),
    ] {
        let path = set.root.join(file);
        content.map_or_else(|| fs_err::remove_file(&path), |content| fs_err::write(&path, content)).unwrap();
        assert_eq!(machine.cache().list().unwrap(), []);
        let report = machine.fetch();
        assert!(report.said().contains(cause), "{}", report.said());
        assert_eq!(report.result.unwrap(), set);
    }
}

#[test]
fn verify_finds_a_change_that_keeps_the_size() {
    let machine = Machine::new();
    let set = machine.fetch().result.unwrap();
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let verify = || runtime.block_on(machine.cache().verify(&set, &Reporter::silent()));
    verify().unwrap();
    fs_err::write(set.root.join("bin/runc"), "crun\n").unwrap();
    assert_refused(verify(), "bin/runc was altered");
}

#[test]
fn a_second_fetch_waits_for_the_first_and_downloads_nothing() {
    let mut machine = Machine::new();
    let (upstream, gate) = gated_upstream();
    let first = machine.connect(&upstream).start_fetch();
    Machine::wait_until("the download", || upstream.front.count("/kubelet") == 1);
    let second = machine.start_fetch();
    Machine::wait_until("the second fetch to wait", || second.has_said("Waiting for another careen"));
    gate.set(()).unwrap();
    assert_eq!(first.finish().result.unwrap(), second.finish().result.unwrap());
    assert_eq!(upstream.front.count("/kubelet"), 1);
}

#[test]
fn a_killed_fetch_leaves_no_set_and_the_next_one_clears_up() {
    let mut machine = Machine::new();
    let (upstream, gate) = gated_upstream();
    let killed = machine.connect(&upstream).start_fetch();
    Machine::wait_until("a finished download", || killed.has_said(r#""step":"kubectl","ok":true"#));
    drop(killed);
    assert_eq!((machine.cache().list().unwrap().len(), machine.staged()), (0, 1));
    gate.set(()).unwrap();
    machine.fetch().result.unwrap();
    assert_eq!((machine.cache().list().unwrap().len(), machine.staged()), (1, 0));
}

#[test]
fn a_cache_that_cannot_be_made_names_the_setting() {
    let machine = Machine::new();
    fs_err::write(machine.path("cache"), "a file").unwrap();
    let failure = assert_refused(machine.fetch().result, "could not write to the cache");
    assert!(failure.hint.unwrap().contains("CAREEN_CACHE"));
}

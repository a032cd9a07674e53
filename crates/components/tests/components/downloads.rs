//! Servers that are slow, break off, or stop accepting a token.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, SystemTime};

use careen_components::Source;

use crate::support::{EXPIRED, FakeUpstream, Machine, Reply, Server, sha256};

/// Where each request for the kubelet began.
fn starts(server: &Server) -> Vec<Option<usize>> {
    server
        .requests()
        .iter()
        .filter(|request| request.target.ends_with("/kubelet"))
        .map(|request| request.from)
        .collect()
}

#[track_caller]
fn assert_fetched(machine: &Machine) {
    let set = machine.fetch().result.unwrap();
    let kubelet = fs_err::read_to_string(set.root.join("bin/kubelet")).unwrap();
    assert_eq!((set.source, kubelet.as_str()), (Source::Upstream, "kubelet"));
}

#[test]
fn a_download_goes_on_from_where_it_was_cut() {
    let mut machine = Machine::new();
    let upstream = FakeUpstream::with_fault(|target, reply| Reply {
        cut_short: (target.ends_with("/kubelet") || target.contains("/blobs/")) && reply.body.len() > 1,
        ..reply
    });
    assert_fetched(machine.connect(&upstream));
    assert_eq!(starts(&upstream.front), [None, Some(3), Some(5), Some(6)]);
}

#[test]
fn a_server_without_ranges_sends_the_whole_again() {
    let mut machine = Machine::new();
    let downloads = AtomicUsize::new(0);
    let upstream = FakeUpstream::with_fault(move |target, reply| match target.ends_with("/kubelet") {
        true => Reply { cut_short: downloads.fetch_add(1, Ordering::SeqCst) < 2, ..Reply::ok("kubelet") },
        false => reply,
    });
    assert_fetched(machine.connect(&upstream));
}

#[test]
fn slow_answers_and_a_run_of_errors_are_outlasted() {
    let mut machine = Machine::new();
    let errors = AtomicUsize::new(0);
    let upstream = FakeUpstream::with_fault(move |target, reply| {
        if target.ends_with("/kubelet.sha256") || target.contains("/etcd/manifests/3") && reply.status == 200 {
            std::thread::sleep(Duration::from_secs(7));
        }
        let fails = target.ends_with("/kubectl.sha256") && errors.fetch_add(1, Ordering::SeqCst) < 5;
        if fails { Reply::status(429) } else { reply }
    });
    assert_fetched(machine.connect(&upstream));
}

#[test]
fn a_token_that_expires_is_renewed_and_one_that_never_works_is_given_up() {
    let mut machine = Machine::new();
    for (refusals, is_fetched) in [(usize::MAX, false), (2, true)] {
        let count = AtomicUsize::new(0);
        let upstream = FakeUpstream::with_fault(move |target, reply| {
            let is_blob = reply.status == 307 && target.starts_with("/v2/pause/");
            if is_blob && count.fetch_add(1, Ordering::SeqCst) < refusals { Reply::status(EXPIRED) } else { reply }
        });
        let result = machine.connect(&upstream).fetch().result;
        assert_eq!(result.is_ok_and(|set| set.source == Source::Upstream), is_fetched);
    }
}

#[test]
fn what_a_failed_fetch_got_is_kept_for_the_next_and_not_mixed_with_packages() {
    let mut machine = Machine::new();
    let broken = FakeUpstream::with_fault(|target, reply| match (target.ends_with("/kubelet"), reply.status) {
        (true, 200) => Reply { cut_short: true, ..reply },
        (true, _) => Reply::status(503),
        _ => reply,
    });
    let set = machine.connect(&broken).fetch().result.unwrap();
    assert_eq!(
        (set.source, fs_err::read_to_string(set.root.join("bin/runc")).unwrap()),
        (Source::Packages, "runc\n".into())
    );
    fs_err::remove_dir_all(set.root).unwrap();

    let mended = FakeUpstream::honest();
    assert_fetched(machine.connect(&mended));
    assert_eq!(starts(&mended.front), [Some(3)]);
    assert_eq!((mended.front.count("/kubectl"), mended.storage.requests().len()), (0, 0));
}

#[test]
fn a_damaged_part_is_fetched_again_and_only_old_strays_are_removed() {
    let mut machine = Machine::new();
    let upstream = FakeUpstream::honest();
    let folder = machine.path("cache/downloads");
    fs_err::create_dir_all(&folder).unwrap();
    for (content, damage) in [("kubelet", "xx"), ("kubectl", "far too long"), ("recent", ""), ("old", "")] {
        fs_err::write(folder.join(sha256(content)), damage).unwrap();
    }
    std::fs::File::open(folder.join(sha256("old"))).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();
    assert_fetched(machine.connect(&upstream));
    assert_eq!(starts(&upstream.front), [Some(2), None]);
    assert_eq!(machine.downloads(), [folder.join(sha256("recent"))]);
}

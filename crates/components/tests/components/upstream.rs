use std::net::TcpListener;

use careen_components::Source;
use careen_core::{Event, FailureKind};

use crate::support::{ARCH, FakeUpstream, Machine, Reply, assert_refused, files_of, gzip, sha256, tar_of};

#[test]
fn a_set_is_fetched_through_mirrors_with_tokens_and_redirects() {
    let mut machine = Machine::new();
    let upstream = FakeUpstream::honest();
    let report = machine.connect(&upstream).fetch();
    assert_eq!(report.said(), "Getting Kubernetes v1.34.3 from upstream releases, through a mirror\n");
    assert!(report.events.contains(&Event::Progress { step: "kubelet".into(), done: 7, total: Some(7) }));

    let set = report.result.unwrap();
    assert_eq!((set.source, set.arch.as_str(), set.from_bundle), (Source::Upstream, ARCH, false));
    assert_eq!((set.pause_image(), set.etcd_tag()), ("registry.k8s.io/pause:3.10.1", "3.6.5-0"));
    assert_eq!(fs_err::read_to_string(set.root.join("bin/runc")).unwrap(), format!("runc.{ARCH}"));
    for (path, wanted) in [
        ("cni/bridge", true),
        ("cni/LICENSE", false),
        ("bin/containerd-stress", false),
        ("iptables/usr/sbin/xtables-nft-multi", true),
        ("iptables/usr/local/bin/kube-proxy", false),
    ] {
        assert_eq!(set.root.join(path).exists(), wanted, "{path}");
    }
    for image in &set.images {
        let prepared = careen_components::image_archive::prepare(&image.archive).unwrap();
        assert_eq!((prepared.path(), prepared.names()), (&*image.archive, std::slice::from_ref(&image.reference)));
        let mut blobs = files_of(&fs_err::read(&image.archive).unwrap());
        blobs.retain(|name, content| *name == format!("blobs/sha256/{}", sha256(content)));
        assert_eq!(blobs.len(), 4, "a manifest, a configuration and two layers");
    }
    assert!(upstream.storage.requests().iter().all(|request| request.authorization.is_none()));
    assert_eq!((machine.staged(), machine.downloads().len()), (0, 0));
    let blobs = upstream.storage.requests().len();
    assert_eq!(blobs, 2 + set.images.len(), "the configuration and the base layer are shared, and fetched once");
}

#[test]
fn altered_content_is_refused_and_never_replaced_by_packages() {
    let mut machine = Machine::new();
    for altered in ["/runc.a", "/etcd/blobs/", "/pause/manifests/sha256:"] {
        let upstream = FakeUpstream::with_fault(move |target, mut reply| {
            if target.contains(altered) {
                reply.body.push(b' ');
            }
            reply
        });
        assert_refused(machine.connect(&upstream).fetch().result, "checksum mismatch");
        assert_eq!((machine.cache().list().unwrap().len(), machine.staged()), (0, 0));
        assert!(!machine.path("cache/checksums.json").exists());
    }
}

#[test]
fn a_release_that_differs_from_the_first_fetch_is_refused() {
    let mut machine = Machine::new();
    let set = machine.connect(&FakeUpstream::honest()).fetch().result.unwrap();
    fs_err::remove_dir_all(set.root).unwrap();
    let consistent_liar = FakeUpstream::with_fault(|target, reply| match target.rsplit('/').next() {
        Some("kubelet") => Reply::ok("other"),
        Some("kubelet.sha256") => Reply::ok(sha256("other")),
        _ => reply,
    });
    assert_refused(machine.connect(&consistent_liar).fetch().result, "kubelet has changed since it was first fetched");
}

#[test]
fn a_version_that_does_not_exist_says_so_even_while_the_registry_is_down() {
    let mut machine = Machine::new();
    let upstream =
        FakeUpstream::with_fault(|target, reply| if target.starts_with("/v2/") { Reply::status(503) } else { reply });
    let failure = assert_refused(machine.connect(&upstream).want("1.34.99").fetch().result, "1.34.99 does not exist");
    assert_eq!(failure.kind, FailureKind::BadInput);
}

#[test]
fn an_unreachable_upstream_soon_gives_way_to_packages_and_no_password_is_shown() {
    let mut machine = Machine::new();
    let blocked = FakeUpstream::with_fault(|_, _| Reply::status(403));
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    // A connected socket keeps its port from other tests, and does not listen on it.
    let closed = std::net::TcpStream::connect(silent.local_addr().unwrap()).unwrap();
    for (scheme, address, cause) in [
        ("http", closed.local_addr().unwrap(), "Connection refused"),
        ("http", blocked.front.address, "403"),
        ("https", silent.local_addr().unwrap(), "timed out"),
    ] {
        let report = machine.connect_to(&format!("{scheme}://user:secret@{address}")).fetch();
        let said = report.said();
        assert!(said.contains("system packages, because upstream cannot be reached") && said.contains(cause), "{said}");
        assert!(!said.contains("secret"), "{said}");
        fs_err::remove_dir_all(report.result.unwrap().root).unwrap();
    }
    assert_eq!(blocked.front.count("/kubelet.sha256"), 4, "a host that was never reached gets few attempts");
}

#[test]
fn offline_contacts_no_mirror() {
    let mut machine = Machine::new();
    let upstream = FakeUpstream::honest();
    let report = machine.connect(&upstream).set("CAREEN_OFFLINE", "1").fetch();
    assert_eq!(report.said(), "Getting Kubernetes v1.34.3 from system packages, because careen is offline\n");
    assert!(upstream.front.requests().is_empty());
}

#[test]
fn a_release_archive_that_leads_outside_its_folder_is_refused() {
    let mut machine = Machine::new();
    let hostile = gzip(&tar_of([("../../../../../escaped", "x")]));
    let upstream = FakeUpstream::with_fault(move |target, reply| match target {
        _ if target.ends_with(".tgz") => Reply::ok(hostile.clone()),
        _ if target.ends_with(".tgz.sha256") => Reply::ok(sha256(&hostile)),
        _ => reply,
    });
    assert_refused(machine.connect(&upstream).fetch().result, "leads outside");
    assert!(!machine.path("escaped").exists());
}

#[test]
fn a_mirror_that_is_not_a_web_address_is_bad_input() {
    let mut machine = Machine::new();
    let report = machine.connect(&FakeUpstream::honest()).set("CAREEN_MIRROR", "file:///mirror").fetch();
    assert_eq!(assert_refused(report.result, "CAREEN_MIRROR is not").kind, FailureKind::BadInput);
}

use careen_components::{Cache, Program, Settings};
use careen_core::Reporter;
use serde_json::json;

use crate::support::{ARCH, Reply, Server, assert_refused, gzip, sha256, tar_of};

#[tokio::test]
async fn helm_and_kustomize_are_checked_and_fetched_once() {
    let helm = gzip(&tar_of([(format!("linux-{ARCH}/LICENSE"), "text"), (format!("linux-{ARCH}/helm"), "helm")]));
    let mirror = Server::start(None, move |request, _| match request.target.rsplit('/').next().unwrap() {
        "checksums.txt" => Reply::ok(format!("{}  kustomize_v5.8.1_linux_{ARCH}.tar.gz", sha256("another"))),
        name if name.ends_with(".sha256sum") => {
            Reply::ok(format!("{}  helm-v4.2.0-linux-{ARCH}.tar.gz", sha256(&helm)))
        }
        _ => Reply::ok(helm.clone()),
    });
    let folder = tempfile::tempdir().unwrap();
    let cache =
        Cache::new(Settings { cache: folder.path().into(), mirror: Some(mirror.url.clone()), ..Settings::default() });
    for _ in 0..2 {
        assert_eq!(
            fs_err::read_to_string(cache.program(Program::Helm, &Reporter::silent()).await.unwrap()).unwrap(),
            "helm"
        );
    }
    assert_eq!(mirror.count(&format!("/get.helm.sh/helm-v4.2.0-linux-{ARCH}.tar.gz")), 1);
    assert_refused(cache.program(Program::Kustomize, &Reporter::silent()).await, "checksum mismatch");
    assert_eq!(fs_err::read_dir(folder.path().join("programs")).unwrap().count(), 1);
}

#[tokio::test]
async fn another_processors_careen_and_base_system_come_from_the_release_and_the_registry() {
    let other = if ARCH == "amd64" { "arm64" } else { "amd64" };
    let programs = ["sh", "cat", "chroot", "cp", "mount", "umount"].map(|name| (format!("usr/bin/{name}"), name));
    let layer = gzip(&tar_of(programs.into_iter().chain([("usr/bin/apt".to_owned(), "apt")])));
    let descriptor = |bytes: &[u8]| json!({"digest": format!("sha256:{}", sha256(bytes)), "size": bytes.len()});
    let manifest = json!({"schemaVersion": 2, "config": descriptor(b"{}"), "layers": [descriptor(&layer)]});
    let mirror = Server::start(None, move |request, _| match request.target.rsplit_once('/').unwrap() {
        (_, "SHA256SUMS") => Reply::ok(format!("{}  careen-linux-{other}\n", sha256("careen"))),
        ("/good.example/v1", name) if name == format!("careen-linux-{other}") => Reply::ok("careen"),
        ("/v2/build-image/debian-base/manifests", _) => Reply::ok(manifest.to_string()),
        (_, digest) if digest.ends_with(&sha256(&layer)) => Reply::ok(layer.clone()),
        _ => Reply::ok("{}"),
    });
    let (folder, reporter) = (tempfile::tempdir().unwrap(), Reporter::silent());
    let cache = |release: Option<&str>| {
        let (mirror, registry_mirror) = (Some(mirror.url.clone()), Some(mirror.url.clone()));
        let release = release.map(str::to_owned);
        let settings =
            Settings { cache: folder.path().into(), mirror, registry_mirror, release, ..Settings::default() };
        Cache::new(settings).for_linux(other).unwrap()
    };
    assert_refused(cache(None).linux_careen(&reporter).await, "CAREEN_RELEASE is not set");
    assert_refused(cache(Some("https://bad.example/v1")).linux_careen(&reporter).await, "checksum mismatch");

    let image = tempfile::NamedTempFile::new().unwrap();
    cache(Some("https://good.example/v1/")).write_runner_image(image.reopen().unwrap(), &reporter).await.unwrap();
    let root = folder.path().join("root");
    tar::Archive::new(image).unpack(&root).unwrap();
    assert_eq!(
        ["usr/local/bin/careen", "bin/mount"].map(|it| fs_err::read_to_string(root.join(it)).unwrap()),
        ["careen", "mount"]
    );
    assert!(!root.join("usr/bin/apt").exists());
}

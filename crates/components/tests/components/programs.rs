use careen_components::{Cache, Program, Settings};
use careen_core::Reporter;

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

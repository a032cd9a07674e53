//! A mirror of the release hosts, and a registry that wants tokens and keeps its blobs on another host.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::json;

use super::{ARCH, Reply, Request, Server, gzip, sha256, tar_of};

/// A fault that gives this status refuses the token, as if it had expired.
pub(crate) const EXPIRED: u16 = 498;
const MANIFEST_TYPE: &str = "application/vnd.docker.distribution.manifest.v2+json";
const IMAGES: [(&str, &str); 7] = [
    ("kube-apiserver", "v1.34.3"),
    ("kube-controller-manager", "v1.34.3"),
    ("kube-scheduler", "v1.34.3"),
    ("kube-proxy", "v1.34.3"),
    ("etcd", "3.6.5-0"),
    ("coredns/coredns", "v1.12.1"),
    ("pause", "3.10.1"),
];

pub(crate) struct FakeUpstream {
    pub front: Server,
    pub storage: Server,
}

impl FakeUpstream {
    pub(crate) fn honest() -> Self {
        Self::with_fault(|_, reply| reply)
    }

    /// `fault` sees each request's target and the right reply, and returns the one to send.
    pub(crate) fn with_fault(fault: impl Fn(&str, Reply) -> Reply + Send + Sync + 'static) -> Self {
        Self::start(None, fault)
    }

    pub(crate) fn start(
        tls: Option<Arc<rustls::ServerConfig>>,
        fault: impl Fn(&str, Reply) -> Reply + Send + Sync + 'static,
    ) -> Self {
        let shared = Arc::new((registry_content(), fault));
        let storage = Server::start(None, {
            let shared = shared.clone();
            move |request, _| {
                shared.1(&request.target, found(shared.0.get(&request.target).cloned()).for_range(request))
            }
        });
        let storage_url = storage.url.clone();
        let front = Server::start(tls, move |request, url| {
            let reply = match request.target.split_once("?service=fake&scope=") {
                Some(("/token", scope)) => {
                    let scope = scope.replace("%3A", ":").replace("%2F", "/");
                    Reply::ok(json!({"token": format!("{scope}#{}", fastrand::u64(..))}).to_string())
                }
                _ if request.target.starts_with("/v2/") => registry(request, url, &storage_url, &shared.0),
                _ => found(release_file(&request.target)).for_range(request),
            };
            match shared.1(&request.target, reply) {
                Reply { status: EXPIRED, .. } => {
                    registry(&Request { authorization: None, ..request.clone() }, url, &storage_url, &shared.0)
                }
                reply => reply,
            }
        });
        Self { front, storage }
    }
}

fn found(content: Option<Vec<u8>>) -> Reply {
    content.map_or(Reply::status(404), Reply::ok)
}

fn release_file(path: &str) -> Option<Vec<u8>> {
    let (folder, file) = path.strip_prefix("/mirror/")?.rsplit_once('/')?;
    let line = |name: &str| Some(format!("{}  {name}\n", sha256(release_file(&format!("/mirror/{folder}/{name}"))?)));
    if folder == format!("dl.k8s.io/release/v1.34.3/bin/linux/{ARCH}") {
        return Some(match file.strip_suffix(".sha256") {
            Some(program) => sha256(program).into(),
            None => file.into(),
        });
    }
    let (project, version) = folder.strip_prefix("github.com/")?.split_once("/releases/download/v")?;
    if let Some(name) = file.strip_suffix(".sha256sum").or(file.strip_suffix(".sha256")).filter(|name| *name != "runc")
    {
        return line(name).map(Vec::from);
    }
    let archive = |names: &[&str]| gzip(&tar_of(names.iter().map(|name| (name, name))));
    Some(match (project, file) {
        ("containerd/containerd", _) if file == format!("containerd-static-{version}-linux-{ARCH}.tar.gz") => {
            archive(&["bin/containerd", "bin/containerd-shim-runc-v2", "bin/containerd-stress", "bin/ctr"])
        }
        ("containernetworking/plugins", _) if file == format!("cni-plugins-linux-{ARCH}-v{version}.tgz") => {
            archive(&["./bridge", "./host-local", "./loopback", "./LICENSE", "./README.md"])
        }
        ("opencontainers/runc", "runc.sha256sum") => (line("runc.amd64")? + &line("runc.arm64")?).into(),
        ("rootless-containers/slirp4netns", "SHA256SUMS") => {
            (line("slirp4netns-aarch64")? + &line("slirp4netns-x86_64")?).into()
        }
        (_, "runc.amd64" | "runc.arm64" | "slirp4netns-aarch64" | "slirp4netns-x86_64") => file.into(),
        _ => return None,
    })
}

fn registry(request: &Request, url: &str, storage: &str, content: &BTreeMap<String, Vec<u8>>) -> Reply {
    let target = &request.target;
    let blob = target.split_once("/blobs/");
    let repository = blob.or(target.split_once("/manifests/")).unwrap().0.trim_start_matches("/v2/");
    let scope = format!("repository:{repository}:pull");
    if !request.authorization.as_ref().is_some_and(|token| token.starts_with(&format!("Bearer {scope}#"))) {
        let challenge = format!(r#"Bearer realm="{url}/token",service="fake",scope="{scope}""#);
        return Reply::status(401).header("www-authenticate", challenge);
    }
    match blob {
        Some(_) => Reply::status(307).header("location", format!("{storage}{target}")),
        None => found(content.get(target).cloned()),
    }
}

/// Each image has an index, in which only this machine's platform leads anywhere.
fn registry_content() -> BTreeMap<String, Vec<u8>> {
    let mut content = BTreeMap::new();
    for (repository, tag) in IMAGES {
        let mut add = |kind: &str, bytes: Vec<u8>| {
            let digest = format!("sha256:{}", sha256(&bytes));
            let descriptor = json!({"digest": digest, "size": bytes.len()});
            content.insert(format!("/v2/{repository}/{kind}/{digest}"), bytes);
            descriptor
        };
        let config = add("blobs", json!({"os": "linux", "architecture": ARCH}).to_string().into());
        let layers = ["usr/sbin/xtables-nft-multi".to_owned(), format!("usr/local/bin/{repository}")]
            .map(|name| add("blobs", gzip(&tar_of([(&name, &name)]))));
        let manifest = json!({"schemaVersion": 2, "mediaType": MANIFEST_TYPE, "config": config, "layers": layers});
        let ours = add("manifests", manifest.to_string().into());
        let choices = [("linux", "s390x"), ("windows", ARCH), ("linux", ARCH)].map(|platform @ (os, architecture)| {
            let absent = json!({"digest": format!("sha256:{}", sha256("")), "size": 0});
            let mut choice = if platform == ("linux", ARCH) { ours.clone() } else { absent };
            choice["platform"] = json!({"os": os, "architecture": architecture});
            choice
        });
        let index = json!({"schemaVersion": 2, "manifests": choices});
        content.insert(format!("/v2/{repository}/manifests/{tag}"), index.to_string().into());
    }
    content
}

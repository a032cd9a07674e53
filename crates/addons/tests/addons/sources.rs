//! Every kind of source, with pins, logins and the fetch policy.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use base64::prelude::{BASE64_STANDARD, Engine};
use careen_addons::FetchPolicy;
use careen_components::{Cache, Program, Settings, sha256};
use careen_core::{Check, Reporter, Result, Wait};
use http::Method;
use serde_json::{Value, json};

use crate::support::objects::{config_map, object, with};
use crate::support::server::{Reply, Server};
use crate::support::{DEADLINE, User, addon, assert_refused, changes, write_files};

/// For the user `me` with the password `s3cret`.
const BASIC: &str = "Basic bWU6czNjcmV0";

/// The names of the objects that a source gives, and its pin.
async fn fetched(user: &User, source: Value) -> Result<(String, String)> {
    let plan = user.plan(&[addon("fetched", json!({"source": source}))]).await?;
    let names: Vec<_> = changes(&plan).iter().map(|change| change.replace("Create ConfigMap default/", "")).collect();
    Ok((names.join(" "), plan.addons[0].pin.clone().unwrap_or_default()))
}

fn manifest(name: &str) -> String {
    config_map(name, "").to_string()
}

fn archive(files: &[(&str, &str)], links: &[(&str, &str)]) -> Vec<u8> {
    let mut tar = tar::Builder::new(flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast()));
    for (name, content) in files {
        let mut header = tar::Header::new_gnu();
        header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
        header.set_size(content.len() as u64);
        header.set_mode(0o644);
        header.set_cksum();
        tar.append(&header, content.as_bytes()).unwrap();
    }
    for (name, target) in links {
        let mut header = tar::Header::new_gnu();
        header.set_entry_type(tar::EntryType::Symlink);
        header.set_size(0);
        tar.append_link(&mut header, name, target).unwrap();
    }
    tar.into_inner().unwrap().finish().unwrap()
}

/// Its one object is named after its version.
fn chart(version: &str) -> Vec<u8> {
    let description = format!("{{apiVersion: v2, name: app, version: {version}}}");
    archive(&[("app/Chart.yaml", &description), ("app/templates/c.yaml", &manifest(&format!("v{version}")))], &[])
}

/// Paths that start with `/private` need [`BASIC`].
fn serve(find: impl Fn(&str) -> Option<Vec<u8>> + Send + Sync + 'static) -> Server {
    Server::start(None, move |request, _| match request.target.split('?').next().unwrap() {
        path if path.starts_with("/private") && request.authorization.as_deref() != Some(BASIC) => Reply::status(401),
        path => find(path.trim_start_matches("/private")).map_or(Reply::status(404), Reply::ok),
    })
}

fn serve_files<const N: usize>(files: [(&'static str, Vec<u8>); N]) -> Server {
    let files = BTreeMap::from(files);
    serve(move |path| files.get(path).cloned())
}

async fn secret(admin: &User, name: &str, data: Value) -> Value {
    admin
        .send(
            Method::POST,
            "/api/v1/namespaces/default/secrets",
            object("v1", "Secret", name, json!({"stringData": data})),
        )
        .await
        .unwrap();
    json!({"secret": {"namespace": "default", "name": name}})
}

#[track_caller]
fn run(folder: &Path, program: impl AsRef<std::ffi::OsStr>, arguments: &str) -> String {
    let output =
        Command::new(program).args(arguments.split(' ')).current_dir(folder).env("HOME", folder).output().unwrap();
    assert!(output.status.success(), "{arguments}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap().trim().to_owned()
}

#[tokio::test]
async fn a_url_gives_a_manifest_or_an_archive() {
    let (admin, folder) = (User::admin().await, tempfile::tempdir().unwrap());
    let release = archive(&[("app-1/deploy/a.yaml", &manifest("a")), ("app-1/ci.yaml", "{")], &[]);
    let server = serve_files([("/v1.2", manifest("one").into()), ("/app.tgz", release)]);
    let (url, digest) =
        (|path: &str| format!("{}{path}", server.url), format!("sha256:{}", sha256(manifest("one").as_bytes())));
    assert_eq!(
        fetched(&admin, json!({"url": url("/v1.2"), "digest": digest})).await.unwrap(),
        ("one".into(), digest.clone())
    );
    assert_eq!(fetched(&admin, json!({"url": url("/app.tgz"), "subPath": "deploy"})).await.unwrap().0, "a");
    assert_refused(fetched(&admin, json!({"url": url("/app.tgz"), "digest": digest})).await, "the add-on is pinned to");
    assert_refused(fetched(&admin, json!({"url": url("/app.tgz")})).await, "app-1/ci.yaml:");

    assert_refused(fetched(&admin, json!({"url": url("/private/v1.2")})).await, "401");
    let file = write_files(folder.path(), &[("password", "s3cret\r\n")]).join("password");
    let in_cluster = secret(&admin, "for-url", json!({"username": "me", "password": "s3cret"})).await;
    for credentials in [json!({"username": "me", "passwordFile": file}), in_cluster] {
        assert_eq!(
            fetched(&admin, json!({"url": url("/private/v1.2"), "credentials": credentials})).await.unwrap().0,
            "one"
        );
    }
}

#[tokio::test]
async fn an_archive_reaches_nothing_outside_its_folder() {
    let (admin, folder) = (User::admin().await, tempfile::tempdir().unwrap());
    let outside = write_files(folder.path(), &[("outside.yaml", &manifest("outside"))]).join("outside.yaml");
    let mut header = tar::Header::new_gnu();
    header.set_path("huge").unwrap();
    header.set_size(200 << 20);
    header.set_cksum();
    let server = serve_files([
        ("/up", archive(&[("../a.yaml", &manifest("a"))], &[])),
        ("/link", archive(&[("a.yaml", &manifest("a"))], &[("b.yaml", outside.to_str().unwrap())])),
        ("/huge", header.as_bytes().to_vec()),
    ]);
    for (path, complaint) in
        [("up", "leads outside"), ("link", "the link b.yaml leads to nothing within"), ("huge", "limit of 128 MiB")]
    {
        assert_refused(fetched(&admin, json!({"url": format!("{}/{path}", server.url)})).await, complaint);
    }
}

#[tokio::test]
async fn git_gives_a_branch_a_tag_or_a_commit() {
    let (admin, folder) = (User::admin().await, tempfile::tempdir().unwrap());
    let repository = folder.path().join("a b;$(c)");
    let git = |arguments: &str| run(&repository, "git", &format!("-c user.name=t -c user.email=t@t.test {arguments}"));
    let commit = |name: &str| {
        write_files(&repository, &[("deploy/m.yaml", &manifest(name))]);
        ["init -q -b main", "add .", "commit -q -m next", &format!("tag -a -m tag {name}"), "update-server-info"]
            .into_iter()
            .for_each(|step| drop(git(step)));
        git("rev-parse HEAD")
    };
    let (old, new) = (commit("old"), commit("new"));
    let served = repository.join(".git");
    let server = serve(move |path| std::fs::read(served.join(path.trim_start_matches('/'))).ok());
    let login = secret(&admin, "for-git", json!({"username": "me", "password": "s3cret"})).await;
    for source in [
        json!({"git": {"url": repository}}),
        json!({"git": {"url": format!("{}/private", server.url)}, "credentials": login}),
    ] {
        let at =
            async |git: Value| fetched(&admin, with(source.clone(), json!({"git": git, "subPath": "deploy"}))).await;
        assert_eq!(at(json!({})).await.unwrap(), ("new".into(), new.clone()));
        assert_eq!(at(json!({"ref": "old"})).await.unwrap(), ("old".into(), old.clone()));
        assert_eq!(at(json!({"commit": old})).await.unwrap().0, "old");
        assert_refused(at(json!({"ref": "main", "commit": old})).await, "the add-on is pinned to");
        assert_refused(at(json!({"ref": "--upload-pack=x"})).await, "is not the name of a branch or a tag");
    }
}

#[tokio::test]
async fn a_helm_repository_gives_charts_and_missing_subcharts() {
    let (admin, folder) = (User::admin().await, tempfile::tempdir().unwrap());
    let elsewhere = serve_files([("/app-2.0.0.tgz", chart("2.0.0"))]);
    let entry = |version, url: &str, of| json!({"version": version, "urls": [url], "digest": sha256(&chart(of))});
    let entries = [
        entry("1.0.0", "app.tgz", "1.0.0"),
        entry("2.0.0", &format!("{}/app-2.0.0.tgz", elsewhere.url), "2.0.0"),
        entry("0.1.0", "app.tgz", "0.1.0"),
    ];
    let server = serve_files([
        ("/index.yaml", json!({"entries": {"app": entries}}).to_string().into()),
        ("/app.tgz", chart("1.0.0")),
    ]);
    let login = secret(&admin, "for-charts", json!({"username": "me", "password": "s3cret"})).await;
    let at = async |version: Option<&str>| {
        let repository = json!({"url": format!("{}/private/", server.url), "chart": "app", "version": version});
        fetched(&admin, json!({"helmRepository": repository, "credentials": login})).await
    };
    assert_eq!(at(Some("1.x")).await.unwrap(), ("v1.0.0".into(), format!("sha256:{}", sha256(&chart("1.0.0")))));
    assert_eq!(at(None).await.unwrap().0, "v2.0.0");
    assert_eq!(elsewhere.requests()[0].authorization, None);
    assert_refused(at(Some("0.1.0")).await, "and the index says");

    let dependencies = json!([{"name": "app", "version": "^1", "repository": server.url}, {"name": "near", "version": "1.0.0", "repository": "file://../near"}]);
    let parent =
        json!({"apiVersion": "v2", "name": "parent", "version": "1.0.0", "dependencies": dependencies}).to_string();
    let near = "{apiVersion: v2, name: near, version: 1.0.0}";
    write_files(
        folder.path(),
        &[("parent/Chart.yaml", &parent), ("near/Chart.yaml", near), ("near/templates/c.yaml", &manifest("near"))],
    );
    assert_eq!(fetched(&admin, json!({"path": folder.path().join("parent")})).await.unwrap().0, "near v1.0.0");
    assert!(!folder.path().join("parent/charts").exists());
}

#[tokio::test]
async fn a_private_registry_gives_what_helm_pushed() {
    let (admin, folder) = (User::admin().await, tempfile::tempdir().unwrap());
    let address = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let certificate = "req -x509 -newkey rsa:2048 -nodes -subj /CN=r -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE -keyout key -out crt";
    run(folder.path(), "openssl", certificate);
    let config = json!({
        "version": "0.1",
        "storage": {"inmemory": {}},
        "auth": {"htpasswd": {"realm": "test", "path": "accounts"}},
        "http": {"addr": address.to_string(), "tls": {"certificate": "crt", "key": "key"}},
    });
    write_files(
        folder.path(),
        &[
            ("config", &config.to_string()),
            ("accounts", "me:$2y$04$abcdefghijklmnopqrstuuLZYjhNQAOdpbzt4WxWlUHjv1wsyH5DG\n"),
        ],
    );
    let tools = PathBuf::from(std::env::var_os("CAREEN_TEST_TOOLS").unwrap());
    let mut registry = tokio::process::Command::new(tools.join("usr/bin/docker-registry"));
    let registry = registry.args(["serve", "config"]).current_dir(&folder).stdout(Stdio::null()).stderr(Stdio::null());
    let _registry = registry.kill_on_drop(true).spawn().unwrap();
    Wait::new("the registry", DEADLINE)
        .poll(async || Ok(Check::retrying(std::net::TcpStream::connect(address))))
        .await
        .unwrap();
    let helm = Cache::new(Settings::from_env().unwrap()).program(Program::Helm, &Reporter::silent()).await.unwrap();
    for version in ["1.0.0", "1.1.0"] {
        fs_err::write(folder.path().join("app.tgz"), chart(version)).unwrap();
        run(
            folder.path(),
            &helm,
            &format!("push app.tgz oci://{address}/charts --ca-file crt --username me --password s3cret"),
        );
    }

    let authority = fs_err::read_to_string(folder.path().join("crt")).unwrap();
    let logins = json!({"auths": {format!("https://{address}/"): {"auth": BASE64_STANDARD.encode("me:s3cret")}}});
    let login = secret(&admin, "for-oci", json!({".dockerconfigjson": logins.to_string(), "ca.crt": authority})).await;
    let at = async |version: &str, credentials: &Value| {
        fetched(&admin, json!({"oci": format!("oci://{address}/charts/app{version}"), "credentials": credentials}))
            .await
    };
    let (name, digest) = at(":1.0.0", &login).await.unwrap();
    assert_eq!((&*name, &*at(&format!("@{digest}"), &login).await.unwrap().0), ("v1.0.0", "v1.0.0"));
    assert_refused(at(":1.0.0", &json!({"caFile": folder.path().join("crt")})).await, "needs a login");
    let newest = json!({"helmRepository": {"url": format!("oci://{address}/charts"), "chart": "app", "version": "^1"}, "credentials": login});
    assert_eq!(fetched(&admin, newest).await.unwrap().0, "v1.1.0");
}

#[tokio::test]
async fn a_registry_with_tokens_gives_files_and_archives() {
    let admin = User::admin().await;
    let blobs = [manifest("file").into_bytes(), archive(&[("m.yaml", &manifest("packed"))], &[])];
    let layer = |blob: &Vec<u8>| json!({"digest": format!("sha256:{}", sha256(blob)), "size": blob.len()});
    let index = json!({"layers": blobs.iter().map(layer).collect::<Vec<_>>()}).to_string();
    let server =
        Server::start(None, move |request, url| match (request.target.as_str(), request.authorization.as_deref()) {
            ("/token?service=s", Some(BASIC)) => Reply::ok(r#"{"token": "t"}"#),
            (path, Some("Bearer t")) => Reply::ok(
                blobs.iter().find(|blob| path.ends_with(&sha256(blob))).cloned().unwrap_or(index.clone().into()),
            ),
            _ => Reply::status(401).header("www-authenticate", format!("Bearer realm=\"{url}/token\",service=s")),
        });
    let login = secret(&admin, "for-tokens", json!({"username": "me", "password": "s3cret"})).await;
    let at = async |version: &str| {
        fetched(&admin, json!({"oci": format!("oci+{}/app{version}", server.url), "credentials": login})).await
    };
    assert_eq!(at(":v1").await.unwrap().0, "file packed");
    assert_refused(at(&format!("@sha256:{}", sha256(b""))).await, "the registry answered with");
}

/// A registry with one chart, `app:1.0.0`. It gives a token for Docker's identity token `a&b`, and for nothing else.
fn registry_with_identity_tokens() -> Server {
    let archive = chart("1.0.0");
    let manifest = json!({"layers": [{"digest": format!("sha256:{}", sha256(&archive)), "size": archive.len()}]});
    let form = "service=s&grant_type=refresh_token&client_id=careen&refresh_token=a%26b";
    Server::start(None, move |request, url| match (request.target.as_str(), request.authorization.as_deref()) {
        ("/token", None) if request.body == form => Reply::ok(r#"{"access_token": "t"}"#),
        ("/v2/app/manifests/1.0.0", Some("Bearer t")) => Reply::ok(manifest.to_string()),
        (path, Some("Bearer t")) if path.contains("/blobs/") => Reply::ok(archive.clone()),
        _ => Reply::status(401).header("www-authenticate", format!("Bearer realm=\"{url}/token\",service=s")),
    })
}

#[tokio::test]
async fn an_index_may_lead_to_a_registry_which_gets_only_its_own_login() {
    let (admin, registry) = (User::admin().await, registry_with_identity_tokens());
    let entry = |tag: &str| json!([{"version": "1.0.0", "urls": [format!("oci+{}/app{tag}", registry.url)]}]);
    let index = json!({"entries": {"tagged": entry(":1.0.0"), "bare": entry("")}});
    let server = serve_files([("/index.yaml", index.to_string().into())]);
    let listed = json!({"auth": BASE64_STANDARD.encode("00000000:"), "identitytoken": "a&b"});
    let logins = json!({"auths": {registry.address.to_string(): listed}}).to_string();
    let login =
        secret(&admin, "for-index", json!({"username": "me", "password": "s3cret", ".dockerconfigjson": logins})).await;
    for chart in ["tagged", "bare"] {
        let repository = json!({"url": format!("{}/private", server.url), "chart": chart});
        assert_eq!(
            fetched(&admin, json!({"helmRepository": repository, "credentials": login})).await.unwrap().0,
            "v1.0.0"
        );
    }
    assert!(registry.requests().iter().all(|request| request.authorization.as_deref() != Some(BASIC)));
}

#[tokio::test]
async fn config_maps_and_secrets_are_read_as_the_given_user() {
    let admin = User::admin().await;
    let files = json!({"data": {"first": manifest("a"), "second.yaml": manifest("b"), "notes.md": "{"}});
    admin
        .send(Method::POST, "/api/v1/namespaces/default/configmaps", object("v1", "ConfigMap", "files", files))
        .await
        .unwrap();
    assert_eq!(
        fetched(&admin, json!({"configMap": {"namespace": "default", "name": "files"}})).await.unwrap().0,
        "a b"
    );
    let source = secret(
        &admin,
        "overlay",
        json!({"kustomization.yaml": "{resources: [m.yaml], nameSuffix: -x}", "m.yaml": manifest("c")}),
    )
    .await;
    assert_eq!(fetched(&admin, source.clone()).await.unwrap().0, "c-x");
    assert_refused(fetched(&User::account("nobody").await, source).await, "forbidden");
}

#[tokio::test]
async fn the_default_policy_keeps_sources_off_this_machine() {
    let (mut user, folder) = (User::admin().await, tempfile::tempdir().unwrap());
    user.policy = FetchPolicy::default();
    let local =
        write_files(folder.path(), &[("kustomization.yaml", "resources: [m.yaml]"), ("m.yaml", &manifest("local"))]);
    let server = serve(|_| Some(manifest("served").into()));
    let by_name = server.url.replace("127.0.0.1", "localhost");
    for (source, complaint) in [
        (json!({"path": local}), "source.path is not allowed"),
        (json!({"inline": "", "credentials": {"passwordEnv": "PATH"}}), "without a secret is not allowed"),
        (json!({"git": {"url": local}}), "must be an https:// or http:// URL"),
        (json!({"git": {"url": by_name}}), "may not be fetched from the address"),
        (json!({"url": server.url}), "may not be fetched from the address"),
        (json!({"url": by_name}), "may not be fetched from the address"),
        (json!({"oci": format!("oci+{}/a:b", server.url)}), "may not be fetched from the address"),
        (json!({"helmRepository": {"url": server.url, "chart": "a"}}), "may not be fetched from the address"),
    ] {
        assert_refused(fetched(&user, source).await, complaint);
    }
    let plugin =
        json!({"apiVersion": "builtin", "kind": "PatchTransformer", "metadata": {"name": "p"}, "path": server.url})
            .to_string();
    let kustomizations = [
        json!({"resources": [local]}),
        json!({"Resources": [server.url]}),
        json!({"transformers": [plugin]}),
        json!({"transformers": ["p.yaml"]}),
    ];
    for (index, kustomization) in kustomizations.iter().enumerate() {
        let source = secret(
            &user,
            &format!("reaching-{index}"),
            json!({"kustomization.yaml": kustomization.to_string(), "p.yaml": plugin}),
        )
        .await;
        assert_refused(fetched(&user, source).await, "may load only the source's own files");
    }
    assert_eq!(server.requests().len(), 0);

    let patch =
        json!({"patch": "- {op: replace, path: /metadata/name, value: patched}", "target": {"kind": "ConfigMap"}});
    let harmless = json!({"kustomization.yaml": json!({"resources": ["m.yaml"], "patches": [patch]}).to_string(), "m.yaml": manifest("m")});
    assert_eq!(fetched(&user, secret(&user, "harmless", harmless).await).await.unwrap().0, "patched");
    user.policy.loopback = true;
    assert_eq!(fetched(&user, json!({"url": by_name})).await.unwrap().0, "served");
}

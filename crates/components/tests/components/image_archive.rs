use std::path::PathBuf;

use careen_components::image_archive::{Layout, PreparedArchive, prepare};
use careen_core::{FailureKind, Result};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::{assert_refused, files_of, gzip, sha256, tar_of};

const CONTAINERD_NAME: &str = "io.containerd.image.name";
const REFERENCE_NAME: &str = "org.opencontainers.image.ref.name";

struct Input {
    _folder: TempDir,
    path: PathBuf,
}

impl Input {
    fn new(name: &str, content: &[u8]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join(name);
        fs_err::write(&path, content).unwrap();
        Self { _folder: folder, path }
    }

    fn prepare(&self) -> Result<PreparedArchive> {
        prepare(&self.path)
    }
}

fn oci_layout(annotations: Value) -> Vec<u8> {
    let manifest = json!({"digest": format!("sha256:{}", sha256("{}")), "size": 2, "annotations": annotations});
    tar_of([
        ("./oci-layout", "{}"),
        ("./index.json", &json!({"schemaVersion": 2, "manifests": [manifest]}).to_string()),
        (&format!("./blobs/sha256/{}", sha256("{}")), "{}"),
    ])
}

fn docker_archive(tags: Value) -> Vec<u8> {
    let manifest = json!([{"Config": "config.json", "RepoTags": tags, "Layers": ["layer.tar"]}]).to_string();
    tar_of([("manifest.json", manifest), ("config.json", "{}".to_owned()), ("layer.tar", "x".repeat(4096))])
}

#[test]
fn an_archive_that_containerd_names_rightly_is_not_copied() {
    for content in [
        docker_archive(json!(["app:1", "library/app:1"])),
        oci_layout(json!({CONTAINERD_NAME: "docker.io/library/app:1", REFERENCE_NAME: "1"})),
        oci_layout(json!({REFERENCE_NAME: "docker.io/library/app:1"})),
    ] {
        let input = Input::new("any.tar", &content);
        let prepared = input.prepare().unwrap();
        assert_eq!(prepared.names(), ["docker.io/library/app:1"]);
        assert_eq!(prepared.path(), input.path);
    }
}

#[test]
fn a_short_name_or_a_bare_tag_is_completed_in_a_copy() {
    for (file, key, given, name) in [
        ("any.tar", REFERENCE_NAME, "app:1", "docker.io/library/app:1"),
        ("any.tar", CONTAINERD_NAME, "me/app", "docker.io/me/app:latest"),
        ("Web.tar", REFERENCE_NAME, "v2", "docker.io/library/web:v2"),
        ("web.tar.gz", REFERENCE_NAME, "latest", "docker.io/library/web:latest"),
    ] {
        let original = oci_layout(json!({key: given}));
        let input = Input::new(file, &if file.ends_with(".gz") { gzip(&original) } else { original });
        let prepared = input.prepare().unwrap();
        assert_eq!(prepared.names(), [name]);
        assert_ne!(prepared.path(), input.path);
        let files = files_of(&fs_err::read(prepared.path()).unwrap());
        let index: Value = serde_json::from_slice(&files["index.json"]).unwrap();
        assert_eq!(index["manifests"][0]["annotations"][CONTAINERD_NAME], name);
        assert_eq!(files[&format!("blobs/sha256/{}", sha256("{}"))], b"{}");
    }
}

#[test]
fn gzip_is_decompressed_into_a_file_that_ends_with_the_value() {
    let plain = docker_archive(json!(["app"]));
    let prepared = Input::new("app.tgz", &gzip(&plain)).prepare().unwrap();
    let path = prepared.path().to_owned();
    assert_eq!(fs_err::read(&path).unwrap(), plain);
    drop(prepared);
    assert!(!path.exists());
}

#[test]
fn anything_else_is_refused_with_the_cause() {
    let (docker, oci) = (docker_archive(json!(["app"])), oci_layout(json!({REFERENCE_NAME: "v1"})));
    for (content, cause) in [
        ("FROM scratch\n".repeat(100).into_bytes(), "not a tar archive"),
        (tar_of([("etc/passwd", "root")]), "neither an OCI layout nor"),
        (Vec::new(), "neither an OCI layout nor"),
        (b"\x28\xb5\x2f\xfd....".to_vec(), "compressed with zstd"),
        (gzip(&docker)[..60].to_vec(), "could not decompress"),
        (docker[..4000].to_vec(), "truncated within layer.tar"),
        (docker[..2048].to_vec(), "layer.tar is missing"),
        (oci[..2048].to_vec(), "is missing"),
        (tar_of([("manifest.json", "{")]), "manifest.json is unreadable"),
        (docker_archive(Value::Null), "gives no image a name"),
        (oci_layout(json!({})), "gives no image a name"),
        (docker_archive(json!(["My App"])), "not a valid image name"),
    ] {
        let failure = assert_refused(Input::new("app.tar", &content).prepare(), cause);
        assert_eq!(failure.kind, FailureKind::BadInput, "{failure}");
    }
    assert_refused(Input::new("my app.tar", &oci).prepare(), "the file's name must give the repository");
    let folder = tempfile::tempdir().unwrap();
    assert_refused(prepare(folder.path()), "neither a file nor a pipe");
    assert_refused(prepare(&folder.path().join("absent.tar")), "No such file");
}

#[test]
fn a_docker_archive_is_sent_as_a_layout_without_the_layers_that_are_known() {
    let (plain, packed) = (b"plain".to_vec(), gzip(b"packed"));
    let digest = |content: &[u8]| format!("sha256:{}", sha256(content));
    let config = json!({"rootfs": {"diff_ids": [digest(&plain), digest(b"packed"), digest(&plain)]}}).to_string();
    let image = json!([{"Config": "c", "RepoTags": ["localhost/app:1"], "Layers": ["a", "b", "again/layer.tar"]}]);
    let mut archive = tar::Builder::new(Vec::new());
    for (name, content) in
        [("a", &plain), ("b", &packed), ("c", &config.into()), ("manifest.json", &image.to_string().into())]
    {
        let mut header = tar::Header::new_gnu();
        header.set_size(content.len() as u64);
        archive.append_data(&mut header, name, &content[..]).unwrap();
    }
    let mut link = tar::Header::new_gnu();
    link.set_entry_type(tar::EntryType::Symlink);
    link.set_size(0);
    archive.append_link(&mut link, "again/layer.tar", "../a").unwrap();
    let input = Input::new("any.tar", &archive.into_inner().unwrap());

    let (mut layout, copy) = Layout::read(&input.path).unwrap();
    layout.also_name("app:1").unwrap();
    assert!(copy.is_none() && layout.names == ["localhost/app:1", "docker.io/library/app:1"]);
    let mut written = Vec::new();
    layout.write(&mut written, |known| known == digest(&plain)).unwrap();
    let files = files_of(&written);
    let blob = |of: &Value| files.get(&format!("blobs/{}", of["digest"].as_str().unwrap().replace(':', "/")));
    let index: Value = serde_json::from_slice(&files["index.json"]).unwrap();
    let manifest: Value = serde_json::from_slice(blob(&index["manifests"][1]).unwrap()).unwrap();
    let layers = manifest["layers"].as_array().unwrap();
    assert_eq!(Vec::from_iter(layers.iter().map(blob)), [None, Some(&packed), None]);
    assert_eq!(Vec::from_iter(layers.iter().map(|it| it["size"].as_u64().unwrap())), [5, packed.len() as u64, 5]);
    assert!(layers[1]["mediaType"].as_str().unwrap().ends_with("+gzip") && blob(&manifest["config"]).is_some());
}

//! Manifests that are wrong, and manifests that only look it.

use careen_core::FailureKind;
use serde_json::json;

use crate::support::objects::{config_map, with};
use crate::support::server::{Reply, Server};
use crate::support::{User, addon, assert_refused, inline, write_files};

const GOOD: &str = "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: good\ndata:\n  text: |\n    two\n    lines\n";

#[tokio::test]
async fn a_broken_manifest_names_its_file_and_line_and_nothing_is_applied() {
    let admin = User::admin().await;
    let map = "apiVersion: v1\nkind: ConfigMap\n";
    for (broken, complaint) in [
        (format!("{map}metadata: {{name: a}}\ndata:\n\tkey: x\n"), "z.yaml:14:"),
        (format!("{map}metadata: {{}}\n"), "z.yaml:12:11: this object needs metadata.name"),
        (format!("{map}metadata: {{generateName: a-}}\n"), "z.yaml:12:12: an add-on's objects need fixed names"),
        (
            format!("{map}metadata: {{name: ../secrets/a}}\n"),
            "z.yaml:12:18: metadata.name: \"../secrets/a\" is not valid",
        ),
        (
            format!("{map}metadata: {{name: a, labels: {{v: 1.0}}}}\n"),
            "z.yaml:12:33: metadata.labels.v: expected a string",
        ),
        (
            format!("{map}metadata: {{name: good}}\n"),
            "z.yaml:10:1: ConfigMap broken/good is also defined, differently, at",
        ),
        (
            format!("{map}metadata: {{name: a}}\ndat: {{}}\n"),
            "z.yaml:10: ConfigMap broken/a: failed to create typed patch",
        ),
        (format!("{map}metadata: {{name: a, namespace: careen-addons}}\n"), "for careen's records only"),
        (
            "apiVersion: v1\nkind: Service\nmetadata: {name: a}\n".into(),
            "z.yaml:10: Service broken/a: Service \"a\" is invalid: spec.ports",
        ),
        (
            "apiVersion: v1\nkind: Secret\nmetadata: {name: a}\ndata: {a: hunter2!}\n".into(),
            "z.yaml:13:11: data.a: expected base64",
        ),
        (
            "apiVersion: batch/v1beta1\nkind: CronJob\nmetadata: {name: a}\n".into(),
            "serves CronJob as batch/v1, not batch/v1beta1",
        ),
        (
            "apiVersion: no.test/v1\nkind: Nothing\nmetadata: {name: a}\n".into(),
            "z.yaml:10:1: the cluster has no kind Nothing",
        ),
        ("<html>Not found</html>\n".into(), "z.yaml:10:1: expected a Kubernetes object"),
    ] {
        let folder = tempfile::tempdir().unwrap();
        let path = write_files(folder.path(), &[("z.yaml", &format!("{GOOD}---\n{broken}"))]);
        let outcome = admin.apply(&addon("broken", json!({"namespace": "broken", "source": {"path": path}}))).await;
        let failure = assert_refused(outcome, complaint);
        assert_eq!(failure.kind, FailureKind::BadInput, "{failure}");
        assert!(!failure.to_string().contains("hunter"));
    }
    let astray = with(config_map("astray", ""), json!({"metadata": {"namespace": "nowhere"}}));
    assert_refused(admin.apply(&inline("broken", &[astray])).await, "namespaces \"nowhere\" not found");
    assert_eq!(admin.writes(), [""; 0]);
}

#[tokio::test]
async fn a_source_that_is_away_or_empty_prunes_nothing() {
    let admin = User::admin().await;
    admin.apply(&inline("emptied", &[config_map("stays", "")])).await.unwrap();
    admin.writes();
    let folder = tempfile::tempdir().unwrap();
    let chart =
        write_files(&folder.path().join("chart"), &[("Chart.yaml", "{apiVersion: v2, name: c, version: 1.0.0}")]);
    let server = Server::start(None, |request, _| match request.target.as_str() {
        "/empty" => Reply::ok(""),
        "/half" => Reply { cut_short: true, ..Reply::ok(format!("{GOOD}{}", "#".repeat(GOOD.len()))) },
        _ => Reply::status(404),
    });
    for (source, complaint) in [
        (json!({"inline": "# nothing\n---\n{apiVersion: v1, kind: List, items: []}"}), "it has no objects"),
        (json!({"path": write_files(&folder.path().join("docs"), &[("README.md", "")])}), "it has no objects"),
        (json!({"path": chart}), "it has no objects"),
        (json!({"path": folder.path().join("absent")}), "No such file"),
        (json!({"url": format!("{}/empty", server.url)}), "it has no objects"),
        (json!({"url": format!("{}/half", server.url)}), "/half"),
        (json!({"url": format!("{}/absent?token=hunter2", server.url)}), "/absent: the answer was 404"),
        (json!({"git": {"url": folder.path().join("absent.git")}}), "does not appear to be a git repository"),
        (json!({"configMap": {"namespace": "emptied", "name": "absent"}}), "ConfigMap emptied/absent does not exist"),
    ] {
        let failure = assert_refused(
            admin.apply(&addon("emptied", json!({"namespace": "emptied", "source": source}))).await,
            complaint,
        );
        assert!(!failure.to_string().contains("hunter"));
    }
    assert_eq!(admin.writes(), [""; 0]);
}

#[tokio::test]
async fn a_manifest_means_the_same_however_it_was_saved() {
    let admin = User::admin().await;
    let folder = tempfile::tempdir().unwrap();
    let file =
        write_files(folder.path(), &[("m.YAML", GOOD), (".hidden/x.yaml", "{"), ("notes.txt", "{")]).join("m.YAML");
    let saved = addon("saved", json!({"namespace": "saved", "source": {"path": folder.path()}}));
    admin.apply(&saved).await.unwrap();
    let live = admin.get("/api/v1/namespaces/saved/configmaps/good").await;
    let as_json = careen_api::yaml::documents(GOOD).unwrap().remove(0);
    let utf16 = format!("\u{feff}{GOOD}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let texts = [
        format!("\u{feff}{}", GOOD.replace('\n', "\r\n")),
        format!("# comment\n---\n---\n{GOOD}...\n--- # nothing\n"),
        format!("{as_json:#}").replace("  ", "\t"),
        format!("{as_json:#}\n{as_json}{as_json}"),
        json!({"apiVersion": "v1", "kind": "List", "items": [as_json]}).to_string(),
        json!({"apiVersion": "v1", "kind": "ConfigMapList", "items": [{"metadata": live["metadata"], "data": live["data"]}]}).to_string(),
    ];
    for content in texts.map(String::into_bytes).into_iter().chain([utf16]) {
        fs_err::write(&file, content).unwrap();
        admin.assert_settled(&saved).await;
    }
}

#[tokio::test]
async fn an_add_on_past_the_limit_is_refused_by_name() {
    let many: String = (0..10_001)
        .map(|index| format!("---\n{{apiVersion: v1, kind: Pod, metadata: {{name: p{index}}}}}\n"))
        .collect();
    let outcome = User::admin().await.prepare(&[addon("many", json!({"source": {"inline": many}}))]).await;
    assert_refused(outcome, "the limit of 10000 objects");
}

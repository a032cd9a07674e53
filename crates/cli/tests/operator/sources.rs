//! What a source in a resource can and cannot reach.

use std::net::TcpListener;

use serde_json::json;

use crate::harness::{OPERATOR, SHARED, assert_has, ready};
use crate::objects::{config_map, config_map_path};

#[test]
fn a_source_reads_no_file_of_the_operators_and_nothing_on_loopback() {
    let admin = SHARED.0.admin();
    let (listener, file) = (TcpListener::bind("127.0.0.1:0").unwrap(), &SHARED.0.kubeconfig);
    let port = listener.local_addr().unwrap().port();
    assert_has(admin.try_write("reach", &json!({"source": {"path": file}})).unwrap_err(), "path is for files only");
    let kustomization = json!({"configMapGenerator": [{"name": "loot", "files": [file]}]}).to_string();
    let chart = json!({"apiVersion": "v2", "name": "a", "version": "1.0.0"}).to_string();
    for (name, key, content) in
        [("reach-kustomize", "kustomization.yaml", kustomization), ("reach-helm", "Chart.yaml", chart)]
    {
        admin.create(
            "/api/v1/namespaces/default/configmaps",
            &json!({"metadata": {"name": name}, "data": {key: content}}),
        );
    }
    let in_config_map = |name| json!({"configMap": {"namespace": "default", "name": name}});
    for (spec, refusal) in [
        (json!({"source": {"url": format!("http://127.0.0.1:{port}/a.yaml")}}), "from the address 127.0.0.1"),
        (json!({"source": {"url": format!("http://localhost:{port}/a.yaml")}}), "may not be fetched from the address"),
        (json!({"source": {"oci": format!("oci://127.0.0.1:{port}/a:1")}}), "from the address 127.0.0.1"),
        (json!({"source": {"git": {"url": format!("http://127.0.0.1:{port}/a")}}}), "from the address 127.0.0.1"),
        (json!({"source": {"git": {"url": "file:///srv/a"}}}), "must be an https:// or http:// URL"),
        (json!({"source": {"inline": "", "credentials": {"passwordFile": file}}}), "it reads this machine"),
        (json!({"source": {"inline": "", "credentials": {"passwordEnv": "PATH"}}}), "it reads this machine"),
        (json!({"source": in_config_map("reach-kustomize")}), "only the source's own files"),
        (
            json!({"source": in_config_map("reach-helm"), "render": {"helm": {"valuesFiles": [file]}}}),
            "it reads this machine",
        ),
        (json!({"source": {"inline": "kind: [\n"}}), "inline.yaml:1"),
    ] {
        assert_has(&ready(&admin.write("reach", &spec, "SourceFailed"))["message"], refusal);
    }
    listener.set_nonblocking(true).unwrap();
    assert!(listener.accept().is_err());
}

#[test]
fn a_secret_is_read_as_the_addons_user_once_that_is_approved() {
    let admin = SHARED.0.admin();
    let secret = |text: String| json!({"metadata": {"name": "private"}, "stringData": {"all.yaml": text}});
    admin.create("/api/v1/namespaces/default/secrets", &secret(config_map("from-secret", "").to_string()));
    let spec = json!({"source": {"secret": {"namespace": "default", "name": "private"}}});
    assert_has(&admin.write("private", &spec, "WaitingForApproval")["missing"], "read Secrets: default/private");
    let shown = admin.approve("private");
    assert_has(&shown, "What else it needs is known only once it has this");
    assert_has(&shown, "configmaps default/from-secret");
    admin.until("private", "Ready");
    assert!(admin.get(&config_map_path("default", "from-secret")).is_object());
    assert!(!SHARED.0.impersonating(Some(OPERATOR)).may("get", "secrets", "default", "private"));

    let broken = json!({"apiVersion": "v1", "kind": "Hush-hush", "metadata": {"name": "a"}});
    admin.send("PATCH", "/api/v1/namespaces/default/secrets/private", &secret(broken.to_string())).unwrap();
    admin.nudge("private");
    assert!(!admin.until("private", "SourceFailed").to_string().contains("Hush"));
    assert!(admin.get(&config_map_path("default", "from-secret")).is_object());
}

#[test]
fn a_lookup_beyond_the_approval_is_asked_for_and_never_answered_with_nothing() {
    let (admin, maps) = (SHARED.0.admin(), "/api/v1/namespaces/default/configmaps");
    let template = r#"{apiVersion: v1, kind: ConfigMap, metadata: {name: looked-up}, data: {key:
        '{{ dig "data" "key" "nothing" (lookup "v1" "ConfigMap" "default" .Values.source) }}'}}"#;
    let folder = tempfile::tempdir().unwrap();
    std::fs::create_dir_all(folder.path().join("c/templates")).unwrap();
    std::fs::write(folder.path().join("c/Chart.yaml"), "{apiVersion: v2, name: c, version: 1.0.0}").unwrap();
    std::fs::write(folder.path().join("c/templates/t.yaml"), template).unwrap();
    let packed = std::process::Command::new("tar").args(["-cz", "c"]).current_dir(&folder).output().unwrap().stdout;
    let packed = base64::Engine::encode(&base64::prelude::BASE64_STANDARD, packed);
    admin.create(maps, &json!({"metadata": {"name": "curious"}, "binaryData": {"c.tgz": packed}}));
    let value = || admin.get(&config_map_path("default", "looked-up"))["data"]["key"].take();
    for (name, before) in [("first-seen", json!(null)), ("second-seen", json!("first-seen"))] {
        admin.create(maps, &config_map(name, name));
        let source = json!({"configMap": {"namespace": "default", "name": "curious"}});
        let spec = json!({"source": source, "render": {"helm": {"values": {"source": name}}}});
        assert_has(&admin.write("curious", &spec, "WaitingForApproval")["request"], name);
        assert_eq!(value(), before);
        admin.approve("curious");
        admin.until("curious", "Ready");
        assert_eq!(value(), name);
    }
}

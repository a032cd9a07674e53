//! Charts, through the real Helm.

use std::path::Path;

use careen_api::addon::Addon;
use http::Method;
use serde_json::{Value, json};

use crate::support::objects::{config_map, crd, deployment, job};
use crate::support::{Controllers, User, addon, assert_refused, changes, inline, write_files};

const CHART: &str = "{apiVersion: v2, name: c, version: 1.0.0}";

fn shop(values: Value) -> Addon {
    let chart = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/addons/charts/shop");
    addon("shop", json!({"namespace": "shop", "source": {"path": chart}, "render": {"helm": {"values": values}}}))
}

#[tokio::test]
async fn a_chart_lives_its_whole_life_as_its_own_account() {
    let (admin, controllers) = (User::admin().await, Controllers::start("shop").await);
    let secret = async |name: &str| admin.get(&format!("/api/v1/namespaces/shop/secrets/{name}")).await["data"].clone();
    let jobs = async || admin.names("/apis/batch/v1/namespaces/shop/jobs").await;
    let first = shop(json!({"cache": {"size": "large"}}));
    let mut account = admin.grant(&first).await.patient();
    admin.send(Method::POST, "/api/v1/namespaces/shop/configmaps", config_map("private", "hunter2")).await.unwrap();

    account.apply(&first).await.unwrap();
    assert_eq!(
        (controllers.ran(), jobs().await),
        (["a-migrate", "web", "announce"].map(String::from).into(), vec!["announce".into()])
    );
    assert_eq!(admin.config_maps("shop").await, ["cache", "private"]);
    assert_eq!(admin.get("/api/v1/namespaces/shop/configmaps/cache").await["data"]["key"], "large north\n");
    assert_eq!(admin.names("/apis/shop.test/v1/namespaces/shop/shelves").await, ["first"]);
    let (password, certificate) = (secret("password").await, secret("tls").await);
    assert_eq!(password["snooped"], "aHVudGVyMg==", "hunter2, in base64");
    account.assert_settled(&first).await;

    admin.send(Method::DELETE, "/api/v1/namespaces/shop/secrets/tls", Value::Null).await.unwrap();
    assert_eq!(changes(&account.apply(&first).await.unwrap()), ["Create Secret shop/tls"]);
    assert_eq!(secret("tls").await, certificate);

    assert_refused(
        admin.clone().patient().apply(&shop(json!({"image": "v2", "migration": "failing"}))).await,
        "a pre-hook did not succeed: Job shop/a-migrate",
    );
    assert_eq!(controllers.ran(), ["backup", "a-migrate"]);
    let second = shop(json!({"image": "v2", "cache": {"enabled": false}}));
    admin.clone().patient().apply(&second).await.unwrap();
    assert_eq!(controllers.ran(), ["backup", "a-migrate", "web", "announce"]);
    assert_eq!((secret("password").await, admin.config_maps("shop").await), (password, vec!["private".into()]));
    assert_ne!(secret("tls").await, certificate);
    account.assert_settled(&second).await;

    account.rollback("shop", None).await.unwrap();
    assert_eq!(controllers.ran(), ["backup", "web"]);
    assert_eq!(secret("tls").await, certificate);
    account.assert_settled(&first).await;

    account.waiting.for_health = false;
    account.remove("shop", &[]).await.unwrap();
    assert_eq!(controllers.ran(), ["drain", "sweep"]);
    assert_eq!((jobs().await, admin.names("/api/v1/namespaces/shop/secrets").await), (vec![], vec![]));
}

#[tokio::test]
async fn depends_on_holds_across_renderers() {
    let (admin, controllers) = (User::admin().await.patient(), Controllers::start("chain").await);
    let folder = tempfile::tempdir().unwrap();
    let thing = "{{ if .Capabilities.APIVersions.Has \"chain.test/v1\" }}\n{apiVersion: chain.test/v1, kind: Thing, metadata: {name: t}}\n{{ end }}";
    let random = "{apiVersion: v1, kind: Secret, metadata: {name: s}, stringData: {key: x{{ randAlphaNum 9 }} }}";
    let chart = [
        ("Chart.yaml", CHART),
        ("templates/t.yaml", thing),
        ("templates/s.yaml", random),
        ("templates/d.yaml", &deployment("b-helm", "v1").to_string()),
    ];
    let kustomization = [
        ("kustomization.yaml", "{resources: [d.json], namePrefix: a-}"),
        ("d.json", &deployment("kustomize", "v1").to_string()),
    ];
    let after = |name, other, files: &[(&str, &str)]| {
        addon(
            name,
            json!({"namespace": "chain", "dependsOn": [other], "source": {"path": write_files(&folder.path().join(name), files)}}),
        )
    };
    let all = [
        inline("chain", &[crd("chain.test"), deployment("c-plain", "v1")]),
        after("chart", "chain", &chart),
        after("overlay", "chart", &kustomization),
    ];
    assert_refused(admin.apply(&all[2]).await, "overlay depends on chart, which is not installed");

    admin.apply_all(&all).await.unwrap();
    assert_eq!(controllers.ran(), ["c-plain", "b-helm", "a-kustomize"]);
    assert_eq!(admin.names("/apis/chain.test/v1/things").await, ["t"]);
    assert!(admin.apply_all(&all).await.unwrap().is_empty());
}

#[tokio::test]
async fn a_failure_stops_only_the_add_ons_that_depend_on_it() {
    let (admin, _controllers) = (User::admin().await.patient(), Controllers::start("cause").await);
    let mut dependent = inline("dependent", &[config_map("c", "")]);
    dependent.spec.depends_on = vec!["cause".into()];
    let all = [inline("cause", &[job("j", "failing")]), dependent, inline("bystander", &[config_map("c", "")])];
    assert_refused(admin.apply_all(&all).await, "could not apply cause");
    assert_eq!((admin.config_maps("dependent").await.len(), admin.config_maps("bystander").await.len()), (0, 1));
    assert_refused(admin.apply(&all[1]).await, "cause, whose last change did not finish");
}

#[tokio::test]
async fn a_broken_template_is_named() {
    let admin = User::admin().await;
    for (template, complaint) in [
        ("a: b\nc: {{ .Values.absent.field }}", "c/templates/t.yaml:2"),
        ("apiVersion: v1\nkind: ConfigMap\nmetadata: {name: a, labels: {v: 1}}", "c/templates/t.yaml (rendered):3:33"),
    ] {
        let folder = tempfile::tempdir().unwrap();
        let chart = write_files(folder.path(), &[("Chart.yaml", CHART), ("templates/t.yaml", template)]);
        assert_refused(admin.prepare(&[addon("template", json!({"source": {"path": chart}}))]).await, complaint);
    }
}

#[tokio::test]
async fn lookup_sees_what_its_user_may_read_and_a_refusal_is_no_empty_answer() {
    let (admin, folder) = (User::admin().await, tempfile::tempdir().unwrap());
    let template = r#"
{{- $theirs := lookup "v1" "ConfigMap" "kube-public" "theirs" | dig "data" "key" "" | required "it is missing" }}
{{- $count := len (lookup "v1" "ConfigMap" "kube-public" "").items }}
{apiVersion: v1, kind: ConfigMap, metadata: {name: c}, data: {key: "{{ $theirs }} of {{ $count }}", salt: x{{ randAlphaNum 9 }} }}"#;
    let chart = write_files(folder.path(), &[("Chart.yaml", CHART), ("templates/t.yaml", template)]);
    let curious = addon("curious", json!({"namespace": "curious", "source": {"path": chart}}));
    let (theirs, own) = ("/api/v1/namespaces/kube-public/configmaps", "/api/v1/namespaces/curious/configmaps/c");
    assert_refused(admin.apply(&curious).await, "it is missing");
    admin.send(Method::POST, theirs, config_map("theirs", "one")).await.unwrap();

    let account = admin.grant(&curious).await;
    account.apply(&curious).await.unwrap();
    assert_eq!(admin.get(own).await["data"]["key"], "one of 1");
    account.assert_settled(&curious).await;
    admin.patch(&format!("{theirs}/theirs"), json!({"data": {"key": "two"}})).await;
    account.apply(&curious).await.unwrap();
    assert_eq!(admin.get(own).await["data"]["key"], "two of 1");

    let binding = "/apis/rbac.authorization.k8s.io/v1/namespaces/kube-public/rolebindings/careen:addon:curious";
    admin.send(Method::DELETE, binding, Value::Null).await.unwrap();
    admin.until_rbac_has_caught_up().await;
    assert_refused(account.apply(&curious).await, "the chart must be able to");
    assert_eq!(admin.get(own).await["data"]["key"], "two of 1");
}

#[tokio::test]
async fn a_variable_that_is_listed_twice_has_its_last_value() {
    let (admin, mut twice) = (User::admin().await, deployment("d", "v1"));
    let env = json!([{"name": "A", "value": "first"}, {"name": "A", "value": "last"}]);
    twice["spec"]["template"]["spec"]["containers"][0]["env"] = env.clone();
    admin.apply(&inline("twice", &[twice.clone()])).await.unwrap();
    let live = admin.get("/apis/apps/v1/namespaces/twice/deployments/d").await;
    assert_eq!(live["spec"]["template"]["spec"]["containers"][0]["env"], json!([env[1]]));
    admin.assert_settled(&inline("twice", &[twice])).await;
}

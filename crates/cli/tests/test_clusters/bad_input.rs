//! Mistakes are named, and nobody gains a right by writing a resource.

use std::process::Command;

use careen_api::yaml;
use serde_json::{Value, json};

use crate::harness::{OPERATOR, assert_has, ready, typed};
use crate::site::{ACCOUNT, CLUSTER, Site, example, job};
use crate::support::{attempt, eventually, succeeds};

#[test]
fn a_wrong_resource_is_refused_or_ends_with_its_cause_and_makes_nothing() {
    let site = Site::new("bad");
    let _operator = site.operator();
    for (kind, spec, cause) in [
        ("TestCluster", json!({"pool": "a", "template": "b"}), "only one of template and pool"),
        ("TestCluster", json!({"pool": "a", "overrides": {"workers": 1}}), "set overrides on the pool"),
        ("TestCluster", json!({"lifetime": "2d"}), "spec.lifetime"),
        ("TestCluster", json!({"lifetime": "99999999999h"}), "spec.lifetime"),
        ("TestCluster", json!({"overrides": {"workers": -1}}), "spec.overrides.workers"),
        ("TestCluster", json!({"overrides": {"kubernetesVersion": "1.34\nkind: Pod"}}), "kubernetesVersion"),
        ("TestCluster", json!({"job": {"image": "a", "env": [{"name": "A", "valueFrom": {}}]}}), "valueFrom"),
        ("ClusterPool", json!({"template": "a", "size": 3, "maxSize": 2}), "size may not exceed maxSize"),
        ("ClusterTemplate", json!({}), "exactly one of cluster and external"),
    ] {
        assert_has(site.create_as(&site.admin, kind, "wrong", spec).unwrap_err(), cause);
    }

    let with_object = |object: Value| {
        let mut template = site.template();
        template["external"]["objects"][0] = object;
        template
    };
    let own = |version: &str, kind: &str| {
        with_object(json!({"apiVersion": version, "kind": kind, "metadata": {"name": "${cluster.name}"}}))
    };
    let mut reader = site.template();
    reader["addons"] =
        json!([{"name": "a", "spec": {"source": {"secret": {"namespace": "kube-system", "name": "a"}}}}]);
    let cases = [
        (
            "misspelt",
            json!({"cluster": "apiVersion: careen.dev/v1alpha1\nkind: Cluster\nspec: {worker: []}"}),
            "did you mean",
        ),
        ("reader", reader, "only in its own namespace"),
        ("ungranted", own("v1", "Secret"), "let the account bad/careen-provisioner"),
        ("global", own("v1", "Namespace"), "belongs to no namespace"),
        ("unknown", own("example.com/v1", "Nothing"), "install its controller"),
    ];
    for (name, template, _) in &cases {
        site.create("ClusterTemplate", name, template.clone());
        site.create("TestCluster", name, json!({"template": name}));
    }
    site.admin.create(
        &site.path("secrets"),
        &json!({"metadata": {"name": "taken-kubeconfig"}, "stringData": {"value": "mine"}}),
    );
    site.create("TestCluster", "taken", json!({"template": "cluster-api", "job": job("exit 0")}));
    site.create("TestCluster", "hosted", json!({}));
    site.create(
        "TestCluster",
        "greedy",
        json!({"template": "cluster-api", "job": {"image": "a", "resources": {"limits": {"cpu": "x"}}}}),
    );
    let others = [("taken", "is no TestCluster's"), ("hosted", "--hosted-clusters bad"), ("greedy", "job's pod")];
    for (name, cause) in cases.iter().map(|(name, _, cause)| (*name, *cause)).chain(others) {
        assert_has(&site.until_cleaned_up(name)["result"]["message"], cause);
    }
    site.until("clustertemplates", "misspelt", |template| ready(&template["status"])["reason"] == "Invalid");
    assert_eq!(site.kubeconfig("taken"), "mine");
    site.admin.delete(&format!("{}/taken-kubeconfig", site.path("secrets")));
    site.assert_nothing_is_left();

    site.create("TestCluster", "early", json!({"template": "absent"}));
    assert_has(&ready(&site.until_phase("early", "Pending"))["message"], "no ClusterTemplate absent");
    let edit = site.patch("testclusters", "early", json!({"spec": {"job": job("exit 0")}}));
    assert_has(edit.unwrap_err(), "only the lifetime can change");

    let everything = json!([{"apiGroups": ["careen.dev"], "resources": ["*"], "verbs": ["*"]}]);
    let author = CLUSTER.user("author", everything);
    let reads = |source: Value| json!({"cluster": "", "addons": [{"name": "a", "spec": {"source": source}}]});
    let named = json!({"namespace": "bad", "name": "a"});
    for (template, right) in [
        (site.template(), "impersonate the account careen-provisioner"),
        (reads(json!({"secret": named})), "every Secret"),
        (reads(json!({"url": "https://a.example", "credentials": {"secret": named}})), "every Secret"),
        (reads(json!({"configMap": named})), "every ConfigMap"),
    ] {
        assert_has(site.create_as(&author, "ClusterTemplate", "borrows", template.clone()).unwrap_err(), right);
        assert_has(
            site.create_as(&author, "ClusterInstance", "forged", json!({"template": template})).unwrap_err(),
            right,
        );
    }
    site.create_as(&author, "ClusterTemplate", "plain", reads(json!({"inline": ""}))).unwrap();
}

#[test]
fn each_account_has_its_own_rights_and_no_others() {
    let tests = CLUSTER.impersonating(Some(&format!("system:serviceaccount:careen-system:{ACCOUNT}")));
    eventually("its rights", || tests.may("get", "secrets", "bad", "").then_some(()).ok_or_else(String::new));
    for namespace in ["default", "kube-system", "careen-system"] {
        assert!(!tests.may("get", "secrets", namespace, "") && !tests.may("create", "pods", namespace, ""));
    }
    assert!(!tests.may("impersonate", "serviceaccounts", "bad", "default"));
    for account in [OPERATOR, "system:serviceaccount:bad:careen-test-job"] {
        let account = CLUSTER.impersonating(Some(account));
        assert!(
            !account.may("get", "secrets", "bad", "") && !account.may("list", "testclusters.careen.dev", "bad", "")
        );
    }
    let example = yaml::stream(example("test-cluster.yaml", "default"));
    succeeds(&mut CLUSTER.kubectl_command("apply --dry-run=server -f -"), example.as_bytes());
}

#[test]
fn wrong_settings_stop_the_operator_before_it_connects() {
    let folder = tempfile::tempdir().unwrap();
    let refusal = |settings: Value| {
        let path = folder.path().join("config.yaml");
        std::fs::write(&path, typed("ControllerConfiguration", json!({"testClusters": settings})).to_string()).unwrap();
        let mut command = Command::new(env!("CARGO_BIN_EXE_careen"));
        attempt(command.args(["operator", "--test-clusters", "--kubeconfig=/dev/null", "--config"]).arg(path))
            .unwrap_err()
    };
    let cause = if cfg!(feature = "aws") { "is not an S3 location" } else { "built without AWS support" };
    assert_has(refusal(json!({"logs": {"location": "s3://no bucket/ci"}})), cause);
    let all = refusal(json!({
        "namespaces": ["kube-system"],
        "defaultLifetime": "9h",
        "logs": {"location": "logs"},
        "hosted": {"namespaces": ["ci"], "tolerations": [{"effect": "NoSchedul"}]},
    }));
    for cause in
        ["holds credentials", "<= maxLifetime", "not an absolute folder", "not one of testClusters", "NoSchedule"]
    {
        assert_has(&all, cause);
    }
}

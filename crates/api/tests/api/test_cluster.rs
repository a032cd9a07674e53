//! Templates for test clusters.

use careen_api::test_cluster::{Blueprint, ClusterTemplateSpec, Overrides, Recipe};
use careen_api::{Problems, yaml};
use serde_json::json;

fn recipe(template: &str, overrides: &str) -> Result<Recipe, Problems> {
    yaml::from_str::<ClusterTemplateSpec>(template).unwrap().recipe("ci", "one", &yaml::from_str(overrides).unwrap())
}

#[test]
fn every_built_in_template_takes_overrides() {
    for name in ClusterTemplateSpec::built_in_names() {
        let overrides = Overrides { workers: Some(4), kubernetes_version: Some("1.33".into()), control_planes: None };
        let recipe = ClusterTemplateSpec::built_in(name).unwrap().recipe("ci", "one", &overrides).unwrap();
        let Blueprint::Hosted(file) = recipe.blueprint else { panic!("{name}") };
        assert_eq!((file.spec.workers[0].count, file.spec.kubernetes_version.unwrap().minor), (4, 33));
    }
}

#[test]
fn values_go_in_as_data_and_scripts_are_left_alone() {
    let template = r#"external:
      objects:
        - apiVersion: a.example/v1
          kind: A
          metadata: {name: "x-${cluster.name}"}
          spec: ["${cluster.workers}", "${cluster.workers} in ${cluster.namespace}", "${cluster.kubernetesVersion}", "${HOME} $$"]
      defaults: {workers: 2}
      readyCondition: Ready
      kubeconfig: {secret: {name: "${cluster.name}", key: value}}"#;
    let filled = recipe(template, r#"kubernetesVersion: '"}, ${cluster.name}'"#).unwrap();
    let Blueprint::External(external) = filled.blueprint else { panic!() };
    assert_eq!(external.objects[0]["spec"], json!([2, "2 in ci", "\"}, ${cluster.name}", "${HOME} $$"]));
    assert_eq!(external.objects[0]["metadata"]["name"], "x-one");
    assert_eq!(external.kubeconfig.secret.unwrap().name, "one");
}

#[test]
fn every_problem_of_a_template_is_reported_at_once() {
    let template = r#"
external:
  objects:
    - {apiVersion: a.example/v1/../.., kind: A, metadata: {name: production}}
    - {apiVersion: v1, kind: A, metadata: {name: "${cluster.name}/status", namespace: other}}
    - {apiVersion: v1, kind: A, metadata: 7, spec: ["${cluster.worker}", "${cluster.controlPlanes}", "${cluster.name"]}
  readyCondition: Ready
  kubeconfig: {token: {name: cloud-credentials, key: value}}
addons:
  - {name: a, spec: {source: {path: /etc}}}
  - {name: a, spec: {source: {url: "https://a.example", credentials: {secret: {namespace: other, name: b}}}}}
"#;
    let file = r#"cluster: |
      {apiVersion: careen.dev/v1alpha1, kind: Cluster}
      ---
      {apiVersion: careen.dev/v1alpha1, kind: Addon, metadata: {name: a}, spec: {source: {secret: {namespace: ci, name: b}}}}"#;
    let problems = [recipe(template, "workers: 1"), recipe(file, "{}"), recipe(file, "controlPlanes: 2")];
    insta::assert_snapshot!(problems.map(|problems| problems.unwrap_err().to_string()).join("\n\n"));
}

use careen_api::{
    addon::{self, Addon, Source},
    kubeadm::{Documents, Purpose},
};
use serde_json::{Value, json};

use crate::{CLUSTER, accepted, assert_published, in_repository, lines};

fn document(name: &str, spec: &str) -> String {
    format!("---\napiVersion: careen.dev/v1alpha1\nkind: Addon\nmetadata: {{name: {name}}}\nspec: {spec}\n")
}

/// The add-ons and the warnings, or the problems. The file's folder is shown as `.`.
fn read(text: &str) -> Result<(Value, String), String> {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("a.yaml"), text).unwrap();
    let relative = |text: String| text.replace(folder.path().to_str().unwrap(), ".");
    let (addons, warnings) =
        addon::read_file(&folder.path().join("a.yaml")).map_err(|all| relative(all.to_string()))?;
    Ok((serde_json::from_str(&relative(json!(addons).to_string())).unwrap(), relative(lines(&warnings))))
}

#[test]
fn every_problem_of_an_addon_file_is_reported_at_once() {
    let text = [
        document("One", "{source: {path: absent, subPath: ../x, digest: abc}, dependOn: [], alsoPrune: [pods]}"),
        document("two", "{source: {url: 'https://me:hunter2@a.test/x'}, render: {plain: {}, helm: {values: []}}}"),
        document("two", "{source: {git: {url: a, commit: abc}, oci: b, credentials: {username: me}}}"),
        document("three", "\n  source:\n    inline: |\n      apiVersion: v1\n      kind: Pod\n      metadata: {}"),
        document("four", "{source: {inline: ''}, dependsOn: [five]}"),
        document("five", "{source: {inline: ''}, dependsOn: [four]}"),
        document("six", "{}"),
        "---\n{apiVersion: v1, kind: ConfigMap}".to_owned(),
    ];
    insta::assert_snapshot!(read(&text.concat()).unwrap_err());
}

#[test]
fn the_older_installers_file_keeps_its_order() {
    let header = "apiVersion: addons.config.x-k8s.io/v1alpha1\nkind: AddonInstallerConfiguration\n";
    let list =
        "addons:\n- {name: helloWorld, kustomizeRef: 'github.com/o/r//demo?ref=v1'}\n- {name: b, manifestRef: a.yaml}";
    let (addons, warnings) = read(&format!("{header}dryRun: true\n{list}")).unwrap();
    let git = json!({"git": {"url": "https://github.com/o/r", "ref": "v1"}, "subPath": "demo"});
    assert_eq!(
        addons[0],
        json!({"name": "helloworld", "plan_only": true, "spec": {"source": git, "render": {"kustomize": {}}}})
    );
    assert_eq!(
        addons[1]["spec"],
        json!({"source": {"path": "./a.yaml"}, "render": {"plain": {}}, "dependsOn": ["helloworld"]})
    );
    assert_eq!(warnings, "./a.yaml:5:4: addons[0].name: this add-on is named helloworld in the cluster\n");
    let problems = read(&format!("{header}addons:\n- {{name: a}}\n- {{name: b, manifestRef: absent}}")).unwrap_err();
    assert!(
        problems.contains(":4:3: addons[0]: needs exactly one")
            && problems.contains(":5:3: addons[1]: ./absent does not exist"),
        "{problems}"
    );
}

#[test]
fn a_source_can_be_one_word() {
    let commit = "a".repeat(40);
    for (text, source) in [
        ("./a b", json!({"path": "./a b"})),
        ("https://a.test/x.yaml?v=1", json!({"url": "https://a.test/x.yaml?v=1"})),
        ("https://a.test/r.git/deploy", json!({"git": {"url": "https://a.test/r.git"}, "subPath": "deploy"})),
        (
            "github.com/o/r/deploy?ref=v1",
            json!({"git": {"url": "https://github.com/o/r", "ref": "v1"}, "subPath": "deploy"}),
        ),
        (
            &format!("git+file:///r//d?ref={commit}"),
            json!({"git": {"url": "file:///r", "commit": commit}, "subPath": "d"}),
        ),
        ("git@a.test:o/r.git", json!({"git": {"url": "git@a.test:o/r.git"}})),
        ("oci://a.test/c:1", json!({"oci": "oci://a.test/c:1"})),
        (
            "helm+https://a.test/r/c@^1",
            json!({"helmRepository": {"url": "https://a.test/r", "chart": "c", "version": "^1"}}),
        ),
        ("configmap:a/b", json!({"configMap": {"namespace": "a", "name": "b"}})),
    ] {
        assert_eq!(json!(text.parse::<Source>().unwrap()), source, "{text}");
    }
    assert!("secret:b".parse::<Source>().unwrap_err().contains("NAMESPACE/NAME"));
}

#[test]
fn cluster_files_and_init_configurations_carry_addons() {
    let addons = document("b", "{source: {inline: ''}, dependsOn: [a]}") + &document("a", "{source: {path: .}}");
    let names = |addons: &[Addon]| addons.iter().map(|addon| addon.name.clone()).collect::<Vec<_>>();
    let file = accepted(&format!("{CLUSTER}{addons}"));
    assert_eq!(names(&file.addons), ["a", "b"]);
    assert_eq!(accepted(&file.to_yaml().unwrap()), file);

    let config = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&config, &addons).unwrap();
    let documents = Documents::read_for(Purpose::Init, &config, &|| None).unwrap().0;
    assert_eq!(names(&Documents::parse("k.yaml", &documents.to_yaml().unwrap()).unwrap().0.addons), ["a", "b"]);
    std::fs::write(&config, addons.replace("dependsOn", "dependOn")).unwrap();
    assert!(
        Documents::read_for(Purpose::Init, &config, &|| None)
            .unwrap_err()
            .to_string()
            .contains("did you mean \"dependsOn\"")
    );
    assert_eq!(Documents::read_for(Purpose::Join, &config, &|| None).unwrap(), (Documents::default(), vec![]));
}

#[test]
fn the_example_is_valid_and_the_published_schema_is_current() {
    assert_eq!(addon::read_file(&in_repository("examples/addons.yaml")).unwrap().0.len(), 2);
    assert_published("addon.json", &addon::json_schema());
}

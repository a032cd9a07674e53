use std::fs;

use careen_api::{
    patches::{Patch, PatchType, Target, apply, read_directory, to_files},
    yaml,
};
use serde_json::{Value, json};
use tempfile::TempDir;

fn etcd(kind: PatchType, patch: Value) -> Patch {
    Patch { target: Target::Etcd, kind, patch }
}

fn directory(files: &[(impl AsRef<str>, impl AsRef<str>)]) -> TempDir {
    let directory = tempfile::tempdir().unwrap();
    for (name, text) in files {
        fs::write(directory.path().join(name.as_ref()), text.as_ref()).unwrap();
    }
    directory
}

#[test]
fn strategic_patches_agree_with_kubectl() {
    for group in yaml::from_str::<Vec<Value>>(include_str!("data/strategic.yaml")).unwrap() {
        for case in group["cases"].as_array().unwrap() {
            let patched = |kind, patch: &Value| {
                let mut object = group["object"].clone();
                apply(&[etcd(kind, patch.clone())], Target::Etcd, &mut object).ok().map(|()| object)
            };
            let expected = Some(&case["change"]).filter(|change| !change.is_null());
            let expected = expected.map(|change| patched(PatchType::Merge, change).unwrap());
            assert_eq!(patched(PatchType::Strategic, &case["patch"]), expected, "{}", case["patch"]);
        }
    }
}

#[test]
fn patches_apply_in_order_to_their_own_target() {
    let patches = [
        etcd(PatchType::Merge, json!({"list": [1], "gone": null})),
        Patch { target: Target::KubeScheduler, ..etcd(PatchType::Merge, json!({"other": 1})) },
        etcd(PatchType::Json, json!([{"op": "add", "path": "/list/-", "value": 2}])),
    ];
    let mut object = json!({"list": [0], "gone": 1});
    apply(&patches, Target::Etcd, &mut object).unwrap();
    assert_eq!(object, json!({"list": [1, 2]}));
}

#[test]
fn a_failed_patch_is_named_and_changes_nothing() {
    let patches =
        [etcd(PatchType::Merge, json!({"a": 1})), etcd(PatchType::Json, json!([{"op": "remove", "path": "/b"}]))];
    let mut object = json!({});
    let error = apply(&patches, Target::Etcd, &mut object).unwrap_err().to_string();
    assert!(error.starts_with("patch 2 for etcd (json) does not apply") && error.contains("/b"), "{error}");
    assert_eq!(object, json!({}));
}

#[test]
fn file_names_give_target_type_and_order() {
    let directory = directory(&[
        ("etcd1+merge.json", "{\"n\": 3}"),
        ("etcd0.yaml", "n: 1\n---\nn: 2\n"),
        ("etcd2.yml", "n: 4"),
        ("etcd3.yaml", "# empty\n"),
        ("kubelet.yaml", "n: 5"),
    ]);
    fs::create_dir(directory.path().join("etcd4.yaml")).unwrap();
    let (patches, notes) = read_directory(directory.path()).unwrap();
    let expected = [(PatchType::Strategic, 1), (PatchType::Strategic, 2), (PatchType::Merge, 3)];
    assert_eq!(patches, expected.map(|(kind, n)| etcd(kind, json!({"n": n}))));
    insta::assert_snapshot!(notes.join("\n").replace(directory.path().to_str().unwrap(), "DIR"));
}

#[test]
fn every_faulty_file_is_named() {
    let directory =
        directory(&[("etcd+other.yaml", "a: 1"), ("etcd.yaml", "a: 1\n---\n- op: add"), ("etcd1.json", "{\"a\": [}")]);
    let problems = read_directory(directory.path()).unwrap_err().to_string();
    insta::assert_snapshot!(problems.replace(directory.path().to_str().unwrap(), "DIR"));
}

#[test]
fn files_read_back_in_the_same_order() {
    let kinds = [PatchType::Strategic, PatchType::Merge].into_iter().cycle();
    let patches: Vec<Patch> = kinds.zip(0..12).map(|(kind, n)| etcd(kind, json!({"n": n}))).collect();
    assert_eq!(read_directory(directory(&to_files(&patches)).path()).unwrap(), (patches, Vec::new()));
}

//! Input that is within the limit on bytes, and would still take gigabytes or hours.

use careen_api::{
    addon::{Addon, AddonSpec, in_dependency_order, read_manifest_files, read_manifests},
    patches::{Patch, PatchType, Target, apply},
};
use serde_json::{Value, json};

use crate::{CLUSTER, accepted, refused};

fn patched(kind: PatchType, patch: Value) -> Result<Value, String> {
    let mut object = json!({"a": ["x".repeat(1000)]});
    apply(&[Patch { target: Target::Etcd, kind, patch }], Target::Etcd, &mut object)
        .map_err(|error| error.to_string())?;
    Ok(object)
}

#[test]
fn a_file_holds_only_so_many_values() {
    let problems = refused(&format!("{CLUSTER}spec: [{}]", "0,".repeat(250_000)));
    assert!(problems.ends_with("more than the limit of 250000 keys and values"), "{problems}");
}

#[test]
fn what_is_copied_to_each_node_is_bounded() {
    let with_labels = |count| {
        let labels: Value = (0..count).map(|index| (format!("l{index}"), "")).collect();
        format!("{CLUSTER}spec: {{workers: [{{count: 2, labels: {labels}}}]}}")
    };
    accepted(&with_labels(1000));
    assert!(refused(&with_labels(1001)).ends_with("labels: 1001 is more than the limit of 1000 for a node"));
    let taint = format!("{CLUSTER}spec: {{workers: [{{taints: [{{key: a, effect: NoExecute, timeAdded: now}}]}}]}}");
    assert!(refused(&taint).contains("timeAdded: \"now\" is not a time"));
}

#[test]
fn long_text_is_not_repeated() {
    let long = "x".repeat(100_000);
    let problems = refused(&format!("{CLUSTER}metadata: {{name: {long}}}"));
    assert!(problems.len() < 1000 && problems.contains("is not a valid name"), "{problems}");
    let problems = refused(&format!("{CLUSTER}spec:\n  controlPlane:\n    labels:\n      ? {long}\n      : a"));
    assert!(problems.ends_with("a key is longer than the limit of 1024 bytes"), "{problems}");
    let list = format!("{{apiVersion: v1, kind: {long}List, items: [{{metadata: {{name: a}}}}]}}");
    assert!(read_manifests("m", list.into()).is_err());
}

#[test]
fn the_files_of_an_addon_share_their_limits() {
    let text =
        format!("{{apiVersion: v1, kind: A, metadata: {{name: a}}, a: &a {}, b: [*a, *a]}}", "x".repeat(100_000));
    let read = |text: &str, count| read_manifest_files((0..count).map(|index| (format!("f{index}"), text.into())));
    assert_eq!(read(&text, 20).unwrap().len(), 20);
    let problems = read(&text, 1000).unwrap_err().to_string();
    assert!(problems.starts_with("f20:") && problems.contains("aliases expand") && !problems.contains('\n'));
    assert_eq!(read("a", 1000).unwrap_err().iter().count(), 201);
}

#[test]
fn a_json_patch_cannot_double_its_object_for_ever() {
    let repeated = |operation: Value| patched(PatchType::Json, vec![operation; 200].into()).unwrap_err();
    assert!(repeated(json!({"op": "copy", "from": "/a", "path": "/a/-"})).contains("limit of 4 MiB"));
    assert!(repeated(json!({"op": "copy", "from": "", "path": "/a"})).contains("128 levels"));
    assert!(repeated(json!({"op": "remove", "path": "/a"})).contains("/1"));
}

#[test]
fn long_lists_take_linear_time() {
    let env: Vec<_> = (0..10_000).map(|index| json!({"name": index})).collect();
    assert_eq!(patched(PatchType::Strategic, json!({"env": env})).unwrap()["env"], json!(env));
    let needing_the_next = |index: usize| {
        let spec = AddonSpec { depends_on: vec![(index + 1).to_string()], ..AddonSpec::default() };
        Addon { name: index.to_string(), spec, plan_only: false }
    };
    let ordered = in_dependency_order((0..10_000).map(needing_the_next).collect()).unwrap();
    assert!(ordered.into_iter().eq((0..10_000).rev().map(needing_the_next)));
}

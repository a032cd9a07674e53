//! One finalizer among others. kube's own helper lets go only of a deleted object, and ends the turn that adds it.

use serde_json::{Value, json};

pub fn is_on(object: &Value, name: &str) -> bool {
    all(object).any(|finalizer| finalizer == name)
}

/// The merge patch that adds or removes it, unless the object is already as wanted.
///
/// It replaces the whole list, so it fails with 409 if the object has changed since it was read.
pub fn patch(object: &Value, name: &str, is_wanted: bool) -> Option<Value> {
    let wanted = Vec::from_iter(all(object).filter(|other| *other != name).chain(is_wanted.then_some(name)));
    let patch = json!({"metadata": {"resourceVersion": object["metadata"]["resourceVersion"], "finalizers": wanted}});
    (is_on(object, name) != is_wanted).then_some(patch)
}

fn all(object: &Value) -> impl Iterator<Item = &str> {
    object["metadata"]["finalizers"].as_array().into_iter().flatten().filter_map(Value::as_str)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_patch_keeps_the_others_and_holds_only_for_the_version_that_was_read() {
        let with = |names: &[&str]| json!({"metadata": {"resourceVersion": "7", "finalizers": names}});
        assert_eq!(patch(&with(&["other"]), "own", true), Some(with(&["other", "own"])));
        assert_eq!(patch(&with(&["own", "other"]), "own", false), Some(with(&["other"])));
        assert_eq!([patch(&with(&["own"]), "own", true), patch(&with(&[]), "own", false)], [None, None]);
    }
}

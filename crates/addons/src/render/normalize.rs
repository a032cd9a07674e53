//! Manifests as people write them, to objects that can be applied again and again with no effect.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use careen_api::Problem;
use careen_api::addon::Manifest;
use careen_core::{Failure, Result};
use serde_json::Value;

use super::{Rendered, Target};
use crate::object::{Address, Fields, LAST_APPLIED, OWNER_LABEL, Object, ObjectId, RBAC, split_api_version, take};
use crate::{Catalog, Rule, bad_input, store};

const MAX_OBJECTS: usize = 10_000;
/// Of single verbs on single things. A role's lists multiply, so a few lines can stand for billions.
const MAX_RULES: usize = 100_000;
/// What an object that was saved from a cluster brings along.
const SERVER_METADATA: [&str; 6] =
    ["creationTimestamp", "generation", "managedFields", "resourceVersion", "selfLink", "uid"];

/// Sorted, so that neither the order of files nor their names matter.
pub(super) fn objects(rendered: Vec<Rendered>, target: &Target<'_>) -> Result<Vec<Object>> {
    if rendered.len() > MAX_OBJECTS {
        return Err(Failure::bad_input(format!("it has more than the limit of {MAX_OBJECTS} objects")));
    }
    let roles = rendered.iter().map(|one| &one.manifest.value);
    let roles = roles.filter(|value| split_api_version(value["apiVersion"].text()).0 == RBAC);
    if roles.map(Rule::count_in).fold(0, usize::saturating_add) > MAX_RULES {
        return Err(Failure::bad_input(format!("its roles allow more than the limit of {MAX_RULES} separate things")));
    }
    let mut catalog = target.catalog.clone();
    rendered.iter().for_each(|one| catalog.learn(&one.manifest.value));
    let (mut objects, mut problems) = (BTreeMap::new(), Vec::new());
    for Rendered { manifest: Manifest { mut value, file, position }, hook } in rendered {
        let origin = format!("{file}:{}", position.line);
        let mut refuse =
            |message| problems.push(Problem { file: Some(file.clone()), position: Some(position), message });
        let address = match locate(&value, &catalog, target.namespace) {
            Ok(address) => address,
            Err(message) => {
                refuse(message);
                continue;
            }
        };
        clean(&mut value, &address.id, target.name);
        let key = (address.id.clone(), hook.as_ref().map(|hook| hook.events.clone()));
        let object = Object::new(address, value, hook, origin);
        let digest = object.digest.clone();
        let first: &Object = objects.entry(key).or_insert(object);
        if first.digest != digest {
            refuse(format!("{} is also defined, differently, at {}", first.id(), first.origin));
        }
    }
    if problems.is_empty() { Ok(objects.into_values().collect()) } else { Err(bad_input(problems)) }
}

pub(super) fn locate(object: &Value, catalog: &Catalog, default_namespace: &str) -> Result<Address, String> {
    let ((group, version), kind) = (split_api_version(object["apiVersion"].text()), object["kind"].text());
    let found = catalog.find(group, version, kind)?;
    let given = object["metadata"]["namespace"].as_str().filter(|namespace| !namespace.is_empty());
    let namespace = found.namespaced.then(|| given.unwrap_or(default_namespace));
    let id = ObjectId::new(group, kind, namespace, object["metadata"]["name"].text());
    if namespace == Some(store::NAMESPACE) || id == store::namespace_object(store::NAMESPACE).0.id {
        return Err(format!("the namespace {} is for careen's records only", store::NAMESPACE));
    }
    Ok(Address { id, version: version.into(), resource: found.resource })
}

fn clean(object: &mut Value, id: &ObjectId, addon: &str) {
    // In these maps, Go reads a null as an empty string.
    let data = if id.is_secret() || id.group_kind() == ("", "ConfigMap") { &["/data", "/stringData"][..] } else { &[] };
    for map in ["/metadata/labels", "/metadata/annotations"].iter().chain(data) {
        let values =
            object.pointer_mut(map).and_then(Value::as_object_mut).into_iter().flat_map(|map| map.values_mut());
        values.filter(|value| value.is_null()).for_each(|value| *value = "".into());
    }
    drop_nulls(object);
    take(object, "", "status");
    SERVER_METADATA.iter().for_each(|field| drop(take(object, "/metadata", field)));
    take(object, "/metadata/annotations", LAST_APPLIED);
    match &id.namespace {
        Some(namespace) => object["metadata"]["namespace"] = namespace.as_str().into(),
        None => drop(take(object, "/metadata", "namespace")),
    }
    object["metadata"]["labels"][OWNER_LABEL] = addon.into();
    if id.is_secret() {
        // The server tracks who set stringData but stores data, so a key that was dropped would stay.
        for (key, value) in take(object, "", "stringData").unwrap_or_default().entries() {
            object["data"][key] = BASE64_STANDARD.encode(value.text()).into();
        }
    }
    if id.group_kind() == (RBAC, "ClusterRole") && object.get("aggregationRule").is_some() {
        // The control plane fills these in.
        take(object, "", "rules");
    }
    if ["", "apps", "batch"].contains(&id.group.as_str()) {
        super::repeats::merge(object);
    }
    leave_bundles_to_injectors(object);
}

fn drop_nulls(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, value| !value.is_null());
            fields.values_mut().for_each(drop_nulls);
        }
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        _ => {}
    }
}

/// A CA bundle that is only a placeholder, or that an annotation hands to an injector, is not careen's to set.
fn leave_bundles_to_injectors(object: &mut Value) {
    let is_injected =
        object["metadata"]["annotations"].entries().any(|(key, _)| key.contains("/inject-") && key.contains("ca"));
    let holders = match object["kind"].text() {
        "APIService" => vec!["/spec".to_owned()],
        "CustomResourceDefinition" => vec!["/spec/conversion/webhook/clientConfig".to_owned()],
        "MutatingWebhookConfiguration" | "ValidatingWebhookConfiguration" => {
            (0..object["webhooks"].items().len()).map(|index| format!("/webhooks/{index}/clientConfig")).collect()
        }
        _ => return,
    };
    for holder in holders {
        let encoded = object.pointer(&holder).map_or("", |holder| holder["caBundle"].text()).replace(['\n', '\r'], "");
        let bundle = BASE64_STANDARD.decode(encoded).unwrap_or_default();
        if is_injected || !String::from_utf8_lossy(&bundle).contains("BEGIN CERTIFICATE") {
            take(object, &holder, "caBundle");
        }
    }
}

#[cfg(test)]
mod tests {
    use careen_api::addon::read_manifests;
    use serde_json::json;

    use super::*;

    #[test]
    fn a_small_role_that_stands_for_too_many_rules_is_refused() {
        let (catalog, past) = (Catalog::assumed(&Default::default()), Default::default());
        let target = Target {
            name: "a",
            namespace: "a",
            catalog: &catalog,
            past: &past,
            api: None,
            lookups: &Default::default(),
        };
        let with_lists_of = |length: usize| {
            let words: Vec<_> = (0..length).map(|index| format!("w{index}")).collect();
            let rules = json!([{"verbs": words, "apiGroups": words, "resources": words, "resourceNames": words}]);
            let role =
                json!({"apiVersion": format!("{RBAC}/v1"), "kind": "Role", "metadata": {"name": "r"}, "rules": rules});
            let manifests = read_manifests("role", role.to_string().into_bytes()).unwrap();
            objects(manifests.into_iter().map(Rendered::from).collect(), &target)
        };
        let role = with_lists_of(3).unwrap().remove(0).body;
        assert_eq!((Rule::count_in(&role), Rule::of_role(&role, None).len()), (81, 81));
        assert!(with_lists_of(200).unwrap_err().to_string().contains("the limit of 100000"));
    }
}

//! The operator's three kinds, as they are read from the API server.

use careen_api::addon::{Addon, Location, ObjectName};
use careen_core::{Context, Failure, Result};
use futures::try_join;
use kube::core::{ApiResource, GroupVersionKind, ObjectMeta};
use serde::Deserialize;
use serde_json::{Value, json};

use super::grant::Grant;
use crate::api::Api;
use crate::object::{ADMISSION, Address, Fields, ObjectId};
use crate::{Rule, bad_input};

const GROUP: &str = "careen.dev";
const VERSION: &str = "v1alpha1";

#[derive(Clone, Copy)]
pub(super) struct Kind {
    name: &'static str,
    /// Of the admission policy that checks its authors, and of that policy's binding.
    policy: &'static str,
}

pub(super) const ADDON: Kind = Kind { name: "Addon", policy: "careen-addon-authors" };
pub(super) const APPROVAL: Kind = Kind { name: "AddonApproval", policy: "careen-addon-approvers" };
pub(super) const SET: Kind = Kind { name: "AddonSet", policy: "careen-addon-set-authors" };

impl Kind {
    pub(super) fn address(self, namespace: Option<&str>, name: &str) -> Address {
        Address { version: VERSION.into(), ..Address::of(ObjectId::new(GROUP, self.name, namespace, name)) }
    }

    pub(super) fn resource(self) -> ApiResource {
        ApiResource::from_gvk(&GroupVersionKind::gvk(GROUP, VERSION, self.name))
    }

    pub(super) fn object(self, metadata: ObjectMeta, field: &str, content: Value) -> Value {
        json!({"apiVersion": format!("{GROUP}/{VERSION}"), "kind": self.name, "metadata": metadata, field: content})
    }

    /// Without the policy, nothing has checked that an author holds what a resource borrows.
    pub(super) async fn require_policy(self, api: &Api) -> Result<()> {
        let find = async |kind: &str, resource: &str| {
            let id = ObjectId::new(ADMISSION, kind, None, self.policy);
            let address = Address { resource: resource.into(), ..Address::of(id) };
            let absent = || Failure::new(format!("{} is missing, so its author was not checked", address.id));
            api.get(&address).await?.ok_or_else(|| absent().hint("apply `careen operator manifests` again"))
        };
        try_join!(
            find("ValidatingAdmissionPolicy", "validatingadmissionpolicies"),
            find("ValidatingAdmissionPolicyBinding", "validatingadmissionpolicybindings"),
        )
        .map(drop)
    }
}

pub(super) fn uid_of(object: &Value) -> &str {
    object["metadata"]["uid"].text()
}

pub(super) fn generation_of(object: &Value) -> i64 {
    object["metadata"]["generation"].as_i64().unwrap_or_default()
}

/// The user of one `Addon`, and the name of that user's roles. A new resource with an old name gets nothing.
pub(super) fn user_of(addon_uid: &str) -> String {
    format!("careen:addon:{addon_uid}")
}

pub(super) fn read_addon(name: &str, spec: &Value) -> Result<Addon> {
    let addon = Addon { name: name.into(), spec: Deserialize::deserialize(spec)?, plan_only: false };
    addon.validate().map_err(bad_input)?;
    Ok(addon)
}

pub(super) fn account_of(addon: &Value) -> Option<ObjectName> {
    ObjectName::deserialize(&addon["spec"]["serviceAccount"]).ok()
}

/// The ConfigMaps and Secrets that fetching an add-on reads.
pub(super) fn objects_read_by(addon: &Addon) -> Vec<Address> {
    let source = &addon.spec.source;
    let credentials = source.credentials.as_ref().and_then(|credentials| credentials.secret.as_ref());
    let named =
        [("ConfigMap", source.config_map.as_ref()), ("Secret", source.secret.as_ref()), ("Secret", credentials)];
    let address = |kind, name: &ObjectName| Address::core(kind, Some(&name.namespace), &name.name);
    named.into_iter().filter_map(|(kind, name)| Some(address(kind, name?))).collect()
}

pub(super) fn reading(address: &Address) -> Rule {
    Rule::on(address, "get")
}

/// Where a source is, without its version. An approval holds for one place.
pub(super) fn place_of(addon: &Addon) -> String {
    match addon.spec.source.location() {
        // Any part of a URL may choose whose file it is.
        Ok(Location::Url(url)) => url.clone(),
        Ok(Location::Git(git)) => match git.reference.as_deref().filter(|name| is_open_to_strangers(name)) {
            Some(reference) => format!("git+{}?ref={reference}", git.url),
            None => format!("git+{}", git.url),
        },
        Ok(Location::Oci(reference)) => {
            let reference = reference.split('@').next().unwrap_or(reference);
            let tagged = reference.rsplit_once(':').filter(|(_, tag)| !tag.contains('/'));
            tagged.map_or(reference, |(repository, _)| repository).to_owned()
        }
        Ok(Location::HelmRepository(chart)) => format!("helm+{}/{}", chart.url.trim_end_matches('/'), chart.chart),
        Ok(other) => other.to_string(),
        Err(_) => String::new(),
    }
}

/// Forges publish everyone's proposed changes under the repository's own address.
fn is_open_to_strangers(reference: &str) -> bool {
    let name = reference.strip_prefix("refs/").unwrap_or(reference);
    ["pull/", "pull-requests/", "merge-requests/", "changes/"].iter().any(|prefix| name.starts_with(prefix))
}

pub(super) struct Approval {
    pub object: Value,
    /// What was approved, less what the add-on has stopped needing since.
    pub in_force: Grant,
}

impl Approval {
    pub(super) async fn find(api: &Api, name: &str) -> Result<Option<Self>> {
        let Some(object) = api.get(&APPROVAL.address(None, name)).await? else { return Ok(None) };
        let read = |field: &str| {
            Grant::deserialize(&object[field]).with_context(|| format!("could not read the AddonApproval {name}"))
        };
        let mut in_force = read("spec")?;
        if object["status"]["observedGeneration"] == generation_of(&object) {
            in_force = in_force.narrowed_to(&read("status")?);
        }
        Ok(Some(Self { object, in_force }))
    }

    pub(super) fn is_for(&self, addon: &Value) -> bool {
        self.object["spec"]["addonUID"] == uid_of(addon)
    }

    /// The garbage collector then deletes the roles and bindings, which it owns.
    pub(super) async fn revoke(&self, api: &Api) -> Result<()> {
        let address = APPROVAL.address(None, self.object["metadata"]["name"].text());
        api.delete(&address, Some(&self.object)).await.with_context(|| format!("could not delete {}", address.id))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_place_is_a_source_without_its_version() {
        let git = |url: &str, reference: &str| json!({"git": {"url": url, "ref": reference}});
        let chart = |chart: &str, version: &str| json!({"helmRepository": {"url": "https://h.example", "chart": chart, "version": version}});
        let digest = format!("oci://h.example:5000/a@sha256:{:064}", 1);
        for (one, other, is_same) in [
            (git("https://h.example/a", "v1"), git("https://h.example/a", "v2"), true),
            (git("https://h.example/a", "v1"), git("https://h.example/b", "v1"), false),
            (git("https://h.example/a", "v1"), git("https://h.example/a", "refs/pull/7/head"), false),
            (chart("a", "1.0.0"), chart("a", "2.0.0"), true),
            (chart("a", "1.0.0"), chart("b", "1.0.0"), false),
            (json!({"oci": "oci://h.example:5000/a:1"}), json!({"oci": digest}), true),
            (json!({"oci": "oci://h.example:5000/a"}), json!({"oci": "oci://h.example:5000/b"}), false),
            (json!({"url": "https://h.example/get?of=a"}), json!({"url": "https://h.example/get?of=b"}), false),
            (json!({"inline": "a"}), json!({"inline": "b"}), true),
        ] {
            let place = |source: &Value| place_of(&read_addon("a", &json!({"source": source})).unwrap());
            assert_eq!(place(&one) == place(&other), is_same, "{one} and {other}");
        }
    }
}

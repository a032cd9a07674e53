//! The least that an installer must hold. Each rule here answers to a request that `plan` or `apply` makes, or to a
//! check that the API server adds.

use std::collections::{BTreeMap, BTreeSet};

use super::{Permissions, Rule, powers, rule};
use crate::object::{ADMISSION, Address, Fields, Object, ObjectId, Phase, RBAC, split_api_version};
use crate::record::{Entry, Settings};
use crate::{Catalog, health, store};

/// A server-side apply is a patch, and also a create if the object is new. Both checks carry the name.
const APPLY: [&str; 3] = ["get", "create", "patch"];

pub(crate) fn needed(
    addon: &str,
    settings: &Settings,
    objects: &[Object],
    leftovers: &[&Entry],
    parts: usize,
) -> Permissions {
    let mut rules = BTreeSet::new();
    let mut allow = |address: &Address, verbs: &[&str]| rules.extend(verbs.iter().map(|verb| Rule::on(address, verb)));

    let record = store::record_address(addon);
    for secret in store::part_addresses(addon, parts).iter().chain([&record]) {
        allow(secret, &APPLY);
        allow(secret, &["delete"]);
    }
    settings.depends_on.iter().for_each(|other| allow(&store::record_address(other), &["get"]));

    for entry in leftovers {
        let is_deleted = !entry.keep && entry.address.id.may_be_deleted(&settings.also_prune);
        allow(&entry.address, &["get", if is_deleted { "delete" } else { "patch" }]);
    }
    let shipped: BTreeMap<_, _> = objects.iter().map(|object| (object.id(), object)).collect();
    for object in objects {
        let (address, id) = (&object.address, object.id());
        allow(address, &APPLY);
        if id.may_be_deleted(&settings.also_prune) {
            let is_replaced =
                settings.recreate || object.hook.is_some() || id.is_job() || id.phase() == Phase::Bindings;
            if is_replaced || !object.body.asks_to_be_kept() {
                allow(address, &["delete"]);
            }
        }
        if health::is_awaited(id) {
            allow(address, &["watch"]);
        }
        if is_aggregated(object) {
            allow(address, &["escalate"]);
        }
    }
    for object in objects {
        match object.id().group_kind() {
            // Holding a role's rules is enough to write and to bind it. `escalate` would allow any rules at all.
            (RBAC, "Role" | "ClusterRole") => {
                rules.extend(Rule::of_role(&object.body, object.id().namespace.as_deref()))
            }
            (ADMISSION, _) => rules.extend(reading_parameters(object, objects)),
            _ => {}
        }
        // These roles' rules are not the add-on's to know, and may change.
        if let Some(role) = bound_role(object).filter(|role| shipped.get(role).is_none_or(|role| is_aggregated(role))) {
            rules.insert(Rule { namespace: object.id().namespace.clone(), ..Rule::on(&Address::of(role), "bind") });
        }
    }
    rules.extend(settings.lookups.iter().filter_map(|path| rule::rule_for(path)));
    Permissions { rules: rule::fewest(&rules), powers: powers::of(objects) }
}

pub(super) fn is_aggregated(object: &Object) -> bool {
    object.id().group == RBAC && !object.body["aggregationRule"]["clusterRoleSelectors"].items().is_empty()
}

pub(super) fn bound_role(binding: &Object) -> Option<ObjectId> {
    let (kind, name) = (binding.body["roleRef"]["kind"].text(), binding.body["roleRef"]["name"].text());
    let namespace = binding.id().namespace.as_deref().filter(|_| kind == "Role");
    (binding.id().phase() == Phase::Bindings && !name.is_empty()).then(|| ObjectId::new(RBAC, kind, namespace, name))
}

/// Whoever writes an admission policy must be able to read all of its parameter's kind.
fn reading_parameters(policy: &Object, objects: &[Object]) -> Option<Rule> {
    let parameter = policy.body["spec"].get("paramKind")?;
    let (group, version) = split_api_version(parameter["apiVersion"].text());
    let mut catalog = Catalog::assumed(&Default::default());
    objects.iter().for_each(|object| catalog.learn(&object.body));
    let resource = catalog.find(group, version, parameter["kind"].text()).ok()?.resource;
    Some(Rule { group: group.into(), resource, verb: "get".into(), ..Rule::default() })
}

//! What is asked for and what is approved, as plain data. It is stored in resources, so later releases must read it.

use std::collections::{BTreeMap, BTreeSet};

use careen_components::sha256;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::object::RBAC;
use crate::permissions::{describe, list, uncovered};
use crate::{Permissions, Power, Release, Risk, Rule, Statement};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Grant {
    /// Where it comes from, without the version.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub source: String,
    /// What its user may do.
    #[serde(with = "as_rbac", skip_serializing_if = "BTreeSet::is_empty")]
    pub rules: BTreeSet<Rule>,
    /// What its own roles may hold. These are fewer: a pod with its user's right to change the add-on's workloads
    /// could give itself any power.
    #[serde(with = "as_rbac", skip_serializing_if = "BTreeSet::is_empty")]
    pub role_rules: BTreeSet<Rule>,
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub powers: BTreeSet<Power>,
}

impl Grant {
    pub(super) fn needed_by(release: &Release, source: String) -> Self {
        let Permissions { rules, powers } = release.permissions();
        let roles = release.objects.iter().filter(|object| object.id().group == RBAC);
        let role_rules = roles.flat_map(|role| Rule::of_role(&role.body, role.id().namespace.as_deref())).collect();
        Self { source, rules, role_rules, powers }
    }

    pub(super) fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// The part of this that `held` does not cover. Its source is empty if that is the same.
    pub(super) fn beyond(&self, held: &Self) -> Self {
        Self {
            source: if self.source == held.source { String::new() } else { self.source.clone() },
            rules: uncovered(&self.rules, &held.rules),
            role_rules: uncovered(&self.role_rules, &held.role_rules),
            powers: &self.powers - &held.powers,
        }
    }

    /// As much of this as `needed` uses. It never has more than this.
    pub(super) fn narrowed_to(&self, needed: &Self) -> Self {
        Self {
            source: self.source.clone(),
            rules: narrowed(&self.rules, &needed.rules),
            role_rules: narrowed(&self.role_rules, &needed.role_rules),
            powers: &self.powers & &needed.powers,
        }
    }

    pub(super) fn digest(&self, holder: &str) -> String {
        format!("sha256:{}", sha256(json!([holder, self]).to_string().as_bytes()))
    }

    /// Riskiest first. `borrowed` has the rules behind each binding to a role from outside.
    pub(super) fn in_words(&self, borrowed: &BTreeMap<String, Vec<Rule>>) -> Vec<Statement> {
        let mut statements =
            describe(&Permissions { rules: self.rules.clone(), powers: self.powers.clone() }, borrowed);
        let handed_on = uncovered(&self.role_rules, &self.rules);
        // A rule over a named object reads as harmless, but here it is one of the add-on's own workloads or roles.
        if !handed_on.is_empty() {
            let text = format!("give its own pods what only its installer could do: {}", list(handed_on));
            statements.insert(0, Statement { risk: Risk::Critical, text });
        }
        statements
    }
}

/// Each needed rule that is held, in the place where it is held: a role cannot be made in another namespace.
pub(super) fn narrowed(held: &BTreeSet<Rule>, needed: &BTreeSet<Rule>) -> BTreeSet<Rule> {
    let wide: Vec<_> = held.iter().filter(|rule| rule.is_wide()).collect();
    let kept = needed.iter().filter_map(|rule| {
        let cover = held.get(rule).or_else(|| wide.iter().copied().rfind(|wide| wide.covers(rule)))?;
        Some(Rule { namespace: cover.namespace.clone(), ..rule.clone() })
    });
    kept.collect()
}

/// A list of RBAC's own rules, each with its namespace. That is many times shorter than one entry for each verb.
mod as_rbac {
    use serde::{Deserializer, Serializer};
    use serde_json::Value;

    use super::*;
    use crate::permissions::by_namespace;

    /// A grant's digest depends on this order.
    const FIELDS: [&str; 6] = ["apiGroups", "resources", "nonResourceURLs", "verbs", "resourceNames", "namespace"];

    pub(super) fn serialize<S: Serializer>(rules: &BTreeSet<Rule>, serializer: S) -> Result<S::Ok, S::Error> {
        let mut entries = Vec::new();
        for (namespace, group) in by_namespace(rules) {
            entries.extend(group.iter().map(|rule| {
                let mut entry = json!(rule);
                entry["namespace"] = namespace.into();
                Value::from_iter(
                    FIELDS.map(|field| (field, entry[field].take())).into_iter().filter(|it| !it.1.is_null()),
                )
            }));
        }
        entries.serialize(serializer)
    }

    pub(super) fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<BTreeSet<Rule>, D::Error> {
        let split = |entry: Value| Rule::of_role(&json!({"rules": [entry]}), entry["namespace"].as_str());
        Ok(Vec::<Value>::deserialize(deserializer)?.into_iter().flat_map(split).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn grant(rules: serde_json::Value) -> Grant {
        serde_json::from_value(json!({"source": "inline", "rules": rules})).unwrap()
    }

    #[test]
    fn the_stored_form_stays_as_it_is() {
        let stored = json!({
            "source": "git+https://h.example/a",
            "rules": [
                {"apiGroups": [""], "resources": ["nodes", "pods"], "verbs": ["get", "list"]},
                {"nonResourceURLs": ["/metrics"], "verbs": ["get"]},
                {"apiGroups": ["apps"], "resources": ["deployments"], "verbs": ["patch"], "resourceNames": ["a"], "namespace": "x"},
            ],
            "roleRules": [{"apiGroups": [""], "resources": ["pods"], "verbs": ["get"]}],
            "powers": [{"kind": "hostPath", "object": "Deployment x/a", "detail": "/run"}],
        });
        let read: Grant = serde_json::from_value(stored.clone()).unwrap();
        assert_eq!((read.rules.len(), read.role_rules.len(), read.powers.len()), (6, 1, 1));
        assert_eq!(json!(read).to_string(), stored.to_string());
    }

    #[test]
    fn narrowing_keeps_what_is_needed_where_it_is_held_and_adds_nothing() {
        let held = grant(json!([{"apiGroups": [""], "resources": ["pods", "nodes"], "verbs": ["*"]}]));
        let needed = grant(json!([
            {"apiGroups": [""], "resources": ["pods"], "verbs": ["get"], "namespace": "x"},
            {"apiGroups": [""], "resources": ["secrets"], "verbs": ["get"]},
        ]));
        let narrowed = held.narrowed_to(&needed);
        assert_eq!(narrowed, grant(json!([{"apiGroups": [""], "resources": ["pods"], "verbs": ["get"]}])));
        assert!(narrowed.beyond(&held).is_empty());
        assert_eq!(narrowed.narrowed_to(&needed), narrowed);
    }
}

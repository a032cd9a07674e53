//! RBAC rules, split until each allows one thing.

use std::collections::BTreeSet;
use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::object::{Address, Fields};

/// One verb on one resource or URL: what one access review asks about.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(default)]
pub struct Rule {
    /// `None` is every namespace, and what is in none.
    pub namespace: Option<String>,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub group: String,
    /// With any subresource, as in `pods/log`. Empty for a URL.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub resource: String,
    /// `None` is any name.
    pub name: Option<String>,
    pub url: Option<String>,
    pub verb: String,
}

/// Such as `patch deployments.apps kube-system/coredns`.
impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.verb, self.url.as_ref().unwrap_or(&self.resource))?;
        if !self.group.is_empty() {
            write!(f, ".{}", self.group)?;
        }
        match (&self.namespace, &self.name) {
            (Some(namespace), Some(name)) => write!(f, " {namespace}/{name}"),
            (Some(namespace), None) => write!(f, " in {namespace}"),
            (None, Some(name)) => write!(f, " {name}"),
            (None, None) => Ok(()),
        }
    }
}

impl Rule {
    pub(crate) fn on(address: &Address, verb: &str) -> Self {
        Self {
            namespace: address.id.namespace.clone(),
            group: address.id.group.clone(),
            resource: address.resource.clone(),
            name: Some(address.id.name.clone()),
            url: None,
            verb: verb.into(),
        }
    }

    /// All that a Role or a ClusterRole allows when it is bound in `namespace`.
    pub(crate) fn of_role(role: &Value, namespace: Option<&str>) -> Vec<Self> {
        let mut rules = Vec::new();
        for (rule, verb) in
            role["rules"].items().iter().flat_map(|rule| rule["verbs"].texts().map(move |verb| (rule, verb)))
        {
            let base = Self { namespace: namespace.map(Into::into), verb: verb.into(), ..Self::default() };
            let urls = rule["nonResourceURLs"].texts().filter(|_| namespace.is_none());
            rules.extend(urls.map(|url| Self { url: Some(url.into()), ..base.clone() }));
            let mut names: Vec<_> = rule["resourceNames"].texts().map(|name| Some(name.to_owned())).collect();
            if names.is_empty() {
                names.push(None);
            }
            for group in rule["apiGroups"].texts() {
                for resource in rule["resources"].texts() {
                    let named = |name| Self { group: group.into(), resource: resource.into(), name, ..base.clone() };
                    rules.extend(names.iter().cloned().map(named));
                }
            }
        }
        rules
    }

    /// At least as many as [`Self::of_role`] gives, without making them. A very long word counts as several.
    pub(crate) fn count_in(role: &Value) -> usize {
        const LONG_WORD: usize = 256;
        let count = |rule: &Value| {
            let [verbs, urls, groups, resources, names] =
                ["verbs", "nonResourceURLs", "apiGroups", "resources", "resourceNames"]
                    .map(|field| rule[field].texts().map(|word| 1 + word.len() / LONG_WORD).sum::<usize>());
            groups.saturating_mul(resources).saturating_mul(names.max(1)).saturating_add(urls).saturating_mul(verbs)
        };
        role["rules"].items().iter().map(count).fold(0, usize::saturating_add)
    }

    /// As the API server decides whether the holder of one rule may grant another.
    pub(crate) fn covers(&self, other: &Self) -> bool {
        let matches = |own: &str, other: &str| own == "*" || own == other;
        let target = match (&self.url, &other.url) {
            (Some(own), Some(url)) => own == url || (own.ends_with('*') && url.starts_with(own.trim_end_matches('*'))),
            (None, None) => {
                let subresource = other.resource.split_once('/').map(|(_, subresource)| subresource);
                let is_any_parent = subresource.is_some() && self.resource.strip_prefix("*/") == subresource;
                matches(&self.group, &other.group)
                    && (matches(&self.resource, &other.resource) || is_any_parent)
                    && (self.name.is_none() || self.name == other.name)
            }
            _ => false,
        };
        target && matches(&self.verb, &other.verb) && (self.namespace.is_none() || self.namespace == other.namespace)
    }

    /// Whether it can cover any rule but itself. Most of a large add-on's rules cannot.
    pub(crate) fn is_wide(&self) -> bool {
        self.name.is_none()
            || self.namespace.is_none()
            || [&self.group, &self.resource, &self.verb].iter().any(|part| part.contains('*'))
    }
}

/// Those of `rules` that none of `held` covers.
pub(crate) fn uncovered(rules: &BTreeSet<Rule>, held: &BTreeSet<Rule>) -> BTreeSet<Rule> {
    let wide: Vec<_> = held.iter().filter(|rule| rule.is_wide()).collect();
    let is_held = |rule: &Rule| held.contains(rule) || wide.iter().any(|wide| wide.covers(rule));
    rules.iter().filter(|rule| !is_held(rule)).cloned().collect()
}

/// Leaves out each rule that another covers.
pub(super) fn fewest(rules: &BTreeSet<Rule>) -> BTreeSet<Rule> {
    let wide: Vec<_> = rules.iter().filter(|rule| rule.is_wide()).collect();
    // Two spellings of one URL pattern cover each other, and one of them must stay.
    let replaces = |wide: &Rule, rule: &Rule| wide.covers(rule) && (!rule.covers(wide) || wide < rule);
    rules.iter().filter(|rule| !wide.iter().any(|wide| replaces(wide, rule))).cloned().collect()
}

/// What RBAC checks for a read of this path. `None` if it is neither an object's nor a list's.
pub(crate) fn rule_for(path: &str) -> Option<Rule> {
    let parts = Vec::from_iter(path.strip_prefix('/')?.split('/'));
    if parts.iter().any(|part| ["", ".", ".."].contains(part) || part.contains(['%', '?', '#'])) {
        return None;
    }
    let (group, rest) = match &parts[..] {
        ["api", _, rest @ ..] => ("", rest),
        ["apis", group, _, rest @ ..] => (*group, rest),
        _ => return None,
    };
    let (namespace, resource, name) = match rest {
        ["namespaces", namespace, resource] => (Some(namespace), resource, None),
        ["namespaces", namespace, resource, name] => (Some(namespace), resource, Some(name)),
        [resource] => (None, resource, None),
        [resource, name] => (None, resource, Some(name)),
        _ => return None,
    };
    Some(Rule {
        namespace: namespace.map(|it| (*it).into()),
        group: group.into(),
        resource: (*resource).into(),
        name: name.map(|it| (*it).into()),
        url: None,
        verb: if name.is_some() { "get" } else { "list" }.into(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rule(text: &str) -> Rule {
        let mut words = text.split(' ');
        let (verb, target) = (words.next().unwrap().into(), words.next().unwrap().to_owned());
        if target.starts_with('/') {
            return Rule { verb, url: Some(target), ..Rule::default() };
        }
        let mut rest = words.map(|word| Some(word.to_owned()).filter(|word| word != "-"));
        Rule {
            verb,
            resource: target,
            name: rest.next().flatten(),
            namespace: rest.next().flatten(),
            ..Rule::default()
        }
    }

    #[test]
    fn coverage_is_as_in_kubernetes() {
        for (held, wanted, covers) in [
            ("* *", "get pods/log a ns", true),
            ("get pods", "* pods", false),
            ("get pods", "get pods/log", false),
            ("get pods/*", "get pods/log", false),
            ("get */scale", "get deployments/scale", true),
            ("get */scale", "get deployments", false),
            ("get pods a", "get pods", false),
            ("get pods *", "get pods a", false),
            ("get pods - ns", "get pods", false),
            ("get /metrics*", "get /metrics/slis", true),
            ("get /metrics", "get /metrics/slis", false),
            ("* *", "get /metrics", false),
        ] {
            assert_eq!(rule(held).covers(&rule(wanted)), covers, "{held} and {wanted}");
        }
    }

    #[test]
    fn covered_rules_are_left_out() {
        let rules = ["get pods", "get pods a ns", "list pods a ns", "get /a*", "get /a**"].map(rule).into();
        assert_eq!(fewest(&rules), ["get pods", "list pods a ns", "get /a*"].map(rule).into());
    }
}

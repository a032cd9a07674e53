//! Permissions in plain words. Each statement goes on from "It can".

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use self::Risk::{Critical, High, Low, Medium};
use super::roles::grouped;
use super::{Permissions, Power, PowerKind, Rule};
use crate::object::{ADMISSION, RBAC};
use crate::store;

/// A longer list ends with a count.
const LISTED: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Risk {
    /// It is a known way to take over a node or the cluster.
    Critical,
    High,
    Medium,
    Low,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Statement {
    pub risk: Risk,
    pub text: String,
}

impl fmt::Display for Statement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:8}  {}", format!("{:?}", self.risk).to_lowercase(), careen_api::printable(&self.text))
    }
}

/// A use of RBAC that is worth a line of its own.
struct Concern {
    /// Everywhere; in some namespaces it is one step lower.
    risk: Risk,
    text: &'static str,
    groups: &'static [&'static str],
    resources: &'static str,
    verbs: &'static str,
    /// Whether it also counts for single objects. Otherwise those are taken for the add-on's own.
    by_name: bool,
}

const READ: &str = "get list watch";
const WRITE: &str = "create update patch";
const WORKLOADS: &str = "pods replicationcontrollers deployments daemonsets statefulsets replicasets jobs cronjobs";
const ROLES: &str = "roles clusterroles";

#[rustfmt::skip]
const CONCERNS: [Concern; 13] = [
    Concern { risk: Critical, text: "act as other users or accounts", groups: &[""], resources: "users groups serviceaccounts", verbs: "impersonate", by_name: true },
    Concern { risk: Critical, text: "give a role any rules at all", groups: &[RBAC], resources: ROLES, verbs: "escalate", by_name: true },
    Concern { risk: Critical, text: "hand out roles that it does not hold", groups: &[RBAC], resources: ROLES, verbs: "bind", by_name: true },
    Concern { risk: Critical, text: "read Secrets", groups: &[""], resources: "secrets", verbs: READ, by_name: true },
    Concern { risk: Critical, text: "write Secrets", groups: &[""], resources: "secrets", verbs: WRITE, by_name: false },
    Concern { risk: Critical, text: "get service accounts' tokens", groups: &[""], resources: "serviceaccounts/token", verbs: "create", by_name: true },
    Concern { risk: Critical, text: "run commands in pods", groups: &[""], resources: "pods/exec pods/attach pods/ephemeralcontainers nodes/proxy", verbs: "get create update patch", by_name: true },
    Concern { risk: Critical, text: "start or change workloads", groups: &["", "apps", "batch"], resources: WORKLOADS, verbs: WRITE, by_name: false },
    Concern { risk: Critical, text: "change admission webhooks", groups: &[ADMISSION], resources: "mutatingwebhookconfigurations validatingwebhookconfigurations", verbs: WRITE, by_name: false },
    Concern { risk: High, text: "approve or sign certificates", groups: &["certificates.k8s.io"], resources: "signers", verbs: "approve sign", by_name: true },
    Concern { risk: High, text: "change roles and bindings", groups: &[RBAC], resources: "roles clusterroles rolebindings clusterrolebindings", verbs: "create update patch delete", by_name: false },
    Concern { risk: High, text: "change nodes", groups: &[""], resources: "nodes nodes/status", verbs: "create update patch delete", by_name: false },
    Concern { risk: High, text: "change CRDs or volumes", groups: &["", "apiextensions.k8s.io"], resources: "customresourcedefinitions persistentvolumes", verbs: "create update patch delete", by_name: false },
];

impl Concern {
    fn applies_to(&self, rule: &Rule) -> bool {
        let covers = |group: &str, resource: &str, verb: &str| {
            rule.covers(&Rule {
                group: group.into(),
                resource: resource.into(),
                verb: verb.into(),
                url: None,
                ..rule.clone()
            })
        };
        (rule.name.is_none() || self.by_name)
            && (rule.verb == "*" || self.verbs.contains(&rule.verb))
            && (rule.resource.contains('*') || self.resources.contains(&rule.resource))
            && self.groups.iter().any(|group| {
                self.resources
                    .split(' ')
                    .any(|resource| self.verbs.split(' ').any(|verb| covers(group, resource, verb)))
            })
    }
}

/// `borrowed` has the rules behind each binding to a role from outside.
pub(crate) fn describe(permissions: &Permissions, borrowed: &BTreeMap<String, Vec<Rule>>) -> Vec<Statement> {
    let bindings: Vec<_> = permissions.powers.iter().filter(|power| power.kind == PowerKind::ForeignRole).collect();
    let is_told_as_power = |rule: &Rule| {
        let names = |power: &&Power| {
            rule.name.as_deref().is_some_and(|name| power.detail.rsplit([' ', '/']).next() == Some(name))
        };
        rule.verb == "bind" && bindings.iter().any(names)
    };
    let is_bookkeeping = |rule: &Rule| rule.namespace.as_deref() == Some(store::NAMESPACE);
    let own = permissions.rules.iter().filter(|rule| !is_bookkeeping(rule) && !is_told_as_power(rule));
    let rules = own.chain(bindings.iter().filter_map(|power| borrowed.get(&power.object)).flatten()).collect();

    let mut statements = of_rules(rules);
    let powers = grouped(permissions.powers.iter().map(|power| (power.kind, power)));
    statements.splice(..0, powers.iter().map(|(kind, powers)| of_powers(*kind, powers)));
    statements.sort_by_key(|statement| (statement.risk, !statement.text.starts_with("do anything")));
    statements
}

fn of_rules(mut rules: BTreeSet<&Rule>) -> Vec<Statement> {
    let mut statements = Vec::new();
    let mut say = |risk, text| statements.push(Statement { risk, text });
    let is_total = |rule: &&Rule| rule.name.is_none() && [&rule.group, &rule.resource, &rule.verb] == ["*"; 3];
    let total: Vec<_> = rules.iter().copied().filter(is_total).collect();
    if !total.is_empty() {
        say(Critical, format!("do anything {}", place(&total)));
        rules.retain(|rule| !total.iter().any(|total| total.covers(rule)));
    }
    let mut told = BTreeSet::new();
    for concern in &CONCERNS {
        let (named, any): (Vec<&Rule>, Vec<_>) =
            rules.iter().filter(|rule| concern.applies_to(rule)).partition(|rule| rule.name.is_some());
        let is_everywhere = any.iter().any(|rule| rule.namespace.is_none());
        if !any.is_empty() {
            say(
                if is_everywhere { concern.risk } else { lower(concern.risk) },
                format!("{} {}", concern.text, place(&any)),
            );
        }
        if !named.is_empty() && !is_everywhere {
            let is_secret = concern.resources == "secrets";
            say(
                if is_secret { Medium } else { concern.risk },
                format!("{}: {}", concern.text, list(named.iter().map(|rule| full_name(rule)))),
            );
        }
        told.extend(named.into_iter().chain(any).filter(|rule| rule.verb != "*" && !rule.resource.contains('*')));
    }
    rules.retain(|rule| !told.contains(rule));

    let is_read = |rule: &Rule| READ.split(' ').any(|verb| verb == rule.verb);
    let (named, any): (Vec<&Rule>, Vec<_>) = rules.into_iter().partition(|rule| rule.name.is_some());
    for ((is_read, _), rules) in grouped(any.into_iter().map(|rule| ((is_read(rule), rule.namespace.is_some()), rule)))
    {
        let rules: Vec<_> = rules.into_iter().collect();
        let (risk, verb) = if is_read { (Low, "read") } else { (Medium, "change") };
        let risk =
            if rules.iter().any(|rule| rule.resource == "*") { if is_read { Medium } else { High } } else { risk };
        say(risk, format!("{verb} {}: {}", place(&rules), list(rules.iter().map(|rule| subject(rule)))));
    }
    let objects = grouped(named.iter().map(|rule| (&rule.resource, full_name(rule))));
    if !objects.is_empty() {
        let most_first = objects.iter().sorted_by_key(|(_, names)| Reverse(names.len()));
        let counted = most_first.map(|(resource, names)| match names.first().filter(|_| names.len() == 1) {
            Some(name) => format!("{resource} {name}"),
            None => format!("{} {resource}", names.len()),
        });
        say(Low, format!("manage these objects by name: {}", in_order(counted.collect())));
    }
    statements
}

fn of_powers(kind: PowerKind, powers: &BTreeSet<&Power>) -> Statement {
    let details = list(powers.iter().map(|power| &power.detail));
    let has = |test: fn(&str) -> bool| powers.iter().any(|power| test(&power.detail));
    let unless = |is_critical: bool, risk| if is_critical { Critical } else { risk };
    let requests = || {
        let pairs = powers.iter().map(|power| power.detail.split_once(' ').filter(|(verb, _)| *verb != "whatever"));
        list(pairs.zip(powers).map(|(pair, power)| pair.map_or(power.detail.clone(), |(_, target)| target.to_owned())))
    };
    let (risk, text) = match kind {
        PowerKind::Privileged => (Critical, "run privileged containers, which are root on the node".into()),
        PowerKind::HostPath => (Critical, format!("write to the node's {details}")),
        PowerKind::HostProcesses => (Critical, format!("reach the node's processes, with {details}")),
        PowerKind::Capability => {
            let escapes =
                has(|name| matches!(name, "ALL" | "SYS_ADMIN" | "SYS_MODULE" | "SYS_RAWIO" | "DAC_READ_SEARCH"));
            (unless(escapes, High), format!("use the kernel capabilities {details}"))
        }
        PowerKind::Unconfined => (High, format!("run without {details}")),
        PowerKind::HostPathReadOnly => {
            (unless(has(|path| path == "/" || path.ends_with(".sock")), High), format!("read the node's {details}"))
        }
        PowerKind::HostNetwork => (High, "use the node's network".into()),
        PowerKind::HostPort => (Medium, format!("listen on the node's ports {details}")),
        PowerKind::ForeignAccount => {
            let risk = if has(|name| !name.ends_with("/default")) { Critical } else { Medium };
            (risk, format!("run as accounts that it does not own: {details}"))
        }
        PowerKind::ExistingAccount => (Critical, format!("take over existing accounts, with their rights: {details}")),
        PowerKind::ForeignSecret => (High, format!("use Secrets that it does not ship: {details}")),
        PowerKind::ForeignRole => (
            unless(has(|role| role.ends_with(" cluster-admin")), High),
            format!("bind roles that it does not ship: {details}"),
        ),
        PowerKind::GrantsToOthers => (High, format!("give roles to others: {details}")),
        PowerKind::AggregatedRole => (High, "own roles that gather the rules of other roles".into()),
        PowerKind::AggregationLabel => (Medium, format!("add rules to everyone who has the roles {details}")),
        PowerKind::ChangesRequests => {
            let reaches_pods = has(|detail| [" pods", " secrets", " *"].iter().any(|target| detail.contains(target)));
            (unless(reaches_pods, High), format!("rewrite everyone's requests for {}", requests()))
        }
        PowerKind::ChecksRequests => {
            let sees_secrets = has(|detail| detail.contains(" secrets") || detail.contains(" *"));
            (unless(sees_secrets, High), format!("see and refuse everyone's requests for {}", requests()))
        }
        PowerKind::OutsideWebhook => (High, format!("have requests sent to {details}")),
        PowerKind::ApiService => (High, format!("serve part of the Kubernetes API: {details}")),
        PowerKind::ExternalAddress => (High, format!("take the cluster's traffic for {details}")),
        PowerKind::PodSecurity => (High, format!("let anyone's privileged pods into the namespace {details}")),
    };
    let objects: BTreeSet<_> = powers.iter().map(|power| &power.object).collect();
    let whose = match objects.first().filter(|_| objects.len() == 1) {
        Some(only) => (*only).clone(),
        None => format!("{} objects", objects.len()),
    };
    Statement { risk, text: format!("{text} ({whose})") }
}

fn lower(risk: Risk) -> Risk {
    if risk == Critical { High } else { Medium }
}

fn place(rules: &[&Rule]) -> String {
    let namespaces: Option<Vec<_>> = rules.iter().map(|rule| rule.namespace.clone()).collect();
    namespaces.map_or("in the whole cluster".into(), |namespaces| format!("in {}", list(namespaces)))
}

fn subject(rule: &Rule) -> String {
    match (&rule.url, rule.resource.as_str(), rule.group.as_str()) {
        (Some(url), ..) => url.clone(),
        (_, "*", "*") => "* (everything)".into(),
        (_, "*", group) => format!("* (all of {})", if group.is_empty() { "the core group" } else { group }),
        (_, resource, _) => resource.into(),
    }
}

fn full_name(rule: &Rule) -> String {
    rule.namespace.iter().chain(&rule.name).join("/")
}

pub(crate) fn list(items: impl IntoIterator<Item: ToString>) -> String {
    in_order(items.into_iter().map(|item| item.to_string()).sorted().dedup().collect())
}

fn in_order(mut items: Vec<String>) -> String {
    if items.len() > LISTED + 1 {
        let more = items.split_off(LISTED).len();
        items.push(format!("{more} more"));
    }
    match items.split_last() {
        Some((last, others)) if !others.is_empty() => format!("{} and {last}", others.join(", ")),
        _ => items.concat(),
    }
}

//! From a node's name to its instance.

use std::collections::HashMap;
use std::str::FromStr;

use derive_more::Display;
use itertools::Itertools;

use crate::machine::{Fleet, Machine, State};

#[derive(Clone, Debug, Display, PartialEq, Eq, Hash)]
enum Rule {
    #[display("private DNS name")]
    PrivateDns,
    #[display("id")]
    InstanceId,
    #[display("tag {_0}")]
    Tag(String),
}

/// Rules that are tried in turn.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct NamePolicy(Vec<Rule>);

impl Default for NamePolicy {
    fn default() -> Self {
        Self(vec![Rule::PrivateDns, Rule::InstanceId, Rule::Tag("Name".into())])
    }
}

impl FromStr for NamePolicy {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut rules = Vec::new();
        for word in text.split(',').map(str::trim) {
            let (name, key) = word.split_once(':').unwrap_or((word, ""));
            match (name.to_lowercase().as_str(), key.trim()) {
                ("auto", "") => rules.extend(Self::default().0),
                ("privatedns", "") => rules.push(Rule::PrivateDns),
                ("instanceid", "") => rules.push(Rule::InstanceId),
                ("nametag", "") => rules.push(Rule::Tag("Name".into())),
                ("tag", key) if !key.is_empty() => rules.push(Rule::Tag(key.into())),
                _ => return Err(format!("{word:?} is not Auto, PrivateDNS, InstanceID, NameTag or Tag:KEY")),
            }
        }
        Ok(Self(rules))
    }
}

/// A VPC's DHCP options may give a host any domain, or none.
fn host_part(name: &str) -> &str {
    name.split('.').next().unwrap_or(name)
}

impl NamePolicy {
    pub(crate) fn reads_tag(&self, key: &str) -> bool {
        self.0.iter().any(|rule| matches!(rule, Rule::Tag(own) if own == key))
    }

    pub(super) fn index<'a>(&'a self, fleet: &'a Fleet) -> Names<'a> {
        let mut index = HashMap::<_, Vec<&Machine>>::new();
        for machine in fleet.values().filter(|it| it.has_cluster_tag && it.state != State::Terminated) {
            for rule in &self.0 {
                let name = match rule {
                    Rule::PrivateDns => host_part(&machine.private_name),
                    Rule::InstanceId => &machine.id,
                    Rule::Tag(key) => machine.tags.get(key).map_or("", String::as_str),
                };
                // The kubelet puts its name in lower case.
                let found = index.entry((rule, name.trim().to_lowercase())).or_default();
                if found.last().is_none_or(|last| last.id != machine.id) {
                    found.push(machine);
                }
            }
        }
        Names { policy: self, index }
    }
}

pub(super) struct Names<'a> {
    policy: &'a NamePolicy,
    index: HashMap<(&'a Rule, String), Vec<&'a Machine>>,
}

impl<'a> Names<'a> {
    /// The error is an event's reason and message.
    pub(super) fn find(&self, node: &str) -> Result<&'a Machine, (&'static str, String)> {
        for rule in &self.policy.0 {
            let name = if let Rule::Tag(_) = rule { node } else { host_part(node) };
            match self.index.get(&(rule, name.to_owned())).map_or(&[][..], Vec::as_slice) {
                [] => {}
                [only] => return Ok(only),
                many => {
                    let ids = many.iter().map(|it| &it.id).sorted().join(", ");
                    return Err(("InstanceAmbiguous", format!("Its name is the {rule} of each of {ids}")));
                }
            }
        }
        let tried = self.policy.0.iter().join(" or ");
        Err((
            "InstanceNotFound",
            format!("No instance with the cluster's tag has this name as its {tried}, and the node has no provider ID"),
        ))
    }
}

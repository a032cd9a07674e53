//! When resources without a creation time were first seen.
//!
//! It is one JSON object of keys and times, as Boskos' is, so either program can open the other's. Keys that are not
//! careen's are read and left alone.

use std::collections::BTreeMap;

use careen_components::sha256;
use careen_core::{Context, Result};
use jiff::Timestamp;

use super::survey::{Item, Scope, Survey};

const OURS: &str = "careen:";
const FORMAT_KEY: &str = "careen:format/";
const FORMAT: u64 = 1;
const HAD_TARGET: &str = "#had-target";

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Marks {
    account: String,
    times: BTreeMap<String, Timestamp>,
    /// Boskos' times, by the EC2 id that each of its ARNs ends in.
    inherited: BTreeMap<String, Timestamp>,
}

impl Marks {
    pub(super) fn parse(account: &str, bytes: Vec<u8>) -> Result<Self> {
        let text = careen_api::input::decode("the state", bytes)?;
        let times: Option<BTreeMap<String, Timestamp>> = match text.trim() {
            "" => None,
            json => serde_json::from_str(json).context("it is not a JSON object of keys and times")?,
        };
        let mut times = times.unwrap_or_default();
        // Go writes a time that was never set as the year 1.
        times.retain(|_, time| *time > Timestamp::UNIX_EPOCH);
        let format = times.keys().filter_map(|key| key.strip_prefix(FORMAT_KEY)?.parse().ok()).max();
        careen_core::files::refuse_newer("it", format, FORMAT)?;
        let in_ec2 = times.iter().filter(|(key, _)| !key.starts_with(OURS) && key.split(':').nth(2) == Some("ec2"));
        let inherited = in_ec2.filter_map(|(key, time)| Some((key.rsplit_once('/')?.1.to_owned(), *time))).collect();
        Ok(Self { account: account.to_owned(), times, inherited })
    }

    pub(super) fn to_json(&self) -> Result<String> {
        Ok(serde_json::to_string_pretty(&self.times)? + "\n")
    }

    fn prefix(&self, scope: &Scope) -> String {
        format!("{OURS}{}/{}/{}/", self.account, scope.region, scope.kind.name)
    }

    fn key(&self, Item { scope, resource }: &Item) -> String {
        let unique = resource.unique.as_ref().map(|unique| format!("#{}", &sha256(unique.as_bytes())[..16]));
        format!("{}{}{}", self.prefix(scope), resource.id, unique.unwrap_or_default())
    }

    /// Boskos knows a DNS record by its name alone, so its times for those are not taken.
    pub(super) fn first_seen(&self, item: &Item) -> Option<Timestamp> {
        let id = &item.resource.id;
        let by_arn = || self.times.get(id).filter(|_| id.starts_with("arn:"));
        self.times.get(&self.key(item)).or_else(|| self.inherited.get(id)).or_else(by_arn).copied()
    }

    pub(super) fn had_target(&self, item: &Item) -> bool {
        self.times.contains_key(&(self.key(item) + HAD_TARGET))
    }

    /// Adds what is new, and forgets what a complete listing lacks, unless another sweep has marked it since `began`.
    pub(super) fn after(&self, survey: &Survey, has_target: &[bool], began: Timestamp, now: Timestamp) -> Self {
        let listed: Vec<_> =
            survey.complete.iter().filter(|scope| scope.is_swept).map(|scope| self.prefix(scope)).collect();
        let mut times = self.times.clone();
        times.retain(|key, time| *time >= began || !listed.iter().any(|prefix| key.starts_with(prefix)));
        times.entry(format!("{FORMAT_KEY}{FORMAT}")).or_insert(now);
        for (item, has_target) in survey.items.iter().zip(has_target) {
            if item.scope.is_swept && item.resource.created.is_none() && !item.resource.is_fixture {
                let first_seen = self.first_seen(item).unwrap_or(now);
                times.insert(self.key(item), first_seen);
                times.extend((*has_target || self.had_target(item)).then(|| (self.key(item) + HAD_TARGET, first_seen)));
            }
        }
        Self { times, ..self.clone() }
    }
}

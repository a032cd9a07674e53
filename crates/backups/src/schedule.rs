//! A backup is made whenever the newest is too old. So a turn that was missed is made up for, and control planes that
//! share a place do not each make one.

use std::time::Duration;

use careen_api::cluster::Backups;
use careen_cluster::backups::{self as log, BackupLog, LastBackup};
use careen_cluster::requests::within;
use careen_core::files::{parse_versioned, versioned};
use careen_core::{Context, Reporter, Result};
use careen_kubeadm::backup;
use itertools::Itertools;
use jiff::Timestamp;
use kube::Client;
use serde::{Deserialize, Serialize};

use crate::Store;
use crate::catalogue::Name;

const FORMAT: u64 = 1;
const LOG_LIMIT: Duration = Duration::from_secs(20);

#[derive(Clone, Serialize, Deserialize)]
pub struct Schedule {
    pub cluster: String,
    /// Tells clusters of one name apart.
    pub id: String,
    pub backups: Backups,
    pub passphrase: String,
}

impl Schedule {
    pub(crate) fn to_json(&self) -> Result<String> {
        versioned(FORMAT, self)
    }

    pub(crate) fn from_json(bytes: &[u8]) -> Result<Self> {
        parse_versioned(bytes, FORMAT)
    }

    /// How often the timer should look.
    pub(crate) fn tick(&self) -> Duration {
        (self.backups.every.0 / 12).clamp(Duration::from_secs(10), Duration::from_mins(5))
    }

    /// How the location of each of its backups begins.
    pub fn location_prefix(&self) -> String {
        self.location_of(format!("{}_{}_", self.cluster, self.id))
    }

    fn location_of(&self, name: impl std::fmt::Display) -> String {
        format!("{}/{name}", self.backups.to.trim_end_matches('/'))
    }

    /// `own` is oldest first. One that is dated ahead, by a clock that was wrong, holds none up.
    fn is_due(&self, own: &[Name], now: Timestamp) -> bool {
        let newest = own.iter().rev().find_map(|name| Duration::try_from(now.duration_since(name.created)).ok());
        newest.is_none_or(|age| age + self.tick() >= self.backups.every.0)
    }

    /// The cluster's own among `stored`, oldest first. Nothing else is ever deleted.
    fn own(&self, stored: &[(String, u64)]) -> Vec<Name> {
        let names = stored.iter().filter_map(|(name, _)| Name::parse(name));
        let own = names.filter(|name| name.cluster == self.cluster && name.id == self.id);
        own.sorted_by_key(|name| name.created).collect()
    }

    pub(crate) async fn run_if_due(&self, node: &str, client: &Client, reporter: &Reporter) -> Result<()> {
        let outcome = self.back_up(node, reporter).await;
        let note = async {
            let earlier = log::read(client).await?;
            let newer = |own: &LastBackup| {
                let is_newer = |other: &LastBackup| other.created >= own.created;
                earlier.last_good.clone().filter(|it| is_newer(it) && it.location.starts_with(&self.location_prefix()))
            };
            let now = match &outcome {
                Ok(own) => BackupLog { last_good: newer(own).or_else(|| Some(own.clone())), failure: None },
                Err(failure) => {
                    BackupLog { failure: Some(format!("{node}: {}", failure.explained())), ..earlier.clone() }
                }
            };
            // Another control plane's failure is that one's to take back, unless it has had a newer backup after it.
            let is_others = earlier.failure.as_ref().is_some_and(|it| !it.starts_with(&format!("{node}:")));
            if now == earlier || (outcome.is_ok() && is_others && now.last_good == earlier.last_good) {
                return Ok(());
            }
            log::write(client, &now).await
        };
        let noted = within(LOG_LIMIT, note).await.context("could not note it in the cluster");
        outcome.and(noted)
    }

    /// Gives the newest.
    async fn back_up(&self, node: &str, reporter: &Reporter) -> Result<LastBackup> {
        let store = Store::open(&self.backups).await?;
        let (mut all, now) = (self.own(&store.list().await?), Timestamp::from_second(Timestamp::now().as_second())?);
        if self.is_due(&all, now) {
            let name = Name { cluster: self.cluster.clone(), id: self.id.clone(), created: now, node: node.into() };
            let save = async |path: &_| backup::save(path, Some(&self.passphrase), reporter).await;
            store.put(&name.to_string(), save).await?;
            all.push(name);
        }
        for expired in all.iter().rev().skip(self.backups.keep.max(1) as usize) {
            store.delete(&expired.to_string()).await?;
        }
        let newest = all.pop().context("there is no backup")?;
        Ok(LastBackup { created: newest.created, location: self.location_of(newest) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_cluster_s_own_backups_count() {
        let stored = r#"{"format": 1, "cluster": "prod", "id": "1a", "backups": {"to": "/b"}, "passphrase": "p"}"#;
        let hourly = Schedule::from_json(stored.as_bytes()).unwrap();
        let names = [
            "prod_1a_19700101T020000Z_b.example.age",
            "prod_1a_19700101T010000Z_a.age",
            "prod_2b_19700101T030000Z_a.age",
            "test_1a_19700101T030000Z_a.age",
            "notes.age",
        ];
        let own = hourly.own(&names.map(|name| (name.to_owned(), 1)));
        assert_eq!(own.iter().map(ToString::to_string).collect_vec(), [names[1], names[0]]);

        let at = |minutes: i64| hourly.is_due(&own, Timestamp::constant(minutes * 60, 0));
        assert_eq!([30, 70, 130, 174, 175].map(at), [true, false, false, false, true]);
    }
}

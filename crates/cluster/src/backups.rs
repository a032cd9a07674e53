//! How a cluster's scheduled backups went: a ConfigMap that its control planes write, and `status` reads.

use std::time::Duration;

use careen_core::files::{parse_versioned, versioned};
use careen_core::{Context, Result};
use careen_kube::FIELD_MANAGER;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{Patch, PatchParams};
use kube::{Api, Client};
use serde::{Deserialize, Serialize};

const FORMAT: u64 = 1;
const NAME: &str = "careen-backups";
const ENTRY: &str = "backups.json";

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct BackupLog {
    pub last_good: Option<LastBackup>,
    /// Why the latest try failed, if it did.
    pub failure: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LastBackup {
    pub created: Timestamp,
    pub location: String,
}

impl BackupLog {
    /// One missed turn is forgiven, unless it is known to have failed.
    pub(crate) fn problem(&self, interval: Duration, now: Timestamp) -> Option<String> {
        let age = self.last_good.as_ref().map(|last| now.duration_since(last.created).as_secs_f64());
        let overdue = age.filter(|age| *age > interval.as_secs_f64() * 2.5).map(|_| "backups are overdue".into());
        self.failure.as_ref().map(|failure| format!("the latest backup failed: {failure}")).or(overdue)
    }
}

fn api(client: &Client) -> Api<ConfigMap> {
    Api::namespaced(client.clone(), "kube-system")
}

pub async fn read(client: &Client) -> Result<BackupLog> {
    let found = api(client).get_opt(NAME).await?;
    let Some(text) = found.and_then(|map| map.data?.remove(ENTRY)) else { return Ok(BackupLog::default()) };
    parse_versioned(text, FORMAT).with_context(|| format!("could not use the ConfigMap {NAME}"))
}

pub async fn write(client: &Client, log: &BackupLog) -> Result<()> {
    let mut map = ConfigMap { data: Some([(ENTRY.into(), versioned(FORMAT, log)?)].into()), ..ConfigMap::default() };
    map.metadata.name = Some(NAME.into());
    api(client).patch(NAME, &PatchParams::apply(FIELD_MANAGER).force(), &Patch::Apply(map)).await?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failed_and_an_overdue_backup_are_each_a_problem() {
        let last_good = Some(LastBackup { created: Timestamp::UNIX_EPOCH, location: String::new() });
        let after =
            |log: &BackupLog, hours: i64| log.problem(Duration::from_hours(1), Timestamp::constant(hours * 3600, 0));
        let good = BackupLog { last_good, failure: None };
        assert_eq!([after(&good, 2), after(&good, 3)], [None, Some("backups are overdue".into())]);
        assert!(after(&BackupLog { failure: Some("no room".into()), ..good }, 0).unwrap().ends_with("no room"));
    }
}

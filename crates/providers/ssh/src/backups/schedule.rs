//! On a control plane: a timer that makes a backup whenever the newest is too old. So a turn that was missed is made
//! up for, and control planes that share a place do not each make one.

use std::path::Path;
use std::time::Duration;

use careen_api::cluster::Backups;
use careen_cluster::backups::{self as log, BackupLog, LastBackup};
use careen_cluster::requests::within;
use careen_core::files::{if_found, write_atomically};
use careen_core::{Context, Reporter, Result};
use careen_kube::direct_client;
use careen_kubeadm::{backup, systemd};
use itertools::Itertools;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::Name;
use super::store::Store;
use crate::layout::{ADMIN_KUBECONFIG, ENVIRONMENT, MEMBER, PROGRAM, SCHEDULE};
use crate::state::{Member, State, parse, to_text};

const UNITS: [&str; 2] = ["careen-backup.timer", "careen-backup.service"];
const LOG_LIMIT: Duration = Duration::from_secs(20);

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Schedule {
    backups: Backups,
    passphrase: String,
}

impl Schedule {
    pub(crate) fn of(state: &State) -> Option<Self> {
        Some(Self { backups: state.record.file.spec.backups.clone()?, passphrase: state.backup_key.clone()? })
    }
}

/// How often the timer looks.
fn tick(backups: &Backups) -> Duration {
    (backups.every.0 / 12).clamp(Duration::from_secs(10), Duration::from_mins(5))
}

/// `own` is oldest first. One that is dated ahead, by a clock that was wrong, holds none up.
fn is_due(own: &[Name], backups: &Backups, now: Timestamp) -> bool {
    let newest = own.iter().rev().find_map(|name| Duration::try_from(now.duration_since(name.created)).ok());
    newest.is_none_or(|age| age + tick(backups) >= backups.every.0)
}

/// The cluster's own among `stored`, oldest first. Nothing else is ever deleted.
fn own(stored: &[(String, u64)], member: &Member) -> Vec<Name> {
    let names = stored.iter().filter_map(|(name, _)| Name::parse(name));
    names
        .filter(|name| name.cluster == member.cluster && name.id == member.id)
        .sorted_by_key(|name| name.created)
        .collect()
}

/// Without a schedule, the timer goes and the backups stay.
pub(crate) async fn install_timer(schedule: Option<&Schedule>) -> Result<()> {
    let Some(schedule) = schedule else {
        systemd::uninstall(&UNITS).await?;
        return Ok(if_found(fs_err::remove_file(SCHEDULE)).map(drop)?);
    };
    write_atomically(Path::new(SCHEDULE), to_text(schedule)?, 0o600)?;
    let (about, tick) = ("[Unit]\nDescription=Back the cluster up\n", tick(&schedule.backups).as_secs());
    let timer = format!(
        "{about}\n[Timer]\nOnActiveSec={tick}\nOnUnitInactiveSec={tick}\nAccuracySec={tick}\n\n[Install]\nWantedBy=timers.target\n"
    );
    let service = format!(
        "{about}\n[Service]\nType=oneshot\nUser=root\nNice=10\nTimeoutStartSec=1h\nEnvironmentFile=-{ENVIRONMENT}\n\
         ExecStart={PROGRAM} internal ssh backup\n"
    );
    write_atomically(&systemd::path_of(UNITS[0]), timer, 0o644)?;
    systemd::install(UNITS[1], &service).await?;
    systemd::enable(UNITS[0]).await?;
    systemd::ctl(&["restart", UNITS[0]]).await.map(drop)
}

pub(crate) async fn run_if_due(reporter: &Reporter) -> Result<()> {
    let schedule: Schedule = parse(&fs_err::read_to_string(SCHEDULE)?)?;
    let member: Member = parse(&fs_err::read_to_string(MEMBER)?)?;
    let outcome = back_up(&schedule, &member, reporter).await;
    let note = async {
        let client = direct_client(&fs_err::read_to_string(ADMIN_KUBECONFIG)?).await?;
        let earlier = log::read(&client).await?;
        let newer = |own: &LastBackup| earlier.last_good.clone().filter(|other| other.created >= own.created);
        let now = match &outcome {
            Ok(own) => BackupLog { last_good: newer(own).or_else(|| Some(own.clone())), failure: None },
            Err(failure) => {
                BackupLog { failure: Some(format!("{}: {}", member.node, failure.explained())), ..earlier.clone() }
            }
        };
        // Another control plane's failure is that one's to take back, unless it has had a newer backup after it.
        let is_others = earlier.failure.as_ref().is_some_and(|it| !it.starts_with(&format!("{}:", member.node)));
        if now == earlier || (outcome.is_ok() && is_others && now.last_good == earlier.last_good) {
            return Ok(());
        }
        log::write(&client, &now).await
    };
    let noted = within(LOG_LIMIT, note).await.context("could not note it in the cluster");
    outcome.and(noted)
}

/// Gives the newest.
async fn back_up(
    Schedule { backups, passphrase }: &Schedule,
    member: &Member,
    reporter: &Reporter,
) -> Result<LastBackup> {
    let store = Store::open(backups).await?;
    let (mut all, now) = (own(&store.list().await?, member), Timestamp::from_second(Timestamp::now().as_second())?);
    if is_due(&all, backups, now) {
        let name =
            Name { cluster: member.cluster.clone(), id: member.id.clone(), created: now, node: member.node.clone() };
        store.put(&name.to_string(), async |path| backup::save(path, Some(passphrase), reporter).await).await?;
        all.push(name);
    }
    for expired in all.iter().rev().skip(backups.keep.max(1) as usize) {
        store.delete(&expired.to_string()).await?;
    }
    let newest = all.pop().context("there is no backup")?;
    Ok(LastBackup { created: newest.created, location: format!("{}/{newest}", backups.to.trim_end_matches('/')) })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_cluster_s_own_backups_count() {
        let (cluster, id, node, address) = ("prod".into(), "1a".into(), "a".into(), [192, 0, 2, 1].into());
        let member = Member { cluster, id, node, address, api_servers: Vec::new(), network: None };
        let names = [
            "prod_1a_19700101T020000Z_b.example.age",
            "prod_1a_19700101T010000Z_a.age",
            "prod_2b_19700101T030000Z_a.age",
            "test_1a_19700101T030000Z_a.age",
            "notes.age",
        ];
        let own = own(&names.map(|name| (name.to_owned(), 1)), &member);
        assert_eq!(own.iter().map(ToString::to_string).collect_vec(), [names[1], names[0]]);

        let hourly: Backups = serde_json::from_str(r#"{"to": "/backups"}"#).unwrap();
        let at = |minutes: i64| is_due(&own, &hourly, Timestamp::constant(minutes * 60, 0));
        assert_eq!([30, 70, 130, 174, 175].map(at), [true, false, false, false, true]);
    }
}

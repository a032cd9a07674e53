//! Scheduled backups. The schedule is in the cluster, so a change to it replaces no instance.

use std::time::Duration;

use careen_backups::{Schedule, keys, timer};
use careen_cluster::Home;
use careen_cluster::backups::{self as log, BackupLog};
use careen_components::sha256;
use careen_core::{Check, Reporter, Result, Wait};
use kube::Client;
use tokio::time::sleep;

use crate::assets::BACKUP_KEY;
use crate::design::Design;
use crate::session::{POLL_PAUSE, Session};
use crate::store::Store;

/// The timers look once a minute.
const FIRST_BACKUP_LIMIT: Duration = Duration::from_mins(4);

/// The cluster's id among backups, and their passphrase.
pub(super) async fn stored_key(store: &Store) -> Result<Option<(String, String)>> {
    let Some((key, _)) = store.read(BACKUP_KEY).await? else { return Ok(None) };
    Ok(Some((sha256(&key)[..8].to_owned(), String::from_utf8(key)?)))
}

async fn schedule(design: &Design, store: &Store) -> Result<Option<Schedule>> {
    let Some(backups) = design.backups.clone() else { return Ok(None) };
    let cluster = design.id.name.clone();
    Ok(stored_key(store).await?.map(|(id, passphrase)| Schedule { cluster, id, backups, passphrase }))
}

impl Session {
    pub(super) async fn schedule_backups(&self, client: &Client, home: &Home, reporter: &Reporter) -> Result<()> {
        let schedule = schedule(&self.design, &self.store).await?;
        schedule.iter().try_for_each(|it| keys::keep((&it.cluster, &it.id), &it.passphrase, home, reporter))?;
        let publish = async || timer::publish(client, schedule.as_ref()).await;
        Wait::new("the schedule of backups to be stored", FIRST_BACKUP_LIMIT).retry(publish).await
    }

    /// So that a place that does not work shows at once.
    pub(super) async fn await_first_backup(&self, client: &Client, reporter: &Reporter) -> Result<()> {
        let Some(schedule) = schedule(&self.design, &self.store).await? else { return Ok(()) };
        let obstacle = |log: BackupLog| {
            let is_made = log.last_good.is_some_and(|it| it.location.starts_with(&schedule.location_prefix()));
            (!is_made).then(|| log.failure.unwrap_or_else(|| "none has been made".into()))
        };
        let now = log::read(client).await?;
        if now == BackupLog::default() && !self.launcher().has_control_plane_of_own_build()? {
            reporter.warn("there is no backup yet; if the instances have an earlier careen, pass --update-careen");
            return Ok(());
        }
        if obstacle(now).is_none() {
            return Ok(());
        }
        let look = async || {
            sleep(POLL_PAUSE).await;
            let obstacle = log::read(client).await.map_or_else(|failure| Some(failure.to_string()), obstacle);
            Ok(obstacle.map_or(Check::Ready(()), Check::Pending))
        };
        let wait = async |_| Wait::new("the first backup", FIRST_BACKUP_LIMIT).poll(look).await;
        let waited = reporter.step("backup", "Waiting for the first backup", wait).await;
        waited.map_err(|failure| failure.within("the cluster is usable, but has no backup"))
    }
}

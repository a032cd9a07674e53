//! The systemd timer of a control plane, and the two places where it may find its schedule.

use std::path::Path;
use std::time::Duration;

use careen_core::files::{if_found, write_atomically};
use careen_core::{Context, Reporter, Result};
use careen_kube::{FIELD_MANAGER, direct_client, unless_status};
use careen_kubeadm::systemd;
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use kube::api::{Patch, PatchParams};
use kube::{Api, Client};

use crate::Schedule;

const UNITS: [&str; 2] = ["careen-backup.timer", "careen-backup.service"];
const FILE: &str = "/var/lib/careen/backups.json";
const SECRET: &str = "careen-backups";
const ENTRY: &str = "schedule.json";

async fn install(command: &str, tick: Duration) -> Result<()> {
    let (about, tick) = ("[Unit]\nDescription=Back the cluster up\n", tick.as_secs());
    let timer = format!(
        "{about}\n[Timer]\nOnActiveSec=5\nOnUnitInactiveSec={tick}\nAccuracySec=1\n\n[Install]\nWantedBy=timers.target\n"
    );
    let service = format!(
        "{about}\n[Service]\nType=oneshot\nUser=root\nNice=10\nTimeoutStartSec=1h\n\
         EnvironmentFile=-/etc/careen/environment\nExecStart={command}\n"
    );
    systemd::install_timer((UNITS[0], &timer), (UNITS[1], &service)).await
}

/// For a host that is given its schedule.
pub async fn install_with(schedule: &Schedule, careen: &str) -> Result<()> {
    write_atomically(Path::new(FILE), schedule.to_json()?, 0o600)?;
    install(&format!("{careen} internal backup"), schedule.tick()).await
}

/// For a machine that nobody logs in to. It follows what [`publish`] has put into the cluster.
pub async fn install_following_cluster() -> Result<()> {
    install(&format!("{} internal backup --from-cluster", systemd::own_program()?), Duration::from_mins(1)).await
}

/// The backups stay.
pub async fn uninstall() -> Result<()> {
    systemd::uninstall(&UNITS).await?;
    Ok(if_found(fs_err::remove_file(FILE)).map(drop)?)
}

fn secrets(client: &Client) -> Api<Secret> {
    Api::namespaced(client.clone(), "kube-system")
}

pub async fn publish(client: &Client, schedule: Option<&Schedule>) -> Result<()> {
    let Some(schedule) = schedule else {
        return Ok(unless_status(404, secrets(client).delete(SECRET, &Default::default()).await).map(drop)?);
    };
    let data = Some([(ENTRY.into(), ByteString(schedule.to_json()?.into()))].into());
    let mut secret = Secret { data, ..Secret::default() };
    secret.metadata.name = Some(SECRET.into());
    secrets(client).patch(SECRET, &PatchParams::apply(FIELD_MANAGER).force(), &Patch::Apply(secret)).await?;
    Ok(())
}

/// The timer's command.
pub async fn fire(is_from_cluster: bool, reporter: &Reporter) -> Result<()> {
    let client = direct_client(&fs_err::read_to_string("/etc/kubernetes/admin.conf")?).await?;
    let stored = match is_from_cluster {
        true => secrets(&client).get_opt(SECRET).await?.and_then(|secret| Some(secret.data?.remove(ENTRY)?.0)),
        false => Some(fs_err::read(FILE)?),
    };
    let Some(stored) = stored else { return Ok(()) };
    let schedule = Schedule::from_json(&stored).context("could not use the schedule")?;
    Box::pin(schedule.run_if_due(&careen_kubeadm::node::installed()?.name, &client, reporter)).await
}

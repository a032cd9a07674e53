//! The second day's commands on a whole cluster: `backup list`, `backup restore`, `certs rotate-ca`, `secrets rotate-key`.

use std::path::PathBuf;

use careen_cluster::{Home, Maintenance, Restore, Runner, StoredBackup, UpOptions, kubeconfig};
use careen_components::Settings;
use careen_core::{Failure, Reporter, Result};
use careen_lifecycle::Cluster;

use super::{locate, question};
use crate::args::{Output, Target};
use crate::output;

const TIMEOUT: std::time::Duration = std::time::Duration::from_mins(5);

fn find(Target { cluster, file }: &Target, reporter: &Reporter) -> Result<Cluster<'static>> {
    locate(cluster.as_deref(), file.as_deref(), reporter)
}

fn maintenance<'a>(cluster: &'a Cluster<'_>) -> Result<&'a dyn Maintenance> {
    let (name, location) = (cluster.folder.name(), cluster.file.spec.provider.location());
    let unsupported =
        || Failure::bad_input(format!("{name} is {location}, and this command is for provider.ssh and provider.aws"));
    cluster.provider.maintenance().ok_or_else(unsupported)
}

fn options(yes: bool) -> Result<UpOptions> {
    let (home, components, consent) = (Home::from_env()?, Settings::from_env()?, question::consent(yes));
    home.create()?;
    let (kubeconfig, snapshot, runner) = (None, None, Runner::Native);
    Ok(UpOptions { home, components, kubeconfig, timeout: TIMEOUT, snapshot, consent, is_throwaway: false, runner })
}

pub(crate) async fn list_backups(target: &Target, format: &Output, reporter: &Reporter) -> Result<()> {
    let backups = maintenance(&find(target, reporter)?)?.list_backups(reporter).await?;
    let row = |it: &StoredBackup| {
        [it.name.clone(), format!("{:.0}", it.created), format!("{:.1} MB", it.bytes as f64 / 1e6), it.place.clone()]
    };
    output::data(format, &backups, || output::table(["NAME", "CREATED", "SIZE", "PLACE"], backups.iter().map(row)))
}

pub(crate) async fn restore(
    target: &Target,
    (backup, passphrase): (Option<PathBuf>, Option<String>),
    yes: bool,
    reporter: &Reporter,
) -> Result<()> {
    let cluster = find(target, reporter)?;
    maintenance(&cluster)?.restore(&Restore { backup, passphrase }, &options(yes)?, reporter).await?;
    kubeconfig::refresh(&cluster.folder, reporter).await?;
    reporter.note(format!("The cluster {} is restored", cluster.folder.name()));
    Ok(())
}

pub(crate) async fn rotate_ca(target: &Target, yes: bool, reporter: &Reporter) -> Result<()> {
    let (cluster, options) = (find(target, reporter)?, options(yes)?);
    maintenance(&cluster)?.rotate_ca(&options, reporter).await?;
    reporter.note(format!("The cluster {} has new CAs, and refuses every earlier kubeconfig", cluster.folder.name()));
    Ok(())
}

pub(crate) async fn rotate_secrets_key(target: &Target, yes: bool, reporter: &Reporter) -> Result<()> {
    let cluster = find(target, reporter)?;
    maintenance(&cluster)?.rotate_secrets_key(&options(yes)?, reporter).await?;
    reporter.note(format!("Every Secret of {} is stored under a new key", cluster.folder.name()));
    Ok(())
}

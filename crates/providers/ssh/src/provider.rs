//! A cluster's life on hosts. All its state is on them, so any method may be called again from anywhere.

use std::ffi::OsString;
use std::path::Path;
use std::time::Duration;

use async_trait::async_trait;
use careen_api::cluster::{ClusterFile, Provider};
use careen_cluster::{
    ClusterFolder, ClusterProvider, Consent, Deletion, Machine, MachineState, Maintenance, Output, Preview, Progress,
    Restore, StoredBackup, UpOptions, kubeconfig,
};
use careen_components::Settings;
use careen_core::files::Lock;
use careen_core::{Failure, Reporter, Result};
use serde::{Deserialize, Serialize};

use crate::hosts::{Hosts, ssh_of};
use crate::members::Members;
use crate::rotation::{self, Subject};
use crate::transfer::Supplies;
use crate::up::Up;
use crate::{access, backups, down, remote};

const LAST_SEEN: &str = "hosts.json";

pub struct SshProvider {
    /// Only a cache of the cluster's record and kubeconfig. It need not exist.
    pub folder: ClusterFolder,
    pub file: ClusterFile,
}

#[derive(Default, Serialize, Deserialize)]
struct LastSeen {
    machines: Vec<Machine>,
}

/// For `list`, which asks no host.
pub(crate) fn remember_machines(folder: &ClusterFolder, members: &Members) -> Result<()> {
    let state = |node: &String| if members.find(node).is_some() { MachineState::Running } else { MachineState::Lost };
    let machines =
        members.state.borrow().hosts.keys().map(|it| Machine { name: it.clone(), state: state(it) }).collect();
    folder.write(LAST_SEEN, &LastSeen { machines })
}

#[async_trait(?Send)]
impl ClusterProvider for SshProvider {
    async fn plan(&self, options: &UpOptions, _: &Reporter) -> Result<Preview> {
        let Self { folder, file } = self;
        let up = Box::pin(Up::observe(folder, file, Hosts::look(folder.name(), file).await?, options)).await?;
        let mut preview = Preview::of(&up.plan(folder.name())?.actions)?;
        preview.lines.splice(..0, up.first_steps());
        Ok(preview)
    }

    async fn up(&self, options: &UpOptions, reporter: &Reporter) -> Result<bool> {
        let Self { folder, file } = self;
        let up =
            Box::pin(Up::observe(folder, file, Hosts::lock(folder.name(), file, reporter).await?, options)).await?;
        let hint = format!("run this again to go on; `careen dump {} --to DIR` collects logs", folder.name());
        Box::pin(up.run(folder, options, reporter)).await.map_err(|failure| failure.hint(hint))
    }

    async fn attach(&self, reporter: &Reporter) -> Result<()> {
        let Self { folder, file } = self;
        let hosts = Hosts::look(folder.name(), file).await?;
        let state = hosts.state.clone().map_or_else(|| hosts.finished_state(folder.name()), Ok)?;
        folder.create()?;
        // Whoever holds it is keeping the folder up to date.
        let Some(_lock) = Lock::try_acquire(folder.path())? else { return Ok(()) };
        hosts.missing.iter().for_each(|(node, why)| reporter.warn(format!("{node}: {why}")));
        let mut record = state.record.clone();
        // The machine that last ran `up` may reach the hosts in other ways.
        if let Provider::Ssh(ssh) = &mut record.file.spec.provider {
            ssh.config_file.clone_from(&ssh_of(file)?.config_file);
            for host in &mut ssh.hosts {
                if let Some(session) = host.name.as_ref().and_then(|node| hosts.members.get(node)) {
                    host.address = session.address().into();
                }
            }
        }
        folder.save(&record)?;
        let members = Members::new(state, hosts.members, Supplies::new(&Settings::default()));
        remember_machines(folder, &members)?;
        if record.finished {
            access::save_kubeconfig(folder, &members).await?;
            kubeconfig::refresh(folder, reporter).await?;
        }
        Ok(())
    }

    fn maintenance(&self) -> Option<&dyn Maintenance> {
        Some(self)
    }

    async fn progress(&self) -> Result<Progress> {
        self.folder.kubeconfig().map(Progress::ready)
    }

    async fn down(&self, consent: Consent, reporter: &Reporter) -> Result<Deletion> {
        Box::pin(down::run(&self.folder, &self.file, consent, reporter)).await
    }

    async fn dump(&self, target: &Path, reporter: &Reporter) -> Result<()> {
        remote::dump(&self.folder, &self.file, target, reporter).await
    }

    fn dump_limit(&self) -> Duration {
        Duration::from_mins(5)
    }

    fn known_machines(&self) -> Result<Vec<Machine>> {
        Ok(self.folder.read::<LastSeen>(LAST_SEEN)?.unwrap_or_default().machines)
    }

    async fn exec(&self, node: &str, command: &[OsString], _: &Reporter) -> Result<Output> {
        match remote::exec(&self.file, node, command)? {}
    }

    async fn load_image(&self, archive: &Path, nodes: &[String], reporter: &Reporter) -> Result<Vec<String>> {
        remote::load_image((self.folder.name(), &self.file), archive, nodes, reporter).await
    }

    fn unsupported(&self) -> Failure {
        Failure::bad_input(format!(
            "{} is on your own hosts, and this command is for local clusters",
            self.folder.name()
        ))
    }
}

#[async_trait(?Send)]
impl Maintenance for SshProvider {
    async fn list_backups(&self, reporter: &Reporter) -> Result<Vec<StoredBackup>> {
        let (name, hosts) = (self.folder.name(), Hosts::look(self.folder.name(), &self.file).await?);
        backups::list(name, &self.file, &hosts, reporter).await
    }

    async fn restore(&self, restore: &Restore, options: &UpOptions, reporter: &Reporter) -> Result<()> {
        Box::pin(backups::restore(&self.folder, &self.file, restore, options, reporter)).await
    }

    async fn rotate_ca(&self, options: &UpOptions, reporter: &Reporter) -> Result<()> {
        Box::pin(rotation::run(Subject::Authorities, &self.folder, &self.file, options, reporter)).await
    }

    async fn rotate_secrets_key(&self, options: &UpOptions, reporter: &Reporter) -> Result<()> {
        Box::pin(rotation::run(Subject::SecretsKey, &self.folder, &self.file, options, reporter)).await
    }
}

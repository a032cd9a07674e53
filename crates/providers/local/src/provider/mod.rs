//! A local cluster's life. This runs as the user, and uses sudo for the parts that need root.

mod snapshots;
mod up;

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::time::Duration;

use async_trait::async_trait;
use careen_api::cluster::{ClusterFile, Port};
use careen_cluster::dump::Dump;
use careen_cluster::{
    ClusterFolder, ClusterProvider, Consent, Deletion, Home, Machine, Output, Preview, Progress, Status, UpOptions,
    kubeconfig,
};
use careen_components::Settings;
use careen_core::{Failure, Reporter, Result};

pub use self::snapshots::{delete_snapshot, forget_changed_images};
use crate::daemon::Daemon;
use crate::images::Archive;
use crate::inventory::{self, running_nodes};
use crate::node::enter_arguments;
use crate::paths::Paths;
use crate::privileged::{Operation, Root};

pub struct LocalProvider {
    pub folder: ClusterFolder,
    pub file: ClusterFile,
}

/// Whether machines were ever made here, whatever has become of the cluster's record.
pub fn has_machines(folder: &ClusterFolder) -> bool {
    let paths = Paths::new(folder.path());
    paths.disks().exists() || paths.run().exists()
}

#[async_trait(?Send)]
impl ClusterProvider for LocalProvider {
    async fn preflight(&self, options: &UpOptions, reporter: &Reporter) -> Result<()> {
        up::plan(self, options, reporter).await.map(drop)
    }

    async fn plan(&self, options: &UpOptions, reporter: &Reporter) -> Result<Preview> {
        Preview::of(&up::plan(self, options, reporter).await?.actions)
    }

    async fn up(&self, options: &UpOptions, reporter: &Reporter) -> Result<bool> {
        up::up(self, options, reporter).await
    }

    async fn await_pod_network(&self, options: &UpOptions, reporter: &Reporter) -> Result<()> {
        let cluster = up::as_stored(&self.folder, &options.components, options.timeout)?;
        let root = Root::obtain(reporter).await?;
        root.perform(&self.folder, Operation::AwaitPodNetwork(cluster.into()), reporter).await.map(drop)
    }

    async fn progress(&self) -> Result<Progress> {
        Ok(match self.folder.record()? {
            None => Progress::Gone("it has been removed".into()),
            Some(record) if !record.finished => Progress::Waiting("it is being created".into()),
            Some(_) => match running_nodes(&self.folder, &[]) {
                Ok(_) => Progress::ready(self.folder.kubeconfig()?),
                Err(stopped) => Progress::Waiting(stopped.to_string()),
            },
        })
    }

    fn known_machines(&self) -> Result<Vec<Machine>> {
        inventory::machines(&self.folder, None)
    }

    fn known_ports(&self) -> Vec<Port> {
        let picked = inventory::Inventory::load(&self.folder).unwrap_or_default().picked_ports;
        crate::ports::with_numbers(self.file.spec.provider.ports(), &picked)
    }

    async fn start(&self, components: &Settings, timeout: Duration, reporter: &Reporter) -> Result<()> {
        up::converge(&self.folder, up::as_stored(&self.folder, components, timeout)?, true, reporter).await?;
        kubeconfig::refresh(&self.folder, reporter).await
    }

    async fn freeze_until_used(&self, reporter: &Reporter) -> Result<()> {
        Root::obtain(reporter).await?.perform(&self.folder, Operation::Freeze, reporter).await.map(drop)
    }

    async fn await_freeze(&self, limit: Duration) -> Result<bool> {
        Daemon::until_frozen(&self.folder, limit).await.map(|()| true)
    }

    async fn stop(&self, reporter: &Reporter) -> Result<()> {
        let folder = &self.folder;
        let root = Root::obtain(reporter).await?;
        let stop = async |step| root.perform(folder, Operation::Stop, &step).await.map(drop);
        reporter.step("stop", format!("Stopping {}", folder.name()), stop).await
    }

    async fn down(&self, _: Consent, reporter: &Reporter) -> Result<Deletion> {
        let folder = &self.folder;
        if !folder.exists() {
            return Ok(Deletion::NothingThere);
        }
        if folder.remove_unless(has_machines, reporter).await? {
            return Ok(Deletion::Done);
        }
        let root = Root::obtain(reporter).await?;
        let down = async |step: Reporter| {
            kubeconfig::withdraw(folder, &step).await;
            root.perform(folder, Operation::Down, &step).await.map(|_| Deletion::Done)
        };
        reporter.step("down", format!("Removing {}", folder.name()), down).await
    }

    /// It returns only if the command cannot be started.
    async fn exec(&self, node: &str, command: &[OsString], reporter: &Reporter) -> Result<Output> {
        let folder = &self.folder;
        running_nodes(folder, &[node.to_owned()])?;
        let arguments = enter_arguments(&Paths::new(folder.path()), node)?;
        let root = Root::obtain(reporter).await?;
        if folder.record()?.is_some_and(|record| record.resolved.skips_sync) {
            // The root helper of an earlier careen refuses this, and has frozen nothing.
            let _ = root.perform(folder, Operation::Thaw, &Reporter::silent()).await;
        }
        Err(root.careen()?.args(arguments).args(command).exec().into())
    }

    async fn load_image(&self, source: &Path, nodes: &[String], reporter: &Reporter) -> Result<Vec<String>> {
        let folder = &self.folder;
        let (is_for_all, nodes) = (nodes.is_empty(), running_nodes(folder, nodes)?);
        let read = |_| Archive::of_user(source);
        let (archive, _files) = reporter.step("read", format!("Reading {}", source.display()), read).await?;
        let names = archive.layout.names.clone();
        let root = Root::obtain(reporter).await?;
        let title = format!("Loading {} into {}", names.join(", "), nodes.join(", "));
        reporter
            .step("load", title, async |step| {
                root.perform(folder, Operation::LoadImage { archive, nodes, is_for_all }, &step).await
            })
            .await?;
        Ok(names)
    }

    async fn save_snapshot(&self, home: &Home, name: &str, replace: bool, reporter: &Reporter) -> Result<()> {
        snapshots::save_snapshot(home, &self.folder, name, replace, reporter).await
    }

    /// An API server that is away costs only its own share.
    async fn dump(&self, target: &Path, reporter: &Reporter) -> Result<()> {
        let folder = &self.folder;
        let mut dump = Dump::begin(target, folder.path())?;
        let registries = self.file.spec.provider.local().into_iter().flat_map(|local| &local.registries);
        for file in registries.filter_map(|registry| registry.password_file.as_ref()) {
            dump.hide(&careen_api::input::read_file(file).unwrap_or_default());
        }
        let patches = self.file.spec.provider.local().into_iter().flat_map(|local| &local.containerd_patches);
        patches
            .flat_map(|patch| careen_api::patches::containerd::credentials(patch))
            .for_each(|secret| dump.hide(&secret));
        let root = Root::obtain(reporter).await?;
        let step = reporter.start("dump", format!("Collecting the logs of {}", folder.name()));
        let status = Status::of(folder, self.known_machines()).with_ports(&self.known_ports());
        fs_err::write(dump.raw_folder().join("status.yaml"), careen_api::yaml::to_string(&status)?)?;
        let objects = async {
            if !status.nodes.iter().any(|node| node.running) {
                return Err(Failure::new("the cluster is stopped"));
            }
            dump.add_objects(folder).await
        };
        let (logs, objects) =
            futures::join!(root.perform(folder, Operation::Dump { to: dump.nodes_folder() }, &step), objects);
        if let Err(failure) = objects {
            step.warn(format!("the dump has the nodes' logs but not the API server's objects: {failure}"));
        }
        dump.finish().and(logs)?;
        step.finish();
        Ok(())
    }
}

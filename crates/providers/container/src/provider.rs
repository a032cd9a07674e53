//! A cluster's life in its container.

use std::ffi::OsString;
use std::io::IsTerminal;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use async_trait::async_trait;
use careen_api::cluster::{ClusterFile, Port};
use careen_cluster::{
    ClusterFolder, ClusterProvider, Consent, Deletion, Home, Machine, MachineState, Output, Plan, Preview, Progress,
    UpOptions, kubeconfig, plan_for,
};
use careen_components::image_archive::Layout;
use careen_components::{Settings, archive, blocking};
use careen_core::{Failure, Reporter, Result};

use crate::container::{Container, WITH_INPUT};
use crate::placement::Placement;
use crate::protocol::{Order, Request, Steps};
use crate::translate::translate;
use crate::{Engine, relay, snapshots, up};

pub struct ContainerProvider {
    pub folder: ClusterFolder,
    pub file: ClusterFile,
    /// For a cluster that has none yet.
    pub engine: Engine,
}

impl ContainerProvider {
    /// From the copy of the record, as if no node ran.
    fn plan_from_record(&self, options: &UpOptions) -> Result<Plan> {
        let nodes = self.folder.record()?.into_iter().flat_map(|record| record.nodes);
        let machines = Vec::from_iter(nodes.map(|node| Machine { name: node.name, state: MachineState::Stopped }));
        plan_for(&self.folder, &machines, &up::goal(&self.folder, &self.file, options)?)
    }

    fn running<'a>(&'a self, placement: &'a Placement) -> Result<Container<'a>> {
        let (name, container) = (self.folder.name(), Container::of_cluster(placement, self.folder.name()));
        if container.runs()? {
            return Ok(container);
        }
        Err(Failure::new(format!("the cluster {name} is stopped")).hint(format!("run `careen start {name}`")))
    }

    fn request_order(&self, placement: &Placement, options: &UpOptions) -> Result<Box<Order>> {
        let inner = translate(&self.file, self.folder.name(), placement)?.file;
        Ok(up::order(&up::goal(&self.folder, &self.file, options)?, inner, options))
    }
}

#[async_trait(?Send)]
impl ClusterProvider for ContainerProvider {
    async fn preflight(&self, options: &UpOptions, _: &Reporter) -> Result<()> {
        self.plan_from_record(options).map(drop)
    }

    async fn plan(&self, options: &UpOptions, reporter: &Reporter) -> Result<Preview> {
        let from_record = self.plan_from_record(options)?;
        if let Some(placement) = Placement::find(&self.folder)?
            && let container = Container::of_cluster(&placement, self.folder.name())
            && container.runs()?
        {
            let Steps { lines, actions } =
                container.ask(&Request::Plan(self.request_order(&placement, options)?), reporter).await?;
            return Ok(Preview { lines, actions });
        }
        Preview::of(&from_record.actions)
    }

    async fn up(&self, options: &UpOptions, reporter: &Reporter) -> Result<bool> {
        up::up(self, options, reporter).await
    }

    async fn await_pod_network(&self, options: &UpOptions, reporter: &Reporter) -> Result<()> {
        let placement = Placement::of(&self.folder)?;
        let request = Request::AwaitPodNetwork(self.request_order(&placement, options)?);
        self.running(&placement)?.ask_for_bytes(&request, reporter).await.map(drop)
    }

    async fn progress(&self) -> Result<Progress> {
        Ok(match self.folder.record()? {
            None => Progress::Gone("it has been removed".into()),
            Some(record) if !record.finished => Progress::Waiting("it is being created".into()),
            Some(_) if self.known_machines()?.is_empty() => Progress::Waiting("it is stopped".into()),
            Some(_) => Progress::ready(self.folder.kubeconfig()?),
        })
    }

    fn known_machines(&self) -> Result<Vec<Machine>> {
        let (name, placement) = (self.folder.name(), Placement::of(&self.folder)?);
        let container = Container::of_cluster(&placement, name);
        let asked = placement.engine.checked(
            "exec",
            container.careen(&[]).args(["internal", "runner", "machines", name]).stdin(Stdio::null()).output(),
        );
        let machines: Vec<Machine> = match asked {
            Err(_) if !container.runs()? => return Ok(Vec::new()),
            answer => serde_json::from_slice(&answer?)?,
        };
        if !placement.engine.shares_network
            && !relay::runs(&self.folder)?
            && machines.iter().any(|it| it.state != MachineState::Stopped)
        {
            return Err(Failure::new(format!("its ports are not forwarded; run `careen start {name}`")));
        }
        Ok(machines)
    }

    fn known_ports(&self) -> Vec<Port> {
        Placement::of(&self.folder).map(|placement| placement.ports).unwrap_or_default()
    }

    async fn start(&self, components: &Settings, timeout: Duration, reporter: &Reporter) -> Result<()> {
        up::start(&self.folder, components, timeout, reporter).await?;
        kubeconfig::refresh(&self.folder, reporter).await
    }

    async fn freeze_until_used(&self, reporter: &Reporter) -> Result<()> {
        let placement = Placement::of(&self.folder)?;
        // A relay watches the API for load balancers, and so would thaw it at once.
        if !placement.engine.shares_network {
            return Ok(());
        }
        self.running(&placement)?.ask_for_bytes(&Request::Freeze, reporter).await.map(drop)
    }

    async fn stop(&self, reporter: &Reporter) -> Result<()> {
        let folder = &self.folder;
        let stop = async |step| {
            let (lock, placement) = (folder.lock(&step).await?, Placement::of(folder)?);
            Container::of_cluster(&placement, folder.name()).stop(&lock).await?;
            relay::end(folder).await
        };
        reporter.step("stop", format!("Stopping {}", folder.name()), stop).await
    }

    async fn down(&self, _: Consent, reporter: &Reporter) -> Result<Deletion> {
        let folder = &self.folder;
        let down = async |step: Reporter| {
            let lock = folder.lock(&step).await?;
            if let Some(placement) = Placement::find(folder)? {
                let container = Container::of_cluster(&placement, folder.name());
                container.wake(&lock, &step).await?;
                kubeconfig::withdraw(folder, &step).await;
                container.run(&["down", folder.name()], &lock, &step).await?;
                folder.forget()?;
                container.remove(&lock).await?;
                relay::end(folder).await?;
            }
            Ok(fs_err::remove_dir_all(folder.path()).map(|()| Deletion::Done)?)
        };
        reporter.step("down", format!("Removing {}", folder.name()), down).await
    }

    /// It returns only if the command cannot be started.
    async fn exec(&self, node: &str, command: &[OsString], _: &Reporter) -> Result<Output> {
        let placement = Placement::of(&self.folder)?;
        let is_interactive = std::io::stdin().is_terminal() && std::io::stdout().is_terminal();
        let mut careen = self.running(&placement)?.careen(if is_interactive {
            &[WITH_INPUT, "--tty", "--env=TERM"]
        } else {
            &[WITH_INPUT]
        });
        Err(careen.args(["exec", self.folder.name(), node, "--"]).args(command).exec().into())
    }

    async fn load_image(&self, source: &Path, nodes: &[String], reporter: &Reporter) -> Result<Vec<String>> {
        let placement = Placement::of(&self.folder)?;
        let container = self.running(&placement)?;
        let (layout, _files) =
            reporter.step("read", format!("Reading {}", source.display()), |_| Layout::of_user(source)).await?;
        let names = layout.names.clone();
        let mut arguments = vec!["image", "load", self.folder.name(), "-"];
        arguments.extend(nodes.iter().flat_map(|node| ["--node", node]));
        let write = async |pipe| blocking(move || layout.write(pipe, |_| false)).await;
        let load = async |step| container.feed(&[], &arguments, write, &step).await;
        reporter.step("load", format!("Loading {} into {}", names.join(", "), self.folder.name()), load).await?;
        Ok(names)
    }

    async fn save_snapshot(&self, home: &Home, name: &str, replace: bool, reporter: &Reporter) -> Result<()> {
        let save = async |step| snapshots::save(home, &self.folder, name, replace, &step).await;
        reporter.step("save", format!("Saving {} as {name}", self.folder.name()), save).await
    }

    /// A running cluster's takes no lock: it is wanted most while another command is stuck.
    async fn dump(&self, target: &Path, reporter: &Reporter) -> Result<()> {
        let placement = Placement::of(&self.folder)?;
        let container = Container::of_cluster(&placement, self.folder.name());
        let lock = if container.runs()? { None } else { Some(self.folder.lock(reporter).await?) };
        let packed = match &lock {
            Some(lock) => container.awake(lock, reporter, container.ask_for_bytes(&Request::Dump, reporter)).await,
            None => container.ask_for_bytes(&Request::Dump, reporter).await,
        };
        archive::unpack(&packed?, target, &mut { u64::MAX })
    }
}

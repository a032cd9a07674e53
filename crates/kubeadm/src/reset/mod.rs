//! `reset`: takes this host out of its cluster, and removes what `init` or `join` made, careen's or kubeadm's.
//!
//! The files that show the host to be a node go last, so running it again finishes what was left.

mod etcd_member;
mod files;
mod firewall;
mod mounts;
mod observed;
mod pods;

use std::cell::Cell;
use std::path::{Path, PathBuf};

use careen_api::kubeadm::ResetConfiguration;
use careen_core::{Failure, Reporter, Result};
use careen_supervisor::{VERIFIER, VERIFIER_CONFIG};

use self::observed::Observed;
use crate::layout::MANIFESTS;
use crate::owned_paths::remove;
use crate::phases::{Outline, Phase, Workflow};
use crate::plan::bracketed;
use crate::services::Manager;
use crate::{kubelet, preflight, record, systemd, users};

const SUMMARY: &str = "\nThe pod network's configuration, interfaces and state belong to its plugin, and stay. So do \
                        kubeconfigs\noutside /etc/kubernetes, and the cluster's Node object for this host.";

pub struct Options {
    pub reset: ResetConfiguration,
    /// Run this phase alone.
    pub only_phase: Option<String>,
    /// In place of `admin.conf`, to find the other etcd members.
    pub kubeconfig: Option<PathBuf>,
    /// Shows the question, and tells whether the answer was yes.
    pub confirm: fn(&str) -> bool,
    /// The first word of the commands that are printed for the user to run.
    pub program: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Task {
    Preflight,
    RemoveEtcdMember,
    CleanUp,
}

fn workflow() -> Workflow<Task> {
    Workflow(vec![
        Phase::new("preflight", "Ask for confirmation, and check the user", Task::Preflight),
        Phase::new("remove-etcd-member", "Take this node out of etcd, and give up its data", Task::RemoveEtcdMember),
        Phase::new("cleanup-node", "Stop the kubelet and its pods, and remove their files and rules", Task::CleanUp),
    ])
}

pub fn outline() -> Vec<Outline> {
    workflow().outline()
}

/// Each phase is a step of `reporter`, and kubeadm's output lines are its details.
pub async fn run(options: Options, reporter: &Reporter) -> Result<()> {
    let workflow = workflow().select(options.only_phase.as_deref(), &options.reset.skip_phases)?;
    let cleans_up = workflow.tasks().contains(&Task::CleanUp);
    let reset = Reset { options, cleans_up, gives_up_etcd_data: Cell::new(false) };
    workflow.run(reporter, async |task, step| reset.perform(task, step).await).await
}

struct Reset {
    options: Options,
    cleans_up: bool,
    /// As in kubeadm, skipping `remove-etcd-member` keeps the data.
    gives_up_etcd_data: Cell<bool>,
}

impl Reset {
    async fn perform(&self, task: Task, step: &Reporter) -> Result<()> {
        let config = &self.options.reset;
        match task {
            Task::Preflight => {
                if !config.force && !config.dry_run {
                    step.warn("[reset] Changes made to this host by `init` or `join` will be reverted.");
                    if !(self.options.confirm)("[reset] Are you sure you want to proceed? [y/N]: ") {
                        let problem = "won't proceed; the user didn't answer (Y|y) in order to continue";
                        return Err(Failure::new(problem).hint("--force skips the question"));
                    }
                }
                step.detail("[preflight] Running pre-flight checks");
                preflight::require_root(&config.ignore_preflight_errors, step)
            }
            Task::RemoveEtcdMember => {
                let host = Observed::now(config, step)?;
                let has_left = etcd_member::leave(&host, &self.options, step).await;
                self.gives_up_etcd_data.set(true);
                match &host.etcd_data {
                    Some(data) if has_left && !self.cleans_up => {
                        crate::etcd::discard_member(&host.runtime_endpoint, data).await?;
                        step.detail(format!("[reset] Deleted contents of the etcd data directory: {}", data.display()));
                    }
                    _ => {}
                }
                Ok(())
            }
            Task::CleanUp if config.dry_run => self.show_clean_up(&Observed::now(config, step)?, step).await,
            Task::CleanUp => self.clean_up(&Observed::now(config, step)?, step).await,
        }
    }

    async fn show_clean_up(&self, host: &Observed, step: &Reporter) -> Result<()> {
        if host.is_node {
            step.detail("[dryrun] Would stop the kubelet service, and remove its pods");
            for mount in mounts::below(&host.kubelet_state())? {
                step.detail(format!("[dryrun] Would unmount {mount:?}"));
            }
            firewall::show(&host.record, step).await;
        }
        let plan = files::plan(host, &self.options.reset, self.gives_up_etcd_data.get());
        for path in plan.trees.iter().chain(&plan.files) {
            step.detail(format!("[dryrun] Would delete {path:?}"));
        }
        step.detail("[dryrun] Would remove the control plane's users, if it has any");
        Ok(())
    }

    async fn clean_up(&self, host: &Observed, step: &Reporter) -> Result<()> {
        let config = &self.options.reset;
        if host.is_node {
            self.stop_node(host, step).await?;
        }
        let plan = files::plan(host, config, self.gives_up_etcd_data.get());
        if !plan.trees.is_empty() {
            step.detail(format!("[reset] Deleting directories: {}", bracketed(files::summary(&plan.trees))));
        }
        if !plan.files.is_empty() {
            step.detail(format!("[reset] Deleting files: {}", bracketed(files::summary(&plan.files))));
        }
        files::remove_trees(&plan.trees, step)?;
        remove(&plan.files)?;
        users::remove_all(step)?;

        let kept_data = host.etcd_data.as_ref().filter(|data| data.join("member").exists());
        match kept_data {
            // The manifest that named the folder is gone, and a later reset must still find it.
            Some(data) => host.record.keeping_only(data).write(Path::new(record::PATH))?,
            None => remove(&[record::PATH.into()])?,
        }
        remove(&plan.folders)?;
        let others = files::entries(Path::new(MANIFESTS));
        if !others.is_empty() {
            let others = bracketed(others.iter().map(|path| path.display()));
            step.warn(format!("these static pods are someone else's, and will start with the next kubelet: {others}"));
        }
        step.detail(SUMMARY);
        Ok(())
    }

    async fn stop_node(&self, host: &Observed, step: &Reporter) -> Result<()> {
        let service = Manager::find();
        step.detail("[reset] Stopping the kubelet service");
        if let Some(service) = &service {
            service.stop(kubelet::NAME).await?;
        }
        remove_verifier().await?;
        crate::certs::timer::disable().await?;
        if host.record.supervises {
            remove(&careen_supervisor::daemon::end().await?)?;
        }
        if let Err(failure) = pods::remove_all(&host.runtime_endpoint).await {
            step.warn(format!("could not remove the pods: {failure}"));
        } else if let Some(service) = &service {
            service.release_pod_cgroups().await;
        }
        step.detail(format!("[reset] Unmounting mounted directories in {:?}", host.kubelet_root));
        mounts::unmount_below(&host.kubelet_state(), &self.options.reset.unmount_flags)?;
        firewall::clean(&host.record, step).await;
        Ok(())
    }
}

async fn remove_verifier() -> Result<()> {
    match Manager::find().filter(|_| Path::new(VERIFIER_CONFIG).exists()) {
        Some(Manager::Systemd) => systemd::uninstall(&[&format!("{VERIFIER}.service")]).await,
        Some(manager) => manager.stop(VERIFIER).await,
        None => Ok(()),
    }
}

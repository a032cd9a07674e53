//! `upgrade`: takes this node to another version or another configuration. Running it again finishes what was left.
//!
//! The kubelet waits 10 to 15 s before it starts a static pod whose predecessor was still ending. So a manifest is
//! first written with the annotation `careen.dev/interim`, and again without it once the old pod has ended. The leader
//! lease of a replaced controller manager or scheduler is released, where it would take 15 s to expire.

mod addons;
mod backups;
mod change;
mod control_plane;
mod etcd_images;
mod etcd_route;
mod interim_manifest;
mod journal;
pub(crate) mod leader_leases;
mod normalized;
mod old_pod;
mod phases;
mod report;
mod rules;
mod survey;

use std::path::{Path, PathBuf};
use std::time::Duration;

use careen_api::kubeadm::{Documents, Timeouts, UpgradeSettings};
use careen_api::patches::Target;
use careen_api::{ETCD_STEPPING_STONES, KubernetesVersion, yaml};
use careen_core::files::Lock;
use careen_core::{Context, Failure, Reporter, Result};
use careen_kube::RetryingClient;
use itertools::Itertools;
use strum::VariantArray;
use tokio::sync::Mutex;

use self::addons::Addons;
use self::change::Change;
pub use self::etcd_route::{Halt, etcd_halt, etcd_image, etcd_is_behind};
pub use self::journal::JOURNAL;
use self::journal::Journal;
use self::phases::{Task, workflow};
pub use self::report::{ComponentUpgrade, diff, plan};
pub use self::rules::unsafe_changes;
pub(crate) use self::survey::other_etcds;
use self::survey::{Pin, Survey};
use crate::installed::Installed;
use crate::layout::KUBERNETES;
use crate::phases::Outline;
use crate::plan::kubeconfigs::User;
use crate::plan::{self as files, Disk, bootstrap, stored_config};
use crate::record::Recorder;
use crate::settings::{ControlPlane, Node};
use crate::{config, preflight, tokens, usable};

/// Long enough for a cluster that works.
const BASELINE_LIMIT: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    /// `apply`: on the first control plane, for the whole cluster.
    Cluster,
    /// `node`: follows what `apply` stored.
    Node,
}

pub struct Options {
    pub scope: Scope,
    pub settings: UpgradeSettings,
    pub timeouts: Timeouts,
    /// These replace the cluster's own documents.
    pub reconfiguration: Option<Documents>,
    /// In place of `admin.conf`, or a worker's `kubelet.conf`.
    pub kubeconfig: Option<PathBuf>,
    pub only_phase: Option<String>,
    /// Shows the question, and tells whether the answer was yes. `None` asks nothing.
    pub confirm: Option<fn(&str) -> bool>,
}

pub fn outline(scope: Scope) -> Vec<Outline> {
    workflow(scope).outline()
}

/// Each phase is a step of `reporter`, and its output lines are details.
pub async fn run(options: Options, reporter: &Reporter) -> Result<()> {
    let workflow = workflow(options.scope).select(options.only_phase.as_deref(), &options.settings.skip_phases)?;
    preflight::require_root(&options.settings.ignore_preflight_errors, reporter)?;
    let installed = Installed::observe(options.timeouts.clone())?;
    if options.settings.dry_run {
        let upgrade = Upgrade::prepare(options, Some(installed), reporter).await?;
        upgrade.check(reporter).await?;
        reporter.detail(upgrade.change.diff(&upgrade.survey.stored, 3)?);
        reporter.detail("[dryrun] Finished, with no change to the host or the cluster");
        return Ok(());
    }
    let _lock =
        Lock::acquire(Path::new(KUBERNETES), || reporter.note("Waiting for another upgrade on this host")).await?;
    // This comes first, because there may be no API server to ask until it is done.
    let mut journal = Journal::find()?;
    if let Some(journal) = &mut journal {
        reporter.detail("[upgrade] Resuming an upgrade that did not finish");
        if let Err(failure) = journal.resume(&installed, reporter).await {
            return Err(journal.roll_back(failure, &installed, reporter).await);
        }
    }
    let (upgrade, journal) = (Upgrade::prepare(options, Some(installed), reporter).await?, Mutex::new(journal));
    let perform = async |task, step: &Reporter| Box::pin(upgrade.perform(task, &mut *journal.lock().await, step)).await;
    let release_leases = async {
        // Nothing is written before the first change, to which the user has agreed.
        while !Path::new(JOURNAL).exists() {
            tokio::time::sleep(leader_leases::INTERVAL).await;
        }
        let node = &upgrade.installed.node;
        let is_alone = survey::is_only_control_plane(&node.name, &upgrade.survey.nodes);
        leader_leases::release_abandoned(&node.runtime_endpoint, is_alone, upgrade.client.kube()).await;
    };
    tokio::select! {
        outcome = workflow.run(reporter, perform) => outcome?,
        () = release_leases => {}
    }
    if upgrade.options.only_phase.as_deref() != Some("preflight") {
        Journal::discard()?;
    }
    if upgrade.options.only_phase.is_none() {
        reporter.detail(upgrade.summary());
    }
    Ok(())
}

struct Upgrade {
    options: Options,
    installed: Installed,
    disk: Disk,
    client: RetryingClient,
    survey: Survey,
    change: Change,
}

impl Upgrade {
    /// Without `installed`, it is for a report.
    async fn prepare(mut options: Options, installed: Option<Installed>, reporter: &Reporter) -> Result<Self> {
        let only_looks = installed.is_none() || options.settings.dry_run;
        let (settings, disk) = (&options.settings, Disk::at("/"));
        let mut installed = installed.map_or_else(|| Installed::observe(options.timeouts.clone()), Ok)?;
        if options.scope == Scope::Cluster {
            installed.require_control_plane()?;
        }
        let (recorder, node) = (Recorder::open(true)?, &mut installed.node);
        node.registration.ignore_preflight_errors.clone_from(&settings.ignore_preflight_errors);
        (node.registration.image_pull_policy, node.registration.image_pull_serial) =
            (settings.image_pull_policy, settings.image_pull_serial);
        match &settings.patches {
            Some(given) => {
                node.patches = Node::observe(&node.registration, &node.timeouts, Some(given), reporter)?.patches
            }
            None => recorder.recall_patches(node, Target::VARIANTS, reporter),
        }

        reporter.detail(
            r#"[upgrade] Reading configuration from the "kubeadm-config" ConfigMap in namespace "kube-system"..."#,
        );
        let user = if installed.address.is_some() { User::Admin } else { User::Kubelet };
        let kubeconfig = options.kubeconfig.clone().unwrap_or(user.kubeconfig());
        let client = RetryingClient::from_file(&kubeconfig, options.timeouts.kubernetes_api_call.0).await?;
        let survey = Survey::take(&installed, &client).await?;
        if KubernetesVersion::is_open_label(&settings.kubernetes_version) {
            let next = survey.stored.cluster.kubernetes_version.next_stable(config::kubelet_version().as_ref());
            options.settings.kubernetes_version = next.to_string();
        }
        let mut missing = Vec::from_iter(
            ETCD_STEPPING_STONES.map(String::from).into_iter().filter(|_| !options.settings.etcd_upgrade),
        );
        let change = 'planning: loop {
            let change = Change::plan(&options, &installed, &recorder.current().patches, &survey, &missing, &disk)?;
            for tag in &change.etcd_extra_tags {
                let image = etcd_image(&change.wanted.cluster, tag);
                if let Err(failure) = etcd_images::obtain(&image, &installed.node, only_looks, reporter).await {
                    reporter.warn(format!("could not get {image}: {failure}"));
                    missing.push(tag.clone());
                    continue 'planning;
                }
            }
            break change;
        };
        if options.settings.print_config {
            reporter
                .detail(format!("[upgrade/config] Configuration used:\n{}", yaml::to_string(&change.wanted.cluster)?));
        }
        Ok(Self { options, installed, disk, client, survey, change })
    }

    fn plane(&self) -> Option<ControlPlane<'_>> {
        Some(ControlPlane {
            node: &self.installed.node,
            cluster: &self.change.wanted.cluster,
            address: self.installed.address?,
        })
    }

    fn warn(&self, step: &Reporter) {
        self.change.warnings.iter().for_each(|warning| step.warn(warning));
        let (target, given) = (&self.change.wanted.cluster.kubernetes_version, self.options.reconfiguration.as_ref());
        if let Some(other) = given.and_then(|it| it.cluster.as_ref()).filter(|it| it.kubernetes_version != *target) {
            let other = &other.kubernetes_version;
            step.warn(format!(
                "the version is {target}, not the file's {other}: only the command's argument changes it"
            ));
        }
        target.untested_warning().into_iter().for_each(|warning| step.warn(warning));
    }

    /// All of preflight that changes nothing.
    async fn check(&self, step: &Reporter) -> Result<()> {
        let (settings, nodes) = (&self.options.settings, &self.survey.nodes);
        let stored = &self.survey.stored.cluster.kubernetes_version;
        let running: Vec<_> = nodes.iter().filter_map(|it| it.api_server.clone()).chain([stored.clone()]).collect();
        let kubelets: Vec<_> = nodes.iter().filter_map(|it| it.kubelet.clone()).collect();
        let mut objections = rules::skew(&running, &self.change.wanted.cluster.kubernetes_version, &kubelets, settings);
        let is_forced = settings.force_upgrade || self.options.scope == Scope::Node;
        objections.extract_if(.., |it| it.is_forceable && is_forced).for_each(|it| step.warn(it.text));
        if !objections.is_empty() {
            let can_force = objections.iter().all(|it| it.is_forceable);
            return Err(Failure::bad_input("the version skew policy forbids this upgrade")
                .because(objections.iter().map(|it| &it.text).join("\n"))
                .hint(if can_force { "--force goes on all the same" } else { "upgrade one minor version at a time" }));
        }
        let unready: Vec<_> =
            nodes.iter().filter(|it| it.is_control_plane && !it.is_ready).map(|it| &*it.name).collect();
        preflight::check_upgrade(&self.installed.node, &self.change.wanted.cluster.kubernetes_version, &unready, step)
            .await?;
        self.warn(step);
        Ok(())
    }

    async fn preflight(&self, step: &Reporter) -> Result<()> {
        step.detail("[upgrade/preflight] Running preflight checks");
        self.check(step).await?;
        if self.options.reconfiguration.is_some() {
            step.detail(self.change.diff(&self.survey.stored, 3)?);
        }
        if self.options.confirm.is_some_and(|ask| !ask("[upgrade] Are you sure you want to proceed? [y/N]: ")) {
            let problem = "won't proceed; the user didn't answer (Y|y) in order to continue";
            return Err(Failure::new(problem).hint("--yes skips the question"));
        }
        match self.plane() {
            Some(plane) => preflight::pull_images(plane, false, step).await,
            None => Ok(()),
        }
    }

    /// Comes before the first change.
    async fn begin(&self, step: &Reporter) -> Result<Journal> {
        let (stored, mut journal) = (&self.survey.stored, Journal::default());
        journal.was_usable = usable::services_work(&stored.cluster, BASELINE_LIMIT).await.is_ok();
        if !journal.was_usable {
            step.warn("cluster DNS does not answer on this node now, so it will not be checked afterwards");
        }
        let changes = self.change.files.iter().any(|file| file.component.is_some()) || self.change.wanted != *stored;
        if self.plane().is_some() && changes && stored.cluster.etcd.local.is_none() {
            step.warn("etcd is external, and is not backed up");
        } else if self.plane().is_some() && changes {
            journal.backup = Some(backups::save(step).await.context("could not make the backup that comes first")?);
        }
        journal.save().map(|()| journal)
    }

    async fn perform(&self, task: Task, journal: &mut Option<Journal>, step: &Reporter) -> Result<()> {
        let journal = match journal {
            _ if task == Task::Preflight => return self.preflight(step).await,
            Some(journal) => journal,
            None => journal.insert(self.begin(step).await?),
        };
        match (task, self.plane()) {
            (Task::KubeletConfig, _) => self.configure_kubelet(journal, step).await,
            (Task::PostUpgrade, _) => self.check_usable(journal.was_usable, step).await,
            (Task::Preflight, _) | (_, None) => Ok(()),
            (Task::ControlPlane, Some(plane)) => self.upgrade_control_plane(plane, journal, step).await,
            (Task::UploadClusterConfig, Some(plane)) => {
                step.detail(r#"[upload-config] Storing the configuration used in ConfigMap "kubeadm-config""#);
                let stored = &self.survey.stored;
                if self.change.wanted != *stored {
                    self.client.apply_all(&stored_config::previous_objects(&stored.cluster, &stored.kubelet)?).await?;
                }
                let mut objects = stored_config::cluster_objects(plane)?;
                let holder = objects.iter_mut().find(|object| object["kind"] == "ConfigMap");
                if let Some((holder, pin)) = holder.zip(self.change.pin.as_ref()) {
                    holder["metadata"]["annotations"][Pin::ANNOTATION] = serde_json::to_string(pin)?.into();
                }
                self.client.apply_all(&objects).await
            }
            (Task::UploadKubeletConfig, _) if self.change.wanted.kubelet == self.survey.stored.kubelet => Ok(()),
            (Task::UploadKubeletConfig, Some(plane)) => {
                let config = files::kubelet::cluster_config(plane.cluster, Some(&self.change.wanted.kubelet))?;
                self.client.apply_all(&stored_config::kubelet_objects(&config)?).await
            }
            (Task::BootstrapToken, _) => {
                self.client
                    .apply_all(&bootstrap::joining_rules(tokens::are_replaced_by_attestation(&self.client).await?))
                    .await
            }
            (Task::CoreDns, Some(plane)) if self.lagging().is_empty() => self.addons(plane).coredns(step).await,
            (Task::KubeProxy, Some(plane)) if self.lagging().is_empty() => {
                let given = self.options.reconfiguration.as_ref().and_then(|it| it.kube_proxy.as_ref());
                self.addons(plane).kube_proxy(given, step).await
            }
            (Task::CoreDns | Task::KubeProxy, _) => {
                step.detail(format!(
                    "[upgrade/addon] Left for the last of these control planes: {}",
                    self.lagging().join(", ")
                ));
                Ok(())
            }
        }
    }

    /// The other control planes that are not at the new version. kube-proxy may not be newer than any of them.
    fn lagging(&self) -> Vec<&str> {
        let target = &self.change.wanted.cluster.kubernetes_version;
        let others = self.survey.nodes.iter().filter(|it| it.name != self.installed.node.name);
        others
            .filter(|it| it.api_server.as_ref().is_some_and(|version| version != target))
            .map(|it| &*it.name)
            .collect()
    }

    fn addons<'a>(&'a self, plane: ControlPlane<'a>) -> Addons<'a> {
        Addons { plane, client: &self.client, has_new_patches: self.options.settings.patches.is_some() }
    }

    async fn configure_kubelet(&self, journal: &mut Journal, step: &Reporter) -> Result<()> {
        let plan = || self.change.plan_for(None, &self.installed, &self.disk);
        match self.change.files.iter().find(|file| file.component.is_none()) {
            None => self.disk.apply(plan()?, step)?,
            Some(file) => {
                if let Err(failure) = journal.replace(&[(file, step)], &|_| plan(), &self.installed).await {
                    return Err(journal.roll_back(failure, &self.installed, step).await);
                }
            }
        }
        self.disk.apply(files::kubelet::without_retired_flags(&self.change.wanted.cluster, &self.disk)?, step)?;
        Recorder::open(false)?.remember_patches(&self.installed.node, Target::KubeletConfiguration)?;
        journal.commit()
    }

    async fn check_usable(&self, was_usable: bool, step: &Reporter) -> Result<()> {
        let (node, cluster) = (&self.installed.node, &self.change.wanted.cluster);
        let check = async {
            if let Some(plane) = self.plane() {
                usable::a_job_runs(node, &self.client, was_usable, step).await?;
                usable::components_are_healthy(&self.installed).await?;
                if was_usable {
                    self.addons(plane).wait_for_new_pods(self.survey.nodes.len() == 1).await?;
                }
            }
            if was_usable { usable::services_work(cluster, node.timeouts.upgrade_manifests.0).await } else { Ok(()) }
        };
        check.await.context("this node has its new settings, but the cluster is not usable")
    }

    fn summary(&self) -> String {
        let version = &self.change.wanted.cluster.kubernetes_version;
        match self.options.scope {
            Scope::Node => {
                format!("[upgrade] This node has the configuration for {version}. Its kubelet may be upgraded now.")
            }
            Scope::Cluster => format!(
                "[upgrade] SUCCESS! A control plane node of your cluster was upgraded to \"{version}\".\n\
                 [upgrade] Now run `upgrade node` on each other node, control planes first, and upgrade the kubelets."
            ),
        }
    }
}

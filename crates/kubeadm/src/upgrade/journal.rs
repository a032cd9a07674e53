//! Replacing files so that it can be undone. Each is noted before it changes, so a run that is killed can be resumed.

use std::path::{Path, PathBuf};

use careen_core::files::{if_found, read_versioned, replace_atomically, versioned, write_atomically};
use careen_core::{Context, Failure, Reporter, Result};
use futures::future::{join_all, try_join_all};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::change::{FileChange, path_of};
use super::interim_manifest::{self, without_api_server};
use super::old_pod;
use crate::crashes::CrashWatch;
use crate::cri::{Container, Runtime, newest_pod};
use crate::health;
use crate::installed::Installed;
use crate::layout::Component;
use crate::node::start_kubelet;
use crate::ownership::{self, Ids};
use crate::plan::{Disk, Plan};
use crate::pod_file::PodFile;
use crate::record::Recorder;

/// It exists while an upgrade is unfinished.
pub const JOURNAL: &str = "/var/lib/careen/upgrade.json";
const FORMAT: u64 = 1;

#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Journal {
    /// Whether Services and DNS worked before anything changed. Only then must they work afterwards.
    pub was_usable: bool,
    pub backup: Option<PathBuf>,
    replaced: Vec<Replaced>,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Replaced {
    /// `None` for the kubelet.
    component: Option<Component>,
    original: String,
    /// The UID of the pod that must go.
    pod: Option<String>,
    since: Timestamp,
    is_healthy: bool,
}

impl Replaced {
    /// An etcd that has been healthy on a newer version may have changed its data, and does not go back.
    fn stays(&self, now: &str) -> Result<bool> {
        let tag = |text: &str| PodFile::parse(text.to_owned()).map(|file| file.tag().to_owned());
        Ok(self.component == Some(Component::Etcd) && self.is_healthy && tag(&self.original)? != tag(now)?)
    }

    fn is_written(&self) -> Result<bool> {
        Ok(fs_err::read_to_string(path_of(self.component))? != self.original)
    }

    fn old_pod(&self) -> Option<(Component, &str)> {
        self.component.zip(self.pod.as_deref())
    }

    /// The old pod has ended.
    async fn wait_for_successor(&mut self, installed: &Installed, step: &Reporter) -> Result<()> {
        let crashes = CrashWatch::new(&installed.node.runtime_endpoint, self.since)?;
        crashes.limited_to(self.component.as_slice()).guard(wait_for_health(self.component, installed, step)).await?;
        self.is_healthy = self.is_written()?;
        Ok(())
    }
}

impl Journal {
    pub(super) fn find() -> Result<Option<Self>> {
        read_versioned(Path::new(JOURNAL), FORMAT)
    }

    pub(super) fn save(&self) -> Result<()> {
        Recorder::open(false)?.claim(vec![JOURNAL.into()])?;
        write_atomically(Path::new(JOURNAL), versioned(FORMAT, self)?, 0o600)
    }

    pub(super) fn discard() -> Result<()> {
        Ok(if_found(fs_err::remove_file(JOURNAL)).map(drop)?)
    }

    pub(super) fn has_replaced_any(&self) -> bool {
        !self.replaced.is_empty()
    }

    /// From here on, what was replaced stays.
    pub(super) fn commit(&mut self) -> Result<()> {
        self.replaced.clear();
        self.save()
    }

    /// Waits for what an interrupted run had replaced.
    pub(super) async fn resume(&mut self, installed: &Installed, step: &Reporter) -> Result<()> {
        for index in 0..self.replaced.len() {
            let replaced = &mut self.replaced[index];
            if replaced.is_healthy {
                continue;
            }
            if replaced.is_written()?
                && let Some((component, pod)) = replaced.old_pod()
            {
                old_pod::wait_until_ended(component, pod, installed).await?;
            }
            replaced.wait_for_successor(installed, step).await?;
            self.save()?;
        }
        Ok(())
    }

    /// Applies each file's plan, and waits until all their components run with the new files and are healthy.
    pub(super) async fn replace(
        &mut self,
        files: &[(&FileChange, &Reporter)],
        plan: &impl Fn(&FileChange) -> Result<Plan>,
        installed: &Installed,
    ) -> Result<()> {
        if files.is_empty() {
            return Ok(());
        }
        let has_etcd = files.iter().any(|(file, _)| file.component == Some(Component::Etcd));
        let written = self.write(files, plan, installed);
        if has_etcd {
            without_api_server(installed, written).await?
        } else {
            written.await?
        }
        let first = self.replaced.len() - files.len();
        let successors = self.replaced[first..].iter_mut().zip(files);
        // A rollback must not meet one of them halfway.
        let outcomes = join_all(successors.map(|(replaced, (_, step))| replaced.wait_for_successor(installed, step)));
        outcomes.await.into_iter().collect::<Result<()>>()?;
        self.save()?;
        if has_etcd { wait_for_api_server(installed).await } else { Ok(()) }
    }

    /// Returns once the old pods have ended. The files are then the last in the journal.
    async fn write(
        &mut self,
        files: &[(&FileChange, &Reporter)],
        plan: &impl Fn(&FileChange) -> Result<Plan>,
        installed: &Installed,
    ) -> Result<()> {
        let disk = Disk::at("/");
        for (file, step) in files {
            let (has_old_pod, plan) = (self.note(file, installed).await?, plan(file)?);
            disk.apply(if has_old_pod { interim_manifest::mark(plan, &file.path())? } else { plan }, step)?;
        }
        let noted = &self.replaced[self.replaced.len() - files.len()..];
        let old_pods = noted.iter().filter_map(Replaced::old_pod);
        try_join_all(old_pods.map(|(component, pod)| old_pod::wait_until_ended(component, pod, installed))).await?;
        // All of it again: the old process may have made files under its own user until it ended.
        let mut with_pods = noted.iter().zip(files).filter(|(noted, _)| noted.pod.is_some());
        with_pods.try_for_each(|(_, (file, _))| disk.apply(plan(file)?, &Reporter::silent()))
    }

    /// Puts the file last in the journal. Tells whether it has a pod.
    async fn note(&mut self, file: &FileChange, installed: &Installed) -> Result<bool> {
        let containers = Runtime::at(&installed.node.runtime_endpoint)?.system_containers().await?;
        let pod = file.component.and_then(|component| newest_pod(component, &containers)).map(String::from);
        let earlier =
            self.replaced.iter().position(|it| it.component == file.component).map(|at| self.replaced.remove(at));
        let now = fs_err::read_to_string(file.path())?;
        let original = match earlier {
            Some(earlier) if !earlier.stays(&now)? => earlier.original,
            _ => now,
        };
        let (component, has_pod) = (file.component, pod.is_some());
        self.replaced.push(Replaced { component, original, pod, since: Timestamp::now(), is_healthy: false });
        self.save().map(|()| has_pod)
    }

    /// Gives the failure to report. The journal is gone if all is as it was.
    pub(super) async fn roll_back(&mut self, cause: Failure, installed: &Installed, step: &Reporter) -> Failure {
        if !self.has_replaced_any() {
            return cause;
        }
        step.warn(format!("[upgrade/rollback] Going back to the old settings: {}", cause.chain[0]));
        match self.undo(installed, step).await.and_then(|()| Self::discard()) {
            Ok(()) => cause.within("the upgrade failed and was rolled back"),
            Err(failure) => {
                let backup = self.backup.as_ref().map(|path| format!("`backup restore` takes {}", path.display()));
                let both = Failure { hint: backup, ..cause }.because(format!("and so did the rollback: {failure}"));
                both.within("the upgrade failed")
            }
        }
    }

    async fn undo(&mut self, installed: &Installed, step: &Reporter) -> Result<()> {
        let (disk, runtime) = (Disk::at("/"), Runtime::at(&installed.node.runtime_endpoint)?);
        let has_etcd = self.replaced.iter().any(|it| it.component == Some(Component::Etcd));
        // The API server goes back before those that need it are waited for.
        while let Some(Replaced { component, original, pod, .. }) = self.replaced.first().cloned() {
            let (old, now) = (PodFile::parse(original)?, PodFile::parse(disk.require(&path_of(component))?)?);
            if !self.replaced[0].stays(&now.text)? {
                let containers = runtime.system_containers().await?;
                replace_atomically(&path_of(component), &old.text, 0o600)?;
                if let Some(component) = component.filter(|_| old.text != now.text) {
                    let is_new = |it: &&Container| it.runs(component) && Some(it.pod_uid()) != pod.as_deref();
                    if let Some(new) = containers.iter().find(is_new) {
                        old_pod::wait_until_gone(component, new.pod_uid(), installed).await?;
                    }
                }
                if let Some((data, user)) = old.host_path("etcd-data").zip(old.user()) {
                    ownership::change_tree(Path::new(data), &|ids| Ids { user, ..ids })?;
                }
                wait_for_health(component, installed, step).await?;
            }
            self.replaced.remove(0);
            self.save()?;
        }
        // The longer etcd was away, the later the API server tries it again.
        if has_etcd { wait_for_api_server(installed).await } else { Ok(()) }
    }
}

async fn wait_for_api_server(installed: &Installed) -> Result<()> {
    if !Component::ApiServer.manifest().exists() {
        return Ok(());
    }
    wait_for_health(Some(Component::ApiServer), installed, &Reporter::silent()).await
}

async fn wait_for_health(component: Option<Component>, installed: &Installed, step: &Reporter) -> Result<()> {
    let Some(component) = component else {
        start_kubelet(&installed.node, step).await?;
        return health::wait_for_kubelet(&installed.node, &Disk::at("/"), step).await;
    };
    health::wait_for_component(component, installed, step)
        .await
        .with_context(|| format!("{} is not healthy", component.name()))
}

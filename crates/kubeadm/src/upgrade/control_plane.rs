//! The phase that replaces static pods, with their certificates.

use careen_api::Gate;
use careen_core::{Check, Reporter, Result, Wait};
use jiff::Timestamp;

use super::Upgrade;
use super::change::FileChange;
use super::journal::Journal;
use super::survey::{members, version_in};
use crate::layout::Component;
use crate::plan::Keys;
use crate::plan::certificates::Issuer;
use crate::plan::renewal::{Inventory, Renewable};
use crate::pod_file::PodFile;
use crate::record::Recorder;
use crate::settings::{ControlPlane, key_algorithm};
use crate::{health, users};

/// Each needs the stage before it, and those of one stage are replaced side by side.
const STAGES: [&[Component]; 3] = [&[Component::Etcd], &[Component::ApiServer], &Component::LEADERS];

impl Upgrade {
    pub(super) async fn upgrade_control_plane(
        &self,
        plane: ControlPlane<'_>,
        journal: &mut Journal,
        step: &Reporter,
    ) -> Result<()> {
        if let Err(failure) = self.replace_components(journal, step).await {
            return Err(journal.roll_back(failure, &self.installed, step).await);
        }
        // The servers read these again by themselves.
        let issuer = Issuer {
            plane,
            disk: &self.disk,
            keys: &Keys::prepare(key_algorithm(plane.cluster), 0),
            now: Timestamp::now(),
        };
        let earlier = [&self.survey.stored].into_iter().chain(&self.survey.previous).map(|config| &config.cluster);
        self.disk.apply(issuer.with_current_names(&earlier.collect::<Vec<_>>())?, step)?;
        if journal.has_replaced_any() {
            self.renew(None, step)?;
            // etcd needs no restart for them, and they would otherwise be the first to expire.
            if self.change.files.iter().all(|file| file.component != Some(Component::Etcd)) {
                self.renew(Some(Component::Etcd), step)?;
            }
        }
        let (recorder, skips_etcd) = (Recorder::open(false)?, !self.options.settings.etcd_upgrade);
        for component in Component::ALL.into_iter().filter(|it| !(*it == Component::Etcd && skips_etcd)) {
            recorder.remember_patches(plane.node, component.patch_target())?;
        }
        journal.commit()?;
        let files = Component::ALL.into_iter().map(|it| PodFile::of(it, &self.disk)).collect::<Result<Vec<_>>>()?;
        if !Gate::RootlessControlPlane.is_on(plane.cluster) && files.iter().flatten().all(|file| file.user().is_none())
        {
            users::remove_all(&Reporter::silent())?;
        }
        self.wait_until_others_can_tell().await
    }

    async fn replace_components(&self, journal: &mut Journal, step: &Reporter) -> Result<()> {
        for stage in STAGES {
            let mut changed = Vec::new();
            for &component in stage.iter().filter(|it| self.disk.exists(&it.manifest())) {
                let name = component.name();
                let Some(file) = self.change.files.iter().find(|file| file.component == Some(component)) else {
                    step.detail(format!("[upgrade/staticpods] {name} does not change, and is not restarted"));
                    health::wait_for_component(component, &self.installed, step).await?;
                    continue;
                };
                let step = step.start(name, format!("Replace {name}"));
                self.renew(Some(component), &step)?;
                if let Some(tag) = self.change.etcd_via.filter(|_| component == Component::Etcd) {
                    step.detail(format!("[upgrade/etcd] Going by way of {tag}, as etcd's upgrade guide demands"));
                    let plan = |_: &_| self.change.plan_for_etcd_at(tag, &self.installed, &self.disk);
                    journal.replace(&[(file, &step)], &plan, &self.installed).await?;
                }
                changed.push((name, file, step));
            }
            let files = Vec::from_iter(changed.iter().map(|(_, file, step)| (*file, &**step)));
            let plan = |file: &FileChange| self.change.plan_for(file.component, &self.installed, &self.disk);
            journal.replace(&files, &plan, &self.installed).await?;
            for (name, _, step) in changed {
                step.detail(format!("[upgrade/staticpods] Component {name:?} upgraded successfully!"));
                step.finish();
            }
        }
        Ok(())
    }

    /// Those that `user` reads, or with `None` the administrators'.
    fn renew(&self, user: Option<Component>, step: &Reporter) -> Result<()> {
        let inventory = Inventory { cluster: &self.change.local, disk: &self.disk, now: Timestamp::now() };
        let is_wanted = |one: &Renewable| self.options.settings.certificate_renewal && one.reader() == user;
        let chosen: Vec<_> = inventory.in_use().filter(is_wanted).collect();
        let keys = Keys::prepare(key_algorithm(inventory.cluster), chosen.len());
        chosen.into_iter().try_for_each(|one| self.disk.apply(inventory.renew(one, &keys)?, step))
    }

    /// The next control plane learns from this one's mirror pod whether it is the last, and refuses to begin while this
    /// one's Node is not ready, as it is for a while if the kubelet has long been without its API server.
    async fn wait_until_others_can_tell(&self) -> Result<()> {
        let running = PodFile::of(Component::ApiServer, &self.disk)?.as_ref().and_then(version_in);
        let node = &self.installed.node;
        let was_ready = self.survey.nodes.iter().any(|it| it.name == node.name && it.is_ready);
        let is_shown = async || {
            Ok(match members(&self.client).await?.iter().find(|it| it.name == node.name) {
                Some(own) if own.api_server != running => Check::Pending("its mirror pod shows another version".into()),
                Some(own) if was_ready && !own.is_ready => Check::Pending("its Node is not ready".into()),
                _ => Check::Ready(()),
            })
        };
        Wait::new("this control plane to report", node.timeouts.upgrade_manifests.0).poll(is_shown).await
    }
}

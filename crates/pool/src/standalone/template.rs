//! What a throwaway cluster is made from.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Duration;

use careen_addons::BootstrapAddons;
use careen_api::addon::Addon;
use careen_api::cluster::{ClusterFile, Overrides};
use careen_cluster::{ClusterFolder, Home, Runner, UpOptions};
use careen_components::{Settings, sha256};
use careen_core::{Failure, Reporter, Result};
use careen_lifecycle::{Cluster, settle_runner, snapshot_file};
use serde::{Deserialize, Serialize};
use walkdir::WalkDir;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Template {
    /// Without one, the snapshot's as that is now, or else the default.
    file: Option<ClusterFile>,
    /// The file's own are not serialised with it.
    addons: Vec<Addon>,
    snapshot: Option<String>,
    /// Never `auto`, so that it does not depend on who causes a refill.
    #[serde(skip_serializing_if = "Runner::is_native")]
    runner: Runner,
}

/// What a command line says about a template. A file or a snapshot takes the place of all of it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct TemplateChanges {
    pub file: Option<ClusterFile>,
    pub snapshot: Option<String>,
    pub overrides: Overrides,
}

impl Template {
    pub(crate) fn with(&self, changes: &TemplateChanges, home: &Home) -> Result<Self> {
        let TemplateChanges { mut file, snapshot, overrides } = changes.clone();
        let mut new = self.clone();
        if file.is_some() || snapshot.is_some() {
            let addons = file.as_mut().map(|file| std::mem::take(&mut file.addons)).unwrap_or_default();
            new = Self { file, addons, snapshot, runner: self.runner };
        }
        if overrides != Overrides::default() {
            let changed = new.cluster_file(home)?.with_overrides(overrides);
            new.file = Some(changed.map_err(|problems| Failure::from(problems).blame_input())?);
        }
        new.file = new.file.map(|file| ClusterFile { name: None, addons: Vec::new(), ..file });
        Ok(new)
    }

    /// `auto` leaves a pool's template the runner that it has.
    pub(crate) async fn with_runner(
        self,
        wanted: Runner,
        is_new: bool,
        home: &Home,
        reporter: &Reporter,
    ) -> Result<Self> {
        if !self.is_local() {
            return Ok(self);
        }
        let wanted = if wanted == Runner::Auto && !is_new { self.runner } else { wanted };
        Ok(Self { runner: settle_runner(home, wanted, self.snapshot.as_deref(), reporter).await?, ..self })
    }

    fn cluster_file(&self, home: &Home) -> Result<ClusterFile> {
        let file = match (&self.file, &self.snapshot) {
            (None, Some(snapshot)) => snapshot_file(home, snapshot, &Reporter::silent())?,
            (file, _) => file.clone().unwrap_or_default(),
        };
        Ok(ClusterFile { addons: self.addons.clone(), ..file })
    }

    pub(crate) fn needs_root(&self) -> bool {
        self.is_local() && self.runner.is_native()
    }

    fn is_local(&self) -> bool {
        self.file.as_ref().is_none_or(|file| file.spec.provider.abilities().needs_root)
    }

    /// Changes with the template, with its snapshot, and with the files on this machine that it copies into a cluster.
    pub(crate) fn digest(&self, home: &Home) -> Result<String> {
        let own = self.file.iter().flat_map(|file| file.spec.provider.copied_files());
        let addons = self.addons.iter().flat_map(|Addon { spec, .. }| {
            spec.source.path.iter().chain(spec.render.helm.iter().flat_map(|helm| &helm.values_files))
        });
        let stamps: Vec<_> = own.chain(addons).flat_map(|path| stamps(path)).collect();
        let saved = self.snapshot.as_ref().map(|name| home.origin(name)).transpose()?.map(|origin| origin.snapshot.id);
        Ok(sha256(&serde_json::to_vec(&(self, stamps, saved))?))
    }

    /// Refuses now what would otherwise fail in the background.
    pub(crate) async fn check_for_pool(&self, home: &Home, reporter: &Reporter) -> Result<()> {
        let ClusterFile { spec, addons, .. } = self.cluster_file(home)?;
        spec.provider.check_when_new().map_err(Failure::bad_input)?;
        let ports = spec.provider.ports().iter().map(|port| port.host);
        if let Some(port) = ports.chain(spec.provider.api_server().map(|api| api.port)).find(|port| *port != 0) {
            let failure = Failure::bad_input(format!("the clusters of a pool cannot all have the host's port {port}"));
            return Err(failure.hint("take it out of the file, and use `kubectl port-forward`"));
        }
        BootstrapAddons::check(&addons, &spec.kubernetes_version.unwrap_or_default(), reporter).await.map(drop)
    }

    pub(crate) async fn create(
        &self,
        home: &Home,
        folder: &ClusterFolder,
        components: Settings,
        timeout: Duration,
        reporter: &Reporter,
    ) -> Result<()> {
        let mut file = ClusterFile { name: Some(folder.name().to_owned()), ..self.cluster_file(home)? };
        file.spec.provider.make_throwaway();
        let options = UpOptions {
            snapshot: self.snapshot.clone(),
            runner: self.runner,
            ..UpOptions::throwaway(home.clone(), components, timeout)
        };
        Cluster::wanted(folder, file, &options, reporter).await?.up(&options, reporter).await.map(drop)
    }
}

/// Enough to tell that a file or folder has changed, without reading it. Add-ons do not read hidden files.
fn stamps(path: &Path) -> impl Iterator<Item = (u64, i64, i64)> + use<> {
    let entries = WalkDir::new(path).follow_links(true).sort_by_file_name().into_iter();
    let shown =
        entries.filter_entry(|entry| entry.depth() == 0 || !entry.file_name().as_encoded_bytes().starts_with(b"."));
    let files = shown.filter_map(|entry| entry.ok()?.metadata().ok()).filter(|found| found.is_file());
    files.map(|file| (file.len(), file.ctime(), file.ctime_nsec()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn template(folder: &Path, text: &str) -> Template {
        let head = "apiVersion: careen.dev/v1alpha1\nkind: Cluster\n";
        let file = Some(ClusterFile::parse("cluster.yaml", &format!("{head}{text}"), folder).unwrap().0);
        Template::default().with(&TemplateChanges { file, ..Default::default() }, &Home::at(folder).unwrap()).unwrap()
    }

    #[test]
    fn the_digest_follows_the_files_that_a_template_names_and_not_its_name() {
        let folder = tempfile::tempdir().unwrap();
        let write = |name: &str, text: &str| {
            careen_core::files::write_atomically(&folder.path().join(name), text, 0o644).unwrap()
        };
        write("app/a.yaml", "a");
        let digest = |name: &str| {
            let addon =
                "apiVersion: careen.dev/v1alpha1\nkind: Addon\nmetadata: {name: app}\nspec: {source: {path: app}}";
            let template = template(folder.path(), &format!("metadata: {{name: {name}}}\n---\n{addon}"));
            let stored: Template = serde_json::from_value(serde_json::json!(template)).unwrap();
            assert_eq!(stored, template);
            stored.digest(&Home::at(folder.path()).unwrap()).unwrap()
        };
        let first = digest("one");
        write("app/.git/index", "changes all the time");
        assert_eq!(digest("two"), first);
        write("app/b.yaml", "b");
        assert_ne!(digest("one"), first);
    }
}

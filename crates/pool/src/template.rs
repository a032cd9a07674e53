//! What a throwaway cluster is made from.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Duration;

use careen_api::addon::Addon;
use careen_api::cluster::{ClusterFile, Overrides};
use careen_cluster::{ClusterFolder, Home};
use careen_components::{Settings, sha256};
use careen_local::commands::{self as local, UpOptions};
use careen_runtime::{Failure, Reporter, Result};
use serde::{Deserialize, Serialize};
use walkdir::WalkDir;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Template {
    file: ClusterFile,
    /// The file's own are not serialised with it.
    addons: Vec<Addon>,
    snapshot: Option<String>,
}

/// What a command line says about a template.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct TemplateChanges {
    /// Takes the place of the whole template.
    pub file: Option<ClusterFile>,
    pub overrides: Overrides,
}

impl Template {
    pub(crate) fn with(&self, changes: &TemplateChanges) -> Result<Self> {
        let file = changes.file.clone().unwrap_or_else(|| self.whole_file());
        let mut file =
            file.with_overrides(changes.overrides.clone()).map_err(|problems| Failure::from(problems).blame_input())?;
        file.name = None;
        Ok(Self { addons: std::mem::take(&mut file.addons), file, snapshot: None })
    }

    fn whole_file(&self) -> ClusterFile {
        ClusterFile { addons: self.addons.clone(), ..self.file.clone() }
    }

    /// Changes with the template, and with the files on this machine that it copies into a cluster.
    pub(crate) fn digest(&self, home: &Home) -> Result<String> {
        let local = &self.file.spec.provider.local;
        let registries = local.registries.iter().flat_map(|one| one.ca_file.iter().chain(&one.password_file));
        let addons = self.addons.iter().flat_map(|Addon { spec, .. }| {
            spec.source.path.iter().chain(spec.render.helm.iter().flat_map(|helm| &helm.values_files))
        });
        let stamps: Vec<_> =
            local.images.iter().chain(registries).chain(addons).flat_map(|path| stamps(path)).collect();
        let _ = home;
        Ok(sha256(&serde_json::to_vec(&(self, stamps))?))
    }

    /// Several clusters of a pool run at once, and only one could have a port.
    pub(crate) fn require_no_fixed_port(&self) -> Result<()> {
        let local = &self.file.spec.provider.local;
        let fixed = local.ports.iter().map(|port| port.host).chain([local.api_server.port]).find(|port| *port != 0);
        fixed.map_or(Ok(()), |port| {
            let failure = Failure::bad_input(format!("the clusters of a pool cannot all have the host's port {port}"));
            Err(failure.hint("take it out of the file, and use `kubectl port-forward`"))
        })
    }

    pub(crate) async fn create(
        &self,
        home: &Home,
        folder: &ClusterFolder,
        components: Settings,
        timeout: Duration,
        reporter: &Reporter,
    ) -> Result<()> {
        let file = ClusterFile { name: Some(folder.name().to_owned()), ..self.whole_file() };
        let options = UpOptions { components, kubeconfig: None, timeout };
        let created = local::up(home, folder, file, options, reporter).await;
        // That hint is about a cluster that stays.
        created.map(drop).map_err(|mut failure| {
            failure.hint.take_if(|hint| hint.contains(folder.name()));
            failure
        })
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
        Template::default().with(&TemplateChanges { file, ..Default::default() }).unwrap()
    }

    #[test]
    fn the_digest_follows_the_files_that_a_template_names_and_not_its_name() {
        let folder = tempfile::tempdir().unwrap();
        let write = |name: &str, text: &str| {
            careen_runtime::files::write_atomically(&folder.path().join(name), text, 0o644).unwrap()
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

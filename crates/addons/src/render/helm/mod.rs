//! The real Helm, as a template engine. careen applies its output and runs its hooks, and makes no Helm release.

mod output;
mod takeover;
mod values;
mod view;

use std::collections::BTreeSet;
use std::io::Read;
use std::path::{Path, PathBuf};

use careen_api::addon::{self, read_manifests};
use careen_components::{archive, blocking, sha256};
use careen_core::Result;
use serde_json::json;
use tokio::process::Command;

use self::values::Values;
use super::{Rendered, Target, output_of};
use crate::catalog::defined_by;
use crate::fetch::{Files, private_folder, tree, with_dependencies};
use crate::object::{Fields, Object, split_api_version};
use crate::{Catalog, FetchPolicy, MAX_BYTES, bad_input};

pub(super) const CHART_FILE: &str = "Chart.yaml";
/// Helm renders the deepest template first, and no subchart's is this deep.
const FIRST_TEMPLATE_DEPTH: usize = 64;

pub(crate) struct Helm {
    program: PathBuf,
    chart: PathBuf,
    release: Option<String>,
    values: Values,
    digest: String,
    /// All of the chart and its subcharts, to tell what it could be asking about.
    text: String,
    policy: FetchPolicy,
}

/// What `lookup` and `.Capabilities` see.
enum Sight<'a> {
    Kinds(&'a Catalog),
    KindsAndObjects(&'a Catalog),
}

impl Helm {
    pub(super) async fn new(
        program: PathBuf,
        files: &Files,
        settings: addon::Helm,
        policy: FetchPolicy,
        scratch: &Path,
    ) -> Result<Self> {
        let (release, values) = (settings.release_name.clone(), Values::read(settings, policy)?);
        let chart = with_dependencies(files, policy, scratch).await?;
        let folder = chart.clone();
        let (digest, text) = blocking(move || survey(&folder)).await?;
        Ok(Self { program, chart, release, values, digest, text, policy })
    }

    fn release_name<'a>(&'a self, target: &Target<'a>) -> &'a str {
        self.release.as_deref().unwrap_or(target.name)
    }

    fn command(&self, home: &Path) -> Command {
        let mut command = Command::new(&self.program);
        command.env_clear().env("HOME", home).envs(self.policy.proxy_variables()).current_dir(home);
        command
    }

    async fn template(&self, target: &Target<'_>, sight: Sight<'_>, is_upgrade: bool) -> Result<Vec<Rendered>> {
        let home = private_folder()?;
        let mut command = self.command(home.path());
        command.args(["template", "--include-crds", "--namespace", target.namespace]);
        // Helm follows a schema's references to any file or URL.
        command.args((!self.policy.is_trusted()).then_some("--skip-schema-validation"));
        command.args(self.values.write_to(home.path())?);
        let server = match sight {
            Sight::Kinds(catalog) => {
                command.args(["--kube-version", &catalog.kubernetes]);
                command.args(catalog.api_versions(|_| true).iter().map(|version| format!("--api-versions={version}")));
                None
            }
            Sight::KindsAndObjects(catalog) => {
                let (kubeconfig, server) = view::start(target, catalog).await?;
                fs_err::write(home.path().join("kubeconfig"), kubeconfig)?;
                command.args(["--kubeconfig=kubeconfig", "--dry-run=server", "--disable-openapi-validation"]);
                command.args(["--qps=1000", "--burst-limit=1000"]);
                Some(server)
            }
        };
        // For an install Helm would read each of the chart's objects, and those reads are no lookups.
        let says_upgrade = is_upgrade || server.is_some();
        let revision = target.past.next_number();
        let chart = match says_upgrade != is_upgrade || (revision != 1 && self.text.contains("Revision")) {
            true => self.copy_with_release(home.path(), revision, is_upgrade).await?,
            false => self.chart.clone(),
        };
        command.args(says_upgrade.then_some("--is-upgrade"));
        let output = output_of(command.arg("--").arg(self.release_name(target)).arg(chart)).await;
        drop(server);
        target.lookups.require_answers()?;
        output::read(&output?).map_err(bad_input)
    }

    /// `helm template` has no flag for the revision. All templates share one `.Release`, so the first can correct it.
    async fn copy_with_release(&self, home: &Path, revision: u32, is_upgrade: bool) -> Result<PathBuf> {
        let (chart, copy, is_install) = (self.chart.clone(), home.join("chart"), !is_upgrade);
        let fields = [
            format!("\"Revision\" {revision}"),
            format!("\"IsUpgrade\" {is_upgrade}"),
            format!("\"IsInstall\" {is_install}"),
        ];
        let template = fields.map(|field| format!("{{{{- $_ := set .Release {field} -}}}}")).concat();
        let first =
            (format!("templates/{}careen-release.yaml", "c/".repeat(FIRST_TEMPLATE_DEPTH)), template.into_bytes());
        blocking(move || {
            fs_err::create_dir(&copy)?;
            let mut files = tree::contents(&chart)?.into_iter().chain([first]);
            files.try_for_each(|(name, content)| archive::write_file(&copy, Path::new(&name), &content)).map(|()| copy)
        })
        .await
    }

    pub(super) async fn render(&self, target: &Target<'_>) -> Result<Vec<Rendered>> {
        let (is_upgrade, mut catalog) = (target.past.is_installed(), target.catalog.clone());
        if self.text.contains("lookup") && !catalog.is_assumed {
            self.learn_own_kinds(target, &mut catalog).await?;
            return self.template(target, Sight::KindsAndObjects(&catalog), is_upgrade).await;
        }
        let draft = self.template(target, Sight::Kinds(&catalog), is_upgrade).await?;
        // Helm installs crds/ before it renders the templates.
        draft.iter().filter(|one| output::is_from_crds_folder(one)).for_each(|one| catalog.learn(&one.manifest.value));
        match catalog.kinds.len() > target.catalog.kinds.len() && self.text.contains("APIVersions") {
            true => self.template(target, Sight::Kinds(&catalog), is_upgrade).await,
            false => Ok(draft),
        }
    }

    /// With a server, Helm refuses an object whose kind it cannot find, even though its CRD is in the same chart.
    async fn learn_own_kinds(&self, target: &Target<'_>, catalog: &mut Catalog) -> Result<()> {
        if !self.text.contains("CustomResourceDefinition") {
            return Ok(());
        }
        // A chart may refuse to be rendered while its lookups find nothing, and most do so only in an upgrade.
        let Ok(draft) = self.template(target, Sight::Kinds(catalog), false).await else {
            let home = private_folder()?;
            let output = output_of(self.command(home.path()).args(["show", "crds", "--"]).arg(&self.chart)).await?;
            read_manifests("crds", output.into_bytes())
                .map_err(bad_input)?
                .iter()
                .for_each(|it| catalog.learn(&it.value));
            return Ok(());
        };
        let is_used = |(group, kind): (&str, &str)| {
            let mut values = draft.iter().map(|one| &one.manifest.value);
            values.any(|value| value["kind"] == kind && split_api_version(value["apiVersion"].text()).0 == group)
        };
        let is_seen =
            |one: &&Rendered| output::is_from_crds_folder(one) || defined_by(&one.manifest.value).is_some_and(is_used);
        draft.iter().filter(is_seen).for_each(|one| catalog.learn(&one.manifest.value));
        Ok(())
    }

    /// Of the cluster, only what the chart could ask about counts, and not the kinds that it brings itself.
    pub(super) fn inputs(&self, target: &Target<'_>, objects: &[Object]) -> Option<String> {
        let own: BTreeSet<_> = objects.iter().filter_map(|object| Some(defined_by(&object.body)?.0)).collect();
        let served: BTreeSet<_> = objects
            .iter()
            .filter(|object| object.id().kind == "APIService")
            .filter_map(|object| object.body["spec"]["group"].as_str())
            .collect();
        let groups: BTreeSet<_> = target.catalog.kinds.keys().map(|(group, _)| group.as_str()).collect();
        let asked: BTreeSet<_> = groups
            .into_iter()
            .filter(|group| !own.contains(group) && !served.contains(group) && self.text.contains(group))
            .collect();
        let apis =
            self.text.contains("APIVersions").then(|| target.catalog.api_versions(|group| asked.contains(group)));
        let kubernetes = self.text.contains("KubeVersion").then_some(&target.catalog.kubernetes);
        let mut inputs = json!([self.digest, self.values.documents, self.release, target.namespace, kubernetes, apis]);
        inputs.as_array_mut()?.extend(self.values.assignments());
        Some(sha256(inputs.to_string().as_bytes()))
    }
}

/// The chart's digest, and its text with that of its packed subcharts.
fn survey(chart: &Path) -> Result<(String, String)> {
    let files = tree::contents(chart)?;
    let mut text = Vec::new();
    for (name, content) in &files {
        if name.ends_with(".tgz") {
            let room = MAX_BYTES.saturating_sub(text.len()) as u64;
            // Helm says what is wrong with a damaged one.
            drop(flate2::read::GzDecoder::new(&content[..]).take(room).read_to_end(&mut text));
        } else if !name.ends_with(".md") {
            text.extend(content);
        }
    }
    Ok((tree::digest_of_files(&files), String::from_utf8_lossy(&text).into_owned()))
}

//! The file of the cluster-addons installer, read as a list of add-ons.

use std::path::Path;

use schemars::JsonSchema;
use serde::Deserialize;

use super::{Addon, AddonSpec, NoSettings, Source, validate};
use crate::check::{Findings, Kind, Report};
use crate::yaml::Node;

pub(super) const KIND: &str = "AddonInstallerConfiguration";
const API_VERSION: &str = "addons.config.x-k8s.io/v1alpha1";

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct Configuration {
    dry_run: bool,
    addons: Vec<Entry>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct Entry {
    name: String,
    kustomize_ref: Option<String>,
    manifest_ref: Option<String>,
}

/// That installer applies its list in order, so each add-on depends on the one before it.
pub(super) fn read(document: Node, folder: &Path, report: &mut Report) -> Vec<Addon> {
    let Some((Configuration { dry_run, addons: entries }, source)) =
        crate::check::Source::read(Kind::Addon, API_VERSION, document, report)
    else {
        return Vec::new();
    };
    let mut findings = Findings::default();
    findings.about(Kind::Addon);
    let mut addons: Vec<Addon> = Vec::new();
    for (index, entry) in entries.into_iter().enumerate() {
        let path = format!("addons[{index}]");
        let mut spec = match spec_of(&entry) {
            Ok(spec) => spec,
            Err(message) => {
                findings.error(path, message);
                continue;
            }
        };
        spec.depends_on.extend(addons.last().map(|previous| previous.name.clone()));
        let name = entry.name.to_lowercase().replace(['_', '.', ' '], "-");
        if name != entry.name {
            findings.warn(format!("{path}.name"), format!("this add-on is named {name} in the cluster"));
        }
        let mut addon = Addon { name, spec, plan_only: dry_run };
        validate::check(&addon, &mut findings);
        validate::resolve_paths(&mut addon, folder, &mut findings);
        findings.redirect((Kind::Addon, "metadata"), (Kind::Addon, &format!("{path}.name")));
        findings.redirect((Kind::Addon, "spec"), (Kind::Addon, &path));
        addons.push(addon);
    }
    report.place(findings, &[source]);
    addons
}

fn spec_of(entry: &Entry) -> Result<AddonSpec, String> {
    let given = |reference: &Option<String>| reference.clone().filter(|text| !text.is_empty());
    let mut spec = AddonSpec::default();
    match (given(&entry.kustomize_ref), given(&entry.manifest_ref)) {
        (Some(reference), None) => {
            spec.source = if reference.contains("://") { Source::in_git(&reference) } else { reference.parse()? };
            spec.render.kustomize = Some(NoSettings {});
        }
        (None, Some(reference)) => {
            spec.source = reference.parse()?;
            spec.render.plain = Some(NoSettings {});
        }
        _ => return Err("needs exactly one of kustomizeRef and manifestRef".into()),
    }
    Ok(spec)
}

//! `Addon` documents, in a file of their own or among others.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;

use schemars::{JsonSchema, schema_for};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Addon, AddonSpec, in_dependency_order, installer_configuration, manifest, validate};
use crate::check::{Findings, Kind, Report, Source, Strictness, suggestion};
use crate::yaml::Node;
use crate::{Problem, Problems, input};

/// Objects that are installed, upgraded and removed together.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(title = "Addon")]
struct Document {
    metadata: Metadata,
    spec: AddonSpec,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Metadata {
    /// Up to 53 lower-case letters, digits and hyphens.
    name: String,
    #[serde(default, rename = "labels")]
    _labels: BTreeMap<String, String>,
    #[serde(default, rename = "annotations")]
    _annotations: BTreeMap<String, String>,
}

/// The JSON schema of the `Addon` document.
pub fn json_schema() -> Value {
    Kind::Addon.published(schema_for!(Document).to_value(), &["metadata", "spec"])
}

impl Addon {
    pub fn to_document(&self) -> Value {
        Kind::Addon.document(json!({"metadata": {"name": self.name}, "spec": self.spec}))
    }
}

/// Reads a file's add-ons, in dependency order; `-` is standard input. Gives the warnings too.
///
/// The other documents of a `Cluster` file or a kubeadm configuration are passed over.
pub fn read_file(path: &Path) -> Result<(Vec<Addon>, Vec<Problem>), Problems> {
    let (name, text) = if path == Path::new("-") {
        ("standard input".to_owned(), input::read("standard input", io::stdin().lock())?)
    } else {
        (path.display().to_string(), input::read_file(path)?)
    };
    let (mut report, documents) = Report::open(&name, &text, Strictness::Refuse)?;
    let mut documents: Vec<_> = documents.into_iter().flat_map(manifest::unlisted).collect();
    let count = documents.len();
    let addons = take_from(&mut documents, path.parent().unwrap_or(path), &mut report);
    let is_known = |kind: &str| kind == "Cluster" || Kind::KUBEADM.iter().any(|known| known.name() == kind);
    match documents.iter().find(|document| !document.text_of("kind").is_some_and(is_known)) {
        Some(other) => {
            let hint = other.text_of("kind").and_then(|kind| suggestion(kind, ["Addon"]));
            let hint = hint.unwrap_or_else(|| "; give manifests as NAME --source FILE".into());
            report.error(other.at, format!("expected kind: Addon{hint}"));
        }
        None if documents.len() == count => report.error(None, "holds no Addon"),
        None => {}
    }
    report.finish(addons)
}

/// Reads a file of Helm values, and gives its text too. As in Helm, each of its documents is laid over those before it.
pub fn read_values(path: &Path) -> Result<(String, Vec<Value>), Problems> {
    let (name, text) = (path.display().to_string(), input::read_file(path)?);
    match crate::yaml::documents(&text).map_err(|error| Problem::in_file(&name, error.position, error.message))? {
        values if values.iter().all(Value::is_object) => Ok((text, values)),
        _ => Err(Problem::in_file(&name, None, "expected a map of values").into()),
    }
}

pub(crate) fn is_addon(document: &Node) -> bool {
    matches!(document.text_of("kind"), Some("Addon" | installer_configuration::KIND))
}

/// Takes the add-ons out of a file's documents, and gives them in dependency order.
pub(crate) fn take_from(documents: &mut Vec<Node>, folder: &Path, report: &mut Report) -> Vec<Addon> {
    let (mut addons, mut lines) = (Vec::new(), BTreeMap::new());
    for document in documents.extract_if(.., |document| is_addon(document)) {
        let at = document.at;
        let found = match document.text_of("kind") {
            Some("Addon") => Vec::from_iter(read(document, folder, report)),
            _ => installer_configuration::read(document, folder, report),
        };
        for addon in found {
            match lines.insert(addon.name.clone(), at.line) {
                Some(line) => report.error(at, format!("there is an add-on named {} on line {line}", addon.name)),
                None => addons.push(addon),
            }
        }
    }
    in_dependency_order(addons).map_err(|circle| report.error(None, circle)).unwrap_or_default()
}

fn read(document: Node, folder: &Path, report: &mut Report) -> Option<Addon> {
    let (Document { metadata, spec }, source) = Source::read(Kind::Addon, Kind::Addon.api_version(), document, report)?;
    let mut addon = Addon { name: metadata.name, spec, plan_only: false };
    let mut findings = Findings::default();
    validate::check(&addon, findings.about(Kind::Addon));
    for (field, is_set) in
        [("serviceAccount", addon.spec.service_account.is_some()), ("autoApprove", addon.spec.auto_approve)]
    {
        if is_set {
            findings.warn(format!("spec.{field}"), "is for the operator; this is applied with your own credentials");
        }
    }
    validate::resolve_paths(&mut addon, folder, &mut findings);
    // Only here are the lines of inline manifests still those of the file.
    if addon.spec.source.inline.is_some() {
        let documents = report.embedded_leniently(source.locate("spec.source.inline").node);
        for object in documents.into_iter().flat_map(manifest::unlisted) {
            if let Err((at, message)) = manifest::check(&object) {
                report.error(at, message);
            }
        }
    }
    report.place(findings, &[source]);
    Some(addon)
}

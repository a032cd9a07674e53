//! kubeadm's `--output` formats.

mod go_template;
mod jsonpath;

use careen_core::{Context, Failure, Result};
use clap::{ArgAction, Args};
use serde::Serialize;
use serde_json::{Value, json};

use crate::output;

const NAMES: &str = "text, json, yaml, jsonpath=TEMPLATE, jsonpath-as-json=TEMPLATE, jsonpath-file=FILE, \
                     go-template=TEMPLATE or go-template-file=FILE";

#[derive(Args)]
pub(super) struct OutputFlags {
    #[arg(short, long, default_value = "text", value_name = "FORMAT", help = format!("One of {NAMES}"))]
    output: String,
    /// In a template, take a missing field as empty and not as an error
    #[arg(
        long,
        action = ArgAction::Set,
        num_args = 0..=1,
        require_equals = true,
        default_value_t = true,
        default_missing_value = "true",
        value_name = "BOOL"
    )]
    allow_missing_template_keys: bool,
    /// Accepted for kubeadm's sake: these objects have no managed fields
    #[arg(long)]
    show_managed_fields: bool,
}

pub(super) struct Format {
    style: Style,
    allow_missing: bool,
}

enum Style {
    Text,
    Json,
    Yaml,
    JsonPath { template: jsonpath::Template, as_json: bool },
    Go(go_template::Template),
}

impl OutputFlags {
    pub(super) fn format(&self) -> Result<Format> {
        let (name, argument) = self.output.split_once('=').unwrap_or((&self.output, ""));
        let source = || match argument {
            "" => Err(Failure::bad_input(format!("the output format {name} needs a template, as in -o {name}=..."))),
            path if name.ends_with("file") => {
                std::fs::read_to_string(path).with_context(|| format!("could not read the template {path}"))
            }
            template => Ok(template.to_owned()),
        };
        let style = match (name, argument) {
            ("text", "") => Style::Text,
            ("json", "") => Style::Json,
            ("yaml", "") => Style::Yaml,
            ("jsonpath" | "jsonpath-file" | "jsonpath-as-json", _) => Style::JsonPath {
                template: jsonpath::Template::parse(&source()?).context("could not read the JSONPath template")?,
                as_json: name == "jsonpath-as-json",
            },
            ("go-template" | "go-template-file" | "template" | "templatefile", _) => {
                Style::Go(go_template::Template::parse(&source()?).context("could not read the Go template")?)
            }
            _ => {
                let problem = format!("there is no output format {:?}", self.output);
                return Err(Failure::bad_input(problem).hint(format!("use {NAMES}")));
            }
        };
        Ok(Format { style, allow_missing: self.allow_missing_template_keys })
    }
}

impl Format {
    pub(super) fn is_text(&self) -> bool {
        matches!(self.style, Style::Text)
    }

    /// Prints each of `items` as an object of its own, or else the `text` for people.
    pub(super) fn print(&self, kind: &str, items: &[impl Serialize], text: impl FnOnce() -> String) -> Result<()> {
        let objects = items.iter().map(|item| object(kind, item)).collect::<Result<Vec<_>>>()?;
        let each = |render: &dyn Fn(&Value) -> Result<String>| objects.iter().map(render).collect::<Result<String>>();
        output::print(&match &self.style {
            Style::Text => text(),
            Style::Json => each(&indented_json)?,
            Style::Yaml => careen_api::yaml::stream(objects),
            Style::JsonPath { template, as_json } => {
                each(&|object| template.render(&sorted(object), self.allow_missing, *as_json))?
            }
            Style::Go(template) => each(&|object| template.render(object, self.allow_missing))?,
        })
    }
}

fn object(kind: &str, item: &impl Serialize) -> Result<Value> {
    let mut object = json!({"kind": kind, "apiVersion": "output.kubeadm.k8s.io/v1alpha3"});
    if let (Value::Object(object), Value::Object(fields)) = (&mut object, serde_json::to_value(item)?) {
        object.extend(fields);
    }
    Ok(object)
}

/// kubeadm's JSONPath sees a map's keys in order.
fn sorted(object: &Value) -> Value {
    let mut object = object.clone();
    object.sort_all_objects();
    object
}

fn indented_json(value: &Value) -> Result<String> {
    let (mut bytes, formatter) = (Vec::new(), serde_json::ser::PrettyFormatter::with_indent(b"    "));
    value.serialize(&mut serde_json::Serializer::with_formatter(&mut bytes, formatter))?;
    Ok(String::from_utf8(bytes)? + "\n")
}

/// Columns as Go's `tabwriter` sets them for kubeadm. The last cell of a row is not padded.
pub(super) fn columns(header: Option<&[&str]>, rows: impl IntoIterator<Item = Vec<String>>) -> String {
    const MIN_WIDTH: usize = 10;
    const PADDING: usize = 3;
    let header = header.map(|titles| titles.iter().map(ToString::to_string).collect());
    let rows: Vec<_> = header.into_iter().chain(rows).collect();
    let mut text = String::new();
    for row in &rows {
        let Some((last, padded)) = row.split_last() else { continue };
        for (column, cell) in padded.iter().enumerate() {
            let cells = rows.iter().filter_map(|row| row.get(column));
            let width = cells.map(|cell| cell.chars().count() + PADDING).fold(MIN_WIDTH, usize::max);
            text += &format!("{cell:width$}");
        }
        text.extend([last, "\n"]);
    }
    text
}

/// The largest unit alone, rounded down.
pub(crate) fn short_duration(seconds: i64) -> String {
    const DAY: i64 = 24 * 3600;
    let units = [(365 * DAY, 'y'), (DAY, 'd'), (3600, 'h'), (60, 'm')];
    match units.into_iter().find(|(length, _)| seconds >= *length) {
        Some((length, unit)) => format!("{}{unit}", seconds / length),
        None if seconds < -1 => "<invalid>".to_owned(),
        None => format!("{}s", seconds.max(0)),
    }
}

//! Checks a tree against the subset of JSON Schema that this crate's types produce.

use std::fmt::Display;
use std::net::IpAddr;

use serde_json::{Map, Value};

use super::source::Gaps;
use super::{Report, field_path, names};
use crate::KubernetesVersion;
use crate::duration::Duration;
use crate::yaml::{Content, Entry, Node, false_blank, is_false_blank};

/// A key is repeated in the path of everything below it.
const LONGEST_KEY: usize = 1024;

/// True at the root of a component's schema: the component may know more fields than careen does.
pub(crate) const KEEPS_UNKNOWN: &str = "x-keeps-unknown-fields";

/// How a field that is null or `""` is read.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Blanks {
    /// Null is as if the field were absent, and `""` is checked like any string.
    Plain,
    /// Null is kept, since it unsets an implied value. `""` is Go's zero value, which every string field takes.
    Go,
}

pub(super) struct Checker<'a> {
    pub(super) root: &'a Value,
    pub(super) blanks: Blanks,
    pub(super) report: &'a mut Report,
    pub(super) gaps: Gaps,
}

impl<'a> Checker<'a> {
    /// `None` if the node has been reported and is to be left out.
    pub(super) fn value(&mut self, node: &Node, schema: &'a Value, path: &str) -> Option<Value> {
        let schema = resolve(self.root, schema);
        let checked = match (type_of(schema), &node.content) {
            (None, _) => Ok(node.to_value()),
            (Some("object"), Content::Map(entries)) => self.object(entries, schema, path),
            (Some("array"), Content::List(items)) => Ok(self.list(items, &schema["items"], path)),
            (Some("string"), _) if let Some(text) = node.text() => {
                if let Some(typo) = pasted(node) {
                    self.report.warn(node.at, prefixed(path, typo));
                }
                self.string(text, schema).map_err(Some)
            }
            (Some(expected), _) => scalar(node, expected, schema).map_err(Some),
        };
        if let Err(problem) = &checked {
            if let Some(message) = problem {
                self.report.error(node.at, prefixed(path, message));
            }
            self.gaps.refused.insert(path.to_owned());
        }
        checked.ok()
    }

    fn list(&mut self, items: &[Node], schema: &'a Value, path: &str) -> Value {
        let item = |(index, item)| Some((index, self.value(item, schema, &format!("{path}[{index}]"))?));
        let (indices, values): (Vec<usize>, Vec<Value>) = items.iter().enumerate().filter_map(item).unzip();
        if indices.len() < items.len() {
            self.gaps.kept_items.insert(path.to_owned(), indices);
        }
        values.into()
    }

    /// `Err(None)` if a required field was itself refused.
    fn object(&mut self, entries: &[Entry], schema: &'a Value, path: &str) -> Result<Value, Option<String>> {
        let mut fields = Map::new();
        for Entry { key, at, value } in entries {
            let any_key = Some(&schema["additionalProperties"]).filter(|values| **values == true || values.is_object());
            let unknown = prefixed(path, UnknownField { root: self.root, schema, key });
            let field = match schema["properties"].get(&**key).or(any_key) {
                Some(field) => field,
                None if self.root[KEEPS_UNKNOWN] == true => {
                    self.report.keep_unknown(*at, unknown);
                    &self.root[KEEPS_UNKNOWN]
                }
                None => {
                    self.report.unexpected(*at, unknown);
                    continue;
                }
            };
            if key.len() > LONGEST_KEY {
                self.report
                    .error(*at, prefixed(path, format!("a key is longer than the limit of {LONGEST_KEY} bytes")));
                continue;
            }
            let checked = match self.blanks {
                Blanks::Go if value.is_null() => Some(Value::Null),
                Blanks::Plain if value.is_null() => match any_key.map(|_| type_of(resolve(self.root, field))) {
                    None => None,
                    Some(None | Some("string")) => Some("".into()),
                    Some(Some("object")) => self.value(&Node::map(*at, Vec::new()), field, &field_path(path, key)),
                    Some(_) => self.value(value, field, &field_path(path, key)),
                },
                _ => self.value(value, field, &field_path(path, key)),
            };
            fields.extend(checked.map(|checked| (key.to_string(), checked)));
        }
        let is_blank = |value: &Value| value.is_null() || (self.blanks == Blanks::Go && value == "");
        let missing: Vec<&str> =
            strings(&schema["required"]).filter(|name| fields.get(*name).is_none_or(is_blank)).collect();
        let unreported: Vec<&str> =
            missing.iter().copied().filter(|name| !self.gaps.refused.contains(&field_path(path, name))).collect();
        match (&missing[..], &unreported[..]) {
            ([], _) => Ok(fields.into()),
            (_, []) => Err(None),
            _ => Err(Some(format!("needs {}", unreported.join(" and ")))),
        }
    }

    fn string(&self, text: &str, schema: &Value) -> Result<Value, String> {
        let choices: Vec<&str> = strings(&schema["enum"]).collect();
        match schema["format"].as_str() {
            _ if text.is_empty() && self.blanks == Blanks::Go => {}
            Some("go-duration") => drop(text.parse::<Duration>().map_err(|error| error.to_string())?),
            Some("kubernetes-version") => drop(KubernetesVersion::from_label(text).map_err(|error| error.to_string())?),
            Some("ip") => drop(text.parse::<IpAddr>().map_err(|_| format!("{text:?} is not an IP address"))?),
            Some("cidr") => drop(names::range(text)?),
            Some("cidrs") => drop(text.parse::<crate::cluster::Subnets>()?),
            _ if !choices.is_empty() => names::one_of(text, &choices)?,
            _ => {}
        }
        Ok(text.into())
    }
}

/// What an unquoted string has at its ends that was hardly meant to be part of it.
fn pasted(node: &Node) -> Option<String> {
    let Content::Plain(text) = &node.content else { return None };
    if text.starts_with(['“', '‘', '„']) && text.ends_with(['”', '’', '“']) {
        return Some(format!("the curly quotes of {text} are part of the value; use straight ones"));
    }
    let end = text.chars().next().into_iter().chain(text.chars().next_back()).find(|c| is_false_blank(*c))?;
    Some(format!("the value includes {}", false_blank(end)))
}

fn scalar(node: &Node, expected: &str, schema: &Value) -> Result<Value, String> {
    let (min, max) = (schema["minimum"].as_i64().unwrap_or(i64::MIN), maximum(schema));
    let fits = |value: &Value| match expected {
        "boolean" => value.is_boolean(),
        "integer" => value.as_i64().is_some_and(|number| (min..=max).contains(&number)),
        "number" => value.is_number(),
        _ => false,
    };
    if node.text().is_some() && fits(&node.to_value()) {
        return Ok(node.to_value());
    }
    let wanted = match expected {
        "boolean" => "true or false".to_owned(),
        "integer" if schema["maximum"].is_number() => format!("a whole number from {min} to {max}"),
        "integer" if min == 0 => "a whole number that is not negative".to_owned(),
        "integer" => "a whole number".to_owned(),
        "object" => "a map".to_owned(),
        "array" => "a list".to_owned(),
        other => format!("a {other}"),
    };
    Err(match &node.content {
        Content::List(_) => format!("expected {wanted}, not a list"),
        Content::Map(_) => format!("expected {wanted}, not a map"),
        Content::Text(text) if fits(&Node::plain(node.at, text).to_value()) => {
            format!("expected {wanted}; remove the quotes from {text:?}")
        }
        _ => format!("expected {wanted}, not {}", node.text().map_or("null".into(), |text| format!("{text:?}"))),
    })
}

fn maximum(schema: &Value) -> i64 {
    schema["maximum"].as_i64().unwrap_or(if schema["format"] == "uint32" { u32::MAX.into() } else { i64::MAX })
}

/// Looks through references, and through the choice between a type and null.
fn resolve<'a>(root: &'a Value, schema: &'a Value) -> &'a Value {
    let referred = schema["$ref"].as_str().and_then(|to| root.pointer(to.strip_prefix('#')?));
    referred.or_else(|| schema["anyOf"].get(0)).map_or(schema, |inner| resolve(root, inner))
}

fn type_of(schema: &Value) -> Option<&str> {
    schema["type"].as_str().or_else(|| schema["type"][0].as_str())
}

fn strings(list: &Value) -> impl Iterator<Item = &str> {
    list.as_array().into_iter().flatten().filter_map(Value::as_str)
}

fn properties(schema: &Value) -> impl Iterator<Item = (&str, &Value)> + Clone {
    schema["properties"].as_object().into_iter().flatten().map(|(name, field)| (name.as_str(), field))
}

fn prefixed(path: &str, message: impl Display) -> impl Display {
    std::fmt::from_fn(move |f| write!(f, "{path}{}{message}", if path.is_empty() { "" } else { ": " }))
}

/// The default that a schema declares for the field at a path of keys and indices.
pub(crate) fn default_at<'a>(root: &'a Value, path: &[String]) -> Option<&'a Value> {
    let step = |schema, key: &String| {
        let schema = resolve(root, schema);
        schema["properties"].get(key).or_else(|| schema.get("items"))
    };
    path.iter().try_fold(root, step)?.get("default")
}

/// `; did you mean "x"?`, if one of the names is near enough.
pub(crate) fn suggestion<'a>(given: &str, names: impl IntoIterator<Item = &'a str>) -> Option<String> {
    let given: String = given.to_lowercase().chars().take(100).collect();
    let score = |name: &str| {
        let name = name.to_lowercase();
        let overlaps = given.len().min(name.len()) >= 4 && (name.contains(&given) || given.contains(&name));
        let similarity = strsim::normalized_damerau_levenshtein(&given, &name);
        if overlaps { similarity.max(0.6) } else { similarity }
    };
    let scored = names.into_iter().map(|name| (score(name), name)).filter(|(score, _)| *score >= 0.6);
    scored.reduce(|best, next| if next.0 > best.0 { next } else { best }).map(|(_, n)| format!("; did you mean {n:?}?"))
}

/// Works out its hint only if it is shown.
struct UnknownField<'a> {
    root: &'a Value,
    schema: &'a Value,
    key: &'a str,
}

impl UnknownField<'_> {
    /// Every place in the document that takes this key, for when it is only indented wrongly.
    fn homes(&self, schema: &Value, path: &str) -> Vec<String> {
        let schema = resolve(self.root, schema);
        if let Some(items) = schema.get("items") {
            return self.homes(items, &format!("{path}[]"));
        }
        let below = |(name, field)| {
            let path = field_path(path, name);
            if name == self.key { vec![path] } else { self.homes(field, &path) }
        };
        properties(schema).flat_map(below).collect()
    }
}

impl Display for UnknownField<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "unknown field {:?}", self.key)?;
        let names = properties(self.schema).map(|(name, _)| name);
        if let Some(hint) = suggestion(self.key, names.clone()) {
            f.write_str(&hint)
        } else if let [home] = &self.homes(self.root, "")[..] {
            write!(f, "; did you mean {home}?")
        } else if names.clone().count() <= 10 {
            write!(f, "; the fields here are {}", names.collect::<Vec<_>>().join(", "))
        } else {
            Ok(())
        }
    }
}

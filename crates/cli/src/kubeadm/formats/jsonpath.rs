//! Kubernetes' JSONPath templates: fields, indices, slices, wildcards, filters and `range`.

use std::cmp::Ordering;

use careen_core::{Context, Failure, Result};
use itertools::Itertools;
use serde_json::Value;

use super::indented_json;

/// For blocks and filters inside one another.
const MAX_DEPTH: usize = 32;

pub(super) struct Template(Vec<Piece>);

enum Piece {
    Text(String),
    Path(Path),
    Range(Path, Template),
}

struct Path {
    from_root: bool,
    steps: Vec<Step>,
}

enum Step {
    Field(String),
    Children,
    Descendants,
    Index(i64),
    Slice(Option<i64>, Option<i64>),
    /// Without a comparison, it keeps the items that have the path.
    Filter(Path, Option<(&'static str, Value)>),
}

impl Template {
    pub(super) fn parse(mut text: &str) -> Result<Self> {
        Self::block(&mut text, 0)
    }

    /// As in kubectl, the end of the text also ends a `range`.
    fn block(rest: &mut &str, depth: usize) -> Result<Self> {
        let mut pieces = Vec::new();
        while let Some((text, action)) = rest.split_once('{') {
            pieces.push(Piece::Text(text.to_owned()));
            *rest = action.trim_start();
            if depth > 0 && take(rest, "end") {
                return expect(rest, "}").map(|()| Self(pieces));
            }
            pieces.push(if take(rest, "range ") {
                let path = Path::parse(rest, depth)?;
                expect(rest, "}")?;
                Piece::Range(path, Self::block(rest, depth + 1)?)
            } else {
                let piece = match take_string(rest)? {
                    Some(text) => Piece::Text(text),
                    None => Piece::Path(Path::parse(rest, depth)?),
                };
                expect(rest, "}").map(|()| piece)?
            });
        }
        pieces.push(Piece::Text(std::mem::take(rest).to_owned()));
        Ok(Self(pieces))
    }

    pub(super) fn render(&self, root: &Value, allow_missing: bool, as_json: bool) -> Result<String> {
        self.render_at(Scope { root, current: root, allow_missing }, as_json)
    }

    fn render_at(&self, scope: Scope<'_>, as_json: bool) -> Result<String> {
        let plain = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        let render = |piece: &Piece| match piece {
            Piece::Text(text) => Ok(text.clone()),
            Piece::Path(path) if as_json => indented_json(&path.find(scope)?.into_iter().cloned().collect()),
            Piece::Path(path) => Ok(path.find(scope)?.into_iter().map(plain).join(" ")),
            Piece::Range(path, body) => path
                .find(scope)?
                .into_iter()
                .map(|current| body.render_at(Scope { current, ..scope }, as_json))
                .collect(),
        };
        self.0.iter().map(render).collect()
    }
}

#[derive(Clone, Copy)]
struct Scope<'a> {
    root: &'a Value,
    current: &'a Value,
    allow_missing: bool,
}

impl Path {
    fn parse(rest: &mut &str, depth: usize) -> Result<Self> {
        if depth > MAX_DEPTH {
            return Err(Failure::new(format!("it nests deeper than {MAX_DEPTH} levels")));
        }
        *rest = rest.trim_start();
        let (from_root, mut steps) = (take(rest, "$"), Vec::new());
        take(rest, "@");
        loop {
            if take(rest, "[") {
                steps.push(Step::bracketed(rest, depth)?);
                expect(rest, "]")?;
            } else if take(rest, ".") {
                steps.extend(take(rest, ".").then_some(Step::Descendants));
                match take_word(rest, "*") {
                    "" => {}
                    "*" => steps.push(Step::Children),
                    name => steps.push(Step::Field(name.to_owned())),
                }
            } else {
                return Ok(Self { from_root, steps });
            }
        }
    }

    fn find<'a>(&self, scope: Scope<'a>) -> Result<Vec<&'a Value>> {
        let mut found = vec![if self.from_root { scope.root } else { scope.current }];
        for step in &self.steps {
            let next: Vec<_> =
                found.iter().map(|current| step.apply(Scope { current, ..scope })).flatten_ok().try_collect()?;
            if let Step::Field(name) = step
                && next.is_empty()
                && !found.is_empty()
                && !scope.allow_missing
            {
                return Err(Failure::new(format!("{name} is not found")));
            }
            found = next;
        }
        Ok(found)
    }
}

impl Step {
    fn bracketed(rest: &mut &str, depth: usize) -> Result<Self> {
        if take(rest, "*") {
            return Ok(Self::Children);
        }
        if let Some(name) = take_string(rest)? {
            return Ok(Self::Field(name));
        }
        if take(rest, "?(") {
            let path = Path::parse(rest, depth + 1)?;
            *rest = rest.trim_start();
            let operator = ["==", "!=", "<=", ">=", "<", ">"].into_iter().find(|operator| take(rest, operator));
            let comparison = operator.map(|operator| literal(rest).map(|value| (operator, value))).transpose()?;
            return expect(rest, ")").map(|()| Self::Filter(path, comparison));
        }
        let start = index(rest)?;
        if take(rest, ":") {
            Ok(Self::Slice(start, index(rest)?))
        } else {
            start.map(Self::Index).context("[] needs an index")
        }
    }

    fn apply<'a>(&self, scope: Scope<'a>) -> Result<Vec<&'a Value>> {
        let value = scope.current;
        let items = || value.as_array().with_context(|| format!("{value} is not a list"));
        let place = |index: i64, length: usize| match usize::try_from(index.unsigned_abs()).ok()? {
            distance if index < 0 => length.checked_sub(distance),
            distance => Some(distance),
        };
        Ok(match self {
            Self::Field(name) => value.get(name).into_iter().collect(),
            Self::Children => children(value),
            Self::Descendants => descendants(value),
            Self::Index(index) => {
                let item = place(*index, items()?.len()).and_then(|place| value.get(place));
                vec![item.with_context(|| format!("the index {index} is out of bounds"))?]
            }
            Self::Slice(start, end) => {
                let items = items()?;
                let bound =
                    |index: &Option<i64>, default| index.map_or(Some(default), |index| place(index, items.len()));
                let slice = bound(start, 0).zip(bound(end, items.len())).and_then(|(start, end)| items.get(start..end));
                slice.context("the slice is out of bounds")?.iter().collect()
            }
            Self::Filter(path, comparison) => {
                let mut kept = Vec::new();
                for current in items()? {
                    let passes = match (path.find(Scope { current, allow_missing: true, ..scope })?.first(), comparison)
                    {
                        (Some(left), Some((operator, right))) => compare(left, operator, right)?,
                        (found, _) => found.is_some(),
                    };
                    kept.extend(passes.then_some(current));
                }
                kept
            }
        })
    }
}

fn children(value: &Value) -> Vec<&Value> {
    match value {
        Value::Array(items) => items.iter().collect(),
        Value::Object(fields) => fields.values().collect(),
        _ => Vec::new(),
    }
}

fn descendants(value: &Value) -> Vec<&Value> {
    [value].into_iter().chain(children(value).into_iter().flat_map(descendants)).collect()
}

fn index(rest: &mut &str) -> Result<Option<i64>> {
    match take_word(rest, "") {
        "" => Ok(None),
        word => word.parse().map(Some).with_context(|| format!("{word:?} is not an index")),
    }
}

fn literal(rest: &mut &str) -> Result<Value> {
    *rest = rest.trim_start();
    if let Some(text) = take_string(rest)? {
        return Ok(text.into());
    }
    let word = take_word(rest, ".+");
    word.parse().ok().with_context(|| format!("a filter compares with a number, a string, true or false, not {word:?}"))
}

fn expect(rest: &mut &str, mark: &str) -> Result<()> {
    *rest = rest.trim_start();
    take(rest, mark).then_some(()).with_context(|| format!("expected {mark} at {rest:?}"))
}

/// `operator` is one of `==`, `!=`, `<`, `<=`, `>` and `>=`.
fn compare(left: &Value, operator: &str, right: &Value) -> Result<bool> {
    let order = match (left, right) {
        (Value::Number(left), Value::Number(right)) => left.as_f64().partial_cmp(&right.as_f64()),
        (Value::String(left), Value::String(right)) => Some(left.cmp(right)),
        (Value::Bool(left), Value::Bool(right)) => Some(left.cmp(right)),
        _ => None,
    };
    Ok(match order.with_context(|| format!("{left} cannot be compared with {right}"))? {
        Ordering::Less => matches!(operator, "<" | "<=" | "!="),
        Ordering::Equal => matches!(operator, "<=" | "==" | ">="),
        Ordering::Greater => matches!(operator, ">" | ">=" | "!="),
    })
}

/// Takes a quoted string off the front of `rest`, if it starts with one.
fn take_string(rest: &mut &str) -> Result<Option<String>> {
    let mut characters = rest.chars();
    let Some(quote) = characters.next().filter(|first| "\"'`".contains(*first)) else { return Ok(None) };
    let mut text = String::new();
    loop {
        match characters.next().context("a string has no closing quote")? {
            end if end == quote => break,
            '\\' if quote != '`' => text.push(match characters.next() {
                Some('n') => '\n',
                Some('r') => '\r',
                Some('t') => '\t',
                Some(same @ ('\\' | '"' | '\'')) => same,
                _ => return Err(Failure::new(r#"a string may use only the escapes \n, \r, \t, \\, \" and \'"#)),
            }),
            other => text.push(other),
        }
    }
    *rest = characters.as_str();
    Ok(Some(text))
}

/// Takes letters, digits, `_`, `-` and any of `also` off the front of `rest`.
fn take_word<'a>(rest: &mut &'a str, also: &str) -> &'a str {
    let end = rest.find(|c: char| !(c.is_alphanumeric() || "_-".contains(c) || also.contains(c)));
    let (word, after) = rest.split_at(end.unwrap_or(rest.len()));
    *rest = after;
    word
}

fn take(rest: &mut &str, prefix: &str) -> bool {
    rest.strip_prefix(prefix).map(|after| *rest = after).is_some()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn render(template: &str) -> Result<String> {
        let data = json!({"list": [{"name": "a", "left": 5, "ca": "x"}, {"name": "b", "left": 70}], "kind": "K"});
        Template::parse(template)?.render(&data, false, false)
    }

    #[test]
    fn paths_select() {
        for (template, expected) in [
            ("{.list[*].left}", "5 70"),
            ("{.list[?(@.left<60.0)]}", r#"{"name":"a","left":5,"ca":"x"}"#),
            ("{.list[?(@.left >= 70)].name}", "b"),
            ("{.list[?(@.name!='a')].left}|{.list[?(@.ca)].name}|{.list[?(@.left<0)].name}", "70|a|"),
            ("{..name} {.list[-1]['name']} {.list[:1].name}", "a b b a"),
            (r#"{range .list[*]}{.name}{"\t}"}{$.kind};{end}."#, "a\t}K;b\t}K;."),
        ] {
            assert_eq!(render(template).unwrap(), expected, "{template}");
        }
    }

    #[test]
    fn mistakes_are_named() {
        for (template, expected) in [
            ("{.kind", "expected }"),
            ("{end}", "expected }"),
            ("{.absent}", "absent is not found"),
            ("{.list[2]}", "out of bounds"),
            ("{.list[-9223372036854775808:]}", "out of bounds"),
            ("{.list[?(@.name<3)]}", "cannot be compared"),
            (&"{range .}".repeat(10_000), "nests deeper"),
        ] {
            assert!(render(template).unwrap_err().to_string().contains(expected), "{expected}");
        }
    }
}

//! The part of Go's templates that picks fields out of an object. The rest is refused by name.

use careen_core::{Context, Failure, Result};
use itertools::Itertools;
use serde_json::Value;

use super::{MAX_DEPTH, compare, take, take_string, take_word};

const COMPARISONS: [(&str, &str); 6] =
    [("eq", "=="), ("ne", "!="), ("lt", "<"), ("le", "<="), ("gt", ">"), ("ge", ">=")];

#[derive(Default)]
pub(super) struct Template(Vec<Piece>);

enum Piece {
    Text(String),
    Print(Vec<Word>),
    Block { is_range: bool, subject: Vec<Word>, body: Template, otherwise: Template },
}

enum Word {
    /// Such as `.`, `.a.b` or `$.a`.
    Field(String),
    Literal(Value),
    Name(String),
}

#[derive(PartialEq)]
enum Ending {
    Else,
    End,
    OfText,
}

impl Template {
    pub(super) fn parse(mut text: &str) -> Result<Self> {
        match Self::block(&mut text, 0)? {
            (template, Ending::OfText) => Ok(template),
            _ => Err(Failure::new("an else or an end has no if and no range")),
        }
    }

    fn block(rest: &mut &str, depth: usize) -> Result<(Self, Ending)> {
        if depth > MAX_DEPTH {
            return Err(Failure::new(format!("it nests deeper than {MAX_DEPTH} levels")));
        }
        let mut pieces = Vec::new();
        while let Some((text, action)) = rest.split_once("{{") {
            *rest = action;
            pieces.push(Piece::Text(if take(rest, "- ") { text.trim_end() } else { text }.to_owned()));
            let mut words = words(rest)?;
            let keyword = if let Some(Word::Name(name)) = words.first() { name.as_str() } else { "" };
            match (keyword, words.len()) {
                ("else", 1) => return Ok((Self(pieces), Ending::Else)),
                ("end", 1) => return Ok((Self(pieces), Ending::End)),
                ("if" | "range", _) => {
                    let (is_range, subject) = (keyword == "range", words.split_off(1));
                    let (body, mut ending) = Self::block(rest, depth + 1)?;
                    let mut otherwise = Self::default();
                    if ending == Ending::Else {
                        (otherwise, ending) = Self::block(rest, depth + 1)?;
                    }
                    if ending != Ending::End {
                        return Err(Failure::new("an if or a range has no {{end}}"));
                    }
                    pieces.push(Piece::Block { is_range, subject, body, otherwise });
                }
                _ => pieces.push(Piece::Print(words)),
            }
        }
        pieces.push(Piece::Text(std::mem::take(rest).to_owned()));
        Ok((Self(pieces), Ending::OfText))
    }

    pub(super) fn render(&self, root: &Value, allow_missing: bool) -> Result<String> {
        self.render_at(Scope { root, dot: root, allow_missing })
    }

    fn render_at(&self, scope: Scope<'_>) -> Result<String> {
        let render = |piece: &Piece| match piece {
            Piece::Text(text) => Ok(text.clone()),
            Piece::Print(words) => Ok(match scope.evaluate(words)? {
                Value::Null => "<no value>".to_owned(),
                value => printed(&value),
            }),
            Piece::Block { is_range, subject, body, otherwise } => {
                let each = |dot| body.render_at(Scope { dot, ..scope });
                match &scope.evaluate(subject)? {
                    value if !is_true(value) => otherwise.render_at(scope),
                    _ if !is_range => body.render_at(scope),
                    Value::Array(items) => items.iter().map(each).collect(),
                    Value::Object(fields) => fields.values().map(each).collect(),
                    other => Err(Failure::new(format!("range cannot go through {other}"))),
                }
            }
        };
        self.0.iter().map(render).collect()
    }
}

/// The words of one action, up to and with its closing braces.
fn words(rest: &mut &str) -> Result<Vec<Word>> {
    let mut words = Vec::new();
    loop {
        *rest = rest.trim_start();
        if take(rest, "-}}") {
            *rest = rest.trim_start();
            return Ok(words);
        }
        if take(rest, "}}") {
            return Ok(words);
        }
        if let Some(text) = take_string(rest)? {
            words.push(Word::Literal(text.into()));
            continue;
        }
        words.push(match take_word(rest, ".$") {
            "" if rest.is_empty() => return Err(Failure::new("an action has no closing }}")),
            "" => return Err(unsupported(&rest.chars().take(1).collect::<String>())),
            word if word == "$" || word.starts_with('.') || word.starts_with("$.") => Word::Field(word.to_owned()),
            word if is_known(word) => Word::Name(word.to_owned()),
            word => Word::Literal(word.parse().map_err(|_| unsupported(word))?),
        });
    }
}

fn is_known(name: &str) -> bool {
    matches!(name, "if" | "range" | "else" | "end" | "index" | "len" | "not") || operator(name).is_some()
}

fn operator(name: &str) -> Option<&'static str> {
    COMPARISONS.into_iter().find(|(function, _)| *function == name).map(|(_, operator)| operator)
}

fn unsupported(what: &str) -> Failure {
    Failure::bad_input(format!("careen's Go templates do not support {what:?}")).hint(
        "they have fields, strings, range, if, else, index, len, not, eq, ne, lt, le, gt and ge; for more, use -o json",
    )
}

#[derive(Clone, Copy)]
struct Scope<'a> {
    root: &'a Value,
    dot: &'a Value,
    allow_missing: bool,
}

impl Scope<'_> {
    fn evaluate(self, words: &[Word]) -> Result<Value> {
        let (name, arguments) = match words {
            [Word::Name(name), arguments @ ..] => (name.as_str(), arguments),
            [only] => return self.value_of(only),
            _ => return Err(Failure::new("an action needs one value, or a function and its arguments")),
        };
        let values = arguments.iter().map(|word| self.value_of(word)).collect::<Result<Vec<_>>>()?;
        match (name, values.as_slice(), operator(name)) {
            (_, [left, right], Some(operator)) => compare(left, operator, right).map(Value::from),
            ("not", [value], _) => Ok((!is_true(value)).into()),
            ("len", [Value::Array(items)], _) => Ok(items.len().into()),
            ("len", [Value::Object(fields)], _) => Ok(fields.len().into()),
            ("len", [Value::String(text)], _) => Ok(text.len().into()),
            ("index", [value, keys @ ..], _) => keys.iter().try_fold(value, element).cloned(),
            _ => Err(Failure::new(format!("{name} cannot take these arguments"))),
        }
    }

    fn value_of(self, word: &Word) -> Result<Value> {
        let path = match word {
            Word::Literal(value) => return Ok(value.clone()),
            Word::Name(name) => return Err(unsupported(&format!("{name} as an argument"))),
            Word::Field(path) => path,
        };
        let (start, fields) = path.strip_prefix('$').map_or((self.dot, path.as_str()), |fields| (self.root, fields));
        let found = fields.split('.').filter(|name| !name.is_empty()).try_fold(start, |value, name| value.get(name));
        found.cloned().or(self.allow_missing.then_some(Value::Null)).with_context(|| format!("{path} is not found"))
    }
}

fn element<'a>(value: &'a Value, key: &Value) -> Result<&'a Value> {
    let found = match key {
        Value::String(name) if value.is_object() => Some(&value[name]),
        _ => key.as_u64().and_then(|index| value.get(usize::try_from(index).ok()?)),
    };
    found.with_context(|| format!("the index {key} is out of range"))
}

fn is_true(value: &Value) -> bool {
    match value {
        Value::Null => false,
        Value::Bool(value) => *value,
        Value::Number(number) => number.as_f64() != Some(0.0),
        Value::String(text) => !text.is_empty(),
        Value::Array(items) => !items.is_empty(),
        Value::Object(fields) => !fields.is_empty(),
    }
}

fn printed(value: &Value) -> String {
    match value {
        Value::Null => "<nil>".to_owned(),
        Value::String(text) => text.clone(),
        Value::Array(items) => format!("[{}]", items.iter().map(printed).join(" ")),
        Value::Object(fields) => {
            format!("map[{}]", fields.iter().map(|(key, value)| format!("{key}:{}", printed(value))).join(" "))
        }
        other => other.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn render(template: &str) -> Result<String> {
        let data = json!({"list": [{"name": "a", "left": 5}, {"name": "b", "left": 70}], "kind": "K"});
        Template::parse(template)?.render(&data, true)
    }

    #[test]
    fn fields_ranges_and_conditions() {
        for (template, expected) in [
            (r#"{{range .list}}{{.name}}{{$.kind}}{{"}}\n"}}{{end}}"#, "aK}}\nbK}}\n"),
            ("{{range .list -}} {{if lt .left 60}}soon{{else}}late{{end}} {{- end}}", "soonlate"),
            ("{{len .list}} {{index .list 1}} {{.absent}}", "2 map[name:b left:70] <no value>"),
        ] {
            assert_eq!(render(template).unwrap(), expected, "{template}");
        }
    }

    #[test]
    fn what_is_not_supported_is_named() {
        for (template, expected) in [
            ("{{.kind | len}}", r#"support "|""#),
            (r#"{{printf "%s" .kind}}"#, r#"support "printf""#),
            ("{{range $i, $x := .list}}{{end}}", r#"support "$i""#),
            ("{{range .list}}", "has no {{end}}"),
            ("{{.kind", "no closing"),
            (&"{{if .}}".repeat(10_000), "nests deeper"),
        ] {
            assert!(render(template).unwrap_err().to_string().contains(expected), "{expected}");
        }
    }
}

//! Values to text, in the block style of Kubernetes' own tools.

use serde_json::Value;

use super::is_false_blank;
use super::scalar::is_ambiguous;

/// YAML allows 1024 characters before the colon of a key.
const LONGEST_SIMPLE_KEY: usize = 1000;

/// `comment` is asked about each scalar and empty collection, by the keys and indices that lead to it.
pub(crate) fn emit(value: &Value, comment: &dyn Fn(&[String]) -> Option<String>) -> String {
    let mut emitter = Emitter { out: String::new(), path: Vec::new(), comment };
    emitter.value(value, 0);
    emitter.out
}

struct Emitter<'a> {
    out: String,
    path: Vec<String>,
    comment: &'a dyn Fn(&[String]) -> Option<String>,
}

impl Emitter<'_> {
    /// The first line is already indented.
    fn value(&mut self, value: &Value, indent: usize) {
        match value {
            Value::Object(fields) if !fields.is_empty() => {
                for (index, (key, value)) in fields.iter().enumerate() {
                    self.indent(if index == 0 { 0 } else { indent });
                    self.field(key, value, indent);
                }
            }
            Value::Array(items) if !items.is_empty() => {
                for (index, item) in items.iter().enumerate() {
                    self.indent(if index == 0 { 0 } else { indent });
                    self.out.push_str("- ");
                    self.child(index.to_string(), item, indent + 2);
                }
            }
            Value::String(text) if indent > 0 && suits_block(text) => {
                self.line(if text.ends_with('\n') { "|" } else { "|-" });
                for line in text.lines() {
                    self.indent(if line.is_empty() { 0 } else { indent });
                    self.out.extend([line, "\n"]);
                }
            }
            Value::String(text) => self.line(&inline(text)),
            other => self.line(&other.to_string()),
        }
    }

    fn field(&mut self, key: &str, value: &Value, indent: usize) {
        let written = inline(key);
        if written.len() > LONGEST_SIMPLE_KEY {
            self.out.extend(["? ", &written, "\n"]);
            self.indent(indent);
        } else {
            self.out.push_str(&written);
        }
        let own_line = match value {
            Value::Object(fields) if !fields.is_empty() => Some(indent + 2),
            Value::Array(items) if !items.is_empty() => Some(indent),
            _ => None,
        };
        self.out.push_str(if own_line.is_some() { ":\n" } else { ": " });
        self.indent(own_line.unwrap_or(0));
        self.child(key.to_owned(), value, own_line.unwrap_or(indent + 2));
    }

    fn child(&mut self, step: String, value: &Value, indent: usize) {
        self.path.push(step);
        self.value(value, indent);
        self.path.pop();
    }

    fn line(&mut self, text: &str) {
        self.out.push_str(text);
        if let Some(comment) = (self.comment)(&self.path) {
            self.out.extend(["  # ", &comment]);
        }
        self.out.push('\n');
    }

    fn indent(&mut self, width: usize) {
        self.out.extend(std::iter::repeat_n(' ', width));
    }
}

fn needs_escape(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}')
}

fn suits_block(text: &str) -> bool {
    text.contains('\n')
        && !text.starts_with([' ', '\n'])
        && !text.ends_with("\n\n")
        && !text.lines().any(|line| line.ends_with(' '))
        && !text.contains(|c| c != '\n' && needs_escape(c))
}

fn inline(text: &str) -> String {
    if is_ambiguous(text) || text.contains(needs_escape) {
        double_quoted(text)
    } else if looks_like_syntax(text) {
        format!("'{}'", text.replace('\'', "''"))
    } else {
        text.to_owned()
    }
}

fn looks_like_syntax(text: &str) -> bool {
    text.starts_with(|c| " #,[]{}&*!|>'\"%@`".contains(c) || is_false_blank(c))
        || ["- ", "? ", "---", "..."].iter().any(|start| text.starts_with(start))
        || matches!(text, "-" | "?")
        || text.ends_with([' ', ':'])
        || text.contains(": ")
        || text.contains(" #")
}

fn double_quoted(text: &str) -> String {
    let mut out = String::from('"');
    for c in text.chars() {
        match c {
            '"' | '\\' | '\n' | '\r' | '\t' => out.extend(c.escape_default()),
            _ if needs_escape(c) => out.push_str(&format!("\\u{:04X}", u32::from(c))),
            _ => out.push(c),
        }
    }
    out + "\""
}

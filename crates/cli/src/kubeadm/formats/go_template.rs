//! Go's templates, over JSON.

use careen_core::Result;
use gtmpl_ng::{Context, Value as Go};
use serde_json::Value;

pub(super) struct Template(gtmpl_ng::Template);

impl Template {
    pub(super) fn parse(text: &str) -> Result<Self> {
        let mut template = gtmpl_ng::Template::default();
        template.parse(text)?;
        Ok(Self(template))
    }

    pub(super) fn render(&self, root: &Value, allow_missing: bool) -> Result<String> {
        Ok(self.0.render(&Context::from(to_go(root, allow_missing)))?)
    }
}

/// A map may lack a key, and a struct may not.
fn to_go(value: &Value, allow_missing: bool) -> Go {
    match value {
        Value::Null => Go::NoValue,
        Value::Bool(value) => (*value).into(),
        Value::Number(number) => number.as_i64().map_or_else(|| number.as_f64().into(), Go::from),
        Value::String(text) => text.into(),
        Value::Array(items) => Go::Array(items.iter().map(|item| to_go(item, allow_missing)).collect()),
        Value::Object(fields) => {
            let fields = fields.iter().map(|(key, field)| (key.clone(), to_go(field, allow_missing))).collect();
            if allow_missing { Go::Map(fields) } else { Go::Object(fields) }
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn render(template: &str, allow_missing: bool) -> Result<String> {
        let data = json!({"list": [{"name": "a", "left": 5}, {"name": "b", "left": 70}], "kind": "K"});
        Template::parse(template)?.render(&data, allow_missing)
    }

    #[test]
    fn fields_ranges_conditions_and_functions() {
        for (template, expected) in [
            (r#"{{range .list}}{{.name}}{{$.kind}}{{"}}\n"}}{{end}}"#, "aK}}\nbK}}\n"),
            ("{{range .list -}} {{if lt .left 60}}soon{{else}}late{{end}} {{- end}}", "soonlate"),
            ("{{len .list}} {{index .list 1}} {{.absent}}", "2 map[left:70 name:b] <no value>"),
            (r#"{{.kind | len}} {{printf "%s" .kind}}"#, "1 K"),
            ("{{range $i, $x := .list}}{{if ge $x.left 70.0}}{{$i}}{{end}}{{end}}", "1"),
        ] {
            assert_eq!(render(template, true).unwrap(), expected, "{template}");
        }
    }

    #[test]
    fn mistakes_are_named() {
        for (template, expected) in [
            ("{{.absent}}", "absent"),
            ("{{range .list}}", "unexpected"),
            ("{{.kind", "unclosed action"),
            (&"{{if .}}".repeat(10_000), "nest"),
        ] {
            let problem = render(template, false).unwrap_err().to_string();
            assert!(problem.contains(expected), "{problem}");
        }
    }
}

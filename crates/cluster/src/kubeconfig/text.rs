//! Edits a kubeconfig's text in place, so that its comments, order and line ends survive.

use std::ops::Range;

use careen_api::yaml;
use careen_core::{Failure, Result};
use serde_json::{Map, Value, json};

const LISTS: [&str; 3] = ["clusters", "contexts", "users"];
const CURRENT: &str = "current-context";

/// Each edit is made twice: on the data, which is the truth, and on the lines. The lines are
/// written only if they read back as that data; otherwise the data is written afresh.
pub(super) struct Kubeconfig {
    original: Map<String, Value>,
    data: Map<String, Value>,
    lines: Vec<String>,
    line_end: &'static str,
    is_json: bool,
}

impl Kubeconfig {
    pub(super) fn parse(bytes: &[u8]) -> Result<Self> {
        let text = &careen_api::input::decode("the kubeconfig", bytes)?;
        let original = match yaml::documents(text)?.as_slice() {
            [] => Map::new(),
            [Value::Object(data)] => data.clone(),
            _ => return Err(Failure::new("it is not one YAML mapping")),
        };
        if let Some(kind) = original.get("kind").filter(|kind| *kind != "Config") {
            return Err(Failure::new(format!("its kind is {kind}, not \"Config\"")));
        }
        if let Some(key) =
            LISTS.iter().find(|key| original.get(**key).is_some_and(|list| !list.is_array() && !list.is_null()))
        {
            return Err(Failure::new(format!("its `{key}` is not a list")));
        }
        Ok(Self {
            data: original.clone(),
            original,
            lines: text.lines().map(str::to_owned).collect(),
            line_end: if text.contains("\r\n") { "\r\n" } else { "\n" },
            is_json: text.trim_start().starts_with('{'),
        })
    }

    pub(super) fn changed(&self) -> bool {
        self.data != self.original
    }

    /// Whether nothing of anyone's is left in it.
    pub(super) fn is_blank(&self) -> bool {
        let empty = |value: &Value| [json!(null), json!(""), json!([]), json!({})].contains(value);
        self.data.iter().all(|(key, value)| key == "apiVersion" || key == "kind" || empty(value))
            && !self.lines.iter().any(|line| line.contains('#'))
    }

    pub(super) fn current_context(&self) -> Option<&str> {
        self.data.get(CURRENT)?.as_str().filter(|name| !name.is_empty())
    }

    pub(super) fn has_context(&self, name: &str) -> bool {
        self.list("contexts").iter().any(|entry| entry["name"] == name)
    }

    pub(super) fn set_current_context(&mut self, name: &str) {
        self.set_key(CURRENT, json!(name));
    }

    /// Makes the cluster, context and user called `name` those of the kubeconfig `source`, or removes them.
    pub(super) fn set_entries(&mut self, name: &str, source: Option<&Value>) {
        if self.data.is_empty() {
            self.set_key("apiVersion", json!("v1"));
            self.set_key("kind", json!("Config"));
        }
        for key in LISTS {
            let entry = source.map(|source| &source[key][0]);
            let found = self.list(key).iter().enumerate().find(|(_, entry)| entry["name"] == name);
            let mut entry = entry.cloned();
            // `kubectl config set-context --current --namespace` is the user's choice to keep.
            if let (Some(entry), Some(namespace)) =
                (&mut entry, found.and_then(|(_, old)| old.pointer("/context/namespace")))
            {
                entry["context"]["namespace"] = namespace.clone();
            }
            if found.map(|(_, old)| old) != entry.as_ref() {
                self.replace_entry(key, found.map(|(index, _)| index), entry);
            }
        }
    }

    pub(super) fn render(&self) -> Result<String> {
        if self.is_json {
            return Ok(serde_json::to_string_pretty(&self.data)? + "\n");
        }
        let edited = self.lines.join(self.line_end) + self.line_end;
        if yaml::documents(&edited).is_ok_and(|read| read == [Value::Object(self.data.clone())]) {
            return Ok(edited);
        }
        Ok(yaml::to_string(&self.data)?)
    }

    fn list(&self, key: &str) -> &[Value] {
        self.data.get(key).and_then(Value::as_array).map_or(&[], Vec::as_slice)
    }

    /// Replaces the entry at `index`, or adds one at the end.
    fn replace_entry(&mut self, key: &str, index: Option<usize>, entry: Option<Value>) {
        let mut list = self.list(key).to_vec();
        let items = self.item_lines(key);
        let in_place = !list.is_empty() && items.len() == list.len();
        list.splice(index.map_or(list.len()..list.len(), |index| index..index + 1), entry.clone());
        let Some(last) = items.last().filter(|_| in_place && !list.is_empty()) else {
            return self.set_key(key, json!(list));
        };

        let indent = " ".repeat(indent_of(&self.lines[last.start]));
        let new_lines = entry.iter().flat_map(|entry| lines_of(&json!([entry]))).map(|line| format!("{indent}{line}"));
        self.lines.splice(index.map_or(last.end..last.end, |index| items[index].clone()), new_lines);
        self.data.insert(key.to_owned(), json!(list));
    }

    fn set_key(&mut self, key: &str, value: Value) {
        if self.data.get(key) != Some(&value) {
            let old = self.key_lines(key).unwrap_or(self.lines.len()..self.lines.len());
            let mut new_lines = lines_of(&json!({key: value}));
            let remark = self.lines.get(old.start).and_then(|line| line.find(" #").map(|at| &line[at..]));
            if let (Some(first), Some(remark)) = (new_lines.first_mut(), remark) {
                first.push_str(remark);
            }
            self.lines.splice(old, new_lines);
            self.data.insert(key.to_owned(), value);
        }
    }

    /// The lines of a top-level key and its value.
    fn key_lines(&self, key: &str) -> Option<Range<usize>> {
        let start =
            self.lines.iter().position(|line| line.strip_prefix(key).is_some_and(|rest| rest.starts_with(':')))?;
        let next_key = |line: &String| is_content(line) && !line.starts_with([' ', '-']) || line.starts_with("---");
        let end =
            self.lines[start + 1..].iter().position(next_key).map_or(self.lines.len(), |offset| start + 1 + offset);
        Some(self.without_trailing_comments(start..end))
    }

    /// The lines of each item of a top-level block list.
    fn item_lines(&self, key: &str) -> Vec<Range<usize>> {
        let Some(block) = self.key_lines(key) else { return Vec::new() };
        let dashes: Vec<_> = block.clone().filter(|&at| self.lines[at].trim_start().starts_with('-')).collect();
        let depth = dashes.first().map(|&at| indent_of(&self.lines[at]));
        let starts: Vec<_> = dashes.into_iter().filter(|&at| Some(indent_of(&self.lines[at])) == depth).collect();
        let ends = starts.iter().skip(1).chain([&block.end]);
        starts.iter().zip(ends).map(|(&start, &end)| self.without_trailing_comments(start..end)).collect()
    }

    /// A comment above a line belongs to that line.
    fn without_trailing_comments(&self, lines: Range<usize>) -> Range<usize> {
        lines.start..lines.clone().rfind(|&at| is_content(&self.lines[at])).map_or(lines.end, |last| last + 1)
    }
}

fn lines_of(value: &Value) -> Vec<String> {
    yaml::to_string(value).unwrap_or_default().lines().map(str::to_owned).collect()
}

fn indent_of(line: &str) -> usize {
    line.len() - line.trim_start().len()
}

fn is_content(line: &str) -> bool {
    !line.trim().is_empty() && !line.trim_start().starts_with('#')
}

#[cfg(test)]
mod tests {
    use super::*;

    const USERS_FILE: &str = "\
# Work clusters.
apiVersion: v1
kind: Config
clusters:
  # Careful with this one.
  - name: prod
    cluster: {server: 'https://prod.example:6443', x-vendor: 7}

# Contexts next.
contexts:
- name: prod
  context:
    cluster: prod
    user: prod # single sign-on
current-context: prod # the usual
users: []
preferences: {colors: true}
";

    fn own(server: &str) -> Value {
        let admin = "clusters: [{cluster: {certificate-authority-data: Q0E=}}]\nusers: [{user: {token: t}}]";
        yaml::from_str(&crate::kubeconfig::for_user(admin, "dev", server).unwrap()).unwrap()
    }

    fn edited(text: &str, change: impl FnOnce(&mut Kubeconfig)) -> String {
        let mut file = Kubeconfig::parse(text.as_bytes()).unwrap();
        change(&mut file);
        file.render().unwrap()
    }

    fn add(file: &mut Kubeconfig) {
        file.set_entries("careen-dev", Some(&own("https://127.0.0.1:1")));
        file.set_current_context("careen-dev");
    }

    #[test]
    fn adding_and_removing_gives_back_the_same_bytes() {
        for original in [USERS_FILE.to_owned(), USERS_FILE.replace('\n', "\r\n")] {
            let added = edited(&original, add);
            let data: Value = yaml::from_str(&added).unwrap();
            assert_eq!(data["clusters"][1]["cluster"]["server"], "https://127.0.0.1:1");
            assert_eq!((&data["users"][0]["name"], &data[CURRENT]), (&json!("careen-dev"), &json!("careen-dev")));
            let removed = edited(&added, |file| {
                file.set_entries("careen-dev", None);
                file.set_current_context("prod");
            });
            assert_eq!(removed, original);
        }
    }

    #[test]
    fn layouts_that_lines_cannot_edit_keep_their_data() {
        let data: Value = yaml::from_str(USERS_FILE).unwrap();
        let quoted_keys = USERS_FILE.replace("\nclusters:", "\n\"clusters\":");
        for original in [serde_json::to_string(&data).unwrap(), quoted_keys] {
            let after: Value = yaml::from_str(&edited(&original, add)).unwrap();
            assert_eq!((&after["clusters"][0], &after["preferences"]), (&data["clusters"][0], &data["preferences"]));
            assert_eq!(after["clusters"][1]["name"], "careen-dev");
        }
    }

    #[test]
    fn a_new_server_address_keeps_the_chosen_namespace() {
        let chosen = edited("", add).replace("    user: careen-dev", "    user: careen-dev\n    namespace: web");
        let moved = edited(&chosen, |file| file.set_entries("careen-dev", Some(&own("https://127.0.0.1:2"))));
        assert_eq!(moved, chosen.replace("127.0.0.1:1", "127.0.0.1:2"));
        assert!(moved.contains("namespace: web"));
    }

    #[test]
    fn a_file_of_another_kind_is_not_touched() {
        for text in ["kind: Cluster", "- a list", "clusters: 3", "a: [", "a: 1\n---\nb: 2"] {
            assert!(Kubeconfig::parse(text.as_bytes()).is_err(), "{text}");
        }
    }
}

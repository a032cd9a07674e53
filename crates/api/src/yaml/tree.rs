//! A document that remembers where each part of it was written.

use std::rc::Rc;

use serde_json::Value;

use super::scalar;
use crate::Position;

/// Cheap to clone, so that an anchor costs nothing until it is used.
#[derive(Clone, Debug)]
pub(crate) struct Node {
    pub(crate) at: Position,
    pub(crate) content: Content,
}

#[derive(Clone, Debug)]
pub(crate) enum Content {
    /// Unquoted text, which may mean a number, a boolean or null.
    Plain(Rc<str>),
    Text(Rc<str>),
    /// A `|` string. Its lines are lines of the file, so YAML inside it has true positions too.
    Literal(Rc<str>),
    List(Rc<Vec<Node>>),
    Map(Rc<Vec<Entry>>),
}

#[derive(Clone, Debug)]
pub(crate) struct Entry {
    pub(crate) key: Rc<str>,
    pub(crate) at: Position,
    pub(crate) value: Node,
}

impl Node {
    pub(crate) fn plain(at: Position, text: &str) -> Self {
        Self { at, content: Content::Plain(text.into()) }
    }

    pub(crate) fn string(at: Position, text: &str) -> Self {
        Self { at, content: Content::Text(text.into()) }
    }

    pub(crate) fn list(at: Position, items: Vec<Node>) -> Self {
        Self { at, content: Content::List(items.into()) }
    }

    pub(crate) fn map(at: Position, entries: Vec<Entry>) -> Self {
        Self { at, content: Content::Map(entries.into()) }
    }

    pub(crate) fn is_null(&self) -> bool {
        matches!(&self.content, Content::Plain(text) if scalar::resolve(text) == Some(Value::Null))
    }

    /// The text of any scalar but null, as it was written.
    pub(crate) fn text(&self) -> Option<&str> {
        match &self.content {
            Content::Plain(text) | Content::Text(text) | Content::Literal(text) if !self.is_null() => Some(text),
            _ => None,
        }
    }

    /// Where a line and column of this string's text are in the file. Only a `|` string can say exactly.
    pub(super) fn position_within(&self, at: Position) -> Position {
        let Content::Literal(text) = &self.content else { return self.at };
        // The string's own position is that of its first line that is not blank.
        let blank_lines = text.len() - text.trim_start_matches('\n').len();
        Position {
            line: self.at.line + at.line.saturating_sub(blank_lines + 1),
            column: self.at.column + at.column - 1,
        }
    }

    /// Where a byte of this string's text is in the file.
    pub(crate) fn position_of(&self, offset: usize) -> Position {
        let before = self.text().and_then(|text| text.get(..offset)).unwrap_or_default();
        let column = before.rsplit('\n').next().unwrap_or_default().chars().count() + 1;
        self.position_within(Position { line: before.matches('\n').count() + 1, column })
    }

    pub(crate) fn items(&self) -> &[Node] {
        if let Content::List(items) = &self.content { items } else { &[] }
    }

    pub(crate) fn entries(&self) -> &[Entry] {
        if let Content::Map(entries) = &self.content { entries } else { &[] }
    }

    pub(crate) fn entry(&self, key: &str) -> Option<&Entry> {
        self.entries().iter().find(|entry| &*entry.key == key)
    }

    pub(crate) fn get(&self, key: &str) -> Option<&Node> {
        self.entry(key).map(|entry| &entry.value)
    }

    pub(crate) fn text_of(&self, key: &str) -> Option<&str> {
        self.get(key)?.text()
    }

    /// Where a key is written, or else the map that lacks it.
    pub(crate) fn key_position(&self, key: &str) -> Position {
        self.entry(key).map_or(self.at, |entry| entry.at)
    }

    /// The node at a path of keys.
    pub(crate) fn get_mut(&mut self, path: &[&str]) -> Option<&mut Node> {
        path.iter().try_fold(self, |node, key| {
            node.entries_mut()?.iter_mut().find(|entry| &*entry.key == *key).map(|entry| &mut entry.value)
        })
    }

    pub(crate) fn remove(&mut self, key: &str) -> Option<Entry> {
        let entries = self.entries_mut()?;
        entries.iter().position(|entry| &*entry.key == key).map(|index| entries.remove(index))
    }

    /// Does nothing unless this is a map.
    pub(crate) fn set(&mut self, key: &str, value: Node) {
        self.remove(key);
        if let Some(entries) = self.entries_mut() {
            entries.push(Entry { key: key.into(), at: value.at, value });
        }
    }

    fn entries_mut(&mut self) -> Option<&mut Vec<Entry>> {
        if let Content::Map(entries) = &mut self.content { Some(Rc::make_mut(entries)) } else { None }
    }

    pub(crate) fn to_value(&self) -> Value {
        match &self.content {
            Content::Plain(text) => scalar::resolve(text).unwrap_or_else(|| (**text).into()),
            Content::Text(text) | Content::Literal(text) => (**text).into(),
            Content::List(items) => items.iter().map(Node::to_value).collect(),
            Content::Map(entries) => entries.iter().map(|entry| (&*entry.key, entry.value.to_value())).collect(),
        }
    }
}

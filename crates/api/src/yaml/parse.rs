//! Text to trees, within limits, with aliases and merge keys resolved.

use std::{
    collections::{HashMap, HashSet},
    rc::Rc,
};

use base64::prelude::{BASE64_STANDARD, Engine};
use granit_parser::{Event, Marker, Options, Parser, ScalarStyle, Tag};

use super::{Content, Entry, Error, Node};
use crate::Position;

const MAX_NESTING: usize = 128;
const MAX_ALIASED_VALUES: usize = 100_000;
const MAX_ALIASED_MIB: usize = 4;

#[derive(Default)]
pub(crate) struct Parsed {
    /// Empty documents are left out.
    pub(crate) documents: Vec<Node>,
    /// Keys that a map repeats. The last one holds, as in Go.
    pub(crate) duplicates: Vec<Error>,
}

pub(crate) fn parse(text: &str) -> Result<Parsed, Error> {
    Reader::default().parse(text)
}

/// Holds one file, with any YAML inside its strings, to one limit on aliases.
#[derive(Default)]
pub(crate) struct Reader {
    aliased: Size,
}

impl Reader {
    pub(crate) fn parse(&mut self, text: &str) -> Result<Parsed, Error> {
        self.parse_placed(text.strip_prefix('\u{feff}').unwrap_or(text), |at| at)
    }

    /// Parses a string's text, giving positions in the file that holds the string.
    pub(crate) fn parse_embedded(&mut self, string: &Node) -> Result<Parsed, Error> {
        self.parse_placed(string.text().unwrap_or_default(), |at| string.position_within(at))
    }

    fn parse_placed(&mut self, text: &str, place: impl Fn(Position) -> Position) -> Result<Parsed, Error> {
        let mut options = Options::default();
        options.set_emit_comments(false);
        let aliased = &mut self.aliased;
        let mut builder = Builder { parsed: Parsed::default(), open: Vec::new(), anchors: HashMap::new(), aliased };
        for event in Parser::new_from_str_with_options(text, options) {
            let (event, span) = event.map_err(|error| {
                let at = place(position(error.marker()));
                // The scanner looks ahead through brackets, and so meets its own, higher limit first.
                let is_nesting = error.info().contains("recursion limit");
                if is_nesting { too_deep(at) } else { Error::at(at, format!("invalid YAML: {}", error.info())) }
            })?;
            builder.take(event, place(position(&span.start)))?;
        }
        Ok(builder.parsed)
    }
}

fn position(marker: &Marker) -> Position {
    Position { line: marker.line(), column: marker.col() + 1 }
}

fn too_deep(at: Position) -> Error {
    Error::at(at, format!("nested deeper than the limit of {MAX_NESTING} levels"))
}

/// What a node amounts to with its aliases written out.
#[derive(Clone, Copy, Default)]
struct Size {
    values: usize,
    bytes: usize,
    depth: usize,
}

/// A list or map whose end has not been seen. A map's children are keys and values in turn.
struct Open {
    at: Position,
    anchor: usize,
    children: Vec<Node>,
    size: Size,
}

struct Builder<'a> {
    parsed: Parsed,
    open: Vec<Open>,
    anchors: HashMap<usize, (Node, Size)>,
    aliased: &'a mut Size,
}

impl Builder<'_> {
    fn take(&mut self, event: Event<'_>, at: Position) -> Result<(), Error> {
        match event {
            Event::Scalar(text, style, anchor, tag) => {
                let size = Size { values: 1, bytes: text.len(), depth: 0 };
                let content = scalar(&text, style, tag.as_deref()).map_err(|message| Error::at(at, message))?;
                self.finish(Node { at, content }, size, anchor);
            }
            Event::SequenceStart(_, anchor, _) | Event::MappingStart(_, anchor, _) => {
                if self.open.len() == MAX_NESTING {
                    return Err(too_deep(at));
                }
                self.open.push(Open { at, anchor, children: Vec::new(), size: Size { values: 1, bytes: 0, depth: 1 } });
            }
            Event::SequenceEnd | Event::MappingEnd => {
                if let Some(Open { at, anchor, children, size }) = self.open.pop() {
                    let node = match event {
                        Event::MappingEnd => Node::map(at, self.entries(&children)?),
                        _ => Node::list(at, children),
                    };
                    self.finish(node, size, anchor);
                }
            }
            Event::Alias(anchor) => self.alias(anchor, at)?,
            _ => {}
        }
        Ok(())
    }

    fn alias(&mut self, anchor: usize, at: Position) -> Result<(), Error> {
        let (node, size) =
            self.anchors.get(&anchor).cloned().ok_or_else(|| Error::at(at, "an alias cannot contain itself"))?;
        self.aliased.values += size.values;
        self.aliased.bytes += size.bytes;
        if self.aliased.values > MAX_ALIASED_VALUES || self.aliased.bytes > MAX_ALIASED_MIB << 20 {
            let limit = format!("{MAX_ALIASED_VALUES} values or {MAX_ALIASED_MIB} MiB");
            return Err(Error::at(at, format!("aliases expand past the limit of {limit}")));
        }
        if self.open.len() + size.depth > MAX_NESTING {
            return Err(too_deep(at));
        }
        self.finish(Node { at, ..node }, size, 0);
        Ok(())
    }

    fn finish(&mut self, node: Node, size: Size, anchor: usize) {
        if anchor != 0 {
            self.anchors.insert(anchor, (node.clone(), size));
        }
        match self.open.last_mut() {
            Some(parent) => {
                parent.children.push(node);
                parent.size.values += size.values;
                parent.size.bytes += size.bytes;
                parent.size.depth = parent.size.depth.max(size.depth + 1);
            }
            None if node.is_null() => {}
            None => self.parsed.documents.push(node),
        }
    }

    fn entries(&mut self, children: &[Node]) -> Result<Vec<Entry>, Error> {
        let mut entries: Vec<Entry> = Vec::new();
        let mut seen: HashMap<Rc<str>, usize> = HashMap::new();
        let mut merged = Vec::new();
        for [key, value] in children.as_chunks::<2>().0 {
            let name = match &key.content {
                Content::Plain(name) if &**name == "<<" => {
                    merged.extend(merge_sources(value)?);
                    continue;
                }
                Content::Plain(name) | Content::Text(name) | Content::Literal(name) => name.clone(),
                _ => return Err(Error::at(key.at, "a key must be a string; is this an unfilled {{ template }}?")),
            };
            let entry = Entry { key: name.clone(), at: key.at, value: value.clone() };
            if let Some(&index) = seen.get(&name) {
                let message = format!("{name:?} is already set on line {}", entries[index].at.line);
                self.parsed.duplicates.push(Error::at(key.at, message));
                entries[index] = entry;
            } else {
                seen.insert(name, entries.len());
                entries.push(entry);
            }
        }
        let mut taken: HashSet<Rc<str>> = seen.into_keys().collect();
        let inherited = merged.into_iter().flat_map(Node::entries);
        entries.extend(inherited.filter(|entry| taken.insert(entry.key.clone())).cloned());
        Ok(entries)
    }
}

fn merge_sources(value: &Node) -> Result<&[Node], Error> {
    let sources = if let Content::List(items) = &value.content { items } else { std::slice::from_ref(value) };
    if sources.iter().all(|source| matches!(source.content, Content::Map(_))) {
        Ok(sources)
    } else {
        Err(Error::at(value.at, "<< takes a map or a list of maps"))
    }
}

fn scalar(text: &str, style: ScalarStyle, tag: Option<&Tag>) -> Result<Content, &'static str> {
    let standard_tag = tag.and_then(|tag| tag.suffix_in_namespace("tag:yaml.org,2002:"));
    Ok(match (standard_tag.as_deref(), style) {
        (Some("int" | "float" | "bool" | "null"), _) => Content::Plain(text.into()),
        (Some("binary"), _) => {
            let bytes = BASE64_STANDARD.decode(text.replace(['\n', ' '], "")).map_err(|_| "!!binary takes base64")?;
            Content::Text(String::from_utf8_lossy(&bytes).into())
        }
        (_, ScalarStyle::Plain) if tag.is_none() => Content::Plain(text.into()),
        (_, ScalarStyle::Literal) => Content::Literal(text.into()),
        _ => Content::Text(text.into()),
    })
}

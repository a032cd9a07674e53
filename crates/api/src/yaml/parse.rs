//! Text to trees, within limits, with aliases and merge keys resolved.

use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use base64::prelude::{BASE64_STANDARD, Engine};
use granit_parser::{Event, Marker, Options, Parser, ScalarStyle, Tag};

use super::{Content, Entry, Error, Node, false_blank, is_false_blank, typos};
use crate::Position;

pub(crate) const MAX_NESTING: usize = 128;
/// A value takes two bytes to write and about a hundred to hold, so a limit on bytes does not bound memory.
const MAX_VALUES: usize = 4_000_000;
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

/// Holds all that it reads, such as a file and the YAML inside its strings, to one set of limits.
#[derive(Clone)]
pub(crate) struct Reader {
    values: usize,
    max_values: usize,
    aliased: Size,
}

impl Default for Reader {
    fn default() -> Self {
        Self::with_limit(MAX_VALUES)
    }
}

impl Reader {
    pub(crate) fn with_limit(max_values: usize) -> Self {
        Self { values: 0, max_values, aliased: Size::default() }
    }

    /// The limit that has been passed, after which there is no use in reading more.
    pub(crate) fn passed_limit(&self) -> Option<String> {
        if self.values > self.max_values {
            Some(format!("more than the limit of {} keys and values", self.max_values))
        } else if self.aliased.values > MAX_ALIASED_VALUES || self.aliased.bytes > MAX_ALIASED_MIB << 20 {
            Some(format!("aliases expand past the limit of {MAX_ALIASED_VALUES} values or {MAX_ALIASED_MIB} MiB"))
        } else {
            None
        }
    }

    pub(crate) fn parse(&mut self, text: &str) -> Result<Parsed, Error> {
        if text.contains("\n\u{feff}") {
            // Files that were joined keep their byte order marks.
            return self.parse_placed(&text.replace("\n\u{feff}", "\n"), |at| at);
        }
        self.parse_placed(text, |at| at)
    }

    /// For documents that are all maps. As JSON they may also follow one another, or be the items of one array.
    pub(crate) fn parse_objects(&mut self, text: &str) -> Result<Parsed, Error> {
        let before = self.clone();
        let mut parsed = self.parse(text).or_else(|error| {
            let separated = self.passed_limit().is_none().then(|| separate_json(text)).flatten().ok_or(error)?;
            *self = before;
            self.parse(&separated)
        })?;
        if let [only] = &parsed.documents[..]
            && !only.items().is_empty()
            && only.items().iter().all(|item| item.get("kind").is_some())
        {
            parsed.documents = only.items().to_vec();
        }
        Ok(parsed)
    }

    /// Parses a string's text, giving positions in the file that holds the string.
    pub(crate) fn parse_embedded(&mut self, string: &Node) -> Result<Parsed, Error> {
        self.parse_placed(string.text().unwrap_or_default(), |at| string.position_within(at))
    }

    fn parse_placed(&mut self, text: &str, place: impl Fn(Position) -> Position) -> Result<Parsed, Error> {
        let mut options = Options::default();
        options.set_emit_comments(false);
        let mut builder =
            Builder { parsed: Parsed::default(), open: Vec::new(), anchors: HashMap::new(), reader: self };
        for event in Parser::new_from_str_with_options(text, options) {
            let (event, span) = event.map_err(|error| {
                let at = place(position(error.marker()));
                // The scanner looks ahead through brackets, and so meets its own, higher limit first.
                if error.info().contains("recursion limit") {
                    return too_deep(at);
                }
                let typo = typos::near(text, error.marker().line()).map(|typo| format!("; {typo}")).unwrap_or_default();
                Error::at(at, format!("invalid YAML: {}{typo}", error.info()))
            })?;
            builder.take(event, place(position(&span.start)))?;
        }
        Ok(builder.parsed)
    }
}

/// kubectl takes JSON objects one after another, as `jq` prints them. YAML wants a marker before each.
fn separate_json(text: &str) -> Option<String> {
    let mut values = serde_json::Deserializer::from_str(text).into_iter::<serde::de::IgnoredAny>();
    let (mut separated, mut start) = (String::new(), 0);
    while let Some(value) = values.next() {
        value.ok()?;
        let piece = &text[start..values.byte_offset()];
        let breaks = piece[..piece.len() - piece.trim_start().len()].matches('\n').count();
        separated.extend(["\n".repeat(breaks.max(usize::from(start > 0))).as_str(), "--- ", piece.trim_start()]);
        start = values.byte_offset();
    }
    Some(separated)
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
    reader: &'a mut Reader,
}

impl Builder<'_> {
    fn take(&mut self, event: Event<'_>, at: Position) -> Result<(), Error> {
        if matches!(event, Event::Scalar(..) | Event::SequenceStart(..) | Event::MappingStart(..)) {
            self.reader.values += 1;
            self.check_limits(at)?;
        }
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

    fn check_limits(&self, at: Position) -> Result<(), Error> {
        self.reader.passed_limit().map_or(Ok(()), |message| Err(Error::at(at, message)))
    }

    fn alias(&mut self, anchor: usize, at: Position) -> Result<(), Error> {
        let (node, size) =
            self.anchors.get(&anchor).cloned().ok_or_else(|| Error::at(at, "an alias cannot contain itself"))?;
        self.reader.aliased.values += size.values;
        self.reader.aliased.bytes += size.bytes;
        self.check_limits(at)?;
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
        if self.open.is_empty() {
            require_one_object(children)?;
        }
        for [key, value] in children.as_chunks::<2>().0 {
            let name = match &key.content {
                Content::Plain(name) if &**name == "<<" => {
                    merged.extend(merge_sources(value)?);
                    continue;
                }
                Content::Plain(name) if let Some(c) = name.chars().next().filter(|c| is_false_blank(*c)) => {
                    return Err(Error::at(key.at, format!("this key starts with {}", false_blank(c))));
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

/// Otherwise the later of two objects would hold, and the earlier be lost.
fn require_one_object(keys_and_values: &[Node]) -> Result<(), Error> {
    let second = |name| keys_and_values.iter().step_by(2).filter(|key| key.text() == Some(name)).nth(1);
    match (second("apiVersion"), second("kind")) {
        (Some(version), Some(kind)) => {
            Err(Error::at(version.at.min(kind.at), "a second apiVersion and kind; put a line of --- between documents"))
        }
        _ => Ok(()),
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
            Content::Text(str::from_utf8(&bytes).map_err(|_| "!!binary takes the base64 of UTF-8 text")?.into())
        }
        (_, ScalarStyle::Plain) if tag.is_none() => Content::Plain(text.into()),
        (_, ScalarStyle::Literal) => Content::Literal(text.into()),
        _ => Content::Text(text.into()),
    })
}

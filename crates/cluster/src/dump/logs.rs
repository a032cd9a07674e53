//! Takes credentials out of free text: those that objects had, and those that can be told by their shape.

use std::cmp::Reverse;

use careen_core::Result;
use itertools::Itertools;
use regex::bytes::{Regex, RegexBuilder};

use super::redact::REDACTED;

/// Each with what stays of it, before and after.
const SHAPES: [(&str, &str, &str); 7] = [
    // The kubelet prints the whole of a container that does not start.
    (r"&Container\{", r"(?s:.*?)", r"\} start failed"),
    (r"://[^/\s:@]*:", r"[^/\s@]+", "@"),
    (r#"(?i:password|passwd|identitytoken|secret_?access_?key)\\*"?[:=]\s?\\*"?"#, r#"[^\s"\\,}]+"#, ""),
    (r"(?i:authorization).{1,8}(?:Basic|Bearer) ", r"[\w.~+/=-]+", ""),
    ("-----BEGIN [A-Z ]*PRIVATE KEY-----", r"(?s:.*?)", "-----END"),
    // A service account's token, and a bootstrap token.
    ("", r"eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]{8,}", ""),
    (r#"[\s"'=]"#, r"[a-z0-9]{6}\.[a-z0-9]{16}", r#"(?:[\s"'\\]|$)"#),
];

pub(super) struct Scrubber(Vec<Regex>);

impl Scrubber {
    pub(super) fn new<'a>(secrets: impl Iterator<Item = &'a String>) -> Result<Self> {
        let quoted = |text: &str| {
            let json = serde_json::Value::from(text).to_string();
            json[1..json.len() - 1].to_owned()
        };
        let literals = secrets.flat_map(|it| [it.clone(), quoted(it), quoted(&quoted(it))]);
        // The first that matches wins, and one may begin with another.
        let longest_first = literals.sorted_by_key(|text| (Reverse(text.len()), text.clone())).dedup();
        let known = longest_first.map(|text| regex::escape(&text)).join("|");
        let known = (!known.is_empty()).then(|| RegexBuilder::new(&known).size_limit(usize::MAX).build());
        let shapes = SHAPES.map(|(before, secret, after)| Regex::new(&format!("(?-u)({before}){secret}({after})")));
        Ok(Self(known.into_iter().chain(shapes).collect::<Result<_, _>>()?))
    }

    pub(super) fn scrub(&self, text: &[u8]) -> Vec<u8> {
        let replacement = format!("${{1}}{REDACTED}${{2}}");
        self.0
            .iter()
            .fold(text.to_vec(), |text, pattern| pattern.replace_all(&text, replacement.as_bytes()).into_owned())
    }
}

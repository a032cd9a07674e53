//! iptables has files whose names differ only in case, which a Mac's disk takes for one. So a Mac stores each capital
//! as `!` and the small letter. Manifests and bundles have the real names.

use std::path::{Path, PathBuf};

const DISK_IGNORES_CASE: bool = cfg!(target_os = "macos");

/// `name` is relative to the folder that is unpacked into.
pub(crate) fn on_disk(name: impl AsRef<Path>) -> PathBuf {
    let name = name.as_ref();
    name.to_str().filter(|_| DISK_IGNORES_CASE).map_or(name.to_owned(), |name| escape(name).into())
}

pub(crate) fn from_disk(stored: &Path) -> PathBuf {
    stored.to_str().filter(|_| DISK_IGNORES_CASE).map_or(stored.to_owned(), |name| unescape(name).into())
}

fn escape(name: &str) -> String {
    let marked = |letter: char| (letter.is_ascii_uppercase() || letter == '!').then_some('!');
    name.chars().flat_map(|letter| marked(letter).into_iter().chain([letter.to_ascii_lowercase()])).collect()
}

fn unescape(stored: &str) -> String {
    let mut letters = stored.chars();
    let next = || match letters.next()? {
        '!' => letters.next().map(|marked| marked.to_ascii_uppercase()),
        plain => Some(plain),
    };
    std::iter::from_fn(next).collect()
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;

    use super::*;

    #[test]
    fn names_stay_apart_without_their_case_and_come_back() {
        let names = ["xtables/libxt_MARK.so", "xtables/libxt_mark.so", "xtables/libxt_!m!a!r!k.so", "Ünï/!"];
        assert!(names.iter().map(|name| escape(name).to_lowercase()).all_unique());
        assert_eq!(names.map(|name| unescape(&escape(name))), names);
    }
}

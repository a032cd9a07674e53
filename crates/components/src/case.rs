//! iptables has plugins whose names differ only in case, which a Mac's disk takes for one. So a Mac stores each capital
//! in those names as `!` and the small letter. Manifests and bundles have the real names.

use std::path::{Path, PathBuf};

const DISK_IGNORES_CASE: bool = cfg!(target_os = "macos");
const PLUGIN_PREFIXES: [&str; 3] = ["libxt_", "libipt_", "libip6t_"];

pub(crate) fn on_disk(path: impl AsRef<Path>) -> PathBuf {
    if DISK_IGNORES_CASE { rename_plugin(path.as_ref(), escape) } else { path.as_ref().to_owned() }
}

pub(crate) fn from_disk(stored: &Path) -> PathBuf {
    if DISK_IGNORES_CASE { rename_plugin(stored, unescape) } else { stored.to_owned() }
}

fn rename_plugin(path: &Path, rename: fn(&str) -> String) -> PathBuf {
    let is_plugin = |name: &&str| name.ends_with(".so") && PLUGIN_PREFIXES.iter().any(|it| name.starts_with(it));
    let name = path.file_name().and_then(|name| name.to_str()).filter(is_plugin);
    name.map_or(path.to_owned(), |name| path.with_file_name(rename(name)))
}

fn escape(name: &str) -> String {
    let mark = |letter: char| (letter.is_ascii_uppercase() || letter == '!').then_some('!');
    name.chars().flat_map(|letter| mark(letter).into_iter().chain([letter.to_ascii_lowercase()])).collect()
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
    use super::*;

    #[test]
    fn plugins_stay_apart_without_their_case_and_other_files_keep_their_names() {
        let names = ["xtables/libxt_MARK.so", "xtables/libxt_mark.so", "web/Chart.yaml"].map(Path::new);
        let stored = names.map(|name| rename_plugin(name, escape));
        assert_eq!(stored, ["xtables/libxt_!m!a!r!k.so", "xtables/libxt_mark.so", "web/Chart.yaml"].map(Path::new));
        assert_eq!(stored.map(|name| rename_plugin(&name, unescape)), names);
    }
}

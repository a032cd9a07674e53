//! Unpacks an image's files: kube-proxy's for its iptables, and the base system.

use std::io::Read;
use std::path::{Path, PathBuf};

use careen_core::Result;
use careen_core::files::if_found;

use crate::case::on_disk;
use crate::{gzip, unpack};

const WHITEOUT: &str = ".wh.";
const OPAQUE_WHITEOUT: &str = ".wh..opq";
const NOT_NEEDED: [&str; 5] =
    ["usr/local/bin/kube-proxy", "go-runner", "usr/share/doc", "usr/share/man", "usr/share/zoneinfo"];

pub(super) fn flatten(layers: &[PathBuf], root: &Path) -> Result<()> {
    for layer in layers {
        // A whiteout hides only what lower layers hold, wherever it comes in its own.
        for entry in open(layer)?.entries()? {
            let name = unpack::relative_name(&entry?.path()?)?;
            if let Some(hidden) = whiteout(&name) {
                hide(root, name.parent().unwrap_or(Path::new("")), hidden)?;
            }
        }
        for entry in open(layer)?.entries()? {
            let mut entry = entry?;
            let name = unpack::relative_name(&entry.path()?)?;
            if whiteout(&name).is_none() && !NOT_NEEDED.iter().any(|path| name.starts_with(path)) {
                unpack::write_entry(root, &name, &mut entry)?;
            }
        }
    }
    Ok(())
}

fn open(layer: &Path) -> Result<tar::Archive<impl Read>> {
    Ok(tar::Archive::new(gzip::decoded(fs_err::File::open(layer)?)?))
}

fn whiteout(name: &Path) -> Option<&str> {
    name.file_name()?.to_str()?.strip_prefix(WHITEOUT)
}

fn hide(root: &Path, folder: &Path, hidden: &str) -> Result<()> {
    for child in if_found(fs_err::read_dir(unpack::resolve(root, folder)?))?.into_iter().flatten() {
        let child = child?;
        if hidden == OPAQUE_WHITEOUT || child.file_name() == on_disk(hidden) {
            unpack::remove(&child.path())?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use tar::EntryType::{self, Directory, Link, Regular, Symlink};

    use super::*;
    use crate::oci::plain_header;

    /// Each entry is a kind, a name, and its content or target. Names go in unchecked.
    fn apply(root: &Path, layers: &[&[(EntryType, &str, &str)]]) -> Result<()> {
        let folder = tempfile::tempdir().unwrap();
        let mut files = Vec::new();
        for entries in layers {
            let mut layer = tar::Builder::new(Vec::new());
            for &(kind, name, text) in *entries {
                let content = if kind == Regular { text } else { "" };
                let mut header = plain_header(kind, 0o4755, content.len() as u64);
                header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
                header.set_link_name_literal(text).unwrap();
                header.set_cksum();
                layer.append(&header, content.as_bytes()).unwrap();
            }
            files.push(folder.path().join(files.len().to_string()));
            fs_err::write(files.last().unwrap(), layer.into_inner().unwrap()).unwrap();
        }
        fs_err::create_dir_all(root).unwrap();
        flatten(&files, root)
    }

    fn files_in(root: &Path) -> Vec<String> {
        let found = walkdir::WalkDir::new(root).sort_by_file_name().into_iter().map(Result::unwrap);
        let files = found.filter(|entry| entry.file_type().is_file());
        files.map(|entry| entry.path().strip_prefix(root).unwrap().display().to_string()).collect()
    }

    #[test]
    fn upper_layers_replace_and_hide_lower_ones() {
        let root = tempfile::tempdir().unwrap();
        let lower = [(Directory, "./", ""), (Regular, "a/old", ""), (Regular, "b/gone", ""), (Regular, "b/kept", "1")];
        let upper = [
            (Regular, "a/new", ""),
            (Regular, "a/.wh..wh..opq", ""),
            (Regular, "b/.wh.gone", ""),
            (Regular, "b/kept", "2"),
            (Link, "b/twin", "b/kept"),
            (Regular, "usr/local/bin/kube-proxy", ""),
        ];
        apply(root.path(), &[&lower, &upper]).unwrap();
        assert_eq!(files_in(root.path()), ["a/new", "b/kept", "b/twin"]);
        assert_eq!(fs_err::read_to_string(root.path().join("b/twin")).unwrap(), "2");
    }

    #[test]
    fn no_name_or_link_reaches_outside_the_folder() {
        let outside = tempfile::tempdir().unwrap();
        let (absolute, victim) = (outside.path().to_str().unwrap(), outside.path().join("victim"));
        let victim_name = victim.to_str().unwrap();
        fs_err::write(&victim, "safe").unwrap();
        let cases: [(&[_], bool); 9] = [
            (&[(Regular, "../victim", "x")], false),
            (&[(Regular, victim_name, "x")], true),
            (&[(Symlink, "out", ".."), (Regular, "out/victim", "x")], true),
            (&[(Symlink, "out", absolute), (Regular, "out/victim", "x"), (Directory, "out/new", "")], true),
            (&[(Symlink, "out", victim_name), (Regular, "out", "x")], true),
            (&[(Symlink, "out", absolute), (Regular, "out/.wh.victim", ""), (Regular, ".wh...", "")], true),
            (&[(Link, "out", "../victim")], false),
            (&[(Symlink, "out", absolute), (Link, "twin", "out/victim")], false),
            (&[(Symlink, "a", "b"), (Symlink, "b", "a"), (Regular, "a/file", "x")], false),
        ];
        for (entries, accepted) in cases {
            let root = outside.path().join("root");
            assert_eq!(apply(&root, &[entries, entries]).is_ok(), accepted, "{entries:?}");
            fs_err::remove_dir_all(root).unwrap();
            assert_eq!(fs_err::read_dir(outside.path()).unwrap().count(), 1, "{entries:?}");
            assert_eq!(fs_err::read_to_string(&victim).unwrap(), "safe", "{entries:?}");
        }
    }
}

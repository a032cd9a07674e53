//! Folders of an add-on's files.

use std::io::Read;
use std::path::{Path, PathBuf};

use careen_components::sha256;
use careen_core::{Failure, Result};
use itertools::Itertools;
use walkdir::{DirEntry, WalkDir};

use crate::MAX_BYTES;

/// Takes the file's size from `room`.
pub(crate) fn read(path: &Path, room: &mut u64) -> Result<Vec<u8>> {
    let mut content = Vec::new();
    let read = fs_err::File::open(path).and_then(|file| file.take(*room + 1).read_to_end(&mut content));
    *room = room.checked_sub(read.map_err(|error| Failure::from(error).blame_input())? as u64).ok_or_else(too_large)?;
    Ok(content)
}

pub(crate) fn too_large() -> Failure {
    Failure::bad_input(format!("it is larger than the limit of {} MiB for an add-on", MAX_BYTES >> 20))
}

/// The files below `root` whose names are wanted, sorted. `is_skipped` hides files and whole folders.
pub(crate) fn read_all(
    root: &Path,
    is_skipped: fn(&str) -> bool,
    is_wanted: fn(&Path) -> bool,
) -> Result<Vec<(PathBuf, Vec<u8>)>> {
    let is_seen = |entry: &DirEntry| entry.depth() == 0 || !is_skipped(&entry.file_name().to_string_lossy());
    let (mut files, mut room) = (Vec::new(), MAX_BYTES as u64);
    for entry in WalkDir::new(root).follow_links(true).sort_by_file_name().into_iter().filter_entry(is_seen) {
        let entry = match entry {
            // Editors leave dangling links as locks.
            Err(error)
                if error.path().and_then(Path::file_name).is_some_and(|name| is_skipped(&name.to_string_lossy())) =>
            {
                continue;
            }
            other => other.map_err(|error| Failure::from(error).blame_input())?,
        };
        if entry.file_type().is_file() && (entry.depth() == 0 || is_wanted(entry.path())) {
            files.push((entry.path().to_owned(), read(entry.path(), &mut room)?));
        }
    }
    Ok(files)
}

/// Every file but git's own, by its name within `root`.
pub(crate) fn contents(root: &Path) -> Result<Vec<(String, Vec<u8>)>> {
    let relative = |path: PathBuf| path.strip_prefix(root).unwrap_or(&path).to_string_lossy().into_owned();
    let files = read_all(root, |name| name == ".git", |_| true)?;
    Ok(files.into_iter().map(|(path, content)| (relative(path), content)).collect())
}

pub(super) fn digest(root: &Path) -> Result<String> {
    Ok(digest_of_files(&contents(root)?))
}

/// The digest of what `sha256sum` would print for the files, in the order of their names.
pub(crate) fn digest_of_files(files: &[(String, Vec<u8>)]) -> String {
    let sums = files.iter().map(|(name, content)| (name, sha256(content))).sorted();
    super::digest_of(sums.map(|(name, sum)| format!("{sum}  {name}\n")).collect::<String>().as_bytes())
}

pub(super) fn descend(root: &Path, sub_path: Option<&Path>) -> Result<PathBuf> {
    let Some(sub_path) = sub_path else { return Ok(root.to_owned()) };
    match root.join(sub_path) {
        path if path.exists() => Ok(path),
        _ => Err(Failure::bad_input(format!("it has no {}", sub_path.display())).hint("check subPath")),
    }
}

/// Archives usually wrap their content in one folder, which `sub_path` may leave out.
pub(super) fn within_archive(root: &Path, sub_path: Option<&Path>) -> Result<PathBuf> {
    let entries = fs_err::read_dir(root)?.collect::<Result<Vec<_>, _>>()?;
    match &entries[..] {
        [only] if only.file_type()?.is_dir() => descend(&only.path(), sub_path).or_else(|_| descend(root, sub_path)),
        _ => descend(root, sub_path),
    }
}

/// Leaves no link in `fetched` that leads out of it. One that would be rendered is an error, since without it the
/// add-on would seem to have dropped some objects.
pub(super) fn confine_links(fetched: &Path, rendered: &Path) -> Result<()> {
    for entry in WalkDir::new(fetched) {
        let entry = entry?;
        let link = entry.path();
        if entry.path_is_symlink() && !link.canonicalize().is_ok_and(|target| target.starts_with(fetched)) {
            if link.starts_with(rendered) || rendered.starts_with(link) {
                let name = link.strip_prefix(fetched).unwrap_or(link).display();
                return Err(Failure::bad_input(format!("the link {name} leads to nothing within the source")));
            }
            fs_err::remove_file(link)?;
        }
    }
    Ok(())
}

//! Writes files below a folder and never outside it, whatever their names and links say.
//!
//! Modes are reduced to 0755 and 0644, so a set is the same under any umask and holds nothing setuid.

use std::ffi::OsString;
use std::fs::Permissions;
use std::io::{self, BufWriter, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Component, Path, PathBuf};

use careen_core::files::if_found;
use careen_core::{Context, Failure, Result};
use tar::EntryType;

use crate::case::on_disk;
use crate::digest::BUFFER_SIZE;

const MOST_LINKS: usize = 40;

pub(crate) fn mode(executable: bool) -> u32 {
    if executable { 0o755 } else { 0o644 }
}

pub(crate) fn set_mode(path: &Path, executable: bool) -> io::Result<()> {
    fs_err::set_permissions(path, Permissions::from_mode(mode(executable)))
}

/// Makes a folder and its parents.
pub(crate) fn create_folder(path: &Path) -> io::Result<()> {
    let missing: Vec<_> =
        path.ancestors().take_while(|folder| !folder.as_os_str().is_empty() && !folder.is_dir()).collect();
    for folder in missing.into_iter().rev() {
        fs_err::create_dir_all(folder)?;
        set_mode(folder, true)?;
    }
    Ok(())
}

/// An archive entry's name without any leading `./` or `/`.
pub(crate) fn relative_name(name: &Path) -> Result<PathBuf> {
    if name.components().any(|part| part == Component::ParentDir) {
        return Err(Failure::new(format!("the entry {} leads outside the archive's folder", name.display())));
    }
    Ok(name.components().filter(|part| matches!(part, Component::Normal(_))).collect())
}

/// Follows the links in `path` as if `root` were `/`, so the result is always within `root`.
pub(crate) fn resolve(root: &Path, path: &Path) -> Result<PathBuf> {
    let reversed = |path: &Path| on_disk(path).iter().rev().map(OsString::from).collect::<Vec<_>>();
    let (mut resolved, mut pending, mut links) = (PathBuf::new(), reversed(path), 0);
    while let Some(part) = pending.pop() {
        if part == "/" {
            resolved.clear();
        } else if part == ".." {
            resolved.pop();
        } else if root.join(&resolved).join(&part).is_symlink() && part != "." {
            links += 1;
            if links > MOST_LINKS {
                return Err(Failure::new(format!("{} is in a loop of links", path.display())));
            }
            pending.extend(reversed(&fs_err::read_link(root.join(&resolved).join(&part))?));
        } else if part != "." {
            resolved.push(part);
        }
    }
    Ok(root.join(resolved))
}

/// Removes whatever is at `path`, without following a link.
pub(crate) fn remove(path: &Path) -> io::Result<()> {
    match if_found(fs_err::symlink_metadata(path))? {
        Some(found) if found.is_dir() => fs_err::remove_dir_all(path),
        Some(_) => fs_err::remove_file(path),
        None => Ok(()),
    }
}

pub(crate) fn write_file(root: &Path, name: &Path, mut content: impl Read, executable: bool) -> Result<()> {
    let path = make_room(root, name)?;
    let mut file = BufWriter::with_capacity(BUFFER_SIZE, fs_err::File::create_new(&path)?.into_file());
    io::copy(&mut content, &mut file)
        .and_then(|_| file.flush())
        .with_context(|| format!("could not unpack {}", name.display()))?;
    Ok(set_mode(&path, executable)?)
}

pub(crate) fn write_link(root: &Path, name: &Path, target: &Path) -> Result<()> {
    Ok(fs_err::os::unix::fs::symlink(target, make_room(root, name)?)?)
}

/// Writes an archive's entry as `name`. Devices and pipes are left out.
pub(crate) fn write_entry(root: &Path, name: &Path, entry: &mut tar::Entry<'_, impl Read>) -> Result<()> {
    let target = entry.link_name()?.unwrap_or_default().into_owned();
    match entry.header().entry_type() {
        EntryType::Directory => Ok(create_folder(&resolve(root, name)?)?),
        EntryType::Symlink => write_link(root, name, &target),
        EntryType::Link => {
            let original = resolve(root, &relative_name(&target)?)?;
            Ok(fs_err::hard_link(original, make_room(root, name)?)?)
        }
        EntryType::Regular | EntryType::Continuous => {
            let executable = entry.header().mode()? & 0o111 != 0;
            write_file(root, name, entry, executable)
        }
        _ => Ok(()),
    }
}

/// Clears the place of `name` within `root`. Links are followed in all but its last part.
fn make_room(root: &Path, name: &Path) -> Result<PathBuf> {
    let (parent, last) =
        name.parent().zip(name.file_name()).with_context(|| format!("{name:?} is not a file's name"))?;
    let path = resolve(root, parent)?.join(on_disk(last));
    create_folder(path.parent().unwrap_or(root))?;
    remove(&path)?;
    Ok(path)
}

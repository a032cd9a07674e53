//! Finding the files that a document names.

use std::path::{self, Path, PathBuf};
use std::{env, fs};

use super::names::require;

/// Makes `given` absolute. A relative path starts at the first of the folders that has it.
pub(crate) fn find(given: &Path, folders: &[PathBuf], may_be_folder: bool) -> Result<PathBuf, String> {
    require(!given.as_os_str().is_empty(), || "needs a path".into())?;
    let path = match given.strip_prefix("~") {
        Ok(rest) => env::home_dir().ok_or("starts with ~, but there is no home folder")?.join(rest),
        Err(_) => {
            let candidates = folders.iter().map(|folder| folder.join(given));
            candidates.reduce(|first, next| if first.exists() { first } else { next }).unwrap_or(given.into())
        }
    };
    let path: PathBuf = path::absolute(&path).map_err(|error| format!("{path:?}: {error}"))?.components().collect();
    require(path.to_str().is_some(), || format!("{path:?} is not UTF-8"))?;
    match fs::metadata(&path) {
        Ok(found) if found.is_dir() && !may_be_folder => Err(format!("{} is a folder, not a file", path.display())),
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => Err(format!("{} does not exist", path.display())),
        // The path is used as root, who may see what this user cannot.
        Err(error) if error.kind() != std::io::ErrorKind::PermissionDenied => {
            Err(format!("{}: {error}", path.display()))
        }
        _ => Ok(path),
    }
}

//! Makes the host paths of a file absolute, so that they hold wherever the cluster is started from later.

use std::{
    env, fs,
    path::{self, Path, PathBuf},
};

use super::Provider;
use crate::check::{Findings, Kind, names::require};

/// A relative path starts at the first of the folders that has it.
pub(super) fn resolve(provider: &mut Provider, folders: &[PathBuf], findings: &mut Findings) {
    let mut resolve = |path: &mut PathBuf, field: String, may_be_folder: bool| match find(path, folders, may_be_folder)
    {
        Ok(found) => *path = found,
        Err(message) => findings.about(Kind::Cluster).error(format!("spec.provider.{field}"), message),
    };
    let local = match provider {
        Provider::Local(local) => local,
        Provider::Aws(aws) => {
            let images = aws.images.iter_mut().enumerate();
            return images.for_each(|(index, image)| resolve(image, format!("aws.images[{index}]"), false));
        }
    };
    for (index, mount) in local.mounts.iter_mut().enumerate() {
        resolve(&mut mount.host, format!("local.mounts[{index}].host"), true);
    }
    for (index, image) in local.images.iter_mut().enumerate() {
        resolve(image, format!("local.images[{index}]"), false);
    }
    for (index, registry) in local.registries.iter_mut().enumerate() {
        for (field, file) in [("caFile", &mut registry.ca_file), ("passwordFile", &mut registry.password_file)] {
            if let Some(file) = file {
                resolve(file, format!("local.registries[{index}].{field}"), false);
            }
        }
    }
}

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

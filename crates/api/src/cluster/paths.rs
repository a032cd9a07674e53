//! Makes the host paths of a file absolute, so that they hold wherever the cluster is started from later.

use std::path::PathBuf;

use super::Provider;
use crate::check::{Findings, Kind, paths::find};

/// A relative path starts at the first of the folders that has it.
pub(super) fn resolve(provider: &mut Provider, folders: &[PathBuf], findings: &mut Findings) {
    let mut resolve = |path: &mut PathBuf, field: String, may_be_folder: bool| match find(path, folders, may_be_folder)
    {
        Ok(found) => *path = found,
        Err(message) => findings.about(Kind::Cluster).error(format!("spec.provider.{field}"), message),
    };
    let local = match provider {
        Provider::Local(local) => local,
        Provider::Ssh(ssh) => {
            return ssh.config_file.iter_mut().for_each(|file| resolve(file, "ssh.configFile".into(), false));
        }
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

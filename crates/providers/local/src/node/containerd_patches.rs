//! The user's patches to a node's containerd configuration.

use std::collections::BTreeMap;

use careen_api::patches::containerd::{IMAGE_PLUGINS, apply, from_toml, to_toml};
use careen_core::{Failure, Result};
use careen_kubeadm::containerd::{HOSTS_FOLDER, Major};
use serde::Deserialize;
use serde_json::Value;

use crate::inventory::BootSettings;

/// containerd refuses these beside a folder of `hosts.toml` files, so they go into those. The paths are the node's.
#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub(super) struct Tls {
    pub(super) ca_file: Option<String>,
    pub(super) cert_file: Option<String>,
    pub(super) key_file: Option<String>,
    pub(super) insecure_skip_verify: bool,
}

fn is_patched(settings: &BootSettings) -> bool {
    !(settings.containerd_patches.is_empty() && settings.containerd_json_patches.is_empty())
}

/// Patches are written for kind's file, which has version 2 also for containerd 2, unless they say otherwise.
pub(super) fn format_for(major: Major, settings: &BootSettings) -> Major {
    let is_new = |patch: &String| from_toml(patch).is_ok_and(|patch| patch["version"] == 3);
    if !is_patched(settings) || settings.containerd_patches.iter().any(is_new) { major } else { Major::One }
}

/// Also returns the TLS settings that it has taken out, by host.
pub(super) fn patched(config: String, settings: &BootSettings) -> Result<(String, BTreeMap<String, Tls>)> {
    let mut trust = BTreeMap::new();
    if !is_patched(settings) {
        return Ok((config, trust));
    }
    let refused = |problem| Failure::bad_input(problem).within("could not patch containerd's configuration");
    let mut config = from_toml(&config).map_err(Failure::new)?;
    apply(&mut config, &settings.containerd_patches, &settings.containerd_json_patches).map_err(refused)?;
    for plugin in IMAGE_PLUGINS {
        let Some(Value::Object(registry)) = config.pointer_mut(&format!("/plugins/{plugin}/registry")) else {
            continue;
        };
        if registry.contains_key("mirrors") {
            return Err(refused("it sets registry.mirrors".into()).hint("list mirrors in provider.local.registries"));
        }
        for (host, fields) in registry.get_mut("configs").and_then(Value::as_object_mut).into_iter().flatten() {
            if let Some(tls) = fields.as_object_mut().and_then(|fields| fields.shift_remove("tls")) {
                trust.insert(host.clone(), serde_json::from_value(tls).map_err(|error| refused(error.to_string()))?);
            }
        }
        if let Some(Value::String(folders)) = registry.get_mut("config_path")
            && folders.split(':').all(|folder| folder.trim_end_matches('/') != HOSTS_FOLDER)
            && !(settings.registries.is_empty() && trust.is_empty())
        {
            *folders = format!("{folders}:{HOSTS_FOLDER}");
        }
    }
    without_systemd(&mut config);
    Ok((to_toml(&config).map_err(refused)?, trust))
}

/// kind's nodes have systemd, so patches give it to each runtime that they add.
fn without_systemd(table: &mut Value) {
    for (key, value) in table.as_object_mut().into_iter().flatten() {
        if key == "SystemdCgroup" { *value = false.into() } else { without_systemd(value) }
    }
}

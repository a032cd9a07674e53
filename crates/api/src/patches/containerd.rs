//! Patches to containerd's configuration, with the meaning that they have in kind.

use serde_json::Value;

use super::operations;

/// The plugin that holds the registry settings, in containerd 1 and in containerd 2.
pub const IMAGE_PLUGINS: [&str; 2] = ["io.containerd.grpc.v1.cri", "io.containerd.cri.v1.images"];

pub fn from_toml(text: &str) -> Result<Value, String> {
    toml::from_str(text).map_err(|error| format!("invalid TOML: {}", error.message()))
}

pub fn to_toml(config: &Value) -> Result<String, String> {
    toml::to_string(config).map_err(|error| format!("not expressible as TOML: {error}"))
}

/// A merge patch that states another `version` than the configuration's is passed over.
pub fn apply(config: &mut Value, merge_patches: &[String], json_patches: &[String]) -> Result<(), String> {
    for patch in merge_patches {
        let patch = from_toml(patch)?;
        if patch["version"].is_null() || patch["version"] == config["version"] {
            json_patch::merge(config, &patch);
        }
    }
    json_patches.iter().try_for_each(|patch| operations::apply(config, operations::parse(patch)?))
}

/// The passwords and tokens that a merge patch gives registries.
pub fn credentials(patch: &str) -> Vec<String> {
    let patch = from_toml(patch).unwrap_or_default();
    let hosts = IMAGE_PLUGINS.iter().filter_map(|plugin| patch["plugins"][plugin]["registry"]["configs"].as_object());
    let fields = hosts.flatten().filter_map(|(_, host)| host["auth"].as_object()).flatten();
    fields.filter(|(key, _)| *key != "username").filter_map(|(_, value)| Some(value.as_str()?.to_owned())).collect()
}

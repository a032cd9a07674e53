//! `containerdConfigPatches`: TOML, of which only the registry settings can be honoured.

use toml::de::{DeTable, DeValue};

use super::Translator;
use super::config::Config;
use crate::check::names;
use crate::cluster::Registry;
use crate::yaml::Node;

/// The plugin that holds the registry settings, in containerd 1 and in containerd 2.
const PLUGINS: [&str; 2] = ["io.containerd.grpc.v1.cri", "io.containerd.cri.v1.images"];
const HOSTS_FOLDER: &str = "/etc/containerd/certs.d";

impl Translator<'_> {
    pub(super) fn containerd_patches(&mut self, config: &Config) {
        if !config.containerd_json_patches.is_empty() {
            let message = "careen writes containerd's configuration itself; set mirrors in containerdConfigPatches";
            self.error("containerdConfigPatchesJSON6902", message);
        }
        for index in 0..config.containerd_config_patches.len() {
            let patch = self.source.locate(&format!("containerdConfigPatches[{index}]")).node;
            match DeTable::parse(patch.text().unwrap_or_default()) {
                Ok(table) => self.table(patch, table.get_ref(), &[]),
                Err(error) => {
                    let at = patch.position_of(error.span().unwrap_or_default().start);
                    self.report.error(at, format!("containerdConfigPatches: invalid TOML: {}", error.message()));
                }
            }
        }
    }

    fn table(&mut self, patch: &Node, table: &DeTable<'_>, parents: &[&str]) {
        for (key, value) in table {
            let keys = [parents, &[key.get_ref()]].concat();
            if let DeValue::Table(inner) = value.get_ref() {
                self.table(patch, inner, &keys);
                continue;
            }
            if let Err(error) = self.setting(&keys, value.get_ref()) {
                self.report.error(patch.position_of(key.span().start), format!("containerdConfigPatches: {error}"));
            }
        }
    }

    fn setting(&mut self, keys: &[&str], value: &DeValue<'_>) -> Result<(), String> {
        let in_registry = match keys {
            ["version"] => return Ok(()),
            ["plugins", plugin, "registry", rest @ ..] if PLUGINS.contains(plugin) => rest,
            _ => &[],
        };
        match (in_registry, value) {
            (["config_path"], _) if value.as_str().is_some_and(|path| path.trim_end_matches('/') == HOSTS_FOLDER) => {}
            (["config_path"], _) => return Err(format!("config_path is always {HOSTS_FOLDER} in careen's nodes")),
            (["mirrors", name, "endpoint"], DeValue::Array(urls)) => {
                let url = |url: &DeValue<'_>| {
                    let url = url.as_str().ok_or("an endpoint is a URL in quotes")?;
                    names::http_url(url).map(|()| url.to_owned())
                };
                self.registry(name)?.mirrors = urls.iter().map(|item| url(item.get_ref())).collect::<Result<_, _>>()?;
            }
            (["configs", name, "tls", "insecure_skip_verify"], DeValue::Boolean(skip)) => {
                self.registry(name)?.insecure_skip_verify = *skip;
            }
            (["configs", _, "auth", _], _) => {
                return Err("careen keeps no password in a spec; use a Cluster file's username and passwordFile".into());
            }
            _ => return Err(format!("careen cannot set {}; it takes only registry mirrors", keys.join("."))),
        }
        Ok(())
    }

    fn registry(&mut self, name: &str) -> Result<&mut Registry, String> {
        names::endpoint(name).map_err(|_| format!("{name:?} is not the host or host:port of one registry"))?;
        let registries = &mut self.local.registries;
        let index = registries.iter().position(|registry| registry.name == name).unwrap_or_else(|| {
            registries.push(Registry { name: name.to_owned(), ..Registry::default() });
            registries.len() - 1
        });
        Ok(&mut registries[index])
    }
}

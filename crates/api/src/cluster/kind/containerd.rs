//! `containerdConfigPatches`. Mirrors become registries, whose addresses careen must know, and the rest is passed on.

use serde_json::Value;

use super::Translator;
use super::config::Config;
use crate::check::names;
use crate::cluster::Registry;
use crate::patches::containerd::{IMAGE_PLUGINS, from_toml, to_toml};

const HOSTS_FOLDER: &str = "/etc/containerd/certs.d";

impl Translator<'_> {
    pub(super) fn containerd_patches(&mut self, config: &Config) {
        self.local.containerd_json_patches.clone_from(&config.containerd_json_patches);
        for index in 0..config.containerd_json_patches.len() {
            let ours = format!("spec.provider.local.containerdJsonPatches[{index}]");
            self.came_from(ours, format!("containerdConfigPatchesJSON6902[{index}]"));
        }
        for (index, text) in config.containerd_config_patches.iter().enumerate() {
            let path = format!("containerdConfigPatches[{index}]");
            if let Err(error) = toml::de::DeTable::parse(text) {
                let at = self.source.locate(&path).node.position_of(error.span().unwrap_or_default().start);
                self.report.error(at, format!("containerdConfigPatches: invalid TOML: {}", error.message()));
            } else if let Err(problem) = self.containerd_patch(text, &path) {
                self.error(&path, problem);
            }
        }
    }

    fn containerd_patch(&mut self, text: &str, path: &str) -> Result<(), String> {
        let mut patch = from_toml(text)?;
        for plugin in IMAGE_PLUGINS {
            let Some(Value::Object(settings)) = patch.pointer_mut(&format!("/plugins/{plugin}/registry")) else {
                continue;
            };
            settings.retain(|key, value| {
                key != "config_path" || value.as_str().map(|it| it.trim_end_matches('/')) != Some(HOSTS_FOLDER)
            });
            for (name, mirror) in tables(settings.get_mut("mirrors")) {
                if let Some(urls) = mirror.shift_remove("endpoint") {
                    let urls: Vec<String> =
                        serde_json::from_value(urls).or(Err("an endpoint is a list of URLs in quotes"))?;
                    urls.iter().try_for_each(|url| names::http_url(url))?;
                    let urls = urls.into_iter().filter(|url| self.is_of_use(name, url, path)).collect();
                    self.registry(name)?.mirrors = urls;
                }
            }
            for (name, host) in tables(settings.get_mut("configs")) {
                if let Some(skip) =
                    host.get_mut("tls").and_then(|tls| tls.as_object_mut()?.shift_remove("insecure_skip_verify"))
                {
                    self.registry(name)?.insecure_skip_verify =
                        skip.as_bool().ok_or("insecure_skip_verify is true or false")?;
                }
            }
            remove_empty_tables(&mut patch, &["plugins", plugin, "registry"]);
        }
        if patch.as_object().is_some_and(|fields| fields.keys().any(|key| key != "version")) {
            self.local.containerd_patches.push(to_toml(&patch)?);
        }
        Ok(())
    }

    /// A name without a dot is most likely that of a container on kind's Docker network.
    fn is_of_use(&mut self, registry: &str, url: &str, path: &str) -> bool {
        let host = |endpoint: &str| endpoint.split([':', '/']).next().unwrap_or_default().to_owned();
        let mirror = host(url.split_once("://").map_or(url, |(_, rest)| rest));
        if mirror.contains(['.', '[']) || mirror == "localhost" {
            return true;
        }
        // As in kind's own guide, where the container publishes its port under the registry's name.
        let is_published = ["localhost", "127.0.0.1"].contains(&host(registry).as_str());
        let remedy = match is_published {
            true => format!("they pull from {registry} on this machine instead, which needs no mirror"),
            false => "if it is one, publish its port and write http://localhost:PORT".to_owned(),
        };
        self.warn(path, format!("nodes cannot find a Docker container such as {mirror} by its name; {remedy}"));
        !is_published
    }

    fn registry(&mut self, name: &str) -> Result<&mut Registry, String> {
        if name != Registry::ANY {
            names::endpoint(name).map_err(|_| format!("{name:?} is not the host or host:port of one registry"))?;
        }
        let registries = &mut self.local.registries;
        let index = registries.iter().position(|registry| registry.name == name).unwrap_or_else(|| {
            registries.push(Registry { name: name.to_owned(), ..Registry::default() });
            registries.len() - 1
        });
        Ok(&mut registries[index])
    }
}

fn tables(parent: Option<&mut Value>) -> impl Iterator<Item = (&String, &mut serde_json::Map<String, Value>)> {
    let entries = parent.and_then(Value::as_object_mut).into_iter().flatten();
    entries.filter_map(|(name, table)| Some((name, table.as_object_mut()?)))
}

/// Along `path`, and everywhere below its end.
fn remove_empty_tables(table: &mut Value, path: &[&str]) {
    let Value::Object(fields) = table else { return };
    fields.retain(|key, value| {
        if path.first().is_some_and(|step| step != key) {
            return true;
        }
        remove_empty_tables(value, path.get(1..).unwrap_or_default());
        value.as_object().is_none_or(|inner| !inner.is_empty())
    });
}

//! A static pod's manifest as it is on the disk, with its patches and its hand edits.

use std::path::{Path, PathBuf};

use careen_api::yaml;
use careen_core::{Context, Result};
use serde_json::Value;

use crate::layout::Component;
use crate::plan::Disk;

#[derive(Clone, Debug, Default)]
pub(crate) struct PodFile {
    pub text: String,
    pub pod: Value,
}

impl PodFile {
    pub(crate) fn of(component: Component, disk: &Disk) -> Result<Option<Self>> {
        let path = component.manifest();
        disk.read(&path)?.map(Self::parse).transpose().with_context(|| format!("could not use {}", path.display()))
    }

    pub(crate) fn parse(text: String) -> Result<Self> {
        Ok(Self { pod: yaml::from_str(&text)?, text })
    }

    /// The component's own, which has the pod's name.
    fn container(&self) -> &Value {
        let mut containers = self.pod["spec"]["containers"].as_array().into_iter().flatten();
        containers.find(|it| it["name"] == self.pod["metadata"]["name"]).unwrap_or(&self.pod["spec"]["containers"][0])
    }

    pub(crate) fn flag(&self, name: &str) -> Option<&str> {
        let lists = [&self.container()["command"], &self.container()["args"]];
        let mut words = lists.into_iter().filter_map(Value::as_array).flatten().filter_map(Value::as_str).rev();
        words.find_map(|word| word.strip_prefix("--")?.strip_prefix(name)?.strip_prefix('='))
    }

    /// An API server that does goes on serving after it is told to stop, and must be given its time.
    pub(crate) fn delays_shutdown(&self) -> bool {
        self.flag("shutdown-delay-duration").is_some()
    }

    pub(crate) fn port(&self) -> Option<u16> {
        self.flag("secure-port")?.parse().ok()
    }

    pub(crate) fn image(&self) -> &str {
        self.container()["image"].as_str().unwrap_or_default()
    }

    pub(crate) fn tag(&self) -> &str {
        let name = self.image().split('@').next().unwrap_or_default();
        name.rsplit_once(':').map_or("", |(_, tag)| tag)
    }

    /// `None` for root.
    pub(crate) fn user(&self) -> Option<u32> {
        self.pod["spec"]["securityContext"]["runAsUser"].as_u64()?.try_into().ok().filter(|user| *user != 0)
    }

    /// The path and the type of each volume that it takes from the host.
    pub(crate) fn host_volumes(&self) -> impl Iterator<Item = (&Path, &str)> {
        let volumes = self.pod["spec"]["volumes"].as_array().into_iter().flatten().map(|volume| &volume["hostPath"]);
        volumes.filter_map(|it| Some((Path::new(it["path"].as_str()?), it["type"].as_str().unwrap_or_default())))
    }

    /// Where on the host the paths in its arguments are.
    pub(crate) fn named_paths(&self) -> impl Iterator<Item = PathBuf> {
        let lists = [&self.container()["command"], &self.container()["args"]];
        let words = lists.into_iter().filter_map(Value::as_array).flatten().filter_map(Value::as_str);
        words.flat_map(|word| word.split(['=', ',', ':'])).filter_map(|path| self.on_host(path))
    }

    /// `None` if no mount leads there.
    pub(crate) fn on_host(&self, path: &str) -> Option<PathBuf> {
        let through = |mount: &Value| {
            let below = Path::new(path).strip_prefix(mount["mountPath"].as_str()?).ok()?;
            let root = Path::new(self.host_path(mount["name"].as_str()?)?);
            let whole = root.join(mount["subPath"].as_str().unwrap_or_default()).join(below);
            Some((below.components().count(), whole.components().collect()))
        };
        let mounts = self.container()["volumeMounts"].as_array().into_iter().flatten();
        mounts.filter_map(through).min().map(|(_, path)| path)
    }

    pub(crate) fn host_path(&self, volume: &str) -> Option<&str> {
        self.pod["spec"]["volumes"].as_array()?.iter().find(|it| it["name"] == volume)?["hostPath"]["path"].as_str()
    }
}

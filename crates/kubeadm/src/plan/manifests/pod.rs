//! What all the static pods have in common.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use careen_api::kubeadm::{EnvVar, HostPathMount};
use careen_api::{Release, yaml};
use careen_core::Result;
use k8s_openapi::api::core::v1::{HostPathVolumeSource, Volume, VolumeMount};
use serde_json::{Value, to_value};

use crate::layout::Component;
use crate::plan::objects::tcp_port;
use crate::settings::ControlPlane;

const PROBE_PORT: &str = "probe-port";
const STARTUP_PERIOD_SECONDS: u64 = 10;

pub(super) struct StaticPod {
    pub component: Component,
    pub image: String,
    pub flags: Vec<String>,
    pub env: Vec<EnvVar>,
    pub annotation: Option<(&'static str, String)>,
    pub requests: Vec<(&'static str, &'static str)>,
    /// Of two with one name, the later counts.
    pub mounts: Vec<HostPathMount>,
    pub probes: Probes,
}

pub(super) struct Probes {
    /// Empty for the pod's own address.
    pub host: String,
    pub port: u16,
    pub scheme: &'static str,
    pub liveness: &'static str,
    pub readiness: Option<&'static str>,
    pub startup: &'static str,
}

impl StaticPod {
    pub(super) fn document(&self, plane: ControlPlane<'_>) -> Result<Value> {
        let release = plane.cluster.release();
        let name = self.component.name();
        let mounts: BTreeMap<_, _> = self.mounts.iter().map(|mount| (&mount.name, mount)).collect();
        let mut volume_mounts: Vec<_> = mounts.values().copied().map(volume_mount).collect();
        if self.component == Component::Etcd {
            // kubeadm lists etcd's data before its certificates.
            volume_mounts.reverse();
        }
        let mut pod: Value = yaml::from_str(include_str!("../templates/static-pod.yaml"))?;
        pod["metadata"]["name"] = name.into();
        pod["metadata"]["labels"]["component"] = name.into();
        if let Some((key, value)) = &self.annotation {
            pod["metadata"]["annotations"][*key] = value.as_str().into();
        }
        if release.writes_empty_fields {
            pod["metadata"]["creationTimestamp"] = Value::Null;
        }
        pod["spec"]["volumes"] = to_value(mounts.values().copied().map(volume).collect::<Vec<_>>())?;
        let container = &mut pod["spec"]["containers"][0];
        container["name"] = name.into();
        container["image"] = self.image.as_str().into();
        container["command"] = std::iter::once(name).chain(self.flags.iter().map(String::as_str)).collect();
        container["resources"]["requests"] = self.requests.iter().copied().collect();
        container["volumeMounts"] = to_value(volume_mounts)?;
        if !self.env.is_empty() {
            container["env"] = to_value(&self.env)?;
        }
        self.probes.add_to(container, release, plane.node.timeouts.control_plane_component_health_check.0);
        Ok(pod)
    }
}

impl Probes {
    fn add_to(&self, container: &mut Value, release: &Release, startup_limit: Duration) {
        if release.names_probe_ports {
            container["ports"] = vec![tcp_port(PROBE_PORT, self.port)].into();
        }
        container["startupProbe"]["periodSeconds"] = STARTUP_PERIOD_SECONDS.into();
        container["startupProbe"]["failureThreshold"] = startup_limit.as_secs().div_ceil(STARTUP_PERIOD_SECONDS).into();
        let paths = [Some(self.liveness), self.readiness, Some(self.startup)];
        for (probe, path) in ["livenessProbe", "readinessProbe", "startupProbe"].into_iter().zip(paths) {
            let Some(path) = path else {
                container.as_object_mut().map(|fields| fields.remove(probe));
                continue;
            };
            let target = &mut container[probe]["httpGet"];
            target["scheme"] = self.scheme.into();
            target["port"] = if release.names_probe_ports { PROBE_PORT.into() } else { self.port.into() };
            target["path"] = path.into();
            if !self.host.is_empty() {
                target["host"] = self.host.as_str().into();
            }
        }
    }
}

fn volume(mount: &HostPathMount) -> Volume {
    let source = HostPathVolumeSource { path: mount.host_path.clone(), type_: Some(mount.path_type.clone()) };
    Volume { name: mount.name.clone(), host_path: Some(source), ..Volume::default() }
}

fn volume_mount(mount: &HostPathMount) -> VolumeMount {
    let HostPathMount { name, mount_path, read_only, .. } = mount.clone();
    VolumeMount { name, mount_path, read_only: read_only.then_some(true), ..VolumeMount::default() }
}

/// A host folder at the same path inside the container.
pub(super) fn writable_folder(name: &str, path: impl AsRef<Path>) -> HostPathMount {
    let path = path.as_ref().display().to_string();
    let path_type = "DirectoryOrCreate".to_owned();
    HostPathMount { name: name.to_owned(), host_path: path.clone(), mount_path: path, read_only: false, path_type }
}

pub(super) fn folder(name: &str, path: impl AsRef<Path>) -> HostPathMount {
    HostPathMount { read_only: true, ..writable_folder(name, path) }
}

pub(super) fn file(name: &str, path: impl AsRef<Path>) -> HostPathMount {
    HostPathMount { path_type: "FileOrCreate".to_owned(), ..folder(name, path) }
}

/// Sorted by name. Of two variables with one name, the later counts.
pub(super) fn environment(inherited: &[EnvVar], extra: &[EnvVar]) -> Vec<EnvVar> {
    let by_name: BTreeMap<_, _> = inherited.iter().chain(extra).map(|variable| (&variable.name, variable)).collect();
    by_name.into_values().cloned().collect()
}

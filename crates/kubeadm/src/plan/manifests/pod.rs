//! What all the static pods have in common.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use careen_api::Release;
use careen_api::kubeadm::{EnvVar, HostPathMount};
use serde_json::{Value, json};

use crate::layout::Component;
use crate::settings::ControlPlane;

const PROBE_PORT: &str = "probe-port";
const PROBE_PERIOD_SECONDS: u64 = 10;

pub(super) struct StaticPod {
    pub component: Component,
    pub image: String,
    pub flags: Vec<String>,
    pub env: Vec<EnvVar>,
    pub annotation: Option<(&'static str, String)>,
    pub requests: Value,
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
    pub(super) fn document(&self, plane: ControlPlane<'_>) -> Value {
        let release = plane.cluster.release();
        let name = self.component.name();
        let mounts: BTreeMap<_, _> = self.mounts.iter().map(|mount| (&mount.name, mount)).collect();
        let mut volume_mounts: Vec<_> = mounts.values().copied().map(volume_mount).collect();
        if self.component == Component::Etcd {
            // kubeadm lists etcd's data before its certificates.
            volume_mounts.reverse();
        }
        let mut container = json!({
            "name": name,
            "image": self.image,
            "imagePullPolicy": "IfNotPresent",
            "command": std::iter::once(name).chain(self.flags.iter().map(String::as_str)).collect::<Vec<_>>(),
            "resources": {"requests": self.requests},
            "volumeMounts": volume_mounts,
        });
        if !self.env.is_empty() {
            container["env"] = json!(self.env);
        }
        self.probes.add_to(&mut container, release, plane.node.timeouts.control_plane_component_health_check.0);
        let mut pod = json!({
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {
                "name": name,
                "namespace": "kube-system",
                "labels": {"component": name, "tier": "control-plane"},
            },
            "spec": {
                "containers": [container],
                "hostNetwork": true,
                "priority": 2_000_001_000,
                "priorityClassName": "system-node-critical",
                "securityContext": {"seccompProfile": {"type": "RuntimeDefault"}},
                "volumes": mounts.values().copied().map(volume).collect::<Vec<_>>(),
            },
            "status": {},
        });
        if let Some((key, value)) = &self.annotation {
            pod["metadata"]["annotations"] = json!({*key: value});
        }
        if release.writes_empty_fields {
            pod["metadata"]["creationTimestamp"] = Value::Null;
        }
        pod
    }
}

impl Probes {
    fn add_to(&self, container: &mut Value, release: &Release, patience: Duration) {
        let mut target = json!({"port": self.port, "scheme": self.scheme});
        if release.names_probe_ports {
            container["ports"] = json!([{"name": PROBE_PORT, "containerPort": self.port, "protocol": "TCP"}]);
            target["port"] = json!(PROBE_PORT);
        }
        if !self.host.is_empty() {
            target["host"] = json!(self.host);
        }
        let probe = |path: &str, period: u64, failures: u64| {
            let mut probe =
                json!({"httpGet": target, "periodSeconds": period, "timeoutSeconds": 15, "failureThreshold": failures});
            probe["httpGet"]["path"] = json!(path);
            probe
        };
        let startup_tries = patience.as_secs().div_ceil(PROBE_PERIOD_SECONDS);
        for (name, path, failures) in
            [("livenessProbe", self.liveness, 8), ("startupProbe", self.startup, startup_tries)]
        {
            container[name] = probe(path, PROBE_PERIOD_SECONDS, failures);
            container[name]["initialDelaySeconds"] = json!(10);
        }
        if let Some(path) = self.readiness {
            container["readinessProbe"] = probe(path, 1, 3);
        }
    }
}

fn volume(mount: &HostPathMount) -> Value {
    json!({"name": mount.name, "hostPath": {"path": mount.host_path, "type": mount.path_type}})
}

fn volume_mount(mount: &HostPathMount) -> Value {
    let mut entry = json!({"name": mount.name, "mountPath": mount.mount_path});
    if mount.read_only {
        entry["readOnly"] = json!(true);
    }
    entry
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

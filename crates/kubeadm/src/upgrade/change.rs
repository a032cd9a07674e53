//! What an upgrade would do to this node, as plain data.

use std::path::PathBuf;

use careen_api::kubeadm::{Arg, ClusterConfiguration};
use careen_api::patches::Patch;
use careen_api::{Gate, KubernetesVersion, yaml};
use careen_core::{Context, Failure, Reporter, Result};
use serde_json::Value;

use super::etcd_route::{Halt, Route, with_etcd_tag};
use super::normalized::Normalized;
use super::rules::unsafe_changes;
use super::survey::{Configuration, Pin, Survey, version_in};
use super::{Options, Scope};
use crate::installed::Installed;
use crate::layout::{Component, KUBELET_CONFIG};
use crate::plan::{self, Disk, Plan, images, manifests};
use crate::pod_file::PodFile;
use crate::settings::{ControlPlane, Node, argument};

/// What etcd was told when it first started. A new manifest keeps them, so that they cause no restart.
const ETCD_IDENTITY: [&str; 3] = ["name", "initial-cluster", "initial-cluster-state"];

pub(super) struct Change {
    pub wanted: Configuration,
    /// `wanted.cluster`, with this node's own flags for etcd.
    pub local: ClusterConfiguration,
    /// Only those whose meaning changes: the components in order, and then the kubelet's.
    pub files: Vec<FileChange>,
    pub warnings: Vec<String>,
    /// The tag that etcd must be healthy on before its new file is written.
    pub etcd_via: Option<&'static str>,
    /// The tags of etcd that this change needs beside the release's own.
    pub etcd_extra_tags: Vec<String>,
    pub pin: Option<Pin>,
}

pub(super) struct FileChange {
    /// `None` for the kubelet.
    pub component: Option<Component>,
    pub old: String,
    pub new: String,
}

impl FileChange {
    pub(super) fn path(&self) -> PathBuf {
        path_of(self.component)
    }
}

pub(super) fn path_of(component: Option<Component>) -> PathBuf {
    component.map_or(KUBELET_CONFIG.into(), Component::manifest)
}

impl Change {
    /// `installed.node` has the patches to apply, and `old_patches` are those that its files were made with.
    /// `missing` has the tags of etcd whose images cannot be had.
    pub(super) fn plan(
        options: &Options,
        installed: &Installed,
        old_patches: &[Patch],
        survey: &Survey,
        missing: &[String],
        disk: &Disk,
    ) -> Result<Self> {
        let (mut wanted, mut files) = (wanted(options, survey)?, Vec::new());
        let (retired, release) = (wanted.cluster.retire_gates(), wanted.cluster.release());
        let gone =
            |gate: Gate| format!("Kubernetes {release} no longer has the gate {}, so it is taken out", gate.name());
        let mut warnings = Vec::from_iter(retired.into_iter().map(gone));
        let etcd = PodFile::of(Component::Etcd, disk)?;
        let running = etcd.as_ref().map_or("", PodFile::tag);
        let route = Route::plan(running, survey.other_etcds, images::etcd_version(&wanted.cluster), missing);
        let pin = route.halt.as_ref().and_then(|halt| pin(&mut wanted.cluster, halt));
        warnings.extend(route.halt.iter().filter(|_| options.settings.etcd_upgrade).map(|halt| explain(halt, running)));
        let old_node = Node { patches: old_patches.to_vec(), ..installed.node.clone() };
        let parts = Component::ALL.into_iter().map(Some).chain([None]);
        for component in parts.filter(|it| *it != Some(Component::Etcd) || options.settings.etcd_upgrade) {
            let path = path_of(component);
            let Some(old) = disk.read(&path)? else { continue };
            let file = PodFile::parse(old).with_context(|| format!("could not use {}", path.display()))?;
            let render = |node, config: &Configuration| {
                let cluster = with_identity(&config.cluster, etcd.as_ref());
                let plan = plan_file(component, node, installed, (&cluster, &config.kubelet), disk)?;
                plan.written(&path).map(|text| PodFile::parse(text.to_owned())).transpose()
            };
            let Some(new) = render(&installed.node, &wanted)? else { continue };
            let (actual, next) = (Normalized::of(&file.pod), Normalized::of(&new.pod));
            if actual == next {
                continue;
            }
            // The file was made from one of these two, for the version that it runs.
            let expected = [&survey.stored].into_iter().chain(&survey.previous);
            let expected =
                expected.filter_map(|config| render(&old_node, &as_it_runs(config, component, &file)).ok()?);
            let lost = expected.map(|it| actual.lost_edits(&Normalized::of(&it.pod), &next)).min_by_key(Vec::len);
            if let Some(lost) = lost.filter(|lost| !lost.is_empty()) {
                let (path, lines) = (path.display(), lost.join("\n    "));
                warnings.push(format!("these edits to {path} will be lost, unless they become a patch:\n    {lines}"));
            }
            files.push(FileChange { component, old: file.text, new: new.text });
        }
        // A patch may give etcd an image of its own.
        let image = images::etcd(&wanted.cluster);
        let takes_image = files.iter().any(|file| file.component == Some(Component::Etcd) && file.new.contains(&image));
        let (local, etcd_via) = (with_identity(&wanted.cluster, etcd.as_ref()), route.via.filter(|_| takes_image));
        Ok(Self { local, wanted, files, warnings, etcd_via, etcd_extra_tags: route.extra_tags(running), pin })
    }

    pub(super) fn plan_for_etcd_at(&self, tag: &str, installed: &Installed, disk: &Disk) -> Result<Plan> {
        let cluster = &with_etcd_tag(&self.local, tag);
        plan_file(Some(Component::Etcd), &installed.node, installed, (cluster, &self.wanted.kubelet), disk)
    }

    pub(super) fn plan_for(&self, component: Option<Component>, installed: &Installed, disk: &Disk) -> Result<Plan> {
        plan_file(component, &installed.node, installed, (&self.local, &self.wanted.kubelet), disk)
    }

    pub(super) fn diff(&self, stored: &Configuration, context: usize) -> Result<String> {
        let unified = |name: &str, old: &str, new: &str| {
            let diff = similar::TextDiff::from_lines(old, new);
            diff.unified_diff().context_radius(context).header(name, &format!("{name} (new)")).to_string()
        };
        let (old, new) = (stored, &self.wanted);
        let mut text =
            unified("ClusterConfiguration", &yaml::to_string(&old.cluster)?, &yaml::to_string(&new.cluster)?);
        text += &unified("KubeletConfiguration", &yaml::to_string(&old.kubelet)?, &yaml::to_string(&new.kubelet)?);
        text.extend(self.files.iter().map(|file| unified(&file.path().display().to_string(), &file.old, &file.new)));
        Ok(text)
    }
}

fn wanted(options: &Options, Survey { stored, pin, .. }: &Survey) -> Result<Configuration> {
    let mut wanted = stored.clone();
    if let Some((pin, local)) = pin.as_ref().zip(wanted.cluster.etcd.local.as_mut())
        && options.scope == Scope::Cluster
        && local.image_tag == pin.tag
    {
        local.image_tag.clone_from(&pin.instead_of);
    }
    if let Some(documents) = &options.reconfiguration {
        wanted.cluster = documents.cluster.clone().unwrap_or(wanted.cluster);
        let refused = unsafe_changes(&stored.cluster, &wanted.cluster);
        if !refused.is_empty() {
            return Err(Failure::bad_input("a running cluster cannot take these changes")
                .because(refused.join("\n"))
                .hint("keep the values that `kubectl -n kube-system get configmap kubeadm-config -o yaml` shows"));
        }
        wanted.cluster.control_plane_endpoint.clone_from(&stored.cluster.control_plane_endpoint);
        if let Some(given) = &documents.kubelet {
            wanted.kubelet = plan::kubelet::cluster_config(&wanted.cluster, Some(given))?.document;
        }
    }
    // A file that names no version would otherwise mean careen's default.
    wanted.cluster.kubernetes_version = match options.settings.kubernetes_version.as_str() {
        label if !label.is_empty() && options.scope == Scope::Cluster => KubernetesVersion::from_label(label)?,
        _ => stored.cluster.kubernetes_version.clone(),
    };
    Ok(wanted)
}

/// A tag that is held back goes into the cluster's configuration, so that a control plane that joins gets it too.
fn pin(cluster: &mut ClusterConfiguration, Halt { tag, .. }: &Halt) -> Option<Pin> {
    let instead_of = std::mem::replace(&mut cluster.etcd.local.as_mut()?.image_tag, tag.clone());
    Some(Pin { tag: tag.clone(), instead_of })
}

fn explain(Halt { tag, reason }: &Halt, running: &str) -> String {
    if tag == running {
        return format!(
            "etcd stays at {tag}, which etcd.local.imageTag says until a later upgrade moves it on: {reason}"
        );
    }
    format!("etcd goes only to {tag}: {reason}. Once every control plane has followed, run `upgrade apply` again")
}

fn with_identity(cluster: &ClusterConfiguration, etcd: Option<&PodFile>) -> ClusterConfiguration {
    let mut cluster = cluster.clone();
    if let Some((local, etcd)) = cluster.etcd.local.as_mut().zip(etcd) {
        let unset = ETCD_IDENTITY.into_iter().filter(|name| argument(&local.extra_args, name).is_none());
        let kept: Vec<_> = unset.filter_map(|name| Some(Arg::new(name, etcd.flag(name)?))).collect();
        local.extra_args.extend(kept);
    }
    cluster
}

fn as_it_runs(config: &Configuration, component: Option<Component>, file: &PodFile) -> Configuration {
    let mut config = config.clone();
    match (component, &mut config.cluster.etcd.local) {
        (Some(Component::Etcd), Some(local)) => local.image_tag = file.tag().to_owned(),
        _ => config.cluster.kubernetes_version = version_in(file).unwrap_or(config.cluster.kubernetes_version),
    }
    config
}

fn plan_file(
    component: Option<Component>,
    node: &Node,
    installed: &Installed,
    (cluster, kubelet): (&ClusterConfiguration, &Value),
    disk: &Disk,
) -> Result<Plan> {
    match (component, installed.address) {
        (Some(component), Some(address)) => {
            manifests::for_component(ControlPlane { node, cluster, address }, component, disk)
        }
        (Some(_), None) => Ok(Plan::default()),
        (None, _) => {
            plan::kubelet::config_files(node, cluster, &crate::kubelet::fit_to_host(kubelet, &Reporter::silent()))
        }
    }
}

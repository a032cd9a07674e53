//! Command-line flags on top of a file.

use super::spec::DEFAULT_GROUP;
use super::{ClusterFile, Resolved, WorkerGroup, expand, nodes};
use crate::{KubernetesVersion, Problem, Problems};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Overrides {
    pub name: Option<String>,
    pub workers: Option<u32>,
    pub control_planes: Option<u32>,
    pub kubernetes_version: Option<KubernetesVersion>,
}

impl ClusterFile {
    /// The result is checked as a whole. Settings and mounts of a node that the new counts remove go with it.
    pub fn with_overrides(mut self, overrides: Overrides) -> Result<Self, Problems> {
        let before = nodes::names(&self.spec);
        self.name = overrides.name.or(self.name);
        self.spec.control_plane.count = overrides.control_planes.unwrap_or(self.spec.control_plane.count);
        if let Some(count) = overrides.workers {
            set_workers(&mut self.spec.workers, count)?;
        }
        if let Some(version) = overrides.kubernetes_version {
            self = self.with_version(version);
        }
        let removed = &before - &nodes::names(&self.spec);
        self.spec.nodes.retain(|node| !removed.contains(&node.name));
        if let Some(local) = self.spec.provider.local_mut() {
            local.mounts.retain(|mount| !mount.node_name.as_ref().is_some_and(|name| removed.contains(name)));
        }
        expand(&self, &Resolved::default())?;
        Ok(self)
    }
}

fn set_workers(groups: &mut Vec<WorkerGroup>, count: u32) -> Result<(), Problem> {
    let is_only = groups.len() == 1;
    if let Some(group) = groups.iter_mut().find(|group| is_only || group.name == DEFAULT_GROUP) {
        group.count = count;
    } else if !groups.is_empty() {
        let names = groups.iter().map(|group| group.name.as_str()).collect::<Vec<_>>().join(", ");
        return Err(Problem::new(format!(
            "--workers could mean any of the groups {names}; set the counts in the file, or name one {DEFAULT_GROUP:?}"
        )));
    } else if count > 0 {
        groups.push(WorkerGroup { count, ..WorkerGroup::default() });
    }
    Ok(())
}

//! In place of `native`, on a system that has no namespaces.

use std::path::{Path, PathBuf};

use async_trait::async_trait;
use careen_api::cluster::ClusterFile;
use careen_cluster::{
    ClusterFolder, ClusterProvider, Consent, Deletion, Finding, Home, Progress, SnapshotFolder, UpOptions,
};
use careen_core::{Failure, Reporter, Result};

fn needs_linux() -> Failure {
    Failure::bad_input("the native runner needs Linux").hint("use --runner docker or --runner podman")
}

/// A cluster that has got no container yet.
struct Unplaced(ClusterFolder);

#[async_trait(?Send)]
impl ClusterProvider for Unplaced {
    async fn up(&self, _: &UpOptions, _: &Reporter) -> Result<bool> {
        Err(needs_linux())
    }

    async fn progress(&self) -> Result<Progress> {
        Ok(Progress::Waiting("it has no container".into()))
    }

    async fn down(&self, _: Consent, reporter: &Reporter) -> Result<Deletion> {
        let is_removed = self.0.exists() && self.0.remove_unless(has_machines, reporter).await?;
        Ok(if is_removed { Deletion::Done } else { Deletion::NothingThere })
    }

    async fn dump(&self, _: &Path, _: &Reporter) -> Result<()> {
        Err(self.unsupported())
    }

    fn unsupported(&self) -> Failure {
        needs_linux()
    }
}

pub(super) fn provider(folder: ClusterFolder, _: ClusterFile) -> Box<dyn ClusterProvider> {
    Box::new(Unplaced(folder))
}

pub(super) fn has_machines(_: &ClusterFolder) -> bool {
    false
}

pub(super) async fn runs_natively(_: &Home) -> bool {
    false
}

pub fn has_root(_: &Home) -> bool {
    false
}

pub async fn keep_root(_: &Home, _: Vec<PathBuf>, _: &Reporter) -> Result<()> {
    Err(needs_linux())
}

pub(super) fn examine(_: &Home, _: &Path) -> Vec<Finding> {
    vec![Finding::error("runner", needs_linux().to_string(), "start Docker or Podman")]
}

pub(super) fn forget_changed_images(_: &ClusterFolder, _: &mut Vec<PathBuf>) -> Result<()> {
    Ok(())
}

pub(super) async fn delete_snapshot(_: &Home, _: SnapshotFolder, _: &Reporter) -> Result<()> {
    Err(needs_linux())
}

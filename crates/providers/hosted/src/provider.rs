//! A hosted cluster, as the operator's settings and a template have it.

use std::path::Path;
use std::time::Duration;

use async_trait::async_trait;
use careen_api::cluster::ClusterFile;
use careen_api::test_cluster::Hosted;
use careen_cluster::{ClusterProvider, Consent, Deletion, Progress, UpOptions};
use careen_components::archive;
use careen_core::{Failure, Reporter, Result};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;

use crate::{Health, HostedCluster, Setback, check};

const LARGEST_DUMP: u64 = 1 << 30;

/// Whether a template in `namespace` may have this file.
pub fn admit(file: &ClusterFile, settings: &Hosted, namespace: &str) -> Result<()> {
    check(file)?;
    if settings.namespaces.iter().any(|allowed| allowed == namespace) {
        return Ok(());
    }
    Err(Failure::bad_input(format!("clusters may not run as privileged pods in {namespace}")).hint(format!(
        "use an external template, or allow it with `careen operator manifests --hosted-clusters {namespace}`"
    )))
}

pub struct HostedProvider {
    pub cluster: HostedCluster,
    pub file: ClusterFile,
    pub owner: OwnerReference,
    pub settings: Hosted,
    pub start_timeout: Option<Duration>,
}

impl HostedProvider {
    fn timeout(&self) -> Duration {
        self.start_timeout.unwrap_or(Duration::from_mins(5))
    }
}

#[async_trait(?Send)]
impl ClusterProvider for HostedProvider {
    async fn up(&self, _: &UpOptions, _: &Reporter) -> Result<bool> {
        if self.cluster.observe().await?.0.is_some() {
            return Ok(false);
        }
        match self.cluster.create(&self.file, &self.owner, &self.settings, self.timeout()).await {
            Ok(_) => Ok(true),
            Err(Setback::Lasting(cause)) => Err(Failure::bad_input(cause)),
            Err(Setback::Passing(failure)) => Err(self.cluster.not_set_up(failure)),
        }
    }

    async fn progress(&self) -> Result<Progress> {
        Ok(match self.cluster.ensure(&self.file, &self.owner, &self.settings, self.timeout()).await? {
            Health::Starting(reason) => Progress::Waiting(reason),
            Health::Ready { kubeconfig } => Progress::ready(kubeconfig),
            Health::Broken(cause) => Progress::Gone(cause),
        })
    }

    async fn down(&self, _: Consent, _: &Reporter) -> Result<Deletion> {
        Ok(if self.cluster.delete().await? { Deletion::Done } else { Deletion::Pending("its pod".into()) })
    }

    async fn dump(&self, target: &Path, _: &Reporter) -> Result<()> {
        archive::unpack(&self.cluster.dump().await?, target, &mut { LARGEST_DUMP })
    }

    async fn dump_archive(&self) -> Result<Vec<u8>> {
        self.cluster.dump().await
    }
}

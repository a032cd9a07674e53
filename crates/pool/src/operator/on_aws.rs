//! An instance's cluster on AWS, which the operator makes with its own credentials.

use std::time::Duration;

use careen_api::cluster::ClusterFile;
use careen_cluster::cloud::{self, Options};
use careen_cluster::external::{Access, Progress};
use careen_cluster::{ClusterFolder, Consent, Home};
use careen_components::Settings;
use careen_core::{Failure, Reporter, Result};

use crate::clusters;
use crate::report::pack;

/// After this the instance's status says what is awaited, and the next round goes on.
const PATIENCE: Duration = Duration::from_secs(10);

pub(super) fn check(file: &ClusterFile) -> Result<()> {
    match file.spec.provider.aws.as_ref().is_some_and(|aws| !aws.images.is_empty()) {
        true => Err(Failure::bad_input("spec.provider.aws.images names files, and a template has none")),
        false => cloud::aws().map(drop),
    }
}

pub(super) struct AwsCluster {
    file: ClusterFile,
    /// Only a cache: a new operator starts without it.
    folder: ClusterFolder,
}

impl AwsCluster {
    /// The name is the instance's alone, so that no template can reach another's cluster.
    pub(super) fn new(mut file: ClusterFile, instance_uid: &str) -> Result<Self> {
        let name = format!("t-{instance_uid}");
        let folder = Home::at(&std::env::temp_dir().join("careen"))?.cluster(&name)?;
        file.name = Some(name);
        clusters::make_throwaway(&mut file);
        Ok(Self { file, folder })
    }

    pub(super) async fn progress(&self, may_create: bool, components: &Settings) -> Result<Progress> {
        let aws = cloud::aws()?;
        if may_create {
            let options = Options { components: components.clone(), timeout: PATIENCE, consent: Consent::THROWAWAY };
            let made = aws.up(&self.folder, &self.file, &options, &Reporter::silent()).await;
            made.map_err(|mut failure| {
                failure.hint.take_if(|hint| hint.contains(self.folder.name()));
                failure
            })?;
        } else if self.folder.kubeconfig().is_err() {
            let Some(text) = aws.kubeconfig(&self.file).await? else {
                return Ok(Progress::Gone("its state in S3 is gone".into()));
            };
            self.folder.create()?;
            self.folder.save_kubeconfig(&text)?;
        }
        Ok(Progress::Reachable { access: Access::whole(self.folder.kubeconfig()?), unready: None })
    }

    /// A `.tar.gz`.
    pub(super) async fn dump(&self) -> Result<Vec<u8>> {
        let logs = tempfile::tempdir()?;
        clusters::dump_in_cloud(&self.folder, &self.file, logs.path(), &Reporter::silent()).await?;
        pack(logs.path())
    }

    pub(super) async fn delete(&self) -> Result<()> {
        cloud::aws()?.down(&self.folder, &self.file, Consent::THROWAWAY, &Reporter::silent()).await?;
        Ok(careen_core::files::if_found(fs_err::remove_dir_all(self.folder.path())).map(drop)?)
    }
}

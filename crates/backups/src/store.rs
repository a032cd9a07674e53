//! Where backups are kept: a folder of this machine, or S3.

use std::path::{Path, PathBuf};

use careen_api::cluster::Backups;
#[cfg(feature = "aws")]
use careen_aws_sdk::{Aws, S3Folder};
use careen_cluster::StoredBackup;
use careen_core::Result;
use careen_core::files::{create_private_folder, if_found};

pub enum Store {
    Folder(PathBuf),
    #[cfg(feature = "aws")]
    S3(Box<S3Folder>),
}

#[cfg(not(feature = "aws"))]
fn not_built_in() -> careen_core::Failure {
    careen_core::Failure::bad_input("backups go to S3, and this careen was built without AWS support")
        .hint("build it with the feature aws, or name a folder in spec.backups.to")
}

impl Store {
    pub fn check(backups: &Backups) -> Result<()> {
        match backups.folder() {
            Some(_) => Ok(()),
            #[cfg(feature = "aws")]
            None => careen_aws_sdk::s3::parse(&backups.to).map(drop),
            #[cfg(not(feature = "aws"))]
            None => Err(not_built_in()),
        }
    }

    pub async fn open(backups: &Backups) -> Result<Self> {
        match backups.folder() {
            Some(folder) => Ok(Self::Folder(folder.to_owned())),
            #[cfg(feature = "aws")]
            None => Self::in_s3(&Aws::load(&Default::default()).await, backups).await,
            #[cfg(not(feature = "aws"))]
            None => Err(not_built_in()),
        }
    }

    #[cfg(feature = "aws")]
    pub async fn in_s3(aws: &Aws, backups: &Backups) -> Result<Self> {
        Ok(Self::S3(S3Folder::open_with(aws, &backups.to).await?.into()))
    }

    /// Those of every cluster of this name, oldest first.
    pub async fn list_of_cluster(&self, backups: &Backups, cluster: &str) -> Result<Vec<StoredBackup>> {
        let files = self.list().await?.into_iter();
        Ok(crate::catalogue::of_cluster(cluster, files.map(|(name, size)| (name, size, backups.to.clone()))))
    }

    /// Names and sizes.
    pub(crate) async fn list(&self) -> Result<Vec<(String, u64)>> {
        match self {
            Self::Folder(folder) => {
                let describe = |entry: fs_err::DirEntry| {
                    Some((entry.file_name().into_string().ok()?, entry.metadata().ok()?.len()))
                };
                Ok(if_found(fs_err::read_dir(folder))?.into_iter().flatten().flatten().filter_map(describe).collect())
            }
            #[cfg(feature = "aws")]
            Self::S3(bucket) => bucket.list().await,
        }
    }

    /// Stores the file that `write` makes at the path that it is given.
    pub(crate) async fn put(&self, name: &str, write: impl AsyncFnOnce(&Path) -> Result<()>) -> Result<()> {
        match self {
            Self::Folder(folder) => {
                create_private_folder(folder)?;
                write(&folder.join(name)).await
            }
            #[cfg(feature = "aws")]
            Self::S3(bucket) => {
                let scratch = tempfile::tempdir_in("/var/tmp")?;
                write(&scratch.path().join(name)).await?;
                bucket.put(name, fs_err::read(scratch.path().join(name))?).await.map(drop)
            }
        }
    }

    pub async fn fetch(&self, name: &str, to: &Path) -> Result<()> {
        match self {
            Self::Folder(folder) => Ok(fs_err::copy(folder.join(name), to).map(drop)?),
            #[cfg(feature = "aws")]
            Self::S3(bucket) => bucket.download(name, to).await,
        }
    }

    pub(crate) async fn delete(&self, name: &str) -> Result<()> {
        match self {
            Self::Folder(folder) => Ok(if_found(fs_err::remove_file(folder.join(name))).map(drop)?),
            #[cfg(feature = "aws")]
            Self::S3(bucket) => bucket.delete(name).await,
        }
    }
}

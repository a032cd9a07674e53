//! Where the marks are kept. A write succeeds only if nobody else has written since the read.

use std::path::{Path, PathBuf};
use std::time::Duration;

use backon::{ConstantBuilder, Retryable};
use careen_components::sha256;
use careen_core::files::{Lock, if_found, replace_atomically};
use careen_core::{Context, Failure, Result};

use super::marks::Marks;
use careen_aws_sdk::calls::call;
use careen_aws_sdk::{Aws, s3};

const TRIES: usize = 10;
const CONFLICT: &str = "Conflict";

pub(super) enum Store {
    File(PathBuf),
    S3 { client: aws_sdk_s3::Client, bucket: String, key: String },
}

/// `None` while there is no state.
type Version = Option<String>;

impl Store {
    pub(super) async fn open(aws: &Aws, location: &str) -> Result<Self> {
        if !location.contains("://") {
            // A link stays a link.
            return Ok(Self::File(fs_err::canonicalize(location).or_else(|_| std::path::absolute(location))?));
        }
        let (bucket, prefix) = s3::parse(location)?;
        let key = prefix.strip_suffix('/').context("it names no object").map_err(Failure::blame_input)?.to_owned();
        Ok(Self::S3 { client: aws.in_region(&s3::region_of(aws, &bucket).await?).s3(), bucket, key })
    }

    pub(super) fn bucket(&self) -> Option<&str> {
        if let Self::S3 { bucket, .. } = self { Some(bucket) } else { None }
    }

    pub(super) async fn load(&self, account: &str) -> Result<(Marks, Version)> {
        let (bytes, version) = self.read().await?;
        let hint = "mend it, or name another --path; resources without a creation time then start to age again";
        Ok((Marks::parse(account, bytes).map_err(|failure| failure.hint(hint))?, version))
    }

    /// Applies `change` to the latest state, again if another sweep writes meanwhile.
    pub(super) async fn update(&self, account: &str, change: impl Fn(&Marks) -> Marks) -> Result<()> {
        let attempt = || async {
            let (old, version) = self.load(account).await?;
            let new = change(&old);
            let is_saved = new == old || self.write(new.to_json()?, version).await?;
            is_saved.then_some(()).ok_or_else(|| Failure::new("others keep changing it").with_code(CONFLICT))
        };
        let at_once = ConstantBuilder::new().with_delay(Duration::ZERO).with_max_times(TRIES - 1);
        attempt.retry(at_once).when(|failure| failure.has_code(CONFLICT)).await
    }

    async fn read(&self) -> Result<(Vec<u8>, Version)> {
        match self {
            Self::File(path) => {
                let bytes = if_found(fs_err::read(path))?;
                let version = bytes.as_deref().map(sha256);
                Ok((bytes.unwrap_or_default(), version))
            }
            Self::S3 { client, bucket, key } => match call!(client.get_object().bucket(bucket).key(key)) {
                Err(error) if error.code() == Some("NoSuchKey") => Ok((Vec::new(), None)),
                found => {
                    let object = found?;
                    Ok((object.body.collect().await?.to_vec(), object.e_tag))
                }
            },
        }
    }

    /// `false` if the state is no longer at `version`.
    async fn write(&self, json: String, version: Version) -> Result<bool> {
        match self {
            Self::File(path) => {
                let folder = path.parent().unwrap_or(Path::new("/"));
                fs_err::create_dir_all(folder)?;
                let _lock = Lock::acquire(folder, || ()).await?;
                let is_unchanged = self.read().await?.1 == version;
                if is_unchanged {
                    replace_atomically(path, json, 0o644)?;
                }
                Ok(is_unchanged)
            }
            Self::S3 { client, bucket, key } => {
                let request = client.put_object().bucket(bucket).key(key).content_type("application/json");
                let request = request.set_if_none_match(version.is_none().then(|| "*".into())).set_if_match(version);
                match call!(request.body(json.into_bytes().into())) {
                    Err(error) if s3::is_conflict(&error) => Ok(false),
                    written => Ok(written.map(|_| true)?),
                }
            }
        }
    }
}

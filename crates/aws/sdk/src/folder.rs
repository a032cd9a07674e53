//! Files under one prefix in S3, such as logs and backups, which outlive their cluster.

use std::io::Write;
use std::path::Path;

use careen_core::{Context, Result};

use crate::calls::call;
use crate::s3::{Place, check_path, for_upload, parse};
use crate::{Aws, AwsOptions, AwsResult};

/// Storing needs only `s3:PutObject` under its prefix.
#[derive(Clone, Debug)]
pub struct S3Folder {
    client: aws_sdk_s3::Client,
    place: Place,
}

impl S3Folder {
    /// Opens `s3://BUCKET` or `s3://BUCKET/PREFIX` with the environment's credentials.
    pub async fn open(location: &str, options: &AwsOptions) -> Result<Self> {
        // Looking for a region and credentials can take seconds.
        parse(location)?;
        Self::open_with(&Aws::load(options).await, location).await
    }

    /// The bucket may be in any region.
    pub async fn open_with(aws: &Aws, location: &str) -> Result<Self> {
        let place = Place::find(aws, location).await?;
        Ok(Self { client: aws.in_region(&place.region).s3(), place })
    }

    /// Stores `content` under the prefix, in place of whatever has that key, and gives its `s3://` location.
    pub async fn put(&self, key: &str, content: Vec<u8>) -> Result<String> {
        let (key, location) = (self.place.key(key), self.place.url(key));
        let step = || format!("could not store {location}");
        check_path(&key).with_context(step)?;
        let config = for_upload(content.len());
        let request = self.client.put_object().bucket(&self.place.bucket).key(key).body(content.into());
        call!(request.customize().config_override(config)).with_context(step)?;
        Ok(location)
    }

    pub async fn download(&self, key: &str, file: &Path) -> Result<()> {
        let step = || format!("could not fetch {}", self.place.url(key));
        let request = self.client.get_object().bucket(&self.place.bucket).key(self.place.key(key));
        let (mut body, mut copy) = (call!(request).with_context(step)?.body, std::fs::File::create(file)?);
        while let Some(part) = body.try_next().await.with_context(step)? {
            copy.write_all(&part)?;
        }
        Ok(())
    }

    /// The name and the size of each file that is directly in it.
    pub async fn list(&self) -> Result<Vec<(String, u64)>> {
        let request = self.client.list_objects_v2().bucket(&self.place.bucket).prefix(&self.place.prefix);
        let pages = request.delimiter("/").into_paginator().send().try_collect().await.aws();
        let pages = pages.with_context(|| format!("could not list {}", self.place.url("")))?;
        let described = pages.iter().flat_map(|page| page.contents()).filter_map(|object| {
            Some((object.key()?.strip_prefix(&self.place.prefix)?.to_owned(), object.size()?.try_into().ok()?))
        });
        Ok(described.collect())
    }

    pub async fn delete(&self, key: &str) -> Result<()> {
        let request = self.client.delete_object().bucket(&self.place.bucket).key(self.place.key(key));
        call!(request).map(drop).with_context(|| format!("could not delete {}", self.place.url(key)))
    }
}

//! Logs that outlive their cluster, in S3.

use careen_core::{Context, Result};

use crate::calls::call;
use crate::s3::{Place, check_path, for_upload, parse};
use crate::{Aws, AwsOptions};

/// Needs only `s3:PutObject` under its prefix.
#[derive(Clone, Debug)]
pub struct S3Logs {
    client: aws_sdk_s3::Client,
    place: Place,
}

impl S3Logs {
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
}

//! What an instance can learn about itself.

use careen_core::{Context, Failure, Result};

pub struct OwnInstance {
    pub id: String,
    pub zone: String,
    pub region: String,
}

impl OwnInstance {
    pub async fn ask() -> Result<Self> {
        let is = |name: &str, on: &[&str]| {
            std::env::var(name).is_ok_and(|value| on.contains(&value.to_lowercase().as_str()))
        };
        // The SDK's own client pays no heed to the first of these.
        let is_closed = is("AWS_EC2_METADATA_DISABLED", &["true"]) || is("CAREEN_OFFLINE", &["1", "true"]);
        if is_closed && std::env::var_os("AWS_EC2_METADATA_SERVICE_ENDPOINT").is_none() {
            return Err(Failure::new("instance metadata is turned off"));
        }
        let client = aws_config::imds::Client::builder().build();
        let get = async |path: &str| {
            let answer =
                client.get(format!("/latest/meta-data/{path}")).await.context("could not read instance metadata");
            answer.map(|text| text.as_ref().trim().to_owned())
        };
        let (id, zone) = (get("instance-id").await?, get("placement/availability-zone").await?);
        Ok(Self { id, zone, region: get("placement/region").await? })
    }
}

/// The environment's, or else this instance's.
pub async fn own_region() -> Result<String> {
    let names = ["AWS_REGION", "AWS_DEFAULT_REGION"];
    match names.iter().find_map(|name| std::env::var(name).ok().filter(|it| !it.is_empty())) {
        Some(region) => Ok(region),
        None => Ok(OwnInstance::ask().await?.region),
    }
}

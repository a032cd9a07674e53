//! Reading the configuration that a cluster keeps.

use careen_api::yaml;
use careen_core::{Context, Result};
use careen_kube::RetryingClient;
use serde::de::DeserializeOwned;

use crate::plan::stored_config::Place;

impl Place {
    pub(crate) async fn read<T: DeserializeOwned>(&self, client: &RetryingClient) -> Result<T> {
        let Self { config_map, key } = self;
        let object = client.get(&self.path()).await?;
        let text =
            object["data"][key].as_str().with_context(|| format!("the ConfigMap {config_map} has no key {key}"))?;
        yaml::from_str(text).with_context(|| format!("could not read the ConfigMap {config_map}"))
    }

    pub(crate) fn path(&self) -> String {
        format!("/api/v1/namespaces/kube-system/configmaps/{}", self.config_map)
    }
}

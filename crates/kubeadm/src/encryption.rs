//! The keys under which the API server stores Secrets, where careen keeps them.

use std::path::{Path, PathBuf};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use careen_api::cluster::ENCRYPTION_CONFIG;
use careen_api::kubeadm::{ClusterConfiguration, Timeouts};
use careen_api::yaml;
use careen_core::files::replace_atomically;
use careen_core::{Context, Reporter, Result};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::certs::restart::with_kubelet;
use crate::health;
use crate::installed::{Installed, own_layout};
use crate::layout::Component;
use crate::node::write_owned;
use crate::settings::argument;

pub(crate) const FLAG: &str = "encryption-provider-config";

/// The first key encrypts, and all decrypt.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Keyring(Vec<Key>);

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
struct Key {
    name: String,
    secret: String,
}

impl Keyring {
    pub fn generate() -> Result<Self> {
        let (mut name, mut secret) = ([0; 4], [0; 32]);
        aws_lc_rs::rand::fill(&mut name).and(aws_lc_rs::rand::fill(&mut secret)).context("could not make a key")?;
        Ok(Self(vec![Key { name: hex::encode(name), secret: STANDARD.encode(secret) }]))
    }

    pub fn parse(text: &str) -> Result<Self> {
        let document: Value = yaml::from_str(text)?;
        let keyring = Self::deserialize(&document["resources"][0]["providers"][0]["secretbox"]["keys"]).ok();
        // Anything more in it would be lost with the next key.
        keyring.filter(|keyring| keyring.document() == document).context("it is not as careen wrote it")
    }

    pub fn followed_by(&self, other: &Self) -> Self {
        Self([&self.0[..], &other.0].concat())
    }

    /// Of the providers that need no KMS, secretbox alone is authenticated and has no limit on a key's uses.
    fn document(&self) -> Value {
        let resources = json!([{"resources": ["secrets"], "providers": [{"secretbox": {"keys": self}}]}]);
        json!({"apiVersion": "apiserver.config.k8s.io/v1", "kind": "EncryptionConfiguration", "resources": resources})
    }

    pub(crate) fn to_yaml(&self) -> Result<String> {
        Ok(yaml::to_string(&self.document())?)
    }

    /// Returns once this host's API server runs with these keys.
    pub async fn install(&self, reporter: &Reporter) -> Result<()> {
        let path = own_layout()?.as_ref().and_then(own_config).context("this host has no such keys to replace")?;
        let installed = Installed::observe(Timeouts::default())?;
        let write = || replace_atomically(&path, self.to_yaml()?, 0o600);
        with_kubelet(&[Component::ApiServer], &installed, write, reporter).await?;
        health::wait_for_component(Component::ApiServer, &installed, reporter).await
    }
}

/// `None` if Secrets are stored in plain, or under keys of the user's own.
pub fn own_config(cluster: &ClusterConfiguration) -> Option<PathBuf> {
    let named = Path::new(argument(&cluster.api_server.extra_args, FLAG)?);
    (named == cluster.certificates_dir.join(ENCRYPTION_CONFIG)).then(|| named.to_owned())
}

/// For the first control plane, unless it has been given one.
pub fn create_key(cluster: &ClusterConfiguration) -> Result<()> {
    let Some(path) = own_config(cluster).filter(|path| !path.exists()) else { return Ok(()) };
    write_owned(&path, &Keyring::generate()?.to_yaml()?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_that_someone_has_added_to_is_not_taken_for_a_keyring() {
        let keyring = Keyring::generate().unwrap().followed_by(&Keyring::generate().unwrap());
        let text = keyring.to_yaml().unwrap();
        assert!(Keyring::parse(&text).unwrap() == keyring);
        assert!(Keyring::parse(&text.replace("- secrets", "- configmaps")).is_err());
    }
}

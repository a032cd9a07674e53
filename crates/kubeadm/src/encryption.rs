//! The keys under which the API server stores Secrets, where careen keeps them.

use std::path::{Path, PathBuf};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use careen_api::cluster::ENCRYPTION_CONFIG;
use careen_api::kubeadm::{ClusterConfiguration, Timeouts};
use careen_api::yaml;
use careen_core::files::replace_atomically;
use careen_core::{Context, Failure, Reporter, Result};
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

impl Key {
    fn generate(number: u64) -> Result<Self> {
        let mut secret = [0; 32];
        aws_lc_rs::rand::fill(&mut secret).context("could not make a key")?;
        Ok(Self { name: format!("key-{number}"), secret: STANDARD.encode(secret) })
    }

    fn number(&self) -> Option<u64> {
        self.name.strip_prefix("key-")?.parse().ok()
    }
}

impl Keyring {
    pub fn generate() -> Result<Self> {
        Ok(Self(vec![Key::generate(1)?]))
    }

    pub fn parse(text: &str) -> Result<Self> {
        let document: Value = yaml::from_str(text)?;
        let keyring = Self::deserialize(&document["resources"][0]["providers"][0]["secretbox"]["keys"]).ok();
        // Anything more in it would be lost with the next key.
        keyring.filter(|keyring| keyring.document() == document).context("it is not as careen wrote it")
    }

    pub fn is_rotating(&self) -> bool {
        self.0.len() > 1
    }

    /// Once every API server has these keys, and before the next stage.
    pub fn needs_secrets_rewritten(&self) -> bool {
        matches!(&self.0[..], [first, second] if first.number() > second.number())
    }

    /// A new key is first read with, then written with, and at last alone. Every API server must have one stage before
    /// any gets the next.
    pub fn next_stage(&self) -> Result<Self> {
        Ok(Self(match &self.0[..] {
            [old] => vec![old.clone(), Key::generate(old.number().unwrap_or(0).saturating_add(1))?],
            [new, _] if self.needs_secrets_rewritten() => vec![new.clone()],
            [old, new] => vec![new.clone(), old.clone()],
            _ => return Err(Failure::new("the keys of the Secrets are not as careen wrote them")),
        }))
    }

    /// Which stage of a rotation gives these keys.
    pub fn stage(&self) -> &'static str {
        match (self.is_rotating(), self.needs_secrets_rewritten()) {
            (true, false) => "1 of 3: adding the new key",
            (true, true) => "2 of 3: storing every Secret under it",
            (false, _) => "3 of 3: retiring the old key",
        }
    }

    /// Of the providers that need no KMS, secretbox alone is authenticated and has no limit on a key's uses.
    fn document(&self) -> Value {
        let resources = json!([{"resources": ["secrets"], "providers": [{"secretbox": {"keys": self}}]}]);
        json!({"apiVersion": "apiserver.config.k8s.io/v1", "kind": "EncryptionConfiguration", "resources": resources})
    }

    pub fn to_yaml(&self) -> Result<String> {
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
    fn each_stage_reads_what_the_stages_beside_it_write() {
        let stages = std::iter::successors(Keyring::generate().ok(), |keys| keys.next_stage().ok());
        let stages = Vec::from_iter(stages.take(7));
        assert!(stages.windows(2).all(|it| it[0].0.contains(&it[1].0[0]) && it[1].0.contains(&it[0].0[0])));
        let rewrites = Vec::from_iter(stages.iter().map(Keyring::needs_secrets_rewritten));
        assert_eq!(rewrites, [false, false, true, false, false, true, false]);
        assert!(!stages[3].is_rotating() && stages[3].0[0].secret != stages[0].0[0].secret);
    }

    #[test]
    fn a_file_that_someone_has_added_to_is_not_taken_for_a_keyring() {
        let keyring = Keyring::generate().unwrap().next_stage().unwrap();
        let text = keyring.to_yaml().unwrap();
        assert!(Keyring::parse(&text).unwrap() == keyring);
        assert!(Keyring::parse(&text.replace("- secrets", "- configmaps")).is_err());
    }
}

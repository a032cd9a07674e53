//! Attestation by a secret for each machine: for local clusters, and for hosts that no cloud keeps records of.

use std::path::PathBuf;

use aws_lc_rs::hmac;
use careen_api::agent::{ListedMachine, MachineList, SHORTEST_SECRET, SecretAttestation};
use careen_core::{Failure, Result};
use careen_pki::AltName;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Machine, Prover, Reason, Records, Rejection};

#[derive(Serialize, Deserialize)]
struct Proof {
    machine: String,
    /// HMAC-SHA256 of the digest, in hexadecimal.
    mac: String,
}

fn key_of(secret: &str) -> hmac::Key {
    hmac::Key::new(hmac::HMAC_SHA256, secret.trim().as_bytes())
}

fn provider_id(machine: &str) -> String {
    format!("careen:///{machine}")
}

pub struct SecretProver(pub SecretAttestation);

impl Prover for SecretProver {
    async fn identity(&self) -> Result<(String, String)> {
        Ok((self.0.machine.clone(), provider_id(&self.0.machine)))
    }

    async fn prove(&self, digest: &str) -> Result<Value> {
        let (path, machine) = (self.0.secret_file.display().to_string(), &self.0.machine);
        let text = careen_api::input::decode(&path, fs_err::read(&path)?)?;
        let secret = text.trim();
        if secret.len() < SHORTEST_SECRET {
            return Err(Failure::bad_input(format!("{path} has fewer than {SHORTEST_SECRET} characters")));
        }
        let mac = hex::encode(hmac::sign(&key_of(secret), digest.as_bytes()));
        Ok(serde_json::to_value(Proof { machine: machine.clone(), mac })?)
    }
}

/// The path of a `MachineList`.
pub struct SecretRecords(pub PathBuf);

impl SecretRecords {
    fn listed(&self, name: &str) -> Result<Option<ListedMachine>> {
        Ok(MachineList::read(&self.0)?.machines.into_iter().find(|machine| machine.name == name))
    }
}

impl Records for SecretRecords {
    async fn identify(&self, proof: &Value, digest: &str) -> Result<Machine, Rejection> {
        let Proof { machine, mac } = Proof::deserialize(proof).map_err(|error| Reason::Malformed.because(error))?;
        let unknown = || Reason::UnknownMachine.because(format!("{machine:?} is not on record"));
        let listed = self.listed(&machine)?.ok_or_else(unknown)?;
        hmac::verify(&key_of(&listed.secret), digest.as_bytes(), &hex::decode(mac).unwrap_or_default())
            .map_err(|_| Reason::BadProof.because(format!("it was not made with the secret of {machine}")))?;
        Ok(listed.into())
    }

    async fn find(&self, node_name: &str) -> Result<Option<Machine>> {
        Ok(self.listed(node_name)?.map(Into::into))
    }
}

impl From<ListedMachine> for Machine {
    fn from(ListedMachine { name, control_plane, addresses, labels, taints, .. }: ListedMachine) -> Self {
        Self {
            provider_id: provider_id(&name),
            node_name: name,
            is_running: true,
            is_control_plane: control_plane,
            addresses: addresses.into_iter().map(AltName::Ip).collect(),
            labels,
            taints,
        }
    }
}

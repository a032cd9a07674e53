//! How a machine proves to a cluster who it is, and gets its first certificate. `docs/attestation.md` has the protocol.
//!
//! A provider supplies a [`Prover`] for the machine, and [`Records`] for the verifier. All else is the same everywhere.

mod admission;
mod approval;
mod client;
mod enrolment;
mod protocol;
mod secret;
mod server;
mod verifier;

use std::collections::BTreeMap;

use careen_api::kubeadm::Taint;
use careen_core::Result;
use careen_pki::AltName;
use serde_json::Value;

pub use self::client::{NodeRequest, Verifiers};
pub use self::enrolment::forget;
pub use self::protocol::{Claim, Grant, Reason, Refusal, Rejection, Request};
pub use self::secret::{SecretProver, SecretRecords};
pub use self::verifier::run_verifier;

/// A machine as its provider records it. Nothing here comes from the machine itself.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Machine {
    pub node_name: String,
    pub provider_id: String,
    pub is_running: bool,
    pub is_control_plane: bool,
    /// Besides its Node's name.
    pub addresses: Vec<AltName>,
    pub labels: BTreeMap<String, String>,
    pub taints: Vec<Taint>,
}

#[expect(async_fn_in_trait, reason = "callers drive these futures on their own task")]
pub trait Prover {
    /// The Node's name and provider ID, as [`Records`] give them. The first control plane has no verifier to ask.
    async fn identity(&self) -> Result<(String, String)>;

    /// Evidence that only this machine can make, and that holds for no other `digest`.
    async fn prove(&self, digest: &str) -> Result<Value>;
}

#[expect(async_fn_in_trait, reason = "callers drive these futures on their own task")]
pub trait Records {
    /// The cluster's machine that made `proof` for `digest`.
    async fn identify(&self, proof: &Value, digest: &str) -> Result<Machine, Rejection>;

    /// The cluster's machine whose Node has this name, unless it is gone for good. It need not tell the role.
    async fn find(&self, node_name: &str) -> Result<Option<Machine>>;
}

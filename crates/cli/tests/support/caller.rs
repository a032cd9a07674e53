//! Asks a verifier as a machine does, and checks what it says of each refusal.

use std::collections::BTreeMap;
use std::time::Duration;

use careen_agent::attestation::{Claim, Grant, NodeRequest, Prover, Reason, Request, Verifiers};
use careen_pki::{KeyAlgorithm, PrivateKey};

pub(crate) fn new_key() -> PrivateKey {
    PrivateKey::generate(KeyAlgorithm::EcdsaP256).unwrap()
}

pub(crate) struct Caller {
    runtime: tokio::runtime::Runtime,
    endpoint: String,
    verifiers: Verifiers,
    pub(crate) refusals: Vec<Reason>,
}

impl Caller {
    pub(crate) fn new(port: u16, authority: &str) -> Self {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let (endpoints, pins) = ([format!("127.0.0.1:{port}")], [careen_pki::ca_cert_hash(authority).unwrap()]);
        let verifiers = runtime.block_on(Verifiers::find(&endpoints, &pins, Duration::from_secs(120))).unwrap();
        let other = [format!("sha256:{}", "0".repeat(64))];
        let impostor = runtime.block_on(Verifiers::find(&endpoints, &other, Duration::from_secs(120)));
        assert!(impostor.err().unwrap().to_string().contains("does not match caCertHashes"));
        let [endpoint] = endpoints;
        Self { runtime, endpoint, verifiers, refusals: Vec::new() }
    }

    pub(crate) fn request(&self, prover: &impl Prover, key: &PrivateKey, change: impl FnOnce(&mut Claim)) -> Request {
        let mut claim = NodeRequest::default().claim(&self.verifiers.pin, key);
        change(&mut claim);
        self.runtime.block_on(Request::new(&claim, key, prover)).unwrap()
    }

    #[track_caller]
    pub(crate) fn granted(&self, request: &Request) -> Grant {
        self.runtime.block_on(self.verifiers.ask(&self.endpoint, request)).unwrap().unwrap()
    }

    #[track_caller]
    pub(crate) fn refused(&mut self, reason: Reason, request: &Request) {
        let refusal = self.runtime.block_on(self.verifiers.ask(&self.endpoint, request)).unwrap().err();
        assert_eq!(refusal.as_ref().map(|refusal| refusal.reason), Some(reason), "{refusal:?}");
        self.refusals.push(reason);
    }

    #[track_caller]
    pub(crate) fn assert_reported(&self, log: &str, metrics: &str) {
        let mut counts = BTreeMap::new();
        self.refusals.iter().for_each(|reason| *counts.entry(format!("{reason:?}")).or_insert(0) += 1);
        for (reason, count) in counts {
            assert_eq!(log.matches(&format!(": {reason}: ")).count(), count, "{reason} in {log}");
            let line = format!("careen_attestation_refusals_total{{reason=\"{reason}\"}} {count}");
            assert!(metrics.lines().any(|own| own == line), "no {line} in {metrics}");
        }
    }
}

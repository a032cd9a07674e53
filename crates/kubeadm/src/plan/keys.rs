//! New private keys, made ahead of the phases that need them.

use std::cell::RefCell;
use std::thread::JoinHandle;

use careen_core::{Failure, Result};
use careen_pki::{KeyAlgorithm, PrivateKey};

type Batch = Result<Vec<PrivateKey>, careen_pki::Error>;

pub(crate) struct Keys {
    algorithm: KeyAlgorithm,
    coming: RefCell<Option<JoinHandle<Batch>>>,
    ready: RefCell<Vec<PrivateKey>>,
}

impl Keys {
    /// Starts on the `expected` number in the background. More are made on demand.
    pub(crate) fn prepare(algorithm: KeyAlgorithm, expected: usize) -> Self {
        let coming = std::thread::spawn(move || PrivateKey::generate_many(algorithm, expected));
        Self { algorithm, coming: RefCell::new(Some(coming)), ready: RefCell::default() }
    }

    pub(crate) fn take(&self) -> Result<PrivateKey> {
        if let Some(coming) = self.coming.take() {
            self.ready.replace(coming.join().map_err(|_| Failure::new("could not generate keys"))??);
        }
        Ok(self.ready.borrow_mut().pop().map_or_else(|| PrivateKey::generate(self.algorithm), Ok)?)
    }
}

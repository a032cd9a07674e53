//! The checksums seen at each first fetch. A release never changes, so a later difference is refused.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use careen_core::files::{read_versioned, versioned, write_atomically};
use careen_core::{Failure, Result};
use serde::{Deserialize, Serialize};

const FORMAT: u64 = 1;

/// It is kept beside the sets, so that it outlives them.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Record {
    #[serde(skip)]
    path: PathBuf,
    sha256: BTreeMap<String, String>,
}

impl Record {
    pub(super) fn read(cache: &Path) -> Result<Self> {
        let path = cache.join("checksums.json");
        let known =
            read_versioned(&path, FORMAT).map_err(|it| it.hint("remove it to trust upstream's checksums anew"))?;
        Ok(Self { path, ..known.unwrap_or_default() })
    }

    pub(super) fn check(&self, published: &BTreeMap<String, String>) -> Result<()> {
        for (name, now) in published {
            if let Some(before) = self.sha256.get(name).filter(|before| *before != now) {
                return Err(Failure::new(format!("the checksum of {name} has changed since it was first fetched"))
                    .because(format!("it was {before}, and is now {now}"))
                    .hint(format!("if you trust the new one, remove its line from {}", self.path.display())));
            }
        }
        Ok(())
    }

    /// Only for checksums that a download has been seen to match.
    pub(super) fn add(mut self, verified: &BTreeMap<String, String>) -> Result<()> {
        self.sha256.extend(verified.clone());
        write_atomically(&self.path, versioned(FORMAT, &self)?, 0o644)
    }
}

//! The checksums seen at each first fetch. A release never changes, so a later difference is refused.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use careen_core::files::{if_found, write_atomically};
use careen_core::{Failure, Result};
use serde::{Deserialize, Serialize};

const FORMAT: u32 = 1;

/// It is kept beside the sets, so that it outlives them.
#[derive(Serialize, Deserialize)]
pub(super) struct Record {
    #[serde(skip)]
    path: PathBuf,
    format: u32,
    sha256: BTreeMap<String, String>,
}

impl Record {
    pub(super) fn read(cache: &Path) -> Result<Self> {
        let path = cache.join("checksums.json");
        let Some(json) = if_found(fs_err::read(&path))? else {
            return Ok(Self { path, format: FORMAT, sha256: BTreeMap::new() });
        };
        match serde_json::from_slice::<Self>(&json) {
            Ok(record) if record.format == FORMAT => Ok(Self { path, ..record }),
            _ => Err(Failure::new(format!("{} is damaged, or was written by a newer careen", path.display()))
                .hint("remove it to trust upstream's checksums anew")),
        }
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
        write_atomically(&self.path, serde_json::to_vec_pretty(&self)?, 0o644)
    }
}

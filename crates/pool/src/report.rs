//! Failures and dumps, in the forms in which a pod or a controller passes them on.

use std::path::Path;

use careen_core::{Failure, Result};
use flate2::Compression;
use flate2::write::GzEncoder;

/// With its hint, for a status.
pub(crate) fn explain(failure: &Failure) -> String {
    failure.hint.as_ref().map_or_else(|| failure.to_string(), |hint| format!("{failure}; {hint}"))
}

/// A `.tar.gz` of what is in `folder`.
pub(crate) fn pack(folder: &Path) -> Result<Vec<u8>> {
    let mut archive = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::fast()));
    archive.follow_symlinks(false);
    archive.append_dir_all(".", folder)?;
    Ok(archive.into_inner()?.finish()?)
}

//! Tar archives from addresses that a user gives.

use std::io::Read;
use std::path::Path;

use careen_runtime::{Context, Failure, Result};

use crate::{gzip, unpack};

/// A tar block: what even an empty entry is counted as.
const ENTRY_COST: u64 = 512;

/// Whether `content` is a tar archive, gzipped or not.
pub fn is_archive(content: &[u8]) -> bool {
    let mut header = [0; 262];
    gzip::decoded(content).and_then(|mut plain| plain.read_exact(&mut header)).is_ok() && header.ends_with(b"ustar")
}

/// Unpacks below `root` and nowhere else, and takes the bytes written from `room`.
pub fn unpack(content: &[u8], root: &Path, room: &mut u64) -> Result<()> {
    let limit = *room;
    let mut archive = tar::Archive::new(gzip::decoded(content)?.take(limit.saturating_mul(2)));
    for entry in archive.entries()? {
        let mut entry = entry.context("the archive is damaged")?;
        let too_large =
            || Failure::bad_input(format!("it unpacks to more than the limit of {} MiB", limit.div_ceil(1 << 20)));
        *room = room.checked_sub(entry.size().max(ENTRY_COST)).ok_or_else(too_large)?;
        let name = unpack::relative_name(&entry.path()?)?;
        unpack::write_entry(root, &name, &mut entry)?;
    }
    Ok(())
}

/// Writes one file below `root` and nowhere else, whatever its name says.
pub fn write_file(root: &Path, name: &Path, content: &[u8]) -> Result<()> {
    unpack::write_file(root, &unpack::relative_name(name)?, content, false)
}

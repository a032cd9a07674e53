//! Tar archives from addresses that a user gives.

use std::io::Read;
use std::path::Path;

use careen_core::{Context, Failure, Result};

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
    let too_large =
        || Failure::bad_input(format!("it unpacks to more than the limit of {} MiB", limit.div_ceil(1 << 20)));
    // Headers and long names are read, but not counted below.
    let mut archive = tar::Archive::new(gzip::decoded(content)?.take(limit.saturating_mul(2)));
    for entry in archive.entries()? {
        let mut entry = entry.context("the archive is damaged")?;
        *room = room.checked_sub(entry.size().max(ENTRY_COST)).ok_or_else(too_large)?;
        let name = unpack::relative_name(&entry.path()?)?;
        unpack::write_entry(root, &name, &mut entry)?;
    }
    // A stream that is cut between two entries looks like a whole archive.
    if archive.into_inner().limit() == 0 { Err(too_large()) } else { Ok(()) }
}

/// Writes one file below `root` and nowhere else, whatever its name says.
pub fn write_file(root: &Path, name: &Path, content: &[u8]) -> Result<()> {
    unpack::write_file(root, &unpack::relative_name(name)?, content, false)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::oci::plain_header;

    #[test]
    fn an_archive_that_does_not_fit_is_refused_and_never_cut_short() {
        let (mut archive, content) = (tar::Builder::new(Vec::new()), [0; 513]);
        for name in ["a", "b", "c"] {
            archive.append_data(&mut plain_header(tar::EntryType::Regular, 0o644, 513), name, &content[..]).unwrap();
        }
        let (archive, root) = (archive.into_inner().unwrap(), tempfile::tempdir().unwrap());
        for mut room in [0, 768, 1536] {
            assert!(unpack(&archive, root.path(), &mut room).unwrap_err().to_string().contains("more than the limit"));
        }
        unpack(&archive, root.path(), &mut 4096).unwrap();
        assert!(root.path().join("c").exists());
    }
}

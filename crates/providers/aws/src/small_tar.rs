//! Tar archives whose files fit in memory.

use std::collections::BTreeMap;
use std::io::Read;

use careen_core::Result;

pub(super) type Files = BTreeMap<String, Vec<u8>>;

pub(super) fn pack(files: Files, mode_of: impl Fn(&str) -> u32) -> Result<Vec<u8>> {
    let mut archive = tar::Builder::new(Vec::new());
    for (name, content) in files {
        let mut header = tar::Header::new_gnu();
        header.set_size(content.len() as u64);
        header.set_mode(mode_of(&name));
        header.set_mtime(jiff::Timestamp::now().as_second().unsigned_abs());
        archive.append_data(&mut header, name, &content[..])?;
    }
    Ok(archive.into_inner()?)
}

pub(super) fn unpack(archive: impl Read) -> Result<Files> {
    let mut files = Files::new();
    for entry in tar::Archive::new(archive).entries()? {
        let mut entry = entry?;
        let content = files.entry(entry.path()?.display().to_string()).or_default();
        entry.read_to_end(content)?;
    }
    Ok(files)
}

//! A configuration file's bytes, as text.

use std::{fs::File, io::Read, path::Path};

use crate::{Problem, Problems};

const MAX_MIB: usize = 4;
const MAX_BYTES: usize = MAX_MIB << 20;

/// Reads no more than the limit, so that an endless source is refused quickly.
pub(crate) fn read(name: &str, source: impl Read) -> Result<String, Problems> {
    let mut bytes = Vec::new();
    source.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes).map_err(|error| unreadable(name, &error))?;
    check_size(name, bytes.len())?;
    text(name, bytes)
}

/// From UTF-8, or UTF-16 with a byte order mark.
pub fn text(name: &str, bytes: Vec<u8>) -> Result<String, Problems> {
    decode(bytes).ok_or_else(|| {
        Problem::in_file(name, None, "not UTF-8 text, nor UTF-16 with a byte order mark; save it as UTF-8").into()
    })
}

pub(crate) fn read_file(path: &Path) -> Result<String, Problems> {
    let name = path.display().to_string();
    read(&name, File::open(path).map_err(|error| unreadable(&name, &error))?)
}

pub(crate) fn unreadable(name: &str, error: &std::io::Error) -> Problem {
    Problem::in_file(name, None, format!("cannot be read: {error}"))
}

pub(crate) fn check_size(name: &str, bytes: usize) -> Result<(), Problems> {
    if bytes > MAX_BYTES {
        let message = format!("larger than the limit of {MAX_MIB} MiB for a configuration file");
        return Err(Problem::in_file(name, None, message).into());
    }
    Ok(())
}

fn decode(bytes: Vec<u8>) -> Option<String> {
    let unit: fn([u8; 2]) -> u16 = match bytes[..] {
        [0xff, 0xfe, ..] => u16::from_le_bytes,
        [0xfe, 0xff, ..] => u16::from_be_bytes,
        _ => return String::from_utf8(bytes).ok(),
    };
    let (pairs, []) = bytes.as_chunks() else { return None };
    char::decode_utf16(pairs.iter().copied().map(unit)).collect::<Result<_, _>>().ok()
}

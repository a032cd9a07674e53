//! The bytes of a user's file, as text.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use crate::{Problem, Problems};

const MAX_MIB: usize = 4;
const MAX_BYTES: usize = MAX_MIB << 20;

/// Reads no more than the limit, so that an endless source is refused quickly.
pub(crate) fn read(name: &str, source: impl Read) -> Result<String, Problems> {
    let mut bytes = Vec::new();
    source.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes).map_err(|error| unreadable(name, &error))?;
    check_size(name, bytes.len())?;
    decode(name, bytes)
}

/// From UTF-8, or UTF-16 with a byte order mark. The mark is dropped. `name` is for the error.
pub fn decode(name: &str, bytes: impl AsRef<[u8]>) -> Result<String, Problems> {
    const NOT_TEXT: &str = "not UTF-8 text, nor UTF-16 with a byte order mark; save it as UTF-8";
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes.as_ref());
    if is_malformed { Err(Problem::in_file(name, None, NOT_TEXT).into()) } else { Ok(text.into_owned()) }
}

/// Reads and decodes a file of at most 4 MiB.
pub fn read_file(path: &Path) -> Result<String, Problems> {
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

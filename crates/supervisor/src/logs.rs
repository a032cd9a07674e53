//! Services' output.

use std::io::{Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

pub(crate) const LOG_FOLDER: &str = "/var/log/careen";
const TAIL_BYTES: u64 = 64 << 10;

/// Where a supervised service's output goes.
pub fn log_path(service: &str) -> PathBuf {
    Path::new(LOG_FOLDER).join(format!("{service}.log"))
}

/// The last whole lines of a file, or nothing if it cannot be read.
pub fn tail(path: &Path) -> String {
    let read = || -> std::io::Result<String> {
        let (mut file, mut bytes) = (std::fs::File::open(path)?, Vec::new());
        let start = file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(TAIL_BYTES)))?;
        file.read_to_end(&mut bytes)?;
        let text = String::from_utf8_lossy(&bytes);
        Ok(text.split_inclusive('\n').skip(usize::from(start > 0)).collect())
    };
    read().unwrap_or_default()
}

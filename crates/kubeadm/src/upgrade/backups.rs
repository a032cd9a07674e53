//! The backups that come before upgrades.

use std::path::{Path, PathBuf};

use careen_core::{Reporter, Result};
use jiff::Timestamp;

use crate::backup;
use crate::layout::TEMPORARY;

const KEPT: usize = 3;
const NAME: &str = "careen-backup-%Y-%m-%d-%H-%M-%S.tar.gz";

pub(super) async fn save(reporter: &Reporter) -> Result<PathBuf> {
    let path = Path::new(TEMPORARY).join(Timestamp::now().strftime(NAME).to_string());
    fs_err::create_dir_all(TEMPORARY)?;
    backup::save(&path, None, reporter).await?;
    prune(Path::new(TEMPORARY), &path).map(|()| path)
}

/// `newest` stays even if the clock has gone back. A backup that someone has renamed is theirs.
fn prune(folder: &Path, newest: &Path) -> Result<()> {
    let mut earlier = Vec::new();
    for entry in fs_err::read_dir(folder)? {
        let entry = entry?;
        let time = jiff::civil::DateTime::strptime(NAME, entry.file_name().as_encoded_bytes());
        earlier.extend(time.ok().filter(|_| entry.path() != newest).map(|time| (time, entry.path())));
    }
    earlier.sort();
    Ok(earlier.iter().rev().skip(KEPT - 1).try_for_each(|(_, path)| fs_err::remove_file(path))?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_three_stay_and_so_does_what_is_someone_else_s() {
        let folder = tempfile::tempdir().unwrap();
        let times =
            ["2001-01-01-00-00-00", "2025-01-01-00-00-00", "2026-01-01-00-00-00", "2026-02-01-00-00-00", "mine"];
        let paths = times.map(|time| folder.path().join(format!("careen-backup-{time}.tar.gz")));
        paths.iter().for_each(|path| fs_err::write(path, "").unwrap());
        prune(folder.path(), &paths[0]).unwrap();
        assert_eq!(paths.map(|path| path.exists()), [true, false, true, true, true]);
    }
}

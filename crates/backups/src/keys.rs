//! This machine's copies of the backups' passphrases. They are outside the clusters' folders, which backups outlast.

use std::path::{Path, PathBuf};

use careen_cluster::{Home, Restore};
use careen_core::files::{create_private_folder, if_found, write_atomically};
use careen_core::{Failure, Reporter, Result};
use careen_kubeadm::backup::{Summary, inspect};
use itertools::Itertools;

fn folder(home: &Home) -> PathBuf {
    home.path().join("backup-keys")
}

pub fn keep((cluster, id): (&str, &str), passphrase: &str, home: &Home, reporter: &Reporter) -> Result<()> {
    let path = folder(home).join(format!("{cluster}_{id}"));
    let line = format!("{passphrase}\n");
    if !std::fs::read_to_string(&path).is_ok_and(|kept| kept == line) {
        create_private_folder(&folder(home))?;
        write_atomically(&path, line, 0o600)?;
        reporter.note(format!("Backups cannot be read without {}. Keep a copy of it somewhere safe", path.display()));
    }
    Ok(())
}

/// The one that was given, or else the cluster's `own` and those that this machine has kept for its name.
pub fn candidates(cluster: &str, restore: &Restore, own: Option<String>, home: &Home) -> Result<Vec<String>> {
    if let Some(given) = &restore.passphrase {
        return Ok(vec![given.clone()]);
    }
    let mut all = Vec::from_iter(own);
    for entry in if_found(fs_err::read_dir(folder(home)))?.into_iter().flatten() {
        let entry = entry?;
        if entry.file_name().to_string_lossy().starts_with(&format!("{cluster}_")) {
            all.push(fs_err::read_to_string(entry.path())?.trim().to_owned());
        }
    }
    Ok(all.into_iter().unique().collect())
}

/// Reads the backup to its end, with the first passphrase that fits, and gives that too.
pub fn open(path: &Path, passphrases: Vec<String>) -> Result<(Summary, String)> {
    let mut failure = Failure::bad_input("this machine has no key to the cluster's backups");
    for passphrase in passphrases {
        match inspect(path, Some(&passphrase)) {
            Ok(summary) => return Ok((summary, passphrase)),
            Err(other) => failure = other,
        }
    }
    Err(failure.hint("give --passphrase-file, with the key that `careen up` told you to keep"))
}

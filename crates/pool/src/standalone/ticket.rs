//! Who a throwaway cluster belongs to.
//!
//! Each has one ticket, a file that is named after it. In a pool's folder it marks a spare. In `leases` it marks a
//! cluster that belongs to whoever holds the file's lock, and that is to be removed once nobody does. A ticket is
//! written before its cluster and deleted after it, and moves by renaming, so no kill and no race can leak a cluster
//! or give it to two.

use std::path::{Path, PathBuf};

use careen_cluster::{ClusterFolder, Consent, Home, Runner};
use careen_core::files::{Lock, create_private_folder, if_found, write_atomically};
use careen_core::{Reporter, Result};
use careen_lifecycle::Cluster;
use serde::{Deserialize, Serialize};

const FORMAT: u64 = 1;

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Content {
    format: u64,
    /// The digest of what the cluster was made from.
    template: String,
}

/// A ticket that this process holds.
pub(crate) struct Ticket {
    pub(crate) cluster: ClusterFolder,
    path: PathBuf,
    _lock: Lock,
}

/// A ticket that may be anyone's.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Listed {
    pub(crate) path: PathBuf,
    pub(crate) template: String,
}

pub(crate) fn leases(home: &Home) -> PathBuf {
    home.path().join("leases")
}

/// The tickets in `folder`, oldest first. Those of a newer careen are left to it.
pub(crate) fn list(folder: &Path) -> Result<Vec<Listed>> {
    let mut found = Vec::new();
    for entry in if_found(fs_err::read_dir(folder))?.into_iter().flatten() {
        let path = entry?.path();
        let (Some(bytes), Ok(metadata)) = (if_found(fs_err::read(&path))?, path.metadata()) else { continue };
        let Content { format, template } = serde_json::from_slice(&bytes).unwrap_or_default();
        found.extend((format <= FORMAT).then_some((metadata.modified()?, Listed { path, template })));
    }
    found.sort_by_key(|(written, _)| *written);
    Ok(found.into_iter().map(|(_, listed)| listed).collect())
}

impl Ticket {
    /// For a cluster that is yet to be made, under a new name.
    pub(crate) fn issue(home: &Home, prefix: &str, template: &str) -> Result<Self> {
        home.create()?;
        create_private_folder(&leases(home))?;
        loop {
            let cluster = home.cluster(&format!("{prefix}-{:08x}", fastrand::u32(..)))?;
            let path = leases(home).join(cluster.name());
            if cluster.exists() || path.exists() {
                continue;
            }
            let content = serde_json::to_vec(&Content { format: FORMAT, template: template.to_owned() })?;
            std::io::Write::write_all(&mut fs_err::File::create_new(&path)?, &content)?;
            // Until it is locked, another process may take it for an abandoned one.
            if let Some(lock) = Lock::try_acquire(&path)? {
                return Ok(Self { cluster, path, _lock: lock });
            }
        }
    }

    /// Moves the ticket at `from` into `leases`. `None` if it is someone else's, or has gone.
    pub(crate) fn take(home: &Home, from: &Path) -> Result<Option<Self>> {
        let name = from.file_name().unwrap_or_default();
        let Ok(cluster) = home.cluster(&name.to_string_lossy()) else { return Ok(None) };
        let Some(lock) = Lock::try_acquire(from)? else { return Ok(None) };
        let path = leases(home).join(name);
        create_private_folder(&leases(home))?;
        Ok(if_found(fs_err::rename(from, &path))?.map(|()| Self { cluster, path, _lock: lock }))
    }

    /// Makes the cluster a spare.
    pub(crate) fn hand_to(self, spares: &Path) -> Result<()> {
        Ok(fs_err::rename(&self.path, spares.join(self.cluster.name()))?)
    }

    /// A copy of the cluster's kubeconfig, which its user may change.
    pub(crate) fn lend_kubeconfig(&self) -> Result<PathBuf> {
        let path = self.kubeconfig_copy();
        write_atomically(&path, self.cluster.kubeconfig()?, 0o600).map(|()| path)
    }

    fn kubeconfig_copy(&self) -> PathBuf {
        // KUBECONFIG is a list, and has no way to quote its separator.
        if self.cluster.path().as_os_str().as_encoded_bytes().contains(&b':') {
            return PathBuf::from(format!("/tmp/careen-{}.kubeconfig", self.cluster.name()));
        }
        self.cluster.path().join("lent.kubeconfig")
    }

    /// Makes the cluster an ordinary one, which stays.
    pub(crate) fn tear_up(self) -> Result<()> {
        if_found(fs_err::remove_file(self.kubeconfig_copy()))?;
        Ok(fs_err::remove_file(&self.path)?)
    }

    pub(crate) async fn remove_cluster(self, reporter: &Reporter) -> Result<()> {
        if self.cluster.exists() {
            Cluster::stored(&self.cluster)?.provider.down(Consent::THROWAWAY, reporter).await?;
        }
        self.tear_up()
    }
}

/// Whether a cluster with a ticket in `folder` would take root to remove.
pub(crate) fn any_needs_root(home: &Home, folder: &Path) -> Result<bool> {
    let names = list(folder)?.into_iter().filter_map(|it| Some(it.path.file_name()?.display().to_string()));
    Ok(names.filter_map(|name| home.cluster(&name).ok()).any(|folder| needs_root(&folder)))
}

pub(crate) fn needs_root(cluster: &ClusterFolder) -> bool {
    careen_lifecycle::runner_of(cluster).is_ok_and(|runner| runner == Some(Runner::Native))
}

/// Removes the clusters that nobody holds. One that will not go does not keep the others.
pub(crate) async fn reclaim(home: &Home, reporter: &Reporter) -> Result<()> {
    for listed in list(&leases(home))? {
        if let Some(ticket) = Ticket::take(home, &listed.path)? {
            let name = ticket.cluster.name().to_owned();
            if let Err(failure) = ticket.remove_cluster(reporter).await {
                reporter.warn(format!("could not remove {name}: {failure}"));
            }
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn twenty_claims_at_once_on_three_spares_share_none() {
        let root = tempfile::tempdir().unwrap();
        let (home, spares) = (Home::at(root.path()).unwrap(), root.path().join("spares"));
        create_private_folder(&spares).unwrap();
        for _ in 0..100 {
            (0..3).for_each(|_| Ticket::issue(&home, "p", "digest").unwrap().hand_to(&spares).unwrap());
            let start = std::sync::Barrier::new(20);
            let claim = || {
                let listed = list(&spares).unwrap();
                start.wait();
                let ticket = listed.iter().find_map(|spare| Ticket::take(&home, &spare.path).unwrap())?;
                let name = ticket.cluster.name().to_owned();
                // A short run, which is over while others still claim.
                ticket.tear_up().unwrap();
                Some(name)
            };
            let mut names: Vec<_> = std::thread::scope(|scope| {
                let claims: Vec<_> = (0..20).map(|_| scope.spawn(claim)).collect();
                claims.into_iter().filter_map(|claim| claim.join().unwrap()).collect()
            });
            names.sort();
            assert!(names.len() == 3 && names.is_sorted_by(|a, b| a < b), "{names:?}");
        }
    }

    #[tokio::test]
    async fn only_tickets_that_nobody_holds_are_reclaimed() {
        let root = tempfile::tempdir().unwrap();
        let home = Home::at(root.path()).unwrap();
        let held = Ticket::issue(&home, "run", "").unwrap();
        drop(Ticket::issue(&home, "run", "").unwrap());
        fs_err::write(leases(&home).join("cut-short"), "{").unwrap();
        fs_err::write(leases(&home).join("newer"), r#"{"format": 2}"#).unwrap();
        reclaim(&home, &Reporter::silent()).await.unwrap();
        let mut left: Vec<_> = leases(&home).read_dir().unwrap().map(|entry| entry.unwrap().file_name()).collect();
        left.sort();
        assert_eq!(left, ["newer", held.cluster.name()]);
    }
}

//! When a control plane restarts, etcd and the API server go first.
//!
//! The kubelet would start all four pods at once, and on few processors each then takes twice as long. The other two
//! have nothing to do without an API server, and a kubelet that finds none within a second backs off for several.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use careen_runtime::files::if_found;
use careen_runtime::{Check, Result, Wait};
use tokio::net::TcpStream;

const YIELDING: [&str; 2] = ["kube-controller-manager.yaml", "kube-scheduler.yaml"];
const LONGEST_WAIT: Duration = Duration::from_secs(3);

/// The kubelet passes over files whose names begin with a dot.
fn places(manifests: &Path) -> [(PathBuf, PathBuf); 2] {
    YIELDING.map(|name| (manifests.join(name), manifests.join(format!(".waiting-{name}"))))
}

/// Hides their manifests, before the node boots. The future brings them back, as does that of the next boot.
pub(super) fn give(manifests: &Path, api_server: SocketAddr) -> Result<impl Future<Output = ()> + use<>> {
    let places = places(manifests);
    for (usual, hidden) in &places {
        if_found(fs_err::rename(usual, hidden))?;
    }
    let waiting: Vec<_> = places.into_iter().filter(|(_, hidden)| hidden.exists()).collect();
    Ok(async move {
        if !waiting.is_empty() {
            let listens = || async move { Ok(Check::retrying(TcpStream::connect(api_server).await)) };
            let _ = Wait::new("the API server's port", LONGEST_WAIT).poll(listens).await;
        }
        for error in waiting.iter().filter_map(|(usual, hidden)| fs_err::rename(hidden, usual).err()) {
            let _ = std::io::Write::write_all(&mut std::io::stderr(), format!("{error}\n").as_bytes());
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn manifests_that_a_killed_boot_hid_come_back_at_the_next() {
        let folder = tempfile::tempdir().unwrap();
        let api_server = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let boot = || give(folder.path(), api_server.local_addr().unwrap()).unwrap();
        let present = || YIELDING.map(|name| folder.path().join(name).exists());
        YIELDING.iter().for_each(|name| std::fs::write(folder.path().join(name), "").unwrap());
        drop(boot());
        assert_eq!(present(), [false; 2]);
        boot().await;
        assert_eq!(present(), [true; 2]);
        assert_eq!(folder.path().read_dir().unwrap().count(), 2);
    }
}

//! When a control plane restarts, etcd and the API server go first.
//!
//! The kubelet would start all four pods at once, and on few processors each then takes twice as long. The other two
//! have nothing to do without an API server, and a kubelet that finds none within a second backs off for several.

use std::io::Write;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use careen_core::files::if_found;
use careen_core::{Check, Result, Wait};
use tokio::net::TcpStream;

use crate::paths::under;
use crate::system::has_entries;

const SCHEDULER: &str = "kube-scheduler.yaml";
const CONTROLLER_MANAGER: &str = "kube-controller-manager.yaml";
const CONTAINERS: &str = "/run/containerd/io.containerd.runtime.v2.task/k8s.io";
const LONGEST_WAIT: Duration = Duration::from_secs(5);

/// A folder of manifests, of which the kubelet does not see two yet.
pub(super) struct HeldBack(PathBuf);

impl HeldBack {
    /// Call this before the node boots. It takes over those that an interrupted boot held back.
    pub(super) fn hide(manifests: PathBuf) -> Result<Self> {
        let held = Self(manifests);
        for name in [SCHEDULER, CONTROLLER_MANAGER] {
            if_found(fs_err::rename(held.0.join(name), held.hidden(name)))?;
        }
        Ok(held)
    }

    /// From when the API server's port opens until it answers, the kubelet mounts no volume. So the scheduler, which
    /// the first new pod needs, starts before that time, and the controller manager after it.
    pub(super) async fn release(self, node_root: PathBuf, api_server: SocketAddr) {
        let containers = &under(&node_root, CONTAINERS);
        self.release_when(SCHEDULER, || std::future::ready(has_entries(containers))).await;
        self.release_when(CONTROLLER_MANAGER, || async move { TcpStream::connect(api_server).await.is_ok() }).await;
    }

    async fn release_when<F: Future<Output = bool>>(&self, name: &str, is_time: impl Fn() -> F) {
        if !self.hidden(name).exists() {
            return;
        }
        let check = || {
            let is_time = is_time();
            async { Ok(Check::when(is_time.await, "others go first")) }
        };
        let _ = Wait::new(format!("the turn of {name}"), LONGEST_WAIT).poll(check).await;
        if let Err(error) = fs_err::rename(self.hidden(name), self.0.join(name)) {
            let _ = writeln!(std::io::stderr(), "{error}");
        }
    }

    /// The kubelet passes over files whose names begin with a dot.
    fn hidden(&self, name: &str) -> PathBuf {
        self.0.join(format!(".waiting-{name}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn manifests_that_a_killed_boot_hid_come_back_at_the_next() {
        let [folder, root] = [(); 2].map(|()| tempfile::tempdir().unwrap());
        std::fs::create_dir_all(under(root.path(), CONTAINERS).join("sandbox")).unwrap();
        let api_server = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let manifests = [SCHEDULER, CONTROLLER_MANAGER].map(|name| folder.path().join(name));
        manifests.iter().for_each(|manifest| std::fs::write(manifest, "").unwrap());
        let boot = || HeldBack::hide(folder.path().to_owned()).unwrap();
        boot();
        assert!(!manifests.iter().any(|manifest| manifest.exists()));
        boot().release(root.path().to_owned(), api_server.local_addr().unwrap()).await;
        assert!(manifests.iter().all(|manifest| manifest.exists()));
        assert_eq!(folder.path().read_dir().unwrap().count(), 2);
    }
}

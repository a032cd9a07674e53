//! When a control plane restarts, etcd and the API server go first.
//!
//! The kubelet would start all four pods at once, and on few processors each then takes twice as long. The other two
//! have nothing to do without an API server, and a kubelet that finds none within a second backs off for several.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;

use careen_runtime::files::if_found;
use careen_runtime::{Check, Result, Wait};

use crate::paths::under;

const YIELDING: [&str; 2] = ["kube-controller-manager.yaml", "kube-scheduler.yaml"];
const CONTAINERS: &str = "/run/containerd/io.containerd.runtime.v2.task/k8s.io";
const LONGEST_WAIT: Duration = Duration::from_secs(5);

/// Manifests that the kubelet does not see yet: where each belongs, and where it is.
pub(super) struct HeldBack(Vec<(PathBuf, PathBuf)>);

impl HeldBack {
    /// Call this before the node boots. It takes over those that an interrupted boot held back.
    pub(super) fn hide(manifests: &Path) -> Result<Self> {
        // The kubelet passes over files whose names begin with a dot.
        let places = YIELDING.map(|name| (manifests.join(name), manifests.join(format!(".waiting-{name}"))));
        for (usual, hidden) in &places {
            if_found(fs_err::rename(usual, hidden))?;
        }
        Ok(Self(places.into_iter().filter(|(_, hidden)| hidden.exists()).collect()))
    }

    /// Waits only until the first pods are under way. Once the API server's port is open, the kubelet mounts no
    /// volume until that answers.
    pub(super) async fn release(self, node_root: PathBuf) {
        let containers = under(&node_root, CONTAINERS);
        let has_begun = || {
            let is_over = self.0.is_empty() || containers.read_dir().is_ok_and(|mut all| all.next().is_some());
            std::future::ready(Ok(if is_over { Check::Ready(()) } else { Check::Pending("there is none".into()) }))
        };
        let _ = Wait::new("the first pod", LONGEST_WAIT).poll(has_begun).await;
        for error in self.0.iter().filter_map(|(usual, hidden)| fs_err::rename(hidden, usual).err()) {
            let _ = writeln!(std::io::stderr(), "{error}");
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn manifests_that_a_killed_boot_hid_come_back_at_the_next() {
        let [folder, root] = [(); 2].map(|()| tempfile::tempdir().unwrap());
        std::fs::create_dir_all(under(root.path(), CONTAINERS).join("sandbox")).unwrap();
        let present = || YIELDING.map(|name| folder.path().join(name).exists());
        YIELDING.iter().for_each(|name| std::fs::write(folder.path().join(name), "").unwrap());
        HeldBack::hide(folder.path()).unwrap();
        assert_eq!(present(), [false; 2]);
        HeldBack::hide(folder.path()).unwrap().release(root.path().to_owned()).await;
        assert_eq!(present(), [true; 2]);
        assert_eq!(folder.path().read_dir().unwrap().count(), 2);
    }
}

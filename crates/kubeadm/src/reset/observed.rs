//! What `reset` finds on the host. It needs neither the cluster nor the configuration that made the node.

use std::path::{Path, PathBuf};

use careen_api::kubeadm::ResetConfiguration;
use careen_core::{Reporter, Result};
use itertools::Itertools;

use crate::etcd::LocalMember;
use crate::host::Host;
use crate::installed::{kubelet_flags, kubelet_runtime};
use crate::layout::{KUBELET_CONFIG, KUBELET_FLAGS, KUBELET_ROOT};
use crate::owned_paths::KUBELET_STATE;
use crate::plan::kubeconfigs::User;
use crate::record::{self, Record};
use crate::settings;

pub(super) struct Observed {
    pub record: Record,
    /// If it is not, any kubelet, pod or firewall chain here is someone else's.
    pub is_node: bool,
    pub runtime_endpoint: String,
    pub kubelet_root: PathBuf,
    /// Set if a flag moves the kubelet's certificates out of its root.
    pub kubelet_certificates: Option<PathBuf>,
    pub etcd: Option<LocalMember>,
    pub etcd_data: Option<PathBuf>,
}

impl Observed {
    pub(super) fn now(config: &ResetConfiguration, reporter: &Reporter) -> Result<Self> {
        let record = Record::read(Path::new(record::PATH))?.unwrap_or_default();
        let flags = kubelet_flags();
        let folder = |name| settings::argument(&flags, name).map(PathBuf::from).filter(|path| path.is_absolute());
        let endpoint = if config.cri_socket.is_empty() { &kubelet_runtime(&flags) } else { &config.cri_socket };
        let etcd = LocalMember::find().unwrap_or_else(|failure| {
            reporter.warn(failure.to_string());
            None
        });
        let is_node = [KUBELET_CONFIG.into(), KUBELET_FLAGS.into(), User::Kubelet.kubeconfig()];
        let is_node = is_node.iter().any(|path: &PathBuf| path.exists()) || record.supervises;
        Ok(Self {
            is_node,
            runtime_endpoint: match settings::runtime_endpoint(endpoint, &Host::observe()) {
                Err(_) if !is_node => String::new(),
                chosen => chosen?,
            },
            kubelet_root: folder("root-dir").unwrap_or_else(|| KUBELET_ROOT.into()),
            kubelet_certificates: folder("cert-dir"),
            etcd_data: etcd.as_ref().map(|member| member.data_dir.clone()).or_else(|| record.etcd_data.clone()),
            etcd,
            record,
        })
    }

    /// Some of its state is in the usual root even where a flag names another.
    pub(super) fn kubelet_roots(&self) -> impl Iterator<Item = &Path> {
        [self.kubelet_root.as_path(), Path::new(KUBELET_ROOT)].into_iter().dedup()
    }

    pub(super) fn kubelet_state(&self) -> Vec<PathBuf> {
        self.kubelet_roots().flat_map(|root| KUBELET_STATE.map(|name| root.join(name))).collect()
    }
}

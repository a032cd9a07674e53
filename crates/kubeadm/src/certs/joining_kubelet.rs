//! A kubelet's first certificate, for whoever has both its files and the CA's.

use std::path::Path;
use std::time::Duration;

use careen_api::kubeadm::ClusterConfiguration;
use careen_core::{Reporter, Result};
use careen_pki::{Authority, KeyAlgorithm, PrivateKey, Validity};
use jiff::Timestamp;

use crate::layout::{KUBELET_CERTIFICATE, KUBELET_PKI};
use crate::plan::Disk;
use crate::plan::certificates::{Ca, KeyPair};
use crate::plan::kubeconfigs::{fill_store, kubelet_profile};

/// The controller manager's default.
const SIGNING_DURATION: Duration = Duration::from_hours(365 * 24);

/// Has the CA under `plane_root` sign the first certificate of the kubelet under `node_root`, which `join` then need not
/// ask for. A CA without its key, and a controller manager with its own rules for signing, are left to do so.
pub fn certify_joining_kubelet(
    cluster: &ClusterConfiguration,
    plane_root: &Path,
    node: &str,
    node_root: &Path,
) -> Result<()> {
    let (plane, pair, now) = (Disk::at(plane_root), KeyPair::Authority(Ca::Cluster), Timestamp::now());
    let has_own_rules = cluster.controller_manager.extra_args.iter().any(|it| it.name.starts_with("cluster-signing-"));
    let found = plane.certificate(&pair.public_path(cluster))?.zip(plane.key(&pair.key_path(cluster))?);
    let Some((certificate, signing_key)) = found.filter(|_| !has_own_rules) else { return Ok(()) };
    let (key, profile) = (PrivateKey::generate(KeyAlgorithm::EcdsaP256)?, kubelet_profile(node));
    let issued =
        Authority::new(certificate, signing_key)?.issue(&profile, &key, Validity::starting(now, SIGNING_DURATION)?)?;
    let store = Path::new(KUBELET_PKI).join(KUBELET_CERTIFICATE);
    Disk::at(node_root).apply(fill_store(store, issued.pem() + key.pem(), now), &Reporter::silent())
}

#[cfg(test)]
mod tests {
    use careen_api::kubeadm::Arg;

    use super::*;
    use crate::certs::create_authority;

    #[test]
    fn careen_signs_only_what_the_controller_manager_would_have_signed_alike() {
        let (plane, mut cluster) = (tempfile::tempdir().unwrap(), ClusterConfiguration::default());
        create_authority(&cluster, plane.path(), &Reporter::silent()).unwrap();
        let name_in_store = |cluster: &ClusterConfiguration| {
            let (outer, store) = (tempfile::tempdir().unwrap(), Path::new(KUBELET_PKI).join(KUBELET_CERTIFICATE));
            let [outside, inside] = ["outside", "inside"].map(|name| outer.path().join(name));
            std::fs::create_dir(&outside).unwrap();
            certify_joining_kubelet(cluster, plane.path(), "worker-1", &outside).unwrap();
            std::fs::rename(outside, &inside).unwrap();
            Disk::at(inside).certificate(&store).unwrap().map(|it| it.common_name.clone())
        };
        assert_eq!(name_in_store(&cluster).unwrap(), "system:node:worker-1");

        cluster.controller_manager.extra_args =
            vec![Arg { name: "cluster-signing-duration".into(), value: "1h".into() }];
        assert_eq!(name_in_store(&cluster), None);
        cluster.controller_manager.extra_args.clear();
        std::fs::remove_file(plane.path().join("etc/kubernetes/pki/ca.key")).unwrap();
        assert_eq!(name_in_store(&cluster), None);
    }
}

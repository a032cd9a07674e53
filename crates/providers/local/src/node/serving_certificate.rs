//! The certificate that a kubelet serves. It would sign its own, with two RSA keys, before any pod can start.

use std::net::IpAddr;
use std::path::Path;
use std::time::Duration;

use careen_core::Result;
use careen_kubeadm::certs::is_due;
use careen_kubeadm::node::kubelet_profile;
use careen_pki::{AltName, Authority, Certificate, KeyAlgorithm, PrivateKey, Profile, Usage, Validity};
use jiff::Timestamp;

use super::disk;
use crate::paths::Paths;

const CERTIFICATE: &str = "/var/lib/kubelet/pki/kubelet.crt";
const KEY: &str = "/var/lib/kubelet/pki/kubelet.key";
const LIFE: Duration = Duration::from_hours(365 * 24);

/// `keys` is the folder of the cluster's CA. If its key is kept elsewhere, the certificate is self-signed. This must come
/// before the kubelet starts, which shows a later file only to clients that ask for it by name.
pub(crate) fn ensure(paths: &Paths, node: &str, addresses: &[IpAddr], keys: &Path) -> Result<()> {
    let read = |path: &Path| std::fs::read_to_string(path).unwrap_or_default();
    let cluster = || {
        Authority::new(
            Certificate::from_pem(&read(&keys.join("ca.crt")))?,
            PrivateKey::from_pem(&read(&keys.join("ca.key")))?,
        )
    };
    let (cluster, now) = (cluster().ok(), Timestamp::now());
    let key = PrivateKey::from_pem(&read(&paths.on_node(node, KEY))).ok();
    let is_good = |(old, key): (Certificate, &PrivateKey)| {
        old.belongs_to(key)
            && !is_due(old.validity, now)
            && cluster.as_ref().is_none_or(|ca| old.is_signed_by(ca.certificate()))
    };
    if Certificate::from_pem(&read(&paths.on_node(node, CERTIFICATE))).ok().zip(key.as_ref()).is_some_and(is_good) {
        return Ok(());
    }
    let (new_key, validity) = (|| PrivateKey::generate(KeyAlgorithm::EcdsaP256), Validity::starting(now, LIFE)?);
    let key = new_key()?;
    let authority = cluster.map_or_else(|| Authority::self_signed(&format!("{node}-ca"), new_key()?, validity), Ok)?;
    let alt_names = [node.into()].into_iter().chain(addresses.iter().copied().map(AltName::Ip)).collect();
    let profile = Profile { usage: Usage::Server, alt_names, ..kubelet_profile(node) };
    disk::write(paths, node, KEY, key.pem(), 0o600)?;
    disk::write(paths, node, CERTIFICATE, &authority.issue(&profile, &key, validity)?.pem(), 0o644)
}

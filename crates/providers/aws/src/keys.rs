//! The keys that all control planes share: a tar archive, which each unpacks in the cluster's `certificatesDir`.

use careen_core::{Context, Result};
use careen_kubeadm::certs::rotation::SIGNING_CA;
use careen_pki::Certificate;

use crate::design::Design;
use crate::small_tar::{self, Files, unpack};

pub(super) fn generate(design: &Design) -> Result<Vec<u8>> {
    let files = careen_kubeadm::certs::shared_keys(&design.spec.cluster)?;
    pack(files.into_iter().map(|(name, content)| (name, content.into())).collect())
}

/// `None` if it has these files already. A new archive has a new digest, which replaces every control plane.
pub(super) fn with_files(keys: &[u8], new: impl IntoIterator<Item = (String, String)>) -> Result<Option<Vec<u8>>> {
    let old = unpack(keys)?;
    let mut files = old.clone();
    files.extend(new.into_iter().map(|(name, content)| (name, content.into())));
    (files != old).then(|| pack(files)).transpose()
}

pub(super) fn pack(mut files: Files) -> Result<Vec<u8>> {
    files.remove(SIGNING_CA);
    let trusted = files.get("ca.crt").context("the keys have no ca.crt")?;
    if let [signer, _, ..] = &Certificate::bundle_from_pem(str::from_utf8(trusted)?)?[..] {
        files.insert(SIGNING_CA.into(), signer.pem().into());
    }
    small_tar::pack(files, |name| if name.ends_with(".crt") { 0o644 } else { 0o600 })
}

pub(super) fn file(keys: &[u8], name: &str) -> Result<String> {
    Ok(String::from_utf8(unpack(keys)?.remove(name).with_context(|| format!("the cluster's keys have no {name}"))?)?)
}

/// The cluster's CAs, the signing one first. There are two while they are being replaced.
pub(super) fn authorities(keys: &[u8]) -> Result<Vec<Certificate>> {
    Ok(Certificate::bundle_from_pem(&file(keys, "ca.crt")?)?)
}

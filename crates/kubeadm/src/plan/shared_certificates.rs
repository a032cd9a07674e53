//! The files that all control planes share, on their way through the Secret `kubeadm-certs`.

use std::path::PathBuf;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use careen_api::kubeadm::{BootstrapToken as TokenSettings, ClusterConfiguration, Duration};
use careen_core::{Context, Failure, Result};
use careen_pki::CertificateKey;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use serde_json::{Value, to_value};

use super::bootstrap::Token;
use super::objects::{JOINING_GROUP, group, readable_by, secret};
use super::{Disk, PRIVATE, PUBLIC, Plan};
use crate::encryption;
use crate::settings::ControlPlane;

pub(crate) const SECRET: &str = "kubeadm-certs";

/// Each file's key in the Secret, and its path. A key comes before its certificate, the order to write them in.
pub(crate) fn files(cluster: &ClusterConfiguration) -> Vec<(&'static str, PathBuf)> {
    let pki = |name| cluster.certificates_dir.join(name);
    let common = ["ca.key", "ca.crt", "front-proxy-ca.key", "front-proxy-ca.crt", "sa.key", "sa.pub"];
    let mut files = common.map(|name| (name, pki(name))).to_vec();
    match &cluster.etcd.external {
        None => files.extend([("etcd-ca.key", pki("etcd/ca.key")), ("etcd-ca.crt", pki("etcd/ca.crt"))]),
        Some(external) => files.extend([
            ("external-etcd-ca.crt", external.ca_file.clone().into()),
            ("external-etcd.key", external.key_file.clone().into()),
            ("external-etcd.crt", external.cert_file.clone().into()),
        ]),
    }
    files.extend(encryption::own_config(cluster).map(|path| ("encryption.key", path)));
    files
}

/// A token that grants nothing. The Secret belongs to it, and so is deleted when it expires.
pub(crate) fn expiry_token() -> Result<Token> {
    Token::new(TokenSettings {
        description: format!("Proxy for managing TTL for the {SECRET} secret"),
        ttl: Duration::from_hours(2),
        usages: Vec::new(),
        groups: Vec::new(),
        ..TokenSettings::default()
    })
}

/// `owner` is the expiry token's Secret as the API server returned it. A missing file becomes an empty value.
pub(crate) fn upload(plane: ControlPlane<'_>, disk: &Disk, key: &CertificateKey, owner: &Value) -> Result<Vec<Value>> {
    let mut data = Vec::new();
    for (name, path) in files(plane.cluster) {
        let encrypted = disk.read(&path)?.map(|content| key.encrypt(content.as_bytes())).transpose()?;
        data.push((name, encrypted.unwrap_or_default()));
    }
    let mut object = secret(SECRET, "Opaque", &data);
    let text = |field: &str| owner["metadata"][field].as_str().unwrap_or_default().to_owned();
    object["metadata"]["ownerReferences"] = to_value([OwnerReference {
        api_version: "v1".into(),
        kind: "Secret".into(),
        name: text("name"),
        uid: text("uid"),
        controller: Some(true),
        block_owner_deletion: Some(true),
    }])?;
    Ok(readable_by(object, "kubeadm:kubeadm-certs", &[group(JOINING_GROUP)]))
}

pub(crate) fn download(plane: ControlPlane<'_>, disk: &Disk, key: &CertificateKey, secret: &Value) -> Result<Plan> {
    let mut contents = Vec::new();
    for (name, path) in files(plane.cluster) {
        let encoded = secret["data"][name].as_str().unwrap_or_default();
        if encoded.is_empty() {
            continue;
        }
        let content = key.decrypt(&STANDARD.decode(encoded)?).with_context(|| format!("could not decrypt {name}"));
        let content = content.map_err(|failure| failure.hint("use the key that the latest upload-certs printed"))?;
        contents.push((name.to_owned(), path, String::from_utf8(content)?));
    }
    let folder = &plane.cluster.certificates_dir;
    let mut plan = Plan::saying(format!("[download-certs] Saving the certificates to the folder: {folder:?}"));
    plan.0.extend(install(disk, contents)?.0);
    super::non_root::hand_over(plan, plane, disk)
}

/// Writes those that are missing, given each one's name, path and content. One that differs is never replaced.
pub(crate) fn install(disk: &Disk, files: impl IntoIterator<Item = (String, PathBuf, String)>) -> Result<Plan> {
    let mut plan = Plan::default();
    for (name, path, content) in files {
        match disk.read(&path)? {
            None => plan.write(path, content, if name.ends_with(".key") { PRIVATE } else { PUBLIC }),
            Some(existing) if existing.trim() == content.trim() => {}
            Some(_) => {
                let problem = format!("{} exists, and differs from the cluster's", path.display());
                return Err(Failure::new(problem).hint("reset this host, or move that file away"));
            }
        }
    }
    Ok(plan)
}

//! When a control plane's certificates expire, and their replacements.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use careen_api::input::decode;
use careen_api::kubeadm::ClusterConfiguration;
use careen_api::yaml;
use careen_core::{Context, Failure, Result};
use careen_pki::{Authority, Certificate, PrivateKey, Validity};
use jiff::Timestamp;
use serde::Serialize;
use serde_json::Value;

use super::certificates::{Ca, KeyPair, Leaf, with_intermediates};
use super::kubeconfigs::{User, kubelet_store};
use super::{Disk, Keys, PRIVATE, PUBLIC, Plan};
use crate::layout::Component;
use crate::settings::Node;

const AUTHORITY_FIELD: &str = "certificate-authority-data";
const CERTIFICATE_FIELD: &str = "client-certificate-data";

/// A certificate that `certs renew` can replace. The kubelet rotates its own.
#[derive(Clone, Copy, Debug)]
pub struct Renewable {
    pub name: &'static str,
    purpose: &'static str,
    place: Place,
}

#[derive(Clone, Copy, Debug)]
enum Place {
    Files(Leaf),
    Kubeconfig(User),
}

impl Renewable {
    pub const ALL: [Self; 11] = [
        Self::embedded("admin.conf", User::Admin, "the admin to use and for kubeadm itself"),
        Self::files("apiserver", Leaf::ApiServer, "for serving the Kubernetes API"),
        Self::files("apiserver-etcd-client", Leaf::EtcdClient, "the apiserver uses to access etcd"),
        Self::files("apiserver-kubelet-client", Leaf::KubeletClient, "for the API server to connect to kubelet"),
        Self::embedded("controller-manager.conf", User::ControllerManager, "the controller manager to use"),
        Self::files("etcd-healthcheck-client", Leaf::EtcdHealthcheckClient, "for liveness probes to healthcheck etcd"),
        Self::files("etcd-peer", Leaf::EtcdPeer, "for etcd nodes to communicate with each other"),
        Self::files("etcd-server", Leaf::EtcdServer, "for serving etcd"),
        Self::files("front-proxy-client", Leaf::FrontProxyClient, "for the front proxy client"),
        Self::embedded("scheduler.conf", User::Scheduler, "the scheduler manager to use"),
        Self::embedded("super-admin.conf", User::SuperAdmin, "the super-admin"),
    ];

    const fn files(name: &'static str, leaf: Leaf, purpose: &'static str) -> Self {
        Self { name, purpose, place: Place::Files(leaf) }
    }

    const fn embedded(name: &'static str, user: User, purpose: &'static str) -> Self {
        Self { name, purpose, place: Place::Kubeconfig(user) }
    }

    /// kubeadm's words, which its output lines are made of.
    pub fn description(self) -> String {
        let place = if matches!(self.place, Place::Files(_)) { "" } else { "embedded in the kubeconfig file for " };
        format!("certificate {place}{}", self.purpose)
    }

    /// The component that uses it. `None` for one that only people use.
    pub(crate) fn reader(self) -> Option<Component> {
        match self.place {
            Place::Files(Leaf::EtcdServer | Leaf::EtcdPeer | Leaf::EtcdHealthcheckClient) => Some(Component::Etcd),
            Place::Files(_) => Some(Component::ApiServer),
            Place::Kubeconfig(User::ControllerManager) => Some(Component::ControllerManager),
            Place::Kubeconfig(User::Scheduler) => Some(Component::Scheduler),
            Place::Kubeconfig(_) => None,
        }
    }

    fn authority(self) -> Ca {
        match self.place {
            Place::Files(leaf) => leaf.authority(),
            Place::Kubeconfig(_) => Ca::Cluster,
        }
    }
}

/// One row of `certs check-expiration`, with the fields of kubeadm's output.
#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Expiration {
    pub name: String,
    pub expiration_date: Option<Timestamp>,
    /// Seconds. Negative once it has expired.
    pub residual_time: i64,
    pub externally_managed: bool,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub ca_name: String,
    pub missing: bool,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Expirations {
    pub certificates: Vec<Expiration>,
    pub certificate_authorities: Vec<Expiration>,
}

/// A control plane's certificates as they are on the disk. It needs no API server, so it works after they expire.
#[derive(Clone, Copy)]
pub(crate) struct Inventory<'a> {
    pub cluster: &'a ClusterConfiguration,
    pub disk: &'a Disk,
    pub now: Timestamp,
}

impl Inventory<'_> {
    pub(crate) fn in_use(&self) -> impl Iterator<Item = Renewable> {
        Renewable::ALL.into_iter().filter(|renewable| renewable.authority().is_used(self.cluster))
    }

    pub(crate) fn expirations(&self) -> Result<Expirations> {
        let of_leaf = |renewable: Renewable| {
            let mut row = self.expiration(renewable.name, self.current(renewable)?, renewable.authority());
            if !row.missing {
                row.ca_name = name_of(renewable.authority());
            }
            Ok(row)
        };
        let of_authority = |ca| Ok(self.expiration(&name_of(ca), self.certificate(KeyPair::Authority(ca))?, ca));
        let authorities = [Ca::Cluster, Ca::Etcd, Ca::FrontProxy].into_iter().filter(|ca| ca.is_used(self.cluster));
        Ok(Expirations {
            certificates: self.in_use().map(of_leaf).collect::<Result<_>>()?,
            certificate_authorities: authorities.map(of_authority).collect::<Result<_>>()?,
        })
    }

    /// The certificates that do not belong to the key beside them, as after a renewal that was killed.
    pub(crate) fn mismatched(&self) -> impl Iterator<Item = Renewable> {
        self.in_use().filter(|renewable| {
            let Place::Files(leaf) = renewable.place else { return false };
            let pair = KeyPair::Leaf(leaf);
            matches!(
                (self.certificate(pair), self.disk.key(&pair.key_path(self.cluster))),
                (Ok(Some(certificate)), Ok(Some(key))) if !certificate.belongs_to(&key)
            )
        })
    }

    /// The old key plays no part, so renewing again mends a pair that was left half written.
    pub(crate) fn renew(&self, renewable: Renewable, keys: &Keys) -> Result<Plan> {
        let (ca, description) = (renewable.authority(), renewable.description());
        if !ca.is_used(self.cluster) {
            return Err(Failure::bad_input(
                "this cluster has an external etcd, whose certificates are managed with it",
            ));
        }
        let Some(old) = self.current(renewable)? else { return Ok(Plan::saying(format!("MISSING! {description}"))) };
        if ca.is_external(self.cluster, self.disk) {
            return Ok(Plan::saying(format!("Detected external {}, {description} can't be renewed", name_of(ca))));
        }
        let (signer, key, mut plan) = (self.signer(ca)?, keys.take()?, Plan::default());
        let validity = Validity::starting(self.now, self.cluster.certificate_validity_period.0)?;
        let end = signer.certificate().validity.not_after;
        if end < validity.not_after {
            plan.warn(format!("{} will not be trusted after {end}, when {} expires", renewable.name, name_of(ca)));
        }
        let new = signer.renew(&old, &key, validity)?;
        match renewable.place {
            Place::Files(leaf) => {
                // The certificate is last, so that whoever renews by expiry date tries again after a kill.
                plan.write(KeyPair::Leaf(leaf).key_path(self.cluster), key.pem(), PRIVATE);
                let path = KeyPair::Leaf(leaf).public_path(self.cluster);
                plan.write(&path, with_intermediates(&new, &self.disk.certificates(&path)?), PUBLIC);
            }
            Place::Kubeconfig(user) => plan.write(user.kubeconfig(), self.embed(user, &new, &key)?, PRIVATE),
        }
        plan.say(format!("{description} renewed"));
        Ok(plan)
    }

    pub(crate) fn for_kubelet(&self, node: &Node, keys: &Keys) -> Result<Plan> {
        let (key, validity) = (keys.take()?, Validity::starting(self.now, self.cluster.certificate_validity_period.0)?);
        let certificate = self.signer(Ca::Cluster)?.issue(&User::Kubelet.profile(node), &key, validity)?;
        Ok(kubelet_store(node, &certificate.pem(), key.pem(), self.now))
    }

    /// The kubeconfig with new credentials, and with the CA that signed them.
    fn embed(&self, user: User, certificate: &Certificate, key: &PrivateKey) -> Result<String> {
        let mut document: Value = yaml::from_str(&self.disk.require(&user.kubeconfig())?)?;
        let credentials = current_entry(&mut document, "user")?;
        credentials.remove("client-key");
        credentials.insert(CERTIFICATE_FIELD.into(), STANDARD.encode(certificate.pem()).into());
        credentials.insert("client-key-data".into(), STANDARD.encode(key.pem()).into());
        if let Some(trusted) = current_entry(&mut document, "cluster")?.get_mut(AUTHORITY_FIELD) {
            let authority = self.disk.require(&KeyPair::Authority(Ca::Cluster).public_path(self.cluster))?;
            *trusted = STANDARD.encode(authority).into();
        }
        Ok(yaml::to_string(&document)?)
    }

    pub(crate) fn current(&self, renewable: Renewable) -> Result<Option<Certificate>> {
        match renewable.place {
            Place::Files(leaf) => self.certificate(KeyPair::Leaf(leaf)),
            Place::Kubeconfig(user) => {
                let path = user.kubeconfig();
                let certificate = self.disk.read(&path)?.as_deref().map(embedded_certificate).transpose();
                certificate.with_context(|| format!("could not use {}", path.display()))
            }
        }
    }

    pub(crate) fn signer(&self, ca: Ca) -> Result<Authority> {
        let pair = KeyPair::Authority(ca);
        let path = pair.public_path(self.cluster);
        let (certificate, key) =
            self.certificate(pair)?.zip(self.disk.key(&pair.key_path(self.cluster))?).ok_or_else(|| {
                Failure::new(format!("{} does not exist", path.display())).hint("name the CA's folder with --cert-dir")
            })?;
        Authority::new(certificate, key).with_context(|| format!("could not use {}", path.display()))
    }

    fn expiration(&self, name: &str, certificate: Option<Certificate>, ca: Ca) -> Expiration {
        let end = certificate.map(|certificate| certificate.validity.not_after);
        Expiration {
            name: name.to_owned(),
            expiration_date: end,
            residual_time: end.map_or(0, |end| end.duration_since(self.now).as_secs()),
            externally_managed: end.is_some() && ca.is_external(self.cluster, self.disk),
            missing: end.is_none(),
            ..Expiration::default()
        }
    }

    fn certificate(&self, pair: KeyPair) -> Result<Option<Certificate>> {
        self.disk.certificate(&pair.public_path(self.cluster))
    }
}

/// A kubeconfig for one cluster, with `authority` as its embedded CA. If it has that already, it stays as it is.
pub(crate) fn trusting(kubeconfig: &str, authority: &str) -> Result<String> {
    let (mut document, wanted): (Value, Value) = (yaml::from_str(kubeconfig)?, STANDARD.encode(authority).into());
    match document.pointer_mut(&format!("/clusters/0/cluster/{AUTHORITY_FIELD}")) {
        Some(trusted) if *trusted != wanted => *trusted = wanted,
        _ => return Ok(kubeconfig.to_owned()),
    }
    Ok(yaml::to_string(&document)?)
}

fn name_of(ca: Ca) -> String {
    KeyPair::Authority(ca).stem().replace('/', "-")
}

/// That of its current user.
pub fn embedded_certificate(kubeconfig: &str) -> Result<Certificate> {
    let mut document: Value = yaml::from_str(kubeconfig)?;
    let data = current_entry(&mut document, "user")?.get(CERTIFICATE_FIELD).and_then(Value::as_str);
    let pem = STANDARD.decode(data.context("it has no embedded client certificate")?);
    Ok(Certificate::from_pem(&decode("its client certificate", pem.context("its client certificate is not base64")?)?)?)
}

/// The `user` or the `cluster` of a kubeconfig's current context.
fn current_entry<'a>(document: &'a mut Value, kind: &str) -> Result<&'a mut serde_json::Map<String, Value>> {
    let mut contexts = document["contexts"].as_array().into_iter().flatten();
    let context = contexts.find(|context| context["name"] == document["current-context"]);
    let name = context.context("it has no current context")?["context"][kind].clone();
    let mut entries = document.get_mut(format!("{kind}s")).and_then(Value::as_array_mut).into_iter().flatten();
    let entry = entries.find(|entry| entry["name"] == name).and_then(|entry| entry.get_mut(kind)?.as_object_mut());
    entry.with_context(|| format!("it has no {kind} named {name}"))
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use careen_core::Reporter;
    use careen_pki::{KeyAlgorithm, Profile};

    use super::*;

    const API_SERVER: Renewable = Renewable::ALL[1];

    #[test]
    fn an_expired_pair_whose_renewal_was_killed_is_mended_by_the_next() {
        let (folder, cluster) = (tempfile::tempdir().unwrap(), ClusterConfiguration::default());
        let (disk, keys) = (Disk::at(folder.path()), Keys::prepare(KeyAlgorithm::EcdsaP256, 0));
        let inventory =
            Inventory { cluster: &cluster, disk: &disk, now: Timestamp::UNIX_EPOCH + Duration::from_secs(900) };
        let apply = |plan| disk.apply(plan, &Reporter::silent()).unwrap();
        let lasting = |seconds| Validity::starting(Timestamp::UNIX_EPOCH, Duration::from_secs(seconds)).unwrap();
        let (ca_key, key, mut plan) = (keys.take().unwrap(), keys.take().unwrap(), Plan::default());
        let ca = Authority::self_signed("kubernetes", ca_key.clone(), lasting(1 << 30)).unwrap();
        let old = ca.issue(&Profile::client("edited-by-hand", &["ops"]), &key, lasting(600)).unwrap();
        for (stem, certificate, key) in [("ca", ca.certificate(), &ca_key), ("apiserver", &old, &key)] {
            plan.write(format!("/etc/kubernetes/pki/{stem}.crt"), certificate.pem(), PUBLIC);
            plan.write(format!("/etc/kubernetes/pki/{stem}.key"), key.pem(), PRIVATE);
        }
        apply(plan);

        let mut killed = inventory.renew(API_SERVER, &keys).unwrap();
        killed.0.truncate(1);
        apply(killed);
        assert_eq!(inventory.mismatched().map(|renewable| renewable.name).collect::<Vec<_>>(), ["apiserver"]);
        assert_eq!(inventory.expirations().unwrap().certificates[1].residual_time, -300);

        apply(inventory.renew(API_SERVER, &keys).unwrap());
        assert_eq!(inventory.mismatched().count(), 0);
        assert_eq!(inventory.expirations().unwrap().certificates[1].residual_time, 365 * 24 * 3600);
        assert_eq!(inventory.current(API_SERVER).unwrap().unwrap().common_name, "edited-by-hand");
    }
}

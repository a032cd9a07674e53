//! Replacing a cluster's CAs and its service account key: what each stage puts on a node.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::Path;

use careen_api::kubeadm::ClusterConfiguration;
use careen_core::{Context, Result};
use careen_pki::{AltName, Authority, Certificate, PrivateKey, Profile, Usage, Validity};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::certificates::{Ca, KeyPair, Leaf};
use super::kubeconfigs::{User, fill_store, kubelet_profile};
use super::renewal::trusting;
use super::{Disk, PRIVATE, PUBLIC, Plan};
use crate::layout::Component;
use crate::settings::{Node, key_algorithm};

const CA: &str = "ca.crt";
/// The controller manager signs only with a file that holds one certificate.
pub const SIGNING_CA: &str = "ca-signing.crt";
/// `init` puts it in the API server's chain, if it is there.
pub(super) const CROSS_CERTIFICATE: &str = "ca-cross.crt";

/// Files by their paths in `certificatesDir`.
type Files = BTreeMap<String, String>;

/// Each stage is finished on every node before the next begins, so each side of a connection trusts the other throughout.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum CaStage {
    /// Every node trusts the new keys beside the old.
    Trust,
    /// The control planes sign with the new keys, and have certificates from them.
    Sign,
    /// The kubelets have such certificates too, and fetch new tokens for their pods.
    Kubelets,
    /// Nothing trusts the old keys.
    Retire,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct CaRotation {
    /// Only what is public.
    old: Files,
    new: Files,
    /// The new cluster CA, signed by the old. A pod reads the CA only when it starts, and with this in a server's chain
    /// it need not restart.
    cross_certificate: String,
}

/// One stage's work for one node. A worker's holds no key but its own.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct NodeChange {
    /// The CAs to trust, the signing one first.
    pub(crate) authorities: String,
    pub(crate) control_plane_files: Files,
    /// Present when the control plane's certificates are to be issued anew.
    pub(crate) cross_certificate: Option<String>,
    /// The client's and the server's, each a certificate with its key.
    pub(crate) kubelet: Option<[String; 2]>,
}

fn authorities(cluster: &ClusterConfiguration) -> impl Iterator<Item = (Ca, &'static str)> {
    let used = [Ca::Cluster, Ca::FrontProxy, Ca::Etcd].into_iter().filter(|ca| ca.is_used(cluster));
    used.map(|ca| (ca, KeyPair::Authority(ca).stem()))
}

fn authority_in(files: &Files) -> Result<Authority> {
    let file = |name| files.get(name).with_context(|| format!("there is no {name}"));
    Ok(Authority::new(Certificate::from_pem(file(CA)?)?, PrivateKey::from_pem(file("ca.key")?)?)?)
}

impl CaRotation {
    /// The files of a control plane's that [`Self::begin`] needs.
    pub fn inputs(cluster: &ClusterConfiguration) -> Vec<String> {
        let pairs = authorities(cluster).flat_map(|(_, stem)| [format!("{stem}.crt"), format!("{stem}.key")]);
        pairs.chain(["sa.pub".into()]).collect()
    }

    pub fn begin(cluster: &ClusterConfiguration, mut old: Files, now: Timestamp) -> Result<Self> {
        let (mut new, generate) = (Files::new(), || PrivateKey::generate(key_algorithm(cluster)));
        let validity = Validity::starting(now, cluster.ca_certificate_validity_period.0)?;
        let (old_authority, mut cross_certificate) = (authority_in(&old)?, String::new());
        for (ca, stem) in authorities(cluster) {
            // Under the old name, OpenSSL would take the cross certificate for a self-signed one.
            let (name, key) = (format!("{}-{}", ca.common_name(), now.as_second()), generate()?);
            let certificate = Authority::self_signed(&name, key.clone(), validity)?.certificate().clone();
            if ca == Ca::Cluster {
                cross_certificate = old_authority.renew(&certificate, &key, validity)?.pem();
            }
            new.extend([(format!("{stem}.key"), key.pem().to_owned()), (format!("{stem}.crt"), certificate.pem())]);
        }
        let key = generate()?;
        new.extend([("sa.key".into(), key.pem().to_owned()), ("sa.pub".into(), key.public_pem())]);
        old.retain(|name, _| !name.ends_with(".key"));
        Ok(Self { old, new, cross_certificate })
    }

    fn files_at(&self, stage: CaStage) -> Files {
        let file = |(name, new): (&String, &String)| {
            let content = match (stage, self.old.get(name).map(|old| format!("{}\n", old.trim_end()))) {
                (CaStage::Trust, None) => return None,
                (CaStage::Trust, Some(old)) => old + new,
                (CaStage::Sign | CaStage::Kubelets, Some(old)) => format!("{new}{old}"),
                _ => new.clone(),
            };
            Some((name.clone(), content))
        };
        self.new.iter().filter_map(file).collect()
    }

    /// For control planes that are replaced at each stage: what changes among the files that they start with.
    pub fn shared_files_at(&self, stage: CaStage) -> Files {
        let mut files = self.files_at(stage);
        files.extend((stage != CaStage::Trust).then(|| (CROSS_CERTIFICATE.into(), self.cross_certificate.clone())));
        files
    }

    /// `None` if the stage has no work there.
    pub fn change(
        &self,
        stage: CaStage,
        cluster: &ClusterConfiguration,
        (node, address, is_control_plane): (&str, IpAddr, bool),
        now: Timestamp,
    ) -> Result<Option<NodeChange>> {
        let files = self.files_at(stage);
        let mut change = NodeChange { authorities: files.get(CA).cloned().unwrap_or_default(), ..Default::default() };
        match stage {
            CaStage::Sign if !is_control_plane => return Ok(None),
            CaStage::Sign => change.cross_certificate = Some(self.cross_certificate.clone()),
            CaStage::Kubelets => change.kubelet = Some(self.kubelet_pairs(cluster, node, address, now)?),
            CaStage::Trust | CaStage::Retire => {}
        }
        if is_control_plane && stage != CaStage::Kubelets {
            change.control_plane_files = files;
        }
        Ok(Some(change))
    }

    fn kubelet_pairs(
        &self,
        cluster: &ClusterConfiguration,
        node: &str,
        address: IpAddr,
        now: Timestamp,
    ) -> Result<[String; 2]> {
        let (signer, validity) =
            (authority_in(&self.new)?, Validity::starting(now, cluster.certificate_validity_period.0)?);
        let pair = |profile: &Profile, chain: &str| {
            let key = PrivateKey::generate(key_algorithm(cluster))?;
            Result::<_>::Ok(signer.issue(profile, &key, validity)?.pem() + chain + key.pem())
        };
        let client = kubelet_profile(node);
        let alt_names = vec![AltName::Dns(node.into()), AltName::Ip(address)];
        let server = Profile { alt_names, usage: Usage::Server, ..client.clone() };
        Ok([pair(&client, "")?, pair(&server, &self.cross_certificate)?])
    }
}

impl NodeChange {
    /// Of the CA that signs from this stage on.
    pub fn signer_pin(&self) -> Result<String> {
        Ok(careen_pki::ca_cert_hash(&self.authorities)?)
    }

    /// `client_ca` is the file that the kubelet checks its callers against.
    pub(crate) fn for_node(&self, node: &Node, client_ca: &Path, disk: &Disk, now: Timestamp) -> Result<Plan> {
        let mut plan = Plan::default();
        plan.write(client_ca, &self.authorities, PUBLIC);
        for path in User::ALL.map(User::kubeconfig) {
            if let Some(text) = disk.read(&path)? {
                plan.write(path, trusting(&text, &self.authorities)?, PRIVATE);
            }
        }
        let stores = [node.kubelet_certificate(), node.kubelet_serving_certificate()];
        for (store, pair) in stores.into_iter().zip(self.kubelet.iter().flatten()).filter(|it| disk.exists(&it.0)) {
            plan.0.extend(fill_store(store, pair.clone(), now).0);
        }
        Ok(plan)
    }

    pub(crate) fn for_control_plane(&self, cluster: &ClusterConfiguration, disk: &Disk) -> Result<Plan> {
        let (mut plan, path) = (Plan::default(), |name: &str| cluster.certificates_dir.join(name));
        let flag = |name: &str| format!("--cluster-signing-cert-file={}", path(name).display());
        let (manifest, all) =
            (Component::ControllerManager.manifest(), Certificate::bundle_from_pem(&self.authorities)?);
        let (from, to) = if all.len() > 1 { (CA, SIGNING_CA) } else { (SIGNING_CA, CA) };
        if to == SIGNING_CA {
            plan.write(path(SIGNING_CA), Certificate::from_pem(&self.authorities)?.pem(), PUBLIC);
        }
        for (name, content) in &self.control_plane_files {
            plan.write(path(name), content, if name.ends_with(".crt") { PUBLIC } else { PRIVATE });
        }
        plan.write(&manifest, disk.require(&manifest)?.replace(&flag(from), &flag(to)), PRIVATE);
        Ok(plan)
    }

    /// Follows the renewal of the API server's certificate.
    pub(crate) fn for_api_server(&self, cluster: &ClusterConfiguration, disk: &Disk) -> Result<Plan> {
        let (mut plan, path) = (Plan::default(), KeyPair::Leaf(Leaf::ApiServer).public_path(cluster));
        if let Some((own, cross_certificate)) = disk.certificate(&path)?.zip(self.cross_certificate.as_ref()) {
            plan.write(path, own.pem() + cross_certificate, PUBLIC);
        }
        Ok(plan)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::certificates::{leads_to, with_intermediates};

    fn rotation() -> (ClusterConfiguration, Files, CaRotation) {
        let encryption_algorithm = serde_json::from_value("ECDSA-P256".into()).unwrap();
        let cluster = ClusterConfiguration { encryption_algorithm, ..Default::default() };
        let mut old = Files::from_iter(crate::certs::shared_keys(&cluster).unwrap());
        old.retain(|name, _| CaRotation::inputs(&cluster).contains(name));
        let rotation = CaRotation::begin(&cluster, old.clone(), Timestamp::now()).unwrap();
        (cluster, old, rotation)
    }

    #[test]
    fn no_stage_signs_with_a_key_that_the_stage_before_does_not_trust() {
        let (_, old, rotation) = rotation();
        let stages =
            [CaStage::Trust, CaStage::Sign, CaStage::Kubelets, CaStage::Retire].map(|it| rotation.files_at(it));
        for name in ["ca.crt", "front-proxy-ca.crt", "etcd/ca.crt"] {
            let bundles =
                std::iter::once(&old).chain(&stages).map(|it| Certificate::bundle_from_pem(&it[name]).unwrap());
            let bundles = Vec::from_iter(bundles);
            assert!(bundles.windows(2).all(|it| it[0].contains(&it[1][0]) && it[1].contains(&it[0][0])), "{name}");
            assert!(!bundles[4].contains(&bundles[0][0]), "{name}");
        }
        assert!(stages[0].keys().all(|name| !name.ends_with(".key")));
    }

    #[test]
    fn a_worker_gets_no_key_of_the_cluster_s_and_a_chain_that_old_pods_accept() {
        let (cluster, old, rotation) = rotation();
        let worker = ("a", IpAddr::from([192, 0, 2, 1]), false);
        let change = |stage| rotation.change(stage, &cluster, worker, Timestamp::now()).unwrap();
        assert!(change(CaStage::Sign).is_none() && change(CaStage::Retire).unwrap().control_plane_files.is_empty());
        let chain = Certificate::bundle_from_pem(&change(CaStage::Kubelets).unwrap().kubelet.unwrap()[1]).unwrap();
        let old_roots = Certificate::bundle_from_pem(&old[CA]).unwrap();
        assert!(leads_to(&chain, &old_roots) && !leads_to(&chain[..1], &old_roots));
        let renewed = Certificate::bundle_from_pem(&with_intermediates(&chain[0], &chain)).unwrap();
        assert!(leads_to(&renewed, &old_roots));
    }
}

//! New certificates for a node that has been stopped for long, so that it starts as it would have on its first day.

use std::path::Path;

use careen_core::Result;
use careen_pki::{Authority, Certificate, PrivateKey, Validity};
use jiff::Timestamp;

use super::certificates::{Ca, KeyPair};
use super::kubeconfigs::User;
use super::renewal::{Inventory, trusting};
use super::{Keys, PRIVATE, PUBLIC, Plan};

/// Links to files with a certificate and its key. The second exists with `serverTLSBootstrap`.
const KUBELET_PAIRS: [&str; 2] =
    ["/var/lib/kubelet/pki/kubelet-client-current.pem", "/var/lib/kubelet/pki/kubelet-server-current.pem"];

/// Whether half of a certificate's life is over, or the clock is set to before it began.
pub fn is_due(validity: Validity, now: Timestamp) -> bool {
    now < validity.not_before || now.duration_since(validity.not_before) >= validity.not_after.duration_since(now)
}

/// A stopped node, and a control plane of its cluster, which has the keys to sign with. They may be the same.
pub(crate) struct Reissue<'a> {
    pub node: Inventory<'a>,
    pub plane: Inventory<'a>,
    pub keys: &'a Keys,
}

impl Reissue<'_> {
    /// A CA keeps its name and its key, so whatever it has signed stays good. Apply this before [`Self::leaves`].
    pub(crate) fn authorities(&self) -> Result<Plan> {
        let (Self { node, plane, .. }, mut plan) = (self, Plan::default());
        for ca in [Ca::Cluster, Ca::Etcd, Ca::FrontProxy] {
            let pair = KeyPair::Authority(ca);
            let (path, key) = (pair.public_path(node.cluster), plane.disk.key(&pair.key_path(plane.cluster))?);
            let bundle = node.disk.certificates(&path)?;
            let Some(((old, others), key)) = bundle.split_first().zip(key) else { continue };
            if !is_due(old.validity, node.now) || !old.belongs_to(&key) {
                continue;
            }
            let validity = Validity::starting(node.now, node.cluster.ca_certificate_validity_period.0)?;
            let mut new = prolonged(old, key, validity)?.pem();
            new.extend(others.iter().map(Certificate::pem));
            // The CA's own file is last, so that a run that is killed is repeated.
            for kubeconfig in User::ALL.map(User::kubeconfig).into_iter().filter(|_| ca == Ca::Cluster) {
                if let Some(text) = node.disk.read(&kubeconfig)? {
                    plan.write(kubeconfig, trusting(&text, &new)?, PRIVATE);
                }
            }
            plan.write(&path, new, PUBLIC);
            plan.say(format!("{} renewed", path.display()));
        }
        Ok(plan)
    }

    pub(crate) fn leaves(&self) -> Result<Plan> {
        let (Self { node, plane, keys }, mut plan) = (self, Plan::default());
        for renewable in node.in_use() {
            // One that cannot be read is the user's own arrangement, and no reason to keep the node from starting.
            if node.current(renewable).ok().flatten().is_some_and(|old| is_due(old.validity, node.now)) {
                plan.0.extend(node.renew(renewable, keys)?.0);
            }
        }
        let can_sign = !Ca::Cluster.is_external(plane.cluster, plane.disk);
        // The kubelet rotates these itself, but only while it runs and they are valid.
        for link in KUBELET_PAIRS.map(Path::new) {
            // The link's target is a path on the node, and must not be followed on this machine.
            let target = std::fs::read_link(node.disk.locate(link));
            let path = target.map_or_else(|_| link.to_owned(), |target| link.with_file_name("").join(target));
            let old = node.disk.read(&path)?.and_then(|pem| Certificate::from_pem(&pem).ok());
            if let Some(old) = old.filter(|old| is_due(old.validity, node.now) && can_sign) {
                let validity = Validity::starting(node.now, node.cluster.certificate_validity_period.0)?;
                let key = keys.take()?;
                plan.write(path, plane.signer(Ca::Cluster)?.renew(&old, &key, validity)?.pem() + key.pem(), PRIVATE);
                plan.say(format!("{} renewed", link.display()));
            }
        }
        Ok(plan)
    }
}

/// What a CA has signed repeats its name byte for byte, and other tools write names in other ways than kubeadm.
fn prolonged(old: &Certificate, key: PrivateKey, validity: Validity) -> Result<Certificate> {
    match Authority::self_signed(&old.common_name, key.clone(), validity) {
        Ok(usual) if usual.certificate().is_signed_by(old) => Ok(usual.certificate().clone()),
        _ => Ok(Authority::new(old.clone(), key.clone())?.renew(old, &key, validity)?),
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use careen_api::kubeadm::ClusterConfiguration;
    use careen_core::Reporter;
    use careen_pki::{KeyAlgorithm, Profile};

    use super::super::Disk;
    use super::*;

    const YEAR: Duration = Duration::from_hours(365 * 24);

    #[test]
    fn a_certificate_is_due_after_half_of_its_life() {
        let time = |second| Timestamp::from_second(second).unwrap();
        let validity = Validity { not_before: time(100), not_after: time(200) };
        assert_eq!([99, 100, 149, 150, 201].map(|now| is_due(validity, time(now))), [true, false, false, true, true]);
    }

    #[test]
    fn a_ca_from_another_tool_keeps_its_exact_name_and_the_rest_of_its_bundle() {
        let (folder, cluster) = (tempfile::tempdir().unwrap(), ClusterConfiguration::default());
        let (disk, keys) = (&Disk::at(folder.path()), &Keys::prepare(KeyAlgorithm::EcdsaP256, 0));
        let validity = Validity::starting(Timestamp::UNIX_EPOCH, 10 * YEAR).unwrap();
        let usual = |name, key: &PrivateKey| Authority::self_signed(name, key.clone(), validity).unwrap();
        let (key, next) = (keys.take().unwrap(), usual("next", &keys.take().unwrap()));

        // OpenSSL writes a name as a UTF8String, and Go as a PrintableString.
        let mut der = usual("corp", &key).certificate().der().to_vec();
        while let Some(at) = der.windows(6).position(|bytes| bytes == b"\x13\x04corp") {
            der[at] = 0x0c;
        }
        let old = Authority::new(Certificate::from_der(&der).unwrap(), key.clone()).unwrap();
        let leaf = old.issue(&Profile::client("user", &[]), &keys.take().unwrap(), validity).unwrap();
        let (path, mut files) = (Path::new("/etc/kubernetes/pki/ca.crt"), Plan::default());
        files.write(path, old.certificate().pem() + &next.certificate().pem(), PUBLIC);
        files.write(path.with_extension("key"), key.pem(), PRIVATE);
        disk.apply(files, &Reporter::silent()).unwrap();

        let inventory = Inventory { cluster: &cluster, disk, now: Timestamp::UNIX_EPOCH + 6 * YEAR };
        let reissue = Reissue { node: inventory, plane: inventory, keys };
        disk.apply(reissue.authorities().unwrap(), &Reporter::silent()).unwrap();

        let bundle = disk.certificates(path).unwrap();
        assert_eq!(bundle[0].validity.not_after, inventory.now + 10 * YEAR);
        assert!(bundle[0].is_authority && leaf.is_signed_by(&bundle[0]));
        assert_eq!(bundle.get(1), Some(next.certificate()));
    }

    #[test]
    fn a_worker_is_reissued_certificates_with_the_control_planes_key_and_only_once() {
        let (folders, cluster) = ([(); 2].map(|()| tempfile::tempdir().unwrap()), ClusterConfiguration::default());
        let [plane, worker] = folders.each_ref().map(|folder| Disk::at(folder.path()));
        let keys = &Keys::prepare(KeyAlgorithm::EcdsaP256, 0);
        let apply = |disk: &Disk, plan| disk.apply(plan, &Reporter::silent()).unwrap();
        let write = |disk: &Disk, path: &str, content: &str| {
            careen_core::files::write_atomically(&disk.locate(Path::new(path)), content, PRIVATE).unwrap();
        };
        let lasting = |period| Validity::starting(Timestamp::UNIX_EPOCH, period).unwrap();
        let (ca_key, key) = (keys.take().unwrap(), keys.take().unwrap());
        let ca = Authority::self_signed("kubernetes", ca_key.clone(), lasting(10 * YEAR)).unwrap();
        let old = ca.issue(&Profile::client("system:node:worker-1", &["system:nodes"]), &key, lasting(YEAR)).unwrap();
        let (ca_file, dated) = ("/etc/kubernetes/pki/ca.crt", "/var/lib/kubelet/pki/kubelet-client-1970.pem");
        write(&plane, "/etc/kubernetes/pki/ca.key", ca_key.pem());
        write(&plane, ca_file, &ca.certificate().pem());
        write(&worker, ca_file, &ca.certificate().pem());
        write(&worker, dated, &(old.pem() + key.pem()));
        std::os::unix::fs::symlink(dated, worker.locate(Path::new(KUBELET_PAIRS[0]))).unwrap();

        let now = Timestamp::UNIX_EPOCH + 20 * YEAR;
        let inventory = |disk| Inventory { cluster: &cluster, disk, now };
        let reissue = Reissue { node: inventory(&worker), plane: inventory(&plane), keys };
        apply(&worker, reissue.authorities().unwrap());
        apply(&worker, reissue.leaves().unwrap());
        let [new_ca, new] = [ca_file, dated].map(|path| worker.certificates(Path::new(path)).unwrap().remove(0));
        assert!(new_ca.belongs_to(&ca_key));
        assert_eq!((new_ca.validity.not_after, new.validity.not_after), (now + 10 * YEAR, now + YEAR));
        assert!(new.belongs_to(&PrivateKey::from_pem(&worker.require(Path::new(dated)).unwrap()).unwrap()));
        assert_eq!((new.common_name, new.organizations), (old.common_name, old.organizations));
        assert_eq!((reissue.authorities().unwrap(), reissue.leaves().unwrap()), Default::default());
    }
}

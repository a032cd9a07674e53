//! A control plane's credentials after `init`: their expiry, their renewal, and new ones for others.

mod joining_kubelet;
mod recover;
pub(crate) mod restart;
pub mod rotation;
pub mod timer;

use std::path::Path;
use std::time::Duration;

use careen_api::cluster::ENCRYPTION_CONFIG;
use careen_api::kubeadm::{ClusterConfiguration, InitConfiguration};
use careen_api::yaml;
use careen_core::{Context, Reporter, Result};
use careen_kube::{config_from_file, connect, explain};
use careen_pki::{Authority, Credentials, PrivateKey, Profile, Validity};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::ConfigMap;

pub use self::joining_kubelet::certify_joining_kubelet;
pub use self::recover::recover;
pub use self::restart::restart_readers;
use crate::encryption::{self, Keyring};
use crate::host::Host;
use crate::layout;
use crate::plan::certificates::{ADMINS_GROUP, Ca, Issuer, KeyPair};
use crate::plan::reissue::Reissue;
pub use crate::plan::reissue::is_due;
use crate::plan::renewal::Inventory;
pub use crate::plan::renewal::{Expiration, Expirations, Renewable, embedded_certificate};
use crate::plan::stored_config::{CLUSTER, Place};
use crate::plan::{Disk, Keys, PRIVATE, PUBLIC, Plan, issuance};
use crate::settings::{ControlPlane, Node, key_algorithm};

const ANSWER_LIMIT: Duration = Duration::from_secs(10);

/// The files that all control planes of a new cluster share, by their paths in its `certificatesDir`.
pub fn shared_keys(cluster: &ClusterConfiguration) -> Result<Vec<(String, String)>> {
    let (keys, mut files) = (Keys::prepare(key_algorithm(cluster), 4), Vec::new());
    let validity = Validity::starting(Timestamp::now(), cluster.ca_certificate_validity_period.0)?;
    for ca in [Ca::Cluster, Ca::FrontProxy, Ca::Etcd] {
        let (stem, key) = (KeyPair::Authority(ca).stem(), keys.take()?);
        let certificate = Authority::self_signed(ca.common_name(), key.clone(), validity)?.certificate().pem();
        files.extend([(format!("{stem}.key"), key.pem().to_owned()), (format!("{stem}.crt"), certificate)]);
    }
    let key = keys.take()?;
    files.extend([("sa.key".into(), key.pem().to_owned()), ("sa.pub".into(), key.public_pem())]);
    if encryption::own_config(cluster).is_some() {
        files.push((ENCRYPTION_CONFIG.into(), Keyring::generate()?.to_yaml()?));
    }
    Ok(files)
}

/// The names of [`shared_keys`].
pub fn shared_key_names(cluster: &ClusterConfiguration) -> Vec<String> {
    let keyring = encryption::own_config(cluster).map(|_| ENCRYPTION_CONFIG.into());
    rotation::CaRotation::inputs(cluster).into_iter().chain(["sa.key".into()]).chain(keyring).collect()
}

/// The same credentials as in `admin.conf`.
pub fn issue_admin(cluster: &ClusterConfiguration, authority: &Authority) -> Result<Credentials> {
    let key = PrivateKey::generate(key_algorithm(cluster))?;
    let validity = Validity::starting(Timestamp::now(), cluster.certificate_validity_period.0)?;
    let certificate = authority.issue(&Profile::client("kubernetes-admin", &[ADMINS_GROUP]), &key, validity)?.pem();
    Ok(Credentials::Inline { certificate, key: key.pem().to_owned() })
}

/// Asks once: whoever renews certificates often has no API server that would answer.
pub async fn stored_configuration(kubeconfig: &Path) -> Result<ClusterConfiguration> {
    let Place { config_map, key } = CLUSTER;
    let client = connect(config_from_file(kubeconfig).await?)?;
    let config_maps = kube::Api::<ConfigMap>::namespaced(client, "kube-system");
    let answer = tokio::time::timeout(ANSWER_LIMIT, config_maps.get(config_map)).await.ok();
    let data = answer.context("the API server did not answer")?.map_err(explain)?.data.unwrap_or_default();
    Ok(yaml::from_str(data.get(key).with_context(|| format!("the ConfigMap {config_map} has no key {key}"))?)?)
}

pub fn expirations(cluster: &ClusterConfiguration, reporter: &Reporter) -> Result<Expirations> {
    let inventory = Inventory { cluster, disk: &Disk::at("/"), now: Timestamp::now() };
    for Renewable { name, .. } in inventory.mismatched() {
        reporter.warn(format!("the {name} certificate does not belong to its key; `certs renew {name}` mends that"));
    }
    inventory.expirations()
}

/// Renews one certificate, or else all, and gives which. With `within`, it does so only if one of them ends that soon.
/// Nothing is written until every replacement has been made.
pub fn renew(
    cluster: &ClusterConfiguration,
    only: Option<Renewable>,
    within: Option<Duration>,
    reporter: &Reporter,
) -> Result<Vec<Renewable>> {
    let disk = &Disk::at("/");
    let inventory = Inventory { cluster, disk, now: Timestamp::now() };
    let chosen: Vec<_> = only.map_or_else(|| inventory.in_use().collect(), |one| vec![one]);
    if let Some(within) = within {
        let current = chosen.iter().map(|one| inventory.current(*one)).collect::<Result<Vec<_>>>()?;
        let first_end = current.into_iter().flatten().map(|it| it.validity.not_after).min().unwrap_or(Timestamp::MAX);
        if first_end > inventory.now.saturating_add(within)? {
            reporter.detail(format!("Nothing to renew: the first to expire does so at {first_end}"));
            return Ok(Vec::new());
        }
    }
    let keys = Keys::prepare(key_algorithm(cluster), chosen.len());
    let plan = |one: &Renewable| inventory.renew(*one, &keys).with_context(|| format!("could not renew {}", one.name));
    let plans: Vec<_> = chosen.iter().map(plan).collect::<Result<_>>()?;
    plans.into_iter().try_for_each(|plan| disk.apply(plan, reporter)).map(|()| chosen)
}

/// Renews whatever [`is_due`] on a stopped node, the CAs and the kubelet's certificates too. `node` and `control_plane`
/// are where their file systems are on this machine.
pub fn reissue(cluster: &ClusterConfiguration, node: &Path, control_plane: &Path, reporter: &Reporter) -> Result<()> {
    let (own, plane, now) = (Disk::at(node), Disk::at(control_plane), Timestamp::now());
    let inventory = |disk| Inventory { cluster, disk, now };
    let keys = &Keys::prepare(key_algorithm(cluster), 0);
    let reissue = Reissue { node: inventory(&own), plane: inventory(&plane), keys };
    own.apply(reissue.authorities()?, reporter)?;
    own.apply(reissue.leaves()?, reporter)
}

/// Makes the cluster's CA ahead of `init`, which then uses it, unless the node at `root` has any part of one.
pub fn create_authority(cluster: &ClusterConfiguration, root: &Path, reporter: &Reporter) -> Result<()> {
    let (disk, pair) = (Disk::at(root), KeyPair::Authority(Ca::Cluster));
    if !pair.needs_key(cluster, &disk) {
        return Ok(());
    }
    let validity = Validity::starting(Timestamp::now(), cluster.ca_certificate_validity_period.0)?;
    let key = PrivateKey::generate(key_algorithm(cluster))?;
    let authority = Authority::self_signed(Ca::Cluster.common_name(), key.clone(), validity)?;
    let mut plan = Plan::default();
    plan.write(pair.key_path(cluster), key.pem(), PRIVATE);
    plan.write(pair.public_path(cluster), authority.certificate().pem(), PUBLIC);
    disk.apply(plan, reporter)
}

/// The control plane that credentials are for.
#[derive(Default)]
pub struct Subject {
    pub init: InitConfiguration,
    pub cluster: ClusterConfiguration,
}

impl Subject {
    pub fn write_signing_requests(&self, kubeconfigs: Option<&Path>, reporter: &Reporter) -> Result<()> {
        const KEYS: usize = 12;
        let folder = kubeconfigs.unwrap_or(Path::new(layout::KUBERNETES));
        self.with_issuer(KEYS, |issuer| issuer.disk.apply(issuance::signing_requests(issuer, folder)?, reporter))
    }

    /// The user logs in with `token` if there is one, and otherwise with a new certificate.
    pub fn user_kubeconfig(&self, user: &str, groups: &[&str], token: Option<&str>) -> Result<String> {
        self.with_issuer(0, |issuer| issuance::user_kubeconfig(issuer, &Profile::client(user, groups), token))
    }

    fn with_issuer<T>(&self, keys: usize, work: impl FnOnce(Issuer<'_>) -> Result<T>) -> Result<T> {
        let Self { init, cluster } = self;
        // No runtime is called, so a host with several needs no choice between them.
        let host = Host { runtime_sockets: Vec::new(), ..Host::observe() };
        let node = &Node::new(init.node_registration.clone(), init.timeouts.clone(), host)?;
        let plane = ControlPlane { node, cluster, address: node.advertised(&init.local_api_endpoint)? };
        let keys = &Keys::prepare(key_algorithm(cluster), keys);
        work(Issuer { plane, disk: &Disk::at("/"), keys, now: Timestamp::now() })
    }
}

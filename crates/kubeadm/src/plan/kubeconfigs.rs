//! The kubeconfigs in `/etc/kubernetes`.

use std::path::{Path, PathBuf};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use careen_api::kubeadm::ClusterConfiguration;
use careen_api::yaml;
use careen_core::{Context, Failure, Result};
use careen_pki::{Certificate, Credentials, Kubeconfig, Profile};
use jiff::Timestamp;
use serde_json::{Value, json};

use super::certificates::{ADMINS_GROUP, Ca, Issuer, leads_to};
use super::{Action, Disk, PRIVATE, PUBLIC, Plan};
use crate::layout::KUBERNETES;
use crate::settings::{ControlPlane, Node};

pub const NODES_GROUP: &str = "system:nodes";

/// Who the kubelet of this Node is to the API server.
pub fn kubelet_profile(node: &str) -> Profile {
    Profile::client(&format!("system:node:{node}"), &[NODES_GROUP])
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum User {
    Admin,
    SuperAdmin,
    Kubelet,
    ControllerManager,
    Scheduler,
}

impl User {
    pub(crate) const ALL: [Self; 5] =
        [Self::Admin, Self::SuperAdmin, Self::Kubelet, Self::ControllerManager, Self::Scheduler];

    pub(crate) fn kubeconfig(self) -> PathBuf {
        Path::new(KUBERNETES).join(self.file_name())
    }

    pub(super) fn file_name(self) -> &'static str {
        match self {
            Self::Admin => "admin.conf",
            Self::SuperAdmin => "super-admin.conf",
            Self::Kubelet => "kubelet.conf",
            Self::ControllerManager => "controller-manager.conf",
            Self::Scheduler => "scheduler.conf",
        }
    }

    pub(super) fn profile(self, node: &Node) -> Profile {
        match self {
            Self::Admin => Profile::client("kubernetes-admin", &[ADMINS_GROUP]),
            Self::SuperAdmin => Profile::client("kubernetes-super-admin", &["system:masters"]),
            Self::Kubelet => kubelet_profile(node.registered_name()),
            Self::ControllerManager => Profile::client("system:kube-controller-manager", &[]),
            Self::Scheduler => Profile::client("system:kube-scheduler", &[]),
        }
    }

    pub(super) fn server(self, plane: ControlPlane<'_>) -> String {
        match self {
            Self::Admin | Self::SuperAdmin => plane.cluster_url(),
            Self::Kubelet => plane.kubelet_url(),
            Self::ControllerManager | Self::Scheduler => plane.local_url(),
        }
    }
}

/// Writes the user's kubeconfig, or checks the one that is there.
pub(crate) fn for_user(issuer: Issuer<'_>, user: User) -> Result<Plan> {
    super::non_root::hand_over(write_or_check(issuer, user)?, issuer.plane, issuer.disk)
}

fn write_or_check(issuer: Issuer<'_>, user: User) -> Result<Plan> {
    let Issuer { plane, disk, .. } = issuer;
    let path = plane.node.kubeconfig_dir.join(user.file_name());
    let (server, authority_path) = (user.server(plane), plane.pki("ca.crt"));
    if let Some(text) = disk.read(&path)? {
        let existing = cluster_of(&text, disk).with_context(|| format!("could not use {}", path.display()))?;
        if !share_a_certificate(&existing.authority, &disk.require(&authority_path)?) {
            let problem = format!("a kubeconfig file {path:?} exists already but has got the wrong CA cert");
            return Err(Failure::new(problem).hint("it belongs to another cluster: remove it to have it written anew"));
        }
        let mut plan = Plan::saying(if Ca::Cluster.is_external(plane.cluster, disk) {
            format!("[kubeconfig] External CA mode: Using user provided {}", user.file_name())
        } else {
            format!("[kubeconfig] Using existing kubeconfig file: {path:?}")
        });
        if existing.server != server {
            plan.warn(format!("{} points to {}, not to {server}", path.display(), existing.server));
        }
        return Ok(plan);
    }
    let text = issued(issuer, server, &user.profile(plane.node), None)?;
    let mut plan = Plan::saying(format!("[kubeconfig] Writing {:?} kubeconfig file", user.file_name()));
    plan.write(path, text, PRIVATE);
    Ok(plan)
}

/// The user logs in with `token` if there is one, and otherwise with a new certificate.
pub(super) fn issued(issuer: Issuer<'_>, server: String, profile: &Profile, token: Option<&str>) -> Result<String> {
    let Issuer { plane, disk, keys, .. } = issuer;
    let credentials = match token {
        Some(token) => Credentials::Token(token.to_owned()),
        None => {
            let key = keys.take()?;
            let certificate = issuer.issue(Ca::Cluster, profile, &key)?.pem();
            Credentials::Inline { certificate, key: key.pem().to_owned() }
        }
    };
    let kubeconfig = Kubeconfig {
        cluster: plane.cluster.cluster_name.clone(),
        server,
        authority: disk.require(&plane.pki("ca.crt"))?,
        user: profile.common_name.clone(),
        credentials,
    };
    to_text(kubeconfig.document(), plane.cluster)
}

/// Copies the first kubelet's certificate from its kubeconfig into the store that it rotates. A kubelet that finds
/// the store empty replaces that certificate at once, and then drops all its connections.
pub(crate) fn seed_kubelet_store(plane: ControlPlane<'_>, disk: &Disk, now: Timestamp) -> Result<Plan> {
    let document: Value = yaml::from_str(&disk.read(&User::Kubelet.kubeconfig())?.unwrap_or_default())?;
    let inline =
        |field: &str| String::from_utf8(STANDARD.decode(document["users"][0]["user"][field].as_str()?).ok()?).ok();
    match (inline("client-certificate-data"), inline("client-key-data"), disk.read(&plane.pki("ca.crt"))?) {
        (Some(certificate), Some(key), Some(authority)) if !kubelet_is_certified(plane.node, &authority, disk, now) => {
            Ok(kubelet_store(plane.node, &certificate, &key, now))
        }
        _ => Ok(Plan::default()),
    }
}

/// Points the first kubelet's kubeconfig at its store. The kubelet already reads from there, so it needs no restart.
pub(crate) fn use_kubelet_store(plane: ControlPlane<'_>, disk: &Disk, now: Timestamp) -> Result<Plan> {
    if !kubelet_is_certified(plane.node, &disk.require(&plane.pki("ca.crt"))?, disk, now) {
        return Ok(Plan::default());
    }
    let (path, store) = (User::Kubelet.kubeconfig(), plane.node.kubelet_certificate());
    let mut document: Value = yaml::from_str(&disk.require(&path)?)?;
    let user = document.pointer_mut("/users/0/user").with_context(|| format!("{} has no user", path.display()))?;
    *user = json!({"client-certificate": store, "client-key": store});
    let mut plan = Plan::saying(format!(
        "[kubelet-finalize] Updating {path:?} to point to a rotatable kubelet client certificate and key"
    ));
    plan.write(path, yaml::to_string(&document)?, PRIVATE);
    Ok(plan)
}

/// Whether the kubelet's store holds a current certificate for this node, from this cluster.
pub(crate) fn kubelet_is_certified(node: &Node, authority: &str, disk: &Disk, now: Timestamp) -> bool {
    let chain = disk.certificates(&node.kubelet_certificate()).unwrap_or_default();
    let user = kubelet_profile(node.registered_name()).common_name;
    chain.first().is_some_and(|own| own.common_name == user && own.validity.contains(now))
        && leads_to(&chain, &Certificate::bundle_from_pem(authority).unwrap_or_default())
}

/// Fills the kubelet's store as the kubelet itself would.
pub(crate) fn kubelet_store(node: &Node, certificate: &str, key: &str, now: Timestamp) -> Plan {
    fill_store(node.kubelet_certificate(), format!("{}\n{key}", certificate.trim_end()), now)
}

/// `current` is the link of either of the kubelet's stores, and `pair` a certificate with its key.
pub(crate) fn fill_store(current: PathBuf, pair: String, now: Timestamp) -> Plan {
    let name = current.file_name().unwrap_or_default().to_string_lossy();
    let dated = current.with_file_name(name.replace("current", &now.strftime("%Y-%m-%d-%H-%M-%S").to_string()));
    let mut plan = Plan::default();
    plan.write(&dated, pair, PRIVATE);
    plan.0.push(Action::Link { path: current, target: dated });
    plan
}

/// The kubeconfig that a kubelet writes for itself after a TLS bootstrap, and the CA that it checks callers against.
pub(crate) fn for_joined_kubelet(
    node: &Node,
    cluster: &ClusterConfiguration,
    access: &ClusterAccess,
    ca_paths: &[PathBuf],
    disk: &Disk,
) -> Result<Plan> {
    let kubeconfig = Kubeconfig {
        cluster: "default-cluster".into(),
        server: access.server.clone(),
        authority: access.authority.clone(),
        user: "default-auth".into(),
        credentials: Credentials::File(node.kubelet_certificate().display().to_string()),
    };
    let mut document = kubeconfig.document();
    document["contexts"][0]["context"]["namespace"] = "default".into();
    document["contexts"][0]["name"] = "default-context".into();
    document["current-context"] = "default-context".into();
    let mut plan = Plan::default();
    for path in ca_paths.iter().filter(|path| !disk.exists(path)) {
        plan.write(path, &access.authority, PUBLIC);
    }
    plan.write(User::Kubelet.kubeconfig(), to_text(document, cluster)?, PRIVATE);
    Ok(plan)
}

/// Refuses a host whose CA file, if it has one, is not that of the cluster which it is joining.
pub(crate) fn require_own_cluster(ca_path: &Path, authority: &str, disk: &Disk) -> Result<()> {
    if disk.read(ca_path)?.is_some_and(|existing| !share_a_certificate(&existing, authority)) {
        let problem = format!("{} is the CA of another cluster", ca_path.display());
        return Err(Failure::new(problem).hint("reset this host before it joins a new cluster"));
    }
    Ok(())
}

/// Where a cluster is, and how to know it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct ClusterAccess {
    pub server: String,
    /// PEM.
    pub authority: String,
}

/// The cluster of a kubeconfig's current context, or else its only one.
pub(crate) fn cluster_of(kubeconfig: &str, disk: &Disk) -> Result<ClusterAccess> {
    let document: Value = yaml::from_str(kubeconfig)?;
    let list = |name: &str| document[name].as_array().map_or(&[][..], Vec::as_slice);
    let context = list("contexts").iter().find(|context| context["name"] == document["current-context"]);
    let entry = match (context, list("clusters")) {
        (Some(context), clusters) => clusters.iter().find(|cluster| cluster["name"] == context["context"]["cluster"]),
        (None, [only]) => Some(only),
        (None, _) => None,
    };
    let cluster = &entry.context("it does not name exactly one cluster")?["cluster"];
    let authority = match (cluster["certificate-authority-data"].as_str(), cluster["certificate-authority"].as_str()) {
        (Some(data), _) => String::from_utf8(STANDARD.decode(data).context("its CA is not base64")?)?,
        (None, Some(path)) => disk.require(Path::new(path))?,
        (None, None) => return Err(Failure::new("it names no certificate authority")),
    };
    Ok(ClusterAccess { server: cluster["server"].as_str().context("it names no server")?.to_owned(), authority })
}

pub(super) fn to_text(mut document: Value, cluster: &ClusterConfiguration) -> Result<String> {
    if cluster.release().writes_empty_fields {
        document["preferences"] = json!({});
    }
    Ok(yaml::to_string(&document)?)
}

/// Bundles differ while a CA is being rotated, so one certificate in common is enough.
fn share_a_certificate(left: &str, right: &str) -> bool {
    let [left, right] = [left, right].map(|pem| Certificate::bundle_from_pem(pem).unwrap_or_default());
    left.iter().any(|certificate| right.contains(certificate))
}

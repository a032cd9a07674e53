//! The objects that let administrators in and let nodes join.

use careen_api::kubeadm::BootstrapToken as TokenSettings;
use careen_core::{Context, Failure, Result};
use careen_pki::{BootstrapToken, Kubeconfig};
use jiff::Timestamp;
use serde_json::Value;

use super::certificates::{ADMINS_GROUP, KUBELET_CLIENT};
use super::kubeconfigs::{self, NODES_GROUP};
use super::objects::{JOINING_GROUP, cluster_role_binding, config_map, group, readable_by, reader_role, secret, user};
use crate::settings::ControlPlane;

pub(crate) const CLUSTER_INFO_PATH: &str = "/api/v1/namespaces/kube-public/configmaps/cluster-info";

pub(crate) struct Token {
    pub value: BootstrapToken,
    pub settings: TokenSettings,
}

impl Token {
    /// Generates the token if the settings give none.
    pub(crate) fn new(settings: TokenSettings) -> Result<Self> {
        let value = if settings.token.is_empty() { BootstrapToken::generate() } else { settings.token.parse() };
        Ok(Self { value: value.map_err(|error| Failure::from(error).blame_input())?, settings })
    }

    pub(crate) fn secret(&self, now: Timestamp) -> Result<Value> {
        let TokenSettings { description, ttl, expires, usages, groups, .. } = &self.settings;
        let expiration = match expires {
            Some(time) => Some(time.parse::<Timestamp>().context("could not read when the token expires")?),
            None if ttl.0.is_zero() => None,
            None => Some(now.checked_add(ttl.0).context("the token's time to live is too long")?),
        };
        let expiration = expiration.map(|time| time.strftime("%Y-%m-%dT%H:%M:%SZ").to_string());
        let mut data = vec![
            ("token-id".to_owned(), self.value.id().to_owned()),
            ("token-secret".to_owned(), self.value.secret().to_owned()),
            ("description".to_owned(), description.clone()),
            ("expiration".to_owned(), expiration.unwrap_or_default()),
            ("auth-extra-groups".to_owned(), groups.join(",")),
        ];
        data.extend(usages.iter().map(|usage| (format!("usage-bootstrap-{usage}"), "true".to_owned())));
        data.retain(|(_, value)| !value.is_empty());
        Ok(secret(&format!("bootstrap-token-{}", self.value.id()), "bootstrap.kubernetes.io/token", &data))
    }
}

/// The key of a token's signature in `cluster-info`.
pub(crate) fn signature_key(token: &BootstrapToken) -> String {
    format!("jws-kubeconfig-{}", token.id())
}

/// What gives `admin.conf` its rights.
pub(crate) fn admins_binding() -> Value {
    cluster_role_binding(ADMINS_GROUP, "cluster-admin", group(ADMINS_GROUP))
}

/// What lets API servers reach kubelets. Every version gets it, since a newer kubeadm may add a control plane.
pub(crate) fn kubelet_client_binding() -> Value {
    cluster_role_binding("kubeadm:apiserver-kubelet-client", "system:kubelet-api-admin", user(KUBELET_CLIENT))
}

/// The bindings by which a token's holder gets a kubelet certificate, and a kubelet renews its own: each one's name,
/// kind of request and group.
pub const AUTOMATIC_APPROVALS: [(&str, &str, &str); 2] = [
    ("kubeadm:node-autoapprove-bootstrap", "nodeclient", JOINING_GROUP),
    ("kubeadm:node-autoapprove-certificate-rotation", "selfnodeclient", NODES_GROUP),
];

/// Where nodes are attested, the verifier approves in place of the bindings.
pub(crate) fn joining_rules(is_attested: bool) -> Vec<Value> {
    let mut rules = vec![
        reader_role("kubeadm:get-nodes", "nodes"),
        cluster_role_binding("kubeadm:get-nodes", "kubeadm:get-nodes", group(JOINING_GROUP)),
        cluster_role_binding("kubeadm:kubelet-bootstrap", "system:node-bootstrapper", group(JOINING_GROUP)),
        kubelet_client_binding(),
    ];
    rules.extend(AUTOMATIC_APPROVALS.into_iter().filter(|_| !is_attested).map(|(name, kind, who)| {
        cluster_role_binding(name, &format!("system:certificates.k8s.io:certificatesigningrequests:{kind}"), group(who))
    }));
    rules
}

/// `cluster-info`, already signed so that no node waits for the controller manager, and open to anyone.
pub(crate) fn cluster_info(plane: ControlPlane<'_>, authority: &str, tokens: &[Token]) -> Result<Vec<Value>> {
    let kubeconfig = kubeconfigs::to_text(Kubeconfig::cluster_info(&plane.cluster_url(), authority), plane.cluster)?;
    let mut data = vec![("kubeconfig".to_owned(), kubeconfig.clone())];
    for token in tokens.iter().filter(|token| token.settings.usages.iter().any(|usage| usage == "signing")) {
        data.push((signature_key(&token.value), token.value.sign(&kubeconfig)));
    }
    let object = config_map("kube-public", "cluster-info", &data);
    Ok(readable_by(object, "kubeadm:bootstrap-signer-clusterinfo", &[user("system:anonymous")]))
}

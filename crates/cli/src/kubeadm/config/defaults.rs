//! `config print`: each kind of configuration with its defaults, and with kubeadm's placeholders.

use std::net::Ipv4Addr;

use careen_api::kubeadm::{
    BootstrapTokenDiscovery, ClusterConfiguration, Documents, InitConfiguration, JoinConfiguration, ResetConfiguration,
    UpgradeConfiguration,
};
use careen_api::{KubernetesVersion, yaml};
use careen_core::Result;
use careen_kubeadm::config::{default_cluster, default_kube_proxy_document, default_kubelet_document, fill_from_host};
use clap::{Subcommand, ValueEnum};
use serde_json::{json, to_value};

const TOKEN: &str = "abcdef.0123456789abcdef";
const CRI_SOCKET: &str = "unix:///var/run/containerd/containerd.sock";

#[derive(Subcommand)]
pub(super) enum Defaults {
    /// Print a configuration for init
    #[command(name = "init-defaults")]
    Init {
        /// Print these components' documents too
        #[arg(long, value_enum, value_delimiter = ',', value_name = "KINDS")]
        component_configs: Vec<Component>,
    },
    /// Print a configuration for join
    #[command(name = "join-defaults")]
    Join,
    /// Print a configuration for reset
    #[command(name = "reset-defaults")]
    Reset,
    /// Print a configuration for upgrade
    #[command(name = "upgrade-defaults")]
    Upgrade,
}

#[derive(Clone, Copy, ValueEnum)]
pub(super) enum Component {
    #[value(name = "KubeletConfiguration")]
    Kubelet,
    #[value(name = "KubeProxyConfiguration")]
    KubeProxy,
}

impl Defaults {
    pub(super) fn text(self) -> Result<String> {
        let documents = match self {
            Self::Init { component_configs } => return init(&component_configs),
            Self::Join => join()?,
            Self::Reset => {
                let reset = ResetConfiguration { cri_socket: CRI_SOCKET.into(), ..ResetConfiguration::default() };
                Documents { reset: Some(reset), ..Documents::default() }
            }
            Self::Upgrade => Documents { upgrade: Some(UpgradeConfiguration::default()), ..Documents::default() },
        };
        Ok(documents.to_yaml()?)
    }
}

fn init(components: &[Component]) -> Result<String> {
    let mut init = InitConfiguration::default();
    init.bootstrap_tokens.iter_mut().for_each(|settings| settings.token = TOKEN.into());
    init.local_api_endpoint.advertise_address = Some(Ipv4Addr::new(1, 2, 3, 4).into());
    init.node_registration.name = "node".into();
    init.node_registration.cri_socket = CRI_SOCKET.into();
    let mut cluster = to_value(ClusterConfiguration::default())?;
    // Scripts replace this very text with their own version.
    cluster["kubernetesVersion"] = json!(KubernetesVersion { patch: 0, ..default_cluster().kubernetes_version }.bare());
    let mut documents = vec![to_value(init)?, cluster];
    for component in components {
        documents.push(match component {
            Component::Kubelet => default_kubelet_document()?,
            Component::KubeProxy => default_kube_proxy_document()?,
        });
    }
    Ok(yaml::stream(documents))
}

fn join() -> Result<Documents> {
    let mut join = JoinConfiguration::default();
    join.node_registration.cri_socket = CRI_SOCKET.into();
    join.discovery.tls_bootstrap_token = TOKEN.into();
    join.discovery.bootstrap_token = Some(BootstrapTokenDiscovery {
        token: TOKEN.into(),
        api_server_endpoint: "kube-apiserver:6443".into(),
        ca_cert_hashes: Vec::new(),
        unsafe_skip_ca_verification: true,
    });
    let mut documents = Documents { join: Some(join), ..Documents::default() };
    fill_from_host(&mut documents).map(|()| documents)
}

//! The command line of `join`.

use std::net::IpAddr;

use careen_api::kubeadm::{
    BootstrapTokenDiscovery, Documents, FileDiscovery, JoinConfiguration, JoinControlPlane, Purpose,
};
use careen_core::{Failure, Reporter, Result};
use careen_kubeadm::join::{self, Options};
use clap::{Arg, ArgMatches, Args, Command, FromArgMatches};

use super::common::{Common, NodeFlags, advertise_address, refuse_mixed};
use super::phases;
use crate::args::{ADMIN_KUBECONFIG, set};

pub(super) const NAME: &str = "join";
const ENDPOINT: &str = "api-server-endpoint";

#[derive(Args)]
struct Flags {
    #[command(flatten)]
    common: Common,
    #[command(flatten)]
    node: NodeFlags,
    #[command(flatten)]
    settings: Settings,
}

/// What a file would say, and so cannot go with one.
#[derive(Args)]
#[command(next_help_heading = "In place of --config")]
struct Settings {
    /// The bootstrap token, both to find the cluster and to get the kubelet's certificate
    #[arg(long, global = true)]
    token: Option<String>,
    /// The token to find the cluster with, in place of --token
    #[arg(long, global = true, value_name = "TOKEN")]
    discovery_token: Option<String>,
    /// The token to get the kubelet's certificate with, in place of --token
    #[arg(long, global = true, value_name = "TOKEN")]
    tls_bootstrap_token: Option<String>,
    /// The sha256 hash of the public key of the cluster's CA; may be repeated
    #[arg(long, global = true, value_delimiter = ',', value_name = "HASH")]
    discovery_token_ca_cert_hash: Vec<String>,
    /// Go without a hash, and trust any server that knows the token
    #[arg(long, global = true)]
    discovery_token_unsafe_skip_ca_verification: bool,
    /// Find the cluster through a kubeconfig, at a path or an https:// URL
    #[arg(long, global = true, value_name = "FILE")]
    discovery_file: Option<String>,
    /// The container runtime's socket [default: the one that the host has]
    #[arg(long, global = true, value_name = "URL")]
    cri_socket: Option<String>,
    /// Join as a control plane
    #[arg(long, global = true)]
    control_plane: bool,
    /// For a control plane: the key that `init --upload-certs` printed
    #[arg(long, global = true, value_name = "KEY")]
    certificate_key: Option<String>,
    /// For a control plane: where others reach its API server [default: the address of the default route]
    #[arg(long, global = true, value_name = "ADDRESS", value_parser = advertise_address)]
    apiserver_advertise_address: Option<IpAddr>,
    /// For a control plane: its API server's port [default: 6443]
    #[arg(long, global = true, value_name = "PORT")]
    apiserver_bind_port: Option<u16>,
}

pub(super) fn command() -> Command {
    let command = Flags::augment_args(Command::new(NAME)).about("Add this host to a cluster, as kubeadm does");
    let endpoint = Arg::new(ENDPOINT).value_name("ENDPOINT").help("The cluster's host:port").help_heading(None);
    phases::add_to(command, &join::outline(), Some(&endpoint))
}

pub(super) fn options(matches: &ArgMatches, reporter: &Reporter) -> Result<Options> {
    let (only_phase, matches) = phases::chosen(matches);
    let Flags { common, node, settings } = Flags::from_arg_matches(matches)?;
    refuse_mixed::<Settings>(&common, matches)?;
    let endpoint = matches.get_one::<String>(ENDPOINT);
    let mut join = match common.read_config(Purpose::Join, reporter)? {
        Some(file) => {
            endpoint.inspect(|endpoint| reporter.warn(format!("{endpoint} is ignored: --config names the cluster")));
            file.join.ok_or_else(|| Failure::bad_input("the file has no JoinConfiguration"))?
        }
        None => settings.configuration(endpoint, only_phase.as_deref(), reporter)?,
    };
    common.apply_to(&mut join.node_registration.ignore_preflight_errors, &mut join.skip_phases, &mut join.dry_run);
    node.apply_to(&mut join.node_registration, &mut join.patches);
    let documents = common.validated(Documents { join: Some(join), ..Documents::default() }, reporter)?;
    Ok(Options { join: documents.join.unwrap_or_default(), only_phase, program: super::program().to_owned() })
}

impl Settings {
    fn configuration(
        self,
        endpoint: Option<&String>,
        phase: Option<&str>,
        reporter: &Reporter,
    ) -> Result<JoinConfiguration> {
        let mut join = JoinConfiguration::default();
        set(&mut join.node_registration.cri_socket, self.cri_socket);
        set(&mut join.discovery.tls_bootstrap_token, self.tls_bootstrap_token.or(self.token.clone()));
        let file = |path: &str| Some(FileDiscovery { kube_config_path: path.to_owned() });
        match (self.discovery_file, endpoint) {
            (Some(_), _) if self.discovery_token.is_some() => {
                return Err(Failure::bad_input("--discovery-file cannot go with --discovery-token"));
            }
            (Some(path), _) => join.discovery.file = file(&path),
            (None, Some(endpoint)) => {
                join.discovery.bootstrap_token = Some(BootstrapTokenDiscovery {
                    token: self.discovery_token.or(self.token).unwrap_or_default(),
                    api_server_endpoint: endpoint.clone(),
                    ca_cert_hashes: self.discovery_token_ca_cert_hash,
                    unsafe_skip_ca_verification: self.discovery_token_unsafe_skip_ca_verification,
                });
            }
            (None, None) if phase.is_some_and(follows_kubeconfigs) => join.discovery.file = file(ADMIN_KUBECONFIG),
            (None, None) => {
                return Err(Failure::bad_input("join needs the cluster's host:port, --discovery-file or --config"));
            }
        }
        let mut plane = JoinControlPlane::default();
        set(&mut plane.certificate_key, self.certificate_key);
        set(&mut plane.local_api_endpoint.advertise_address, self.apiserver_advertise_address.map(Some));
        set(&mut plane.local_api_endpoint.bind_port, self.apiserver_bind_port);
        if self.control_plane {
            join.control_plane = Some(plane);
        } else if plane != JoinControlPlane::default() {
            reporter.warn("the flags for a control plane are ignored, because --control-plane is not given");
        }
        Ok(join)
    }
}

/// By then the host has an `admin.conf`, and needs no token to find the cluster.
fn follows_kubeconfigs(phase: &str) -> bool {
    let phases =
        ["control-plane-prepare/control-plane", "check-etcd", "etcd-join", "control-plane-join", "wait-control-plane"];
    phases.iter().any(|later| phase.starts_with(later))
}

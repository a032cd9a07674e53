//! The command line of `join`.

use careen_api::kubeadm::{BootstrapTokenDiscovery, Documents, JoinConfiguration, JoinControlPlane, Purpose};
use careen_node::join::{self, Options};
use careen_runtime::{Failure, Reporter, Result};
use clap::{Arg, ArgMatches, Args, Command, FromArgMatches};

use super::common::{Common, validated};
use super::phases;

pub(super) const NAME: &str = "join";
const ENDPOINT: &str = "api-server-endpoint";

#[derive(Args)]
struct Flags {
    #[command(flatten)]
    common: Common,
    /// The bootstrap token, both to find the cluster and to get the kubelet's certificate
    #[arg(long, global = true, conflicts_with = "config")]
    token: Option<String>,
    /// The sha256 hash of the public key of the cluster's CA; may be repeated
    #[arg(long, global = true, conflicts_with = "config", value_delimiter = ',', value_name = "HASH")]
    discovery_token_ca_cert_hash: Vec<String>,
    /// Join as a control plane
    #[arg(long, global = true, conflicts_with = "config")]
    control_plane: bool,
    /// The key that `init --upload-certs` printed
    #[arg(long, global = true, conflicts_with = "config", value_name = "KEY")]
    certificate_key: Option<String>,
}

pub(super) fn command() -> Command {
    let command = Flags::augment_args(Command::new(NAME)).about("Add this host to a cluster, as kubeadm does");
    let endpoint = Arg::new(ENDPOINT).value_name("ENDPOINT").conflicts_with("config").help("The cluster's host:port");
    phases::add_to(command, &join::outline(), Some(&endpoint))
}

pub(super) fn options(matches: &ArgMatches, reporter: &Reporter) -> Result<Options> {
    let (only_phase, matches) = phases::chosen(matches);
    let flags = Flags::from_arg_matches(matches)?;
    let documents = match (flags.common.read_config(Purpose::Join, reporter)?, matches.get_one::<String>(ENDPOINT)) {
        (Some(documents), _) => documents,
        (None, Some(endpoint)) => {
            validated(Documents { join: Some(flags.configuration(endpoint)), ..Documents::default() }, reporter)?
        }
        (None, None) => return Err(Failure::bad_input("join needs the cluster's host:port, or --config")),
    };
    let mut join = documents.join.ok_or_else(|| Failure::bad_input("the file has no JoinConfiguration"))?;
    flags.common.apply_to(&mut join.node_registration, &mut join.skip_phases, &mut join.patches);
    Ok(Options { join, only_phase })
}

impl Flags {
    fn configuration(&self, endpoint: &str) -> JoinConfiguration {
        let mut join = JoinConfiguration::default();
        join.discovery.bootstrap_token = Some(BootstrapTokenDiscovery {
            token: self.token.clone().unwrap_or_default(),
            api_server_endpoint: endpoint.to_owned(),
            ca_cert_hashes: self.discovery_token_ca_cert_hash.clone(),
            unsafe_skip_ca_verification: false,
        });
        join.control_plane = self.control_plane.then(|| JoinControlPlane {
            certificate_key: self.certificate_key.clone().unwrap_or_default(),
            ..JoinControlPlane::default()
        });
        join
    }
}

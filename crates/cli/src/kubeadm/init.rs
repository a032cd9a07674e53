//! The command line of `init`.

use careen_api::kubeadm::Purpose;
use careen_node::init::{self, Options};
use careen_runtime::{Failure, Reporter, Result};
use clap::{ArgMatches, Args, Command, FromArgMatches};

use super::common::Common;
use super::phases;

pub(super) const NAME: &str = "init";

#[derive(Args)]
struct Flags {
    #[command(flatten)]
    common: Common,
    /// Share the CAs, encrypted, with control planes that join in the next two hours
    #[arg(long, global = true)]
    upload_certs: bool,
    /// Keep the bootstrap token out of the output
    #[arg(long, global = true)]
    skip_token_print: bool,
    /// Keep the key of the uploaded certificates out of the output
    #[arg(long, global = true)]
    skip_certificate_key_print: bool,
}

pub(super) fn command() -> Command {
    let command =
        Flags::augment_args(Command::new(NAME)).about("Make this host a first control plane, as kubeadm does");
    phases::add_to(command, &init::outline(), None)
}

pub(super) fn options(matches: &ArgMatches, reporter: &Reporter) -> Result<Options> {
    let (only_phase, matches) = phases::chosen(matches);
    let flags = Flags::from_arg_matches(matches)?;
    let documents = flags.common.read_config(Purpose::Init, reporter)?;
    if documents.as_ref().is_some_and(|documents| documents.init.is_none() && documents.cluster.is_none()) {
        return Err(Failure::bad_input("the file has no InitConfiguration and no ClusterConfiguration"));
    }
    let documents = documents.unwrap_or_default();
    let mut init = documents.init.unwrap_or_default();
    flags.common.apply_to(&mut init.node_registration, &mut init.skip_phases, &mut init.patches);
    Ok(Options {
        init,
        cluster: documents.cluster.unwrap_or_default(),
        kubelet: documents.kubelet,
        kube_proxy: documents.kube_proxy,
        only_phase,
        upload_certs: flags.upload_certs,
        print_token: !flags.skip_token_print,
        print_certificate_key: !flags.skip_certificate_key_print,
        program: super::program().to_owned(),
    })
}

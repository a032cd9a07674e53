//! The command line of `reset`.

use std::path::PathBuf;

use careen_api::kubeadm::{Documents, Purpose};
use careen_core::{Failure, Reporter, Result};
use careen_kubeadm::reset::{self, Options};
use clap::{ArgMatches, Args, Command, FromArgMatches};

use super::common::{Common, confirm, refuse_mixed};
use super::phases;
use crate::args::set;

pub(super) const NAME: &str = "reset";

#[derive(Args)]
struct Flags {
    #[command(flatten)]
    common: Common,
    #[command(flatten)]
    settings: Settings,
    /// Do not ask for confirmation
    #[arg(short, long, global = true)]
    force: bool,
    /// How to find the other etcd members if this host's does not answer [default: /etc/kubernetes/admin.conf]
    #[arg(long, global = true, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
}

/// What a file would say, and so cannot go with one.
#[derive(Args)]
struct Settings {
    /// Another folder from which to remove the cluster's keys and certificates
    #[arg(long, global = true, value_name = "DIR")]
    cert_dir: Option<PathBuf>,
    /// Empty /etc/kubernetes/tmp too
    #[arg(long, global = true)]
    cleanup_tmp_dir: bool,
    /// The container runtime's socket [default: the kubelet's]
    #[arg(long, global = true, value_name = "URL")]
    cri_socket: Option<String>,
}

pub(super) fn command() -> Command {
    let command = Flags::augment_args(Command::new(NAME)).about("Undo init or join on this host, as kubeadm does");
    phases::add_to(command, &reset::outline(), None)
}

pub(super) fn options(matches: &ArgMatches, reporter: &Reporter) -> Result<Options> {
    let (only_phase, matches) = phases::chosen(matches);
    let Flags { common, settings, force, kubeconfig } = Flags::from_arg_matches(matches)?;
    refuse_mixed::<Settings>(&common, matches)?;
    let mut reset = match common.read_config(Purpose::Reset, reporter)? {
        Some(file) => file.reset.ok_or_else(|| Failure::bad_input("the file has no ResetConfiguration"))?,
        None => Default::default(),
    };
    common.apply_to(&mut reset.ignore_preflight_errors, &mut reset.skip_phases, &mut reset.dry_run);
    set(&mut reset.certificates_dir, settings.cert_dir);
    set(&mut reset.cri_socket, settings.cri_socket);
    reset.cleanup_tmp_dir |= settings.cleanup_tmp_dir;
    reset.force |= force;
    let documents = common.validated(Documents { reset: Some(reset), ..Documents::default() }, reporter)?;
    let (reset, program) = (documents.reset.unwrap_or_default(), super::program().to_owned());
    Ok(Options { reset, only_phase, kubeconfig, confirm, program })
}

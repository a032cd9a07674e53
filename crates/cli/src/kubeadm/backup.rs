//! The command line of `backup`, which kubeadm does not have.

use std::net::IpAddr;
use std::path::PathBuf;

use careen_core::{Failure, Reporter, Result};
use careen_kubeadm::backup;
use clap::{ArgMatches, Args, Command, FromArgMatches, Subcommand};

use super::common::group;
use crate::args::{Output, Target};
use crate::commands::{maintenance, require_linux};

pub(super) const NAME: &str = "backup";

#[derive(Subcommand)]
enum Action {
    /// On a control plane, write etcd's data, the keys and the configuration to one file
    Save {
        /// The archive; - is standard output
        #[arg(value_name = "FILE")]
        archive: PathBuf,
        #[command(flatten)]
        encryption: Encryption,
    },
    /// List a cluster's scheduled backups
    List {
        #[command(flatten)]
        target: Target,
        #[command(flatten)]
        output: Output,
    },
    /// Bring a cluster back: on this blank host, or with --cluster or -f on all of its hosts
    Restore {
        /// The archive; - is standard input. For a whole cluster, also a backup's name [default: the newest]
        #[arg(value_name = "FILE", required_unless_present_any = ["cluster", "file"])]
        archive: Option<PathBuf>,
        #[command(flatten)]
        encryption: Encryption,
        /// [default: the saved one if this host has it, or else the address of the default route]
        #[arg(long, value_name = "ADDRESS", conflicts_with_all = ["cluster", "file"])]
        apiserver_advertise_address: Option<IpAddr>,
        #[command(flatten)]
        target: Target,
        /// For a whole cluster, do not ask
        #[arg(short, long)]
        yes: bool,
    },
}

#[derive(Args)]
struct Encryption {
    /// A file whose first line is the passphrase that the archive is encrypted with
    #[arg(long, value_name = "FILE")]
    passphrase_file: Option<String>,
}

impl Encryption {
    /// An empty path is an error: an unset shell variable must not turn encryption off.
    fn passphrase(&self) -> Result<Option<String>> {
        let Some(path) = &self.passphrase_file else { return Ok(None) };
        let text = careen_api::input::decode(path, fs_err::read(path)?)?;
        let line = text.lines().next().filter(|line| !line.is_empty());
        line.map(|line| Some(line.to_owned()))
            .ok_or_else(|| Failure::bad_input(format!("the first line of {path} is empty")))
    }
}

pub(super) fn command() -> Command {
    Action::augment_subcommands(group(NAME, "Save a cluster to a file, and restore it"))
}

pub(super) async fn run(matches: &ArgMatches, reporter: &Reporter, own: &Reporter) -> Result<()> {
    match Action::from_arg_matches(matches)? {
        Action::Save { archive, encryption } => {
            require_linux(NAME)?;
            backup::save(&archive, encryption.passphrase()?.as_deref(), reporter).await
        }
        Action::List { target, output } => maintenance::list_backups(&target, &output, own).await,
        Action::Restore {
            archive: Some(archive),
            encryption,
            apiserver_advertise_address: address,
            target: Target { cluster: None, file: None },
            ..
        } => {
            require_linux(NAME)?;
            backup::restore(&archive, encryption.passphrase()?.as_deref(), address, reporter).await
        }
        Action::Restore { archive, encryption, target, yes, .. } => {
            maintenance::restore(&target, (archive, encryption.passphrase()?), yes, own).await
        }
    }
}

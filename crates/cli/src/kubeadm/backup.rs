//! The command line of `backup`, which kubeadm does not have.

use std::net::IpAddr;
use std::path::PathBuf;

use careen_core::{Failure, Reporter, Result};
use careen_kubeadm::backup;
use clap::{ArgMatches, Args, Command, FromArgMatches, Subcommand};

use super::common::group;

pub(super) const NAME: &str = "backup";

#[derive(Subcommand)]
enum Action {
    /// On a control plane, write etcd's data, the keys and the configuration to one file
    Save(Archive),
    /// On a blank host, bring the cluster back from such a file
    Restore {
        #[command(flatten)]
        archive: Archive,
        /// [default: the saved one if this host has it, or else the address of the default route]
        #[arg(long, value_name = "ADDRESS")]
        apiserver_advertise_address: Option<IpAddr>,
    },
}

#[derive(Args)]
struct Archive {
    /// The archive; - is standard output or input
    file: PathBuf,
    /// A file whose first line is the passphrase that the archive is encrypted with
    #[arg(long, value_name = "FILE")]
    passphrase_file: Option<String>,
}

impl Archive {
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

pub(super) async fn run(matches: &ArgMatches, reporter: &Reporter) -> Result<()> {
    match Action::from_arg_matches(matches)? {
        Action::Save(archive) => backup::save(&archive.file, archive.passphrase()?.as_deref(), reporter).await,
        Action::Restore { archive, apiserver_advertise_address: address } => {
            backup::restore(&archive.file, archive.passphrase()?.as_deref(), address, reporter).await
        }
    }
}

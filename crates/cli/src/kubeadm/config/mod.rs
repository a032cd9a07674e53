//! The command line of `config`.

mod defaults;
mod images;

use std::path::{Path, PathBuf};

use careen_api::kubeadm::{Documents, V1beta3};
use careen_core::files::write_atomically;
use careen_core::{Failure, Reporter, Result};
use careen_kubeadm::config::{default_cluster, kubelet_version};
use clap::{ArgMatches, Args, Command, FromArgMatches, Subcommand, ValueEnum};

use super::common::accepted;
use crate::output;

pub(super) const NAME: &str = "config";

#[derive(Args)]
struct Flags {
    /// Accepted for kubeadm's sake: none of these commands calls the cluster
    #[arg(long, global = true, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    #[command(subcommand)]
    action: Action,
}

#[derive(Subcommand)]
enum Action {
    /// Print a configuration with its defaults
    #[command(subcommand)]
    Print(defaults::Defaults),
    /// Report every problem of a configuration file
    Validate {
        /// The file
        #[arg(long, value_name = "FILE")]
        config: PathBuf,
        /// Do not warn of v1beta3
        #[arg(long)]
        allow_deprecated_api: bool,
        #[command(flatten)]
        experimental: Experimental,
    },
    /// Rewrite a configuration file in another version of the API, with this host's defaults
    Migrate {
        /// The file to read
        #[arg(long, value_name = "FILE")]
        old_config: PathBuf,
        /// The file to write [default: standard output]
        #[arg(long, value_name = "FILE")]
        new_config: Option<PathBuf>,
        /// The version to write. kubeadm does not have this flag
        #[arg(long, value_enum, default_value_t, value_name = "VERSION")]
        to: Version,
        #[command(flatten)]
        experimental: Experimental,
    },
    /// List and pull the images of a control plane
    #[command(subcommand)]
    Images(images::Action),
}

#[derive(Args)]
struct Experimental {
    /// Accepted for kubeadm's sake: this release has no experimental API
    #[arg(long)]
    allow_experimental_api: bool,
}

#[derive(Clone, Copy, Default, ValueEnum)]
enum Version {
    V1beta3,
    #[default]
    V1beta4,
}

pub(super) fn command() -> Command {
    Flags::augment_args(Command::new(NAME)).about("Print, check and convert configuration files, and list their images")
}

pub(super) async fn run(matches: &ArgMatches, reporter: &Reporter) -> Result<()> {
    match Flags::from_arg_matches(matches)?.action {
        Action::Print(defaults) => output::print(&defaults.text()?),
        Action::Validate { config, allow_deprecated_api, .. } => {
            let v1beta3 = if allow_deprecated_api { V1beta3::Allowed } else { V1beta3::Deprecated };
            accepted(Documents::read_strictly(config, v1beta3, &kubelet_version), reporter)?;
            output::print("ok\n")
        }
        Action::Migrate { old_config, new_config, to, .. } => {
            let text = migrated(&old_config, to, reporter)?;
            new_config.map_or_else(|| output::print(&text), |path| write(&path, &text))
        }
        Action::Images(action) => action.run(reporter).await,
    }
}

fn migrated(path: &Path, to: Version, reporter: &Reporter) -> Result<String> {
    let mut documents = accepted(Documents::read_strictly(path, V1beta3::Migrated, &kubelet_version), reporter)?;
    if documents.init.is_some() || documents.cluster.is_some() {
        documents.init.get_or_insert_default();
        documents.cluster.get_or_insert_with(default_cluster);
    }
    careen_kubeadm::config::fill_from_host(&mut documents)?;
    match to {
        Version::V1beta4 => Ok(documents.to_yaml()?),
        Version::V1beta3 => documents.to_v1beta3_yaml().map_err(|problems| {
            Failure::bad_input("v1beta3 cannot hold this configuration").because(problems.to_string())
        }),
    }
}

/// A file that exists is written in place, as it may be a link or a device. A new one is private: it holds tokens.
fn write(path: &Path, text: &str) -> Result<()> {
    if path.exists() { Ok(fs_err::write(path, text)?) } else { write_atomically(path, text, 0o600) }
}

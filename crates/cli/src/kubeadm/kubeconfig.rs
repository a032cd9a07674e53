//! The command line of `kubeconfig user`.

use careen_api::kubeadm::Duration;
use careen_core::{Failure, Reporter, Result};
use clap::builder::NonEmptyStringValueParser;
use clap::{ArgMatches, Command, FromArgMatches, Subcommand};

use super::common::group;
use super::files::ConfigFlag;
use crate::output;

pub(super) const NAME: &str = "kubeconfig";

#[derive(Subcommand)]
enum Action {
    /// Print a kubeconfig for another user of this control plane's cluster
    User {
        #[command(flatten)]
        config: ConfigFlag,
        /// The user's name
        #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
        client_name: String,
        /// The user's groups
        #[arg(long, value_delimiter = ',', value_name = "GROUPS")]
        org: Vec<String>,
        /// A token to log in with, in place of a certificate
        #[arg(long)]
        token: Option<String>,
        /// How long the certificate lasts [default: the configuration's, or 8760h]
        #[arg(long, value_name = "DURATION")]
        validity_period: Option<Duration>,
    },
}

pub(super) fn command() -> Command {
    Action::augment_subcommands(group(NAME, "Work with kubeconfigs"))
}

pub(super) fn run(matches: &ArgMatches, reporter: &Reporter) -> Result<()> {
    let Action::User { config, client_name, org, token, validity_period } = Action::from_arg_matches(matches)?;
    let mut subject = config.read(reporter)?.unwrap_or_default();
    if let Some(period) = validity_period {
        if period.0.is_zero() {
            return Err(Failure::bad_input("--validity-period must be longer than zero"));
        }
        let usual = std::mem::replace(&mut subject.cluster.certificate_validity_period, period);
        if period > usual {
            reporter.warn(format!("{period} is longer than the usual {usual}, and a certificate cannot be revoked"));
        }
    }
    let groups: Vec<_> = org.iter().map(String::as_str).filter(|group| !group.is_empty()).collect();
    let token = token.as_deref().filter(|token| !token.is_empty());
    output::print(&(subject.user_kubeconfig(&client_name, &groups, token)? + "\n"))
}

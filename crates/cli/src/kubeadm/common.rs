//! The flags that `init`, `join`, `upgrade` and `reset` share, and the reading of `--config`.

use std::io::{Write, stdin, stdout};
use std::net::{AddrParseError, IpAddr, Ipv4Addr};
use std::path::PathBuf;

use careen_api::kubeadm::{Documents, NodeRegistration, Patches, Purpose};
use careen_api::{KubernetesVersion, Problem, Problems, VersionError};
use careen_core::{Failure, Reporter, Result};
use careen_kubeadm::config::kubelet_version;
use clap::parser::ValueSource;
use clap::{ArgMatches, Args, Command};

use crate::args::set;

/// Each is global, because callers put flags both before and after the name of a phase.
#[derive(Args)]
pub(super) struct Common {
    /// A kubeadm configuration file
    #[arg(long, global = true, value_name = "FILE")]
    pub(super) config: Option<PathBuf>,
    /// Phases to leave out, such as addon/kube-proxy
    #[arg(long, global = true, value_delimiter = ',', value_name = "PHASES")]
    skip_phases: Option<Vec<String>>,
    /// Checks whose errors become warnings, or "all"
    #[arg(long, global = true, value_delimiter = ',', value_name = "CHECKS")]
    ignore_preflight_errors: Vec<String>,
    /// Show what would be done, and change nothing
    #[arg(long, global = true)]
    dry_run: bool,
}

#[derive(Args)]
pub(super) struct NodeFlags {
    /// The node's name [default: the host's]
    #[arg(long, global = true, value_name = "NAME")]
    node_name: Option<String>,
    /// A folder of patches, each named target[suffix][+type].yaml. The node remembers them until given --patches=
    #[arg(long, global = true, value_name = "DIR")]
    patches: Option<String>,
}

impl Common {
    pub(super) fn read_config(&self, purpose: Purpose, reporter: &Reporter) -> Result<Option<Documents>> {
        read_config(self.config.as_ref(), purpose, reporter)
    }

    /// For after the flags are applied. A file's warnings were shown as it was read.
    pub(super) fn validated(&self, documents: Documents, reporter: &Reporter) -> Result<Documents> {
        validated(documents, &if self.config.is_some() { Reporter::silent() } else { reporter.clone() })
    }

    /// As in kubeadm, ignored checks add to the file's, and skipped phases replace the file's.
    pub(super) fn apply_to(&self, ignored: &mut Vec<String>, skip_phases: &mut Vec<String>, dry_run: &mut bool) {
        ignored.extend(self.ignore_preflight_errors.iter().filter(|check| !check.is_empty()).cloned());
        if ignored.iter().any(|check| check.eq_ignore_ascii_case("all")) {
            *ignored = vec!["all".into()];
        }
        set(skip_phases, self.skip_phases.clone());
        *dry_run |= self.dry_run;
    }
}

impl NodeFlags {
    pub(super) fn apply_to(self, node: &mut NodeRegistration, patches: &mut Option<Patches>) {
        set(&mut node.name, self.node_name.filter(|name| !name.is_empty()));
        set(patches, self.patches.map(|directory| Some(Patches { directory: directory.into() })));
    }
}

/// As in kubeadm, an empty address asks for the default one.
pub(super) fn advertise_address(text: &str) -> Result<IpAddr, AddrParseError> {
    if text.is_empty() { Ok(Ipv4Addr::UNSPECIFIED.into()) } else { text.parse() }
}

pub(super) fn version_on_host(text: &str) -> Result<KubernetesVersion, VersionError> {
    KubernetesVersion::on_host(text, &kubelet_version)
}

pub(super) fn read_config(path: Option<&PathBuf>, purpose: Purpose, reporter: &Reporter) -> Result<Option<Documents>> {
    path.map(|path| accepted(Documents::read_for(purpose, path, &kubelet_version), reporter)).transpose()
}

/// A command that only holds others.
pub(super) fn group(name: &'static str, about: &'static str) -> Command {
    Command::new(name).about(about).subcommand_required(true).arg_required_else_help(true)
}

/// Refuses the flags of `Settings` beside `--config`.
pub(super) fn refuse_mixed<Settings: Args>(common: &Common, matches: &ArgMatches) -> Result<()> {
    let settings = Settings::augment_args(Command::new("settings"));
    let is_given = |flag: &&clap::Arg| matches.value_source(flag.get_id().as_str()) == Some(ValueSource::CommandLine);
    let mut given: Vec<_> = settings.get_arguments().filter(is_given).filter_map(clap::Arg::get_long).collect();
    if common.config.is_none() || given.is_empty() {
        return Ok(());
    }
    given.sort_unstable();
    let problem = format!("can not mix '--config' with arguments [{}]", given.join(" "));
    Err(Failure::bad_input(problem).hint("put those settings in the file"))
}

/// Holds documents that were made from flags to the rules of a file.
pub(super) fn validated(mut documents: Documents, reporter: &Reporter) -> Result<Documents> {
    warn(&documents.validate().map_err(refusal)?, reporter);
    Ok(documents)
}

/// Shows the warnings of a file, or fails with all of its problems.
pub(super) fn accepted(outcome: Result<(Documents, Vec<Problem>), Problems>, reporter: &Reporter) -> Result<Documents> {
    let (documents, warnings) = outcome.map_err(refusal)?;
    warn(&warnings, reporter);
    Ok(documents)
}

fn warn(warnings: &[Problem], reporter: &Reporter) {
    warnings.iter().for_each(|warning| reporter.warn(warning.to_string()));
}

fn refusal(problems: Problems) -> Failure {
    Failure::bad_input("the configuration is not valid").because(problems.to_string())
}

pub(super) fn confirm(question: &str) -> bool {
    let mut answer = String::new();
    let asked = write!(stdout(), "{question}").and_then(|()| stdout().flush());
    asked.and_then(|()| stdin().read_line(&mut answer)).is_ok()
        && ["y", "yes"].contains(&answer.trim().to_lowercase().as_str())
}

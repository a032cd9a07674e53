//! The commands that stand in for kubeadm's.

mod backup;
mod certs;
mod common;
mod config;
mod files;
mod formats;
mod init;
mod join;
mod kubeconfig;
mod maintenance;
mod pflag;
mod phases;
#[cfg(test)]
mod reference;
mod render;
mod reset;
mod token;
mod upgrade;
mod version;

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use careen_core::{Context, Failure, Reporter, Result};
use clap::{ArgMatches, Args, Command, FromArgMatches};

pub(crate) use self::formats::short_duration;
pub(crate) use self::init::install_bootstrap_addons;
use crate::args::ProgressFlag;

/// The flags that every kubeadm command takes.
#[derive(Args)]
struct Globals {
    /// Treat this folder as the host's root, by chroot
    #[arg(long, global = true, value_name = "DIR", display_order = 901)]
    rootfs: Option<PathBuf>,
    /// From 1 up, write a debug log to standard error
    #[arg(short, long, global = true, default_value_t, value_name = "LEVEL", display_order = 902)]
    v: u32,
    /// Accepted for kubeadm's sake: it names Go source files, so it selects nothing
    #[arg(long, global = true, value_name = "PATTERNS", display_order = 903)]
    vmodule: Option<String>,
}

fn commands() -> Vec<Command> {
    vec![
        init::command(),
        join::command(),
        upgrade::command(),
        reset::command(),
        backup::command().hide(is_kubeadm()),
        maintenance::supervise_command().hide(is_kubeadm()),
        maintenance::remove_etcd_member_command().hide(is_kubeadm()),
        token::command(),
        certs::command(),
        config::command(),
        kubeconfig::command(),
        version::command(),
    ]
}

/// Whether careen was called through a link named `kubeadm`.
fn is_kubeadm() -> bool {
    std::env::args_os().next().is_some_and(|path| Path::new(&path).ends_with("kubeadm"))
}

/// The name for usage lines and printed commands. Scripts look for the word `kubeadm` in the join command.
fn program() -> &'static str {
    if is_kubeadm() { "kubeadm" } else { "careen" }
}

fn root() -> Command {
    ProgressFlag::augment_args(Globals::augment_args(Command::new(program())))
        .about("Bootstrap a Kubernetes cluster. This is careen, standing in for kubeadm.")
        .max_term_width(110)
        .args_override_self(true)
        .subcommand_required(true)
        .arg_required_else_help(true)
        .subcommands(commands())
}

/// Lists the kubeadm commands in the help of careen's own command line.
pub(crate) fn add_to(careen: Command) -> Command {
    commands().into_iter().fold(careen, |careen, command| {
        if careen.find_subcommand(command.get_name()).is_none() {
            return careen.subcommand(command);
        }
        careen.mut_subcommand(command.get_name(), |shared| shared.subcommands(command.get_subcommands()))
    })
}

/// `None` if the arguments are for one of careen's own commands.
pub(crate) fn parse(arguments: &[OsString]) -> Option<Result<ArgMatches, clap::Error>> {
    let root = root();
    // With no arguments kubeadm prints its help, and succeeds.
    let arguments = if arguments.is_empty() { &["--help".into()] } else { arguments };
    let line = pflag::Line::read(&root, arguments);
    let is_ours = is_kubeadm() || !(line.path.is_empty() || line.path == [kubeconfig::NAME]);
    is_ours.then(|| root.try_get_matches_from([program().into()].into_iter().chain(line.into_words())))
}

/// Events go to `json` if it is given, and are otherwise printed as kubeadm prints. Those of a command on a whole
/// cluster go to `own`.
pub(crate) async fn run(matches: &ArgMatches, json: Option<Reporter>, own: &Reporter) -> Result<()> {
    let Globals { rootfs, .. } = Globals::from_arg_matches(matches)?;
    if let Some(folder) = rootfs {
        std::os::unix::fs::chroot(&folder)
            .and_then(|()| std::env::set_current_dir("/"))
            .with_context(|| format!("could not make {} the root, as --rootfs asks", folder.display()))?;
    }
    let reporter = json.unwrap_or_else(render::reporter);
    let (name, matches) = matches.subcommand().context("a command is needed")?;
    if ![token::NAME, certs::NAME, config::NAME, kubeconfig::NAME, version::NAME, backup::NAME].contains(&name) {
        crate::commands::require_linux(name)?;
    }
    match name {
        token::NAME => token::run(matches, &reporter).await,
        certs::NAME => Box::pin(certs::run(matches, &reporter, own)).await,
        config::NAME => config::run(matches, &reporter).await,
        kubeconfig::NAME => kubeconfig::run(matches, &reporter),
        version::NAME => version::run(matches),
        init::NAME => init::run(matches, &reporter).await,
        join::NAME => careen_kubeadm::join::run(join::options(matches, &reporter)?, &reporter).await,
        reset::NAME => careen_kubeadm::reset::run(reset::options(matches, &reporter)?, &reporter).await,
        upgrade::NAME => Box::pin(upgrade::run(matches, &reporter)).await,
        backup::NAME => Box::pin(backup::run(matches, &reporter, own)).await,
        maintenance::SUPERVISE => maintenance::supervise(matches).await,
        maintenance::REMOVE_ETCD_MEMBER => maintenance::remove_etcd_member(matches, &reporter).await,
        _ => Err(Failure::bad_input(format!("there is no command {name:?}"))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TOKEN: &str = "abcdef.0123456789abcdef";

    fn parse(command: Command, line: &str) -> ArgMatches {
        command.try_get_matches_from(line.split_whitespace()).unwrap()
    }

    fn init_options(line: &str) -> careen_kubeadm::init::Options {
        init::options(&parse(init::command(), line), &Reporter::silent()).unwrap().0
    }

    #[test]
    fn a_phase_takes_flags_before_and_after_its_name() {
        let options = init_options("init phase --patches /p upload-certs --upload-certs");
        assert_eq!(options.only_phase.as_deref(), Some("upload-certs"));
        assert!(options.upload_certs && options.init.patches.is_some());
        assert_eq!(init_options("init phase certs all").only_phase.as_deref(), Some("certs"));
        assert_eq!(init_options("init phase certs etcd-ca").only_phase.as_deref(), Some("certs/etcd-ca"));
    }

    #[test]
    fn lists_may_be_empty_or_repeated() {
        let options = init_options("init --ignore-preflight-errors= --skip-phases=a,b --skip-phases c");
        assert_eq!(options.init.skip_phases, ["a", "b", "c"]);
        assert!(options.init.node_registration.ignore_preflight_errors.is_empty());
    }

    #[test]
    fn the_printed_join_command_is_understood() {
        let (hash, key) = (format!("sha256:{}", "a".repeat(64)), "b".repeat(64));
        let flags =
            format!("--token {TOKEN} --discovery-token-ca-cert-hash {hash} --control-plane --certificate-key {key}");
        for line in [format!("join [fd00::1]:6443 {flags}"), format!("join phase preflight [fd00::1]:6443 {flags}")] {
            let join = join::options(&parse(join::command(), &line), &Reporter::silent()).unwrap().join;
            assert_eq!(join.discovery.tls_bootstrap_token, TOKEN);
            assert_eq!(join.discovery.bootstrap_token.unwrap().api_server_endpoint, "[fd00::1]:6443");
            assert_eq!(join.control_plane.unwrap().certificate_key, key);
        }
    }

    #[test]
    fn a_token_without_a_hash_is_refused() {
        let matches = parse(join::command(), &format!("join 192.0.2.1:6443 --token {TOKEN}"));
        let failure = join::options(&matches, &Reporter::silent()).err().unwrap();
        assert!(failure.to_string().contains("caCertHashes"), "{failure}");
    }
}

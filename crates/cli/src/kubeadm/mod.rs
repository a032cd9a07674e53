//! The commands that stand in for kubeadm's.

mod common;
mod init;
mod join;
mod phases;
mod render;

use careen_runtime::{Failure, Reporter, Result};
use clap::{ArgMatches, Command};

pub(crate) fn commands() -> Vec<Command> {
    vec![init::command(), join::command()]
}

/// Events go to `json` if it is given, and are otherwise printed as kubeadm prints.
pub(crate) async fn run(name: &str, matches: &ArgMatches, json: Option<Reporter>) -> Result<()> {
    let reporter = json.unwrap_or_else(|| render::reporter(common::verbosity(matches)));
    match name {
        init::NAME => careen_node::init::run(init::options(matches, &reporter)?, &reporter).await,
        join::NAME => careen_node::join::run(join::options(matches, &reporter)?, &reporter).await,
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

    fn init_options(line: &str) -> careen_node::init::Options {
        init::options(&parse(init::command(), line), &Reporter::silent()).unwrap()
    }

    #[test]
    fn a_phase_takes_flags_before_and_after_its_name() {
        let options = init_options("init phase --v=6 --patches /p upload-certs --upload-certs");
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

//! Arguments in, output out.

mod args;
mod commands;
mod kubeadm;
mod output;

use std::process::ExitCode;

use careen_runtime::{FailureKind, Result};
use clap::{ArgMatches, CommandFactory, FromArgMatches};

use crate::args::{Cli, Command, Internal, Progress};
use crate::output::Printer;

fn main() -> ExitCode {
    let matches = Cli::command().subcommands(kubeadm::commands()).get_matches();
    let printer = Printer::new(matches.get_one("progress").copied().unwrap_or_default());
    run(&matches, &printer).unwrap_or_else(|failure| {
        printer.failure(&failure);
        ExitCode::from(if failure.kind == FailureKind::BadInput { 2 } else { 1 })
    })
}

fn run(matches: &ArgMatches, printer: &Printer) -> Result<ExitCode> {
    let runtime = || tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build();
    let outcome = match matches.subcommand() {
        Some((name, matches)) if !<Command as clap::Subcommand>::has_subcommand(name) => {
            let json = (printer.progress() == Progress::Json).then(|| printer.reporter());
            finish(runtime()?, kubeadm::run(name, matches, json))
        }
        _ => match Cli::from_arg_matches(matches)?.command {
            // These three enter namespaces, which a process can do only while it has one thread.
            Command::Internal(Internal::Keeper) => careen_local::internal::keeper(),
            Command::Internal(Internal::NodeInit { .. }) => careen_local::internal::node_init(),
            Command::Internal(Internal::Enter { pid, command }) => {
                return careen_local::internal::enter(pid, &command).map(ExitCode::from);
            }
            command => finish(runtime()?, commands::run(command, printer)),
        },
    };
    outcome.map(|()| ExitCode::SUCCESS)
}

/// Does not wait for abandoned background work, such as a name lookup that hangs.
fn finish(runtime: tokio::runtime::Runtime, work: impl Future<Output = Result<()>>) -> Result<()> {
    let outcome = runtime.block_on(work);
    runtime.shutdown_background();
    outcome
}

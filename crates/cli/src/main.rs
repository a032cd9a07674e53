//! Arguments in, output out.

mod args;
mod commands;
mod kubeadm;
#[cfg(test)]
mod manual;
mod output;

use std::process::ExitCode;

use careen_core::{Failure, FailureKind, Result};
use clap::error::ErrorKind;
use clap::{ArgMatches, CommandFactory, FromArgMatches};

use crate::args::{Cli, Command, Progress};
use crate::output::{Printer, log};

fn main() -> ExitCode {
    careen_provider_ssh::host::end_with_session();
    let arguments: Vec<_> = std::env::args_os().skip(1).collect();
    match kubeadm::parse(&arguments) {
        Some(parsed) => as_kubeadm(parsed),
        None => as_careen(&kubeadm::add_to(Cli::command()).get_matches()),
    }
}

/// kubeadm 1.34 exits with 1 for every failure: a bad flag, a bad file and a failed preflight check alike.
fn as_kubeadm(parsed: Result<ArgMatches, clap::Error>) -> ExitCode {
    let matches = match parsed {
        Ok(matches) => matches,
        Err(usage) => {
            drop(usage.print());
            return if usage.use_stderr() { ExitCode::FAILURE } else { ExitCode::SUCCESS };
        }
    };
    let (printer, logging) = start_output(&matches);
    let json = (printer.progress() == Progress::Json).then(|| printer.reporter());
    match logging.and_then(|()| finish(kubeadm::run(&matches, json, &printer.reporter()))) {
        Ok(()) => ExitCode::SUCCESS,
        Err(failure) => {
            printer.failure(&failure);
            ExitCode::FAILURE
        }
    }
}

fn as_careen(matches: &ArgMatches) -> ExitCode {
    let (printer, logging) = start_output(matches);
    logging.and_then(|()| run(matches, &printer)).unwrap_or_else(|failure| {
        printer.failure(&failure);
        ExitCode::from(if failure.kind == FailureKind::BadInput { 2 } else { 1 })
    })
}

/// The printer is there even if the log is not, to say why.
fn start_output(matches: &ArgMatches) -> (Printer, Result<()>) {
    let selection = log::selection(matches);
    let printer =
        Printer::new(matches.get_one("progress").copied().unwrap_or_default(), matches!(selection, Ok(Some(_))));
    let logging = selection.and_then(|selection| selection.map_or(Ok(()), |it| log::start(it, printer.reporter())));
    (printer, logging)
}

fn run(matches: &ArgMatches, printer: &Printer) -> Result<ExitCode> {
    // Only `careen -v init` and the like come here with a command that is kubeadm's.
    let misplaced = |error: clap::Error| match error.kind() {
        ErrorKind::InvalidSubcommand => Failure::bad_input("-v needs a level with this command").hint("write -v=1"),
        _ => error.into(),
    };
    let outcome = match Cli::from_arg_matches(matches).map_err(misplaced)?.command {
        Command::Internal(command) => return commands::internal::run(command, &printer.reporter()),
        Command::Exec { name, node, command, file } => {
            return finish(commands::exec(&name, &file, &node, &command, &printer.reporter())).map(ExitCode::from);
        }
        Command::Run(arguments) => {
            return finish(commands::pool::run(*arguments, &printer.reporter())).map(ExitCode::from);
        }
        command => finish(commands::run(command, printer)),
    };
    outcome.map(|()| ExitCode::SUCCESS)
}

/// Does not wait for abandoned background work, such as a name lookup that hangs.
fn finish<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build()?;
    let outcome = runtime.block_on(work);
    runtime.shutdown_background();
    outcome
}

//! The `phase` subcommands and the list in the help, both made from a command's tree of phases.

use careen_kubeadm::phases::Outline;
use clap::{Arg, ArgMatches, Command};

use super::common::group;

const PHASE: &str = "phase";
const ALL: &str = "all";

/// `positional` is repeated on each phase, because only flags can be global.
pub(super) fn add_to(command: Command, phases: &[Outline], positional: Option<&Arg>) -> Command {
    let phase = group(PHASE, "Run one phase alone");
    command
        .args(positional.cloned())
        .after_help(format!("The phases, in order:\n{}", listing(phases)))
        .subcommand(phase.subcommands(phases.iter().map(|phase| subcommand(phase, positional))))
}

fn subcommand(phase: &Outline, positional: Option<&Arg>) -> Command {
    let command = Command::new(phase.name).about(phase.about).hide(phase.hidden);
    if phase.children.is_empty() {
        return command.args(positional.cloned());
    }
    command
        .subcommand_required(true)
        .subcommand(Command::new(ALL).about("All of these").args(positional.cloned()))
        .subcommands(phase.children.iter().map(|child| subcommand(child, positional)))
}

fn listing(phases: &[Outline]) -> String {
    let mut rows = Vec::new();
    for phase in phases.iter().filter(|phase| !phase.hidden) {
        rows.push((phase.name.to_owned(), phase.about));
        rows.extend(phase.children.iter().map(|child| (format!("  /{}", child.name), child.about)));
    }
    let width = rows.iter().map(|(name, _)| name.len()).max().unwrap_or_default();
    rows.iter().map(|(name, about)| format!("  {name:width$}  {about}\n")).collect()
}

/// The path of the phase that was asked for, if one was, and the arguments of the innermost command.
pub(super) fn chosen(mut matches: &ArgMatches) -> (Option<String>, &ArgMatches) {
    let mut names = Vec::new();
    while let Some((name, inner)) = matches.subcommand() {
        names.extend(Some(name).filter(|name| ![PHASE, ALL].contains(name)));
        matches = inner;
    }
    ((!names.is_empty()).then(|| names.join("/")), matches)
}

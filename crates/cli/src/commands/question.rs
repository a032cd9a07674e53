//! Asking before something is lost.

use std::io::{IsTerminal, Write};

use careen_cluster::Consent;
use careen_core::{Failure, Result};

const HINT: &str = "pass --yes to go ahead without being asked";

pub(super) fn ask() -> Result<()> {
    write!(std::io::stderr(), "\nGo ahead? [y/N] ")?;
    let mut answer = String::new();
    std::io::stdin().read_line(&mut answer)?;
    if !std::io::stdin().is_terminal() || answer.is_empty() {
        writeln!(std::io::stderr())?;
    }
    match answer.trim().to_lowercase().as_str() {
        "y" | "yes" => Ok(()),
        _ if answer.is_empty() => Err(Failure::bad_input("there was no answer, so nothing was changed").hint(HINT)),
        _ => Err(Failure::new("nothing was changed")),
    }
}

/// To nothing but what the user confirms, or has confirmed with `--yes`.
pub(super) fn consent(yes: bool) -> Consent {
    Consent { ask: if yes { None } else { Some(ask_on_terminal) }, deletes_volumes: false, updates_careen: false }
}

fn ask_on_terminal(losses: &str) -> Result<()> {
    if !std::io::stdin().is_terminal() {
        return Err(Failure::bad_input("there is no terminal to ask on, so nothing was deleted")
            .because(losses)
            .hint(HINT));
    }
    writeln!(std::io::stderr(), "{losses}")?;
    ask().map_err(Failure::blame_input)
}

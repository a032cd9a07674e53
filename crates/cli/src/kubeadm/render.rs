//! Events as kubeadm's output: its lines on standard output, and warnings on standard error.

use std::io::{Write, stderr, stdout};

use careen_core::{Event, Reporter};

pub(super) fn reporter() -> Reporter {
    Reporter::new(|event| {
        let written = match event {
            Event::Detail { message, .. } | Event::Note { message, .. } => writeln!(stdout(), "{message}"),
            Event::Warning { message, check: Some(_), .. } => writeln!(stderr(), "\t{message}"),
            Event::Warning { message, .. } => writeln!(stderr(), "warning: {message}"),
            _ => Ok(()),
        };
        // A reader that has gone away is no reason to leave a node half made.
        drop(written);
    })
}

//! Events as kubeadm's output: its lines on standard output, and warnings on standard error.

use std::io::{Write, stderr, stdout};
use std::time::Instant;

use careen_core::{Event, Reporter};

pub(super) fn reporter(verbosity: u32) -> Reporter {
    let start = Instant::now();
    Reporter::new(move |event| {
        let trace = |what: &str, step: &str| writeln!(stderr(), "{:8.3}s {what} {step}", start.elapsed().as_secs_f32());
        let written = match event {
            Event::Detail { message, .. } | Event::Note { message, .. } => writeln!(stdout(), "{message}"),
            Event::Warning { message, .. } if message.starts_with("[WARNING ") => writeln!(stderr(), "\t{message}"),
            Event::Warning { message, .. } => writeln!(stderr(), "warning: {message}"),
            Event::Started { step, .. } if verbosity > 0 => trace("started ", &step),
            Event::Finished { step, ok } if verbosity > 0 => trace(if ok { "finished" } else { "failed  " }, &step),
            _ => Ok(()),
        };
        // A reader that has gone away is no reason to leave a node half made.
        drop(written);
    })
}

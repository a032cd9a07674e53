//! The debug log that `-v` and `CAREEN_LOG` turn on. Users attach it to reports, so it must hold no secret.

use std::io::{self, Write};

use careen_core::{Event, Failure, Reporter, Result};
use clap::ArgMatches;
use regex::Regex;
use tracing::{Level, Metadata};
use tracing_subscriber::filter::{Targets, filter_fn};
use tracing_subscriber::fmt::{self, format::FmtSpan};
use tracing_subscriber::layer::SubscriberExt;

/// For the messages that careen only quotes: a URL's login, its query, and the secret half of a bootstrap token.
const SECRETS: [(&str, &str); 3] =
    [(r"://[^/\s]*@", "://"), (r"(://[^?\s]*)\?\S*", "$1"), (r"\b([a-z0-9]{6})\.[a-z0-9]{16}\b", "$1.REDACTED")];

/// What the user asks to see, if anything.
pub(crate) fn selection(matches: &ArgMatches) -> Result<Option<Targets>> {
    // The kubeadm commands' -v takes a level.
    let has_flag = matches.get_flag("debug_log")
        || matches!(matches.try_get_one::<bool>("v"), Ok(Some(true)))
        || matches!(matches.try_get_one::<u32>("v"), Ok(Some(1..)));
    let everything = || Targets::new().with_default(Level::DEBUG);
    match std::env::var("CAREEN_LOG").unwrap_or_default().as_str() {
        "" | "0" | "false" => Ok(has_flag.then(everything)),
        "1" | "true" => Ok(Some(everything())),
        filter => filter.parse().map(Some).map_err(|_| {
            Failure::bad_input(format!("CAREEN_LOG is {filter:?}"))
                .hint("set it to 1, or to a list of modules such as careen_components,kube_client")
        }),
    }
}

/// Sends each line to `reporter`.
pub(crate) fn start(selection: Targets, reporter: Reporter) -> Result<()> {
    let secrets = SECRETS.into_iter().map(|(pattern, replacement)| Ok((Regex::new(pattern)?, replacement)));
    let lines = Lines { reporter, secrets: secrets.collect::<Result<_>>()? };
    let format = fmt::layer().with_span_events(FmtSpan::CLOSE).with_level(false).with_writer(move || lines.clone());
    let filter = filter_fn(move |site| is_safe(site) && selection.would_enable(site.target(), site.level()));
    tracing::subscriber::set_global_default(tracing_subscriber::registry().with(format).with(filter))?;
    tracing::debug!("careen {} on {}", env!("CARGO_PKG_VERSION"), std::env::consts::ARCH);
    Ok(())
}

/// No selection goes beyond this. Libraries log bodies and headers, kube even among its warnings.
fn is_safe(site: &Metadata<'_>) -> bool {
    match site.target() {
        // A span for each request, with its method, URL and status, and an error if it failed.
        "kube_client::client::builder" => site.is_span() || *site.level() == Level::ERROR,
        target => target.starts_with("careen"),
    }
}

#[derive(Clone)]
struct Lines {
    reporter: Reporter,
    secrets: Vec<(Regex, &'static str)>,
}

impl Write for Lines {
    /// The subscriber writes a whole entry at once.
    fn write(&mut self, entry: &[u8]) -> io::Result<usize> {
        let mut message = String::from_utf8_lossy(entry).trim_end().to_owned();
        for (secret, replacement) in &self.secrets {
            message = secret.replace_all(&message, *replacement).into_owned();
        }
        self.reporter.emit(Event::Log { step: String::new(), message });
        Ok(entry.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The subscriber is the whole process's, so other tests' lines arrive too.
    #[test]
    fn quoted_secrets_are_taken_out() {
        let (sender, receiver) = std::sync::mpsc::channel();
        start("trace".parse().unwrap(), Reporter::new(move |event| drop(sender.send(event)))).unwrap();
        tracing::debug!("quoted https://me:p@ss@host/a?signature=s and abcdef.0123456789abcdef, twice");
        let is_clean = |event| matches!(event, Event::Log { message, .. } if message.ends_with("quoted https://host/a and abcdef.REDACTED, twice"));
        assert!(receiver.try_iter().any(is_clean));
    }
}

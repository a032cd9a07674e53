//! Renders events and failures on standard error.

use std::collections::HashMap;
use std::io::{IsTerminal, Write};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use careen_core::{Event, Failure, Reporter};
use console::style;
use indicatif::{MultiProgress, ProgressBar, ProgressStyle};

use super::timings::{self, Span};
use crate::args::Progress;

/// A step that is over sooner is not worth a line.
const WORTH_SHOWING: Duration = Duration::from_millis(100);
const SPINNER: &str = "{spinner:.cyan} {msg} {elapsed:.dim}";
const TRANSFER: &str = "  {msg:42!} {bar:24.cyan/dim} {binary_bytes:>10} / {binary_total_bytes}";
const OPEN_TRANSFER: &str = "  {msg:42!} {binary_bytes}";

#[derive(Clone)]
pub(crate) struct Printer {
    progress: Progress,
    state: Arc<Mutex<State>>,
}

struct State {
    began: Instant,
    spans: Vec<Span>,
    /// Only on a terminal.
    screen: Option<MultiProgress>,
    bars: HashMap<String, ProgressBar>,
}

impl Printer {
    pub(crate) fn new(progress: Progress, logs: bool) -> Self {
        let draws = progress == Progress::Auto
            && !logs
            && std::io::stderr().is_terminal()
            && std::env::var_os("TERM").is_some_and(|term| term != "dumb");
        let state = State {
            began: Instant::now(),
            spans: Vec::new(),
            screen: draws.then(MultiProgress::new),
            bars: HashMap::new(),
        };
        Self { progress, state: Arc::new(Mutex::new(state)) }
    }

    pub(crate) fn progress(&self) -> Progress {
        self.progress
    }

    pub(crate) fn reporter(&self) -> Reporter {
        let printer = self.clone();
        Reporter::new(move |event| printer.render(&event))
    }

    pub(crate) fn failure(&self, failure: &Failure) {
        self.render(&Event::Failed { step: String::new(), failure: failure.clone() });
    }

    pub(crate) fn timings_if(&self, wanted: bool) {
        if wanted {
            let state = self.state();
            self.line(
                &state,
                &Event::Note { step: String::new(), message: timings::chart(&state.spans, state.began.elapsed()) },
            );
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn render(&self, event: &Event) {
        let mut state = self.state();
        state.track(event);
        if self.progress != Progress::Quiet
            || matches!(event, Event::Warning { .. } | Event::Log { .. } | Event::Failed { .. })
        {
            self.line(&state, event);
        }
    }

    fn line(&self, state: &State, event: &Event) {
        let text = match self.progress {
            Progress::Json => serde_json::to_string(event).ok(),
            _ => state.describe(event, self.progress == Progress::Verbose),
        };
        let Some(text) = text else { return };
        // With standard error gone there is nobody left to tell.
        let write = || drop(std::io::stderr().write_all(format!("{text}\n").as_bytes()));
        match &state.screen {
            Some(screen) => screen.suspend(write),
            None => write(),
        }
    }
}

impl State {
    fn span(&self, step: &str) -> Option<&Span> {
        self.spans.iter().rfind(|span| span.step == step)
    }

    fn track(&mut self, event: &Event) {
        let now = self.began.elapsed();
        match event {
            Event::Started { step, title } => {
                self.spans.push(Span { step: step.clone(), title: title.clone(), start: now, end: None });
                if let Some(bar) = self.bar(step).filter(|_| is_top_level(step)) {
                    bar.set_style(bar_style(SPINNER));
                    bar.enable_steady_tick(Duration::from_millis(100));
                }
            }
            Event::Progress { step, done, total } => {
                if let Some(bar) = self.bar(step) {
                    bar.set_style(bar_style(if total.is_some() { TRANSFER } else { OPEN_TRANSFER }));
                    bar.update(|bar| {
                        bar.set_len(total.unwrap_or_default());
                        bar.set_pos(*done);
                    });
                }
            }
            Event::Finished { step, .. } => {
                if let Some(span) = self.spans.iter_mut().rfind(|span| span.step == *step) {
                    span.end = Some(now);
                }
                self.bars.remove(step).inspect(|bar| bar.finish_and_clear());
            }
            Event::Failed { .. } => self.bars.drain().for_each(|(_, bar)| bar.finish_and_clear()),
            Event::Detail { .. } | Event::Note { .. } | Event::Warning { .. } | Event::Log { .. } => {}
        }
    }

    /// A new bar draws nothing until it is given a style.
    fn bar(&mut self, step: &str) -> Option<&ProgressBar> {
        let (screen, title) = (self.screen.as_ref()?, self.span(step)?.title.clone());
        let new = || screen.add(ProgressBar::no_length().with_style(bar_style("")).with_message(title));
        Some(self.bars.entry(step.to_owned()).or_insert_with(new))
    }

    fn describe(&self, event: &Event, verbose: bool) -> Option<String> {
        let styled = |text| style(text).for_stderr();
        match event {
            Event::Started { step, title } if verbose => Some(format!("[{step}] {title}")),
            Event::Detail { step, message } if verbose => Some(format!("[{step}] {message}")),
            Event::Started { step, title } if self.screen.is_none() && is_top_level(step) => Some(title.clone()),
            Event::Finished { step, ok } if self.screen.is_some() && is_top_level(step) => {
                let span = self.span(step).filter(|span| !ok || span.length() >= WORTH_SHOWING)?;
                let mark = if *ok { styled("✓").green() } else { styled("✗").red() };
                Some(format!(
                    "{mark} {} {}",
                    span.title,
                    style(format!("{:.1}s", span.length().as_secs_f64())).for_stderr().dim()
                ))
            }
            Event::Log { step, message } if !step.is_empty() => Some(format!("[{step}] {message}")),
            Event::Note { message, .. } | Event::Log { message, .. } => Some(message.clone()),
            Event::Warning { message, .. } => Some(format!("{} {message}", styled("warning:").yellow().bold())),
            Event::Failed { failure, .. } => {
                let mut text = format!("{} {}", styled("error:").red().bold(), indented(failure.chain.first()?, "  "));
                for cause in &failure.chain[1..] {
                    let separator = if cause.contains('\n') { "\n    " } else { " " };
                    text += &format!("\n  because:{separator}{}", indented(cause, "    "));
                }
                text.extend(failure.hint.iter().map(|hint| format!("\n{} {hint}", styled("hint:").cyan().bold())));
                Some(text)
            }
            _ => None,
        }
    }
}

fn is_top_level(step: &str) -> bool {
    !step.contains('/')
}

fn indented(text: &str, indent: &str) -> String {
    text.trim_end().replace('\n', &format!("\n{indent}"))
}

fn bar_style(template: &str) -> ProgressStyle {
    ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_spinner())
}

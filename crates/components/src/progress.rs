//! Counts bytes for a step, without flooding whoever renders its events.

use std::io::{self, Read};
use std::time::{Duration, Instant};

use careen_core::Reporter;

const INTERVAL: Duration = Duration::from_millis(100);

pub(crate) struct Progress {
    reporter: Reporter,
    pub done: u64,
    pub total: Option<u64>,
    reported: Option<Instant>,
}

impl Progress {
    pub(crate) fn new(reporter: &Reporter, total: Option<u64>) -> Self {
        Self { reporter: reporter.clone(), done: 0, total, reported: None }
    }

    pub(crate) fn advance(&mut self, bytes: u64) {
        self.done += bytes;
        if bytes > 0 && (Some(self.done) == self.total || self.reported.is_none_or(|last| last.elapsed() >= INTERVAL)) {
            self.reported = Some(Instant::now());
            self.reporter.progress(self.done, self.total);
        }
    }

    /// Counts what is read from `inner`.
    pub(crate) fn watch<R: Read>(&mut self, inner: R) -> impl Read {
        Watched { inner, progress: self }
    }
}

struct Watched<'a, R> {
    inner: R,
    progress: &'a mut Progress,
}

impl<R: Read> Read for Watched<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.inner.read(buffer).inspect(|length| self.progress.advance(*length as u64))
    }
}

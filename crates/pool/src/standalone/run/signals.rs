//! The signals that ask a run to end.

use careen_core::Result;
use futures::stream::{self, BoxStream, SelectAll, StreamExt};
use rustix::process::Signal;
use tokio::signal::unix::{SignalKind, signal};

pub(super) struct Signals(SelectAll<BoxStream<'static, Signal>>);

impl Signals {
    /// From now on they no longer end this process.
    pub(super) fn catch() -> Result<Self> {
        let hang_up = Some(Signal::HUP).filter(|hang_up| !is_ignored(*hang_up));
        let mut all = SelectAll::new();
        for kind in [Signal::INT, Signal::TERM, Signal::QUIT].into_iter().chain(hang_up) {
            let mut arrivals = signal(SignalKind::from_raw(kind.as_raw()))?;
            all.push(stream::poll_fn(move |context| arrivals.poll_recv(context)).map(move |()| kind).boxed());
        }
        Ok(Self(all))
    }

    pub(super) async fn next(&mut self) -> Signal {
        match self.0.next().await {
            Some(signal) => signal,
            None => std::future::pending().await,
        }
    }

    /// Abandons `work` if a signal comes first.
    pub(super) async fn unless_one_comes<T>(&mut self, work: impl Future<Output = T>) -> Result<T, Signal> {
        tokio::select! {
            // A terminal signals the work's processes too, and their end is not the cause.
            biased;
            signal = self.next() => Err(signal),
            value = work => Ok(value),
        }
    }
}

/// As under `nohup`.
fn is_ignored(signal: Signal) -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask = status.lines().find_map(|line| u64::from_str_radix(line.strip_prefix("SigIgn:")?.trim(), 16).ok());
    mask.is_some_and(|mask| mask >> (signal.as_raw() - 1) & 1 == 1)
}

pub(super) fn name(number: i32) -> String {
    nix::sys::signal::Signal::try_from(number).map_or_else(|_| format!("signal {number}"), |known| known.to_string())
}

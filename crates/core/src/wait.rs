//! Waits that have a name and a deadline, and that say what was still missing when they give up.

use std::fmt::Debug;
use std::pin::pin;
use std::time::Duration;

use futures::{FutureExt, StreamExt};
use kube::runtime::{WatchStreamExt, reflector, watcher};
use kube::{Api, Resource};
use serde::de::DeserializeOwned;
use tokio::time::{Instant, sleep, timeout_at};
use tracing::debug;

use crate::{Failure, Result};

const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(60);

/// One look at what is being waited for.
#[derive(Debug, PartialEq, Eq)]
pub enum Check<T> {
    Ready(T),
    /// Not yet, for this reason.
    Pending(String),
}

impl<T> Check<T> {
    /// Reads any error as "not yet".
    pub fn retrying<E: Into<Failure>>(result: Result<T, E>) -> Self {
        result.map_or_else(|error| Self::Pending(error.into().to_string()), Self::Ready)
    }
}

impl Check<()> {
    pub fn when(is_ready: bool, reason: impl Into<String>) -> Self {
        if is_ready { Self::Ready(()) } else { Self::Pending(reason.into()) }
    }
}

pub struct Wait {
    what: String,
    limit: Duration,
}

impl Wait {
    /// `what` completes the sentence "timed out waiting for ...".
    pub fn new(what: impl Into<String>, limit: Duration) -> Self {
        Self { what: what.into(), limit }
    }

    /// Asks `check` until it is ready or fails. This is for what cannot be watched, such as a port.
    ///
    /// Pauses stay short at first, because start-up is made of such waits, and grow with the time
    /// already spent, so that a long wait is cheap.
    pub async fn poll<T, F>(&self, mut check: impl FnMut() -> F) -> Result<T>
    where
        F: Future<Output = Result<Check<T>>>,
    {
        let start = Instant::now();
        let mut pause = FIRST_PAUSE;
        let mut reason = "no answer".to_owned();
        while let Ok(outcome) = timeout_at(start + self.limit, check()).await {
            match outcome? {
                Check::Ready(value) => return Ok(self.ended(start, value)),
                Check::Pending(latest) => self.update(&mut reason, latest),
            }
            if start.elapsed() >= self.limit {
                break;
            }
            sleep(pause.mul_f32(0.5 + fastrand::f32() / 2.0)).await;
            pause = (pause * 2).min(LONGEST_PAUSE.max(start.elapsed() / 100));
        }
        Err(self.timed_out(reason))
    }

    /// Polls until `attempt` succeeds.
    pub async fn retry<T, F: Future<Output = Result<T, impl Into<Failure>>>>(
        &self,
        mut attempt: impl FnMut() -> F,
    ) -> Result<T> {
        self.poll(|| attempt().map(|outcome| Ok(Check::retrying(outcome)))).await
    }

    /// As [`watch`](Self::watch), for one object, which may be absent.
    pub async fn watch_one<K, T>(
        &self,
        api: Api<K>,
        name: &str,
        mut check: impl FnMut(Option<&K>) -> Result<Check<T>>,
    ) -> Result<T>
    where
        K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + Sync + 'static,
    {
        let selection = watcher::Config::default().fields(&format!("metadata.name={name}"));
        self.watch(api, selection, |found| check(found.first().copied())).await
    }

    /// Shows `check` all the selected objects, at first and after each change, until it is ready or
    /// fails. An API server that is away is retried.
    pub async fn watch<K, T>(
        &self,
        api: Api<K>,
        selection: watcher::Config,
        mut check: impl FnMut(&[&K]) -> Result<Check<T>>,
    ) -> Result<T>
    where
        K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + Sync + 'static,
    {
        let start = Instant::now();
        let deadline = start + self.limit;
        let (objects, writer) = reflector::store();
        let mut changes = pin!(watcher(api, selection).reflect(writer));
        let mut reason = "no answer from the API server".to_owned();
        let mut pause = FIRST_PAUSE;
        while let Ok(Some(change)) = timeout_at(deadline, changes.next()).await {
            match change {
                Ok(watcher::Event::Init | watcher::Event::InitApply(_)) => {}
                Ok(_) => {
                    let state = objects.state();
                    match check(&state.iter().map(AsRef::as_ref).collect::<Vec<_>>())? {
                        Check::Ready(value) => return Ok(self.ended(start, value)),
                        Check::Pending(latest) => self.update(&mut reason, latest),
                    }
                }
                Err(error) => {
                    self.update(&mut reason, Failure::from(error).to_string());
                    if Instant::now() >= deadline {
                        break;
                    }
                    sleep(pause.mul_f32(0.5 + fastrand::f32() / 2.0)).await;
                    pause = (pause * 2).min(Duration::from_millis(500));
                }
            }
        }
        Err(self.timed_out(reason))
    }

    fn update(&self, reason: &mut String, latest: String) {
        if *reason != latest {
            debug!("waiting for {}: {latest}", self.what);
            *reason = latest;
        }
    }

    fn ended<T>(&self, start: Instant, value: T) -> T {
        debug!("waited {:.1?} for {}", start.elapsed(), self.what);
        value
    }

    fn timed_out(&self, reason: String) -> Failure {
        debug!("gave up waiting for {}: {reason}", self.what);
        Failure::new(format!("timed out after {:?} waiting for {}", self.limit, self.what)).because(reason)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_timeout_names_the_wait_and_the_last_reason() {
        let wait = Wait::new("the port", Duration::from_millis(30));
        let failure = wait.poll(async || Ok(Check::<()>::Pending("refused".into()))).await.unwrap_err();
        assert_eq!(failure.chain, ["timed out after 30ms waiting for the port", "refused"]);
    }

    #[tokio::test]
    async fn a_check_that_hangs_does_not_outlive_the_deadline() {
        let wait = Wait::new("the port", Duration::from_millis(30));
        let failure = wait.poll(std::future::pending::<Result<Check<()>>>).await.unwrap_err();
        assert_eq!(failure.chain[1], "no answer");
    }
}

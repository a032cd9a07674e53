//! A value that many callers read and one task at a time fetches, with its failures remembered.

use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use futures::FutureExt;
use futures::future::{BoxFuture, Shared};
use tokio::time::Instant;

use crate::lock;

const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

/// A value, and from the moment of its arrival, when to fetch the next and when to stop using it.
pub(crate) struct Fetched<T> {
    pub(crate) value: T,
    pub(crate) refresh_after: Duration,
    pub(crate) expires_after: Duration,
}

type Fetch<T, E> = Box<dyn Fn() -> BoxFuture<'static, Result<Fetched<T>, E>> + Send + Sync>;
type Flight<T, E> = Shared<BoxFuture<'static, Result<T, Arc<E>>>>;

pub(crate) struct Refreshed<T, E> {
    fetch: Fetch<T, E>,
    state: Mutex<State<T, E>>,
}

struct State<T, E> {
    held: Option<(Fetched<T>, Moment)>,
    failure: Option<Failure<E>>,
    flight: Option<Flight<T, E>>,
}

struct Failure<E> {
    error: Arc<E>,
    pause: Duration,
    until: Instant,
}

/// Both clocks, because the steady one stands still while the machine is suspended.
struct Moment(Instant, SystemTime);

impl Moment {
    fn elapsed(&self) -> Duration {
        self.0.elapsed().max(self.1.elapsed().unwrap_or_default())
    }
}

impl<T: Clone + Send + Sync + 'static, E: Send + Sync + 'static> Refreshed<T, E> {
    pub(crate) fn new<F>(fetch: impl Fn() -> F + Send + Sync + 'static) -> Arc<Self>
    where
        F: Future<Output = Result<Fetched<T>, E>> + Send + 'static,
    {
        let state = Mutex::new(State { held: None, failure: None, flight: None });
        Arc::new(Self { fetch: Box::new(move || fetch().boxed()), state })
    }

    /// Waits only when there is no value to use.
    pub(crate) async fn get(self: &Arc<Self>) -> Result<T, Arc<E>> {
        let flight = {
            let mut state = lock(&self.state);
            let held = state.held.as_ref().filter(|(held, since)| since.elapsed() < held.expires_after);
            let held = held.map(|(held, since)| (held.value.clone(), since.elapsed() >= held.refresh_after));
            let failure = state.failure.as_ref().filter(|failure| Instant::now() < failure.until);
            match (held, failure) {
                (Some((value, false)), _) | (Some((value, _)), Some(_)) => return Ok(value),
                (None, Some(failure)) => return Err(failure.error.clone()),
                (Some((value, true)), None) => {
                    state.flight.get_or_insert_with(|| self.start());
                    return Ok(value);
                }
                (None, None) => state.flight.get_or_insert_with(|| self.start()).clone(),
            }
        };
        flight.await
    }

    /// In a task of its own, so that callers who give up neither stop the fetch nor cause another.
    fn start(self: &Arc<Self>) -> Flight<T, E> {
        let this = self.clone();
        let task = tokio::spawn(async move {
            let result = (this.fetch)().await;
            lock(&this.state).land(result)
        });
        task.map(|result| result.expect("the task that fetches panicked or was stopped")).boxed().shared()
    }
}

impl<T: Clone, E> State<T, E> {
    fn land(&mut self, result: Result<Fetched<T>, E>) -> Result<T, Arc<E>> {
        self.flight = None;
        let earlier = self.failure.take();
        match result {
            Ok(fetched) => Ok(self.held.insert((fetched, Moment(Instant::now(), SystemTime::now()))).0.value.clone()),
            Err(error) => {
                let pause = earlier.map_or(FIRST_PAUSE, |earlier| LONGEST_PAUSE.min(earlier.pause * 2));
                let until = Instant::now() + pause.mul_f64(1.0 + fastrand::f64() / 4.0);
                Err(self.failure.insert(Failure { error: Arc::new(error), pause, until }).error.clone())
            }
        }
    }
}

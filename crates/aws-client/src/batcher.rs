//! Lookups that are gathered into calls for many ids.

use std::collections::HashMap;
use std::fmt;
use std::hash::Hash;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt, stream};
use tokio::sync::oneshot;

use crate::lock;

/// How long the first lookup of a round waits for others.
const WINDOW: Duration = Duration::from_millis(100);
const CALLS_AT_ONCE: usize = 4;

/// Gathers the lookups of 100 ms into as few calls as will hold their distinct ids. Clones share the calls.
///
/// Nothing is cached: an answer comes from a call that began after the lookup did. A call that fails is an error for
/// all of its ids, and is never repeated id by id.
pub struct Batcher<K, V, E>(Arc<Shared<K, V, E>>);

type Fetch<K, V, E> = Box<dyn Fn(Vec<K>) -> BoxFuture<'static, Result<HashMap<K, V>, E>> + Send + Sync>;
type Callers<V, E> = Vec<oneshot::Sender<Result<Option<V>, Arc<E>>>>;

struct Shared<K, V, E> {
    ids_per_call: usize,
    fetch: Fetch<K, V, E>,
    pending: Mutex<HashMap<K, Callers<V, E>>>,
    /// One round runs at a time, so slow calls make for larger batches rather than more of them.
    round: tokio::sync::Mutex<()>,
}

impl<K, V, E> Batcher<K, V, E>
where
    K: Clone + Eq + Hash + Send + 'static,
    V: Clone + Send + 'static,
    E: Send + Sync + 'static,
{
    /// `fetch` gets up to `ids_per_call` ids, and gives those that exist. It must not fail because one does not: with
    /// EC2, pass the ids as a filter.
    ///
    /// # Panics
    /// If `ids_per_call` is 0.
    pub fn new<F>(ids_per_call: usize, fetch: impl Fn(Vec<K>) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<HashMap<K, V>, E>> + Send + 'static,
    {
        assert!(ids_per_call > 0, "a call must hold at least one id");
        let fetch: Fetch<K, V, E> = Box::new(move |ids| fetch(ids).boxed());
        Self(Arc::new(Shared { ids_per_call, fetch, pending: Mutex::default(), round: Default::default() }))
    }

    /// `None` means that a call succeeded, and did not find the id.
    pub async fn get(&self, id: K) -> Result<Option<V>, Arc<E>> {
        let (caller, answer) = oneshot::channel();
        {
            let mut pending = lock(&self.0.pending);
            if pending.is_empty() {
                tokio::spawn(self.clone().run_round());
            }
            pending.entry(id).or_default().push(caller);
        }
        answer.await.expect("the task that fetches panicked or was stopped")
    }

    async fn run_round(self) {
        let _round = self.0.round.lock().await;
        tokio::time::sleep(WINDOW).await;
        let pending = std::mem::take(&mut *lock(&self.0.pending));
        let batches = stream::iter(pending).chunks(self.0.ids_per_call);
        batches.for_each_concurrent(CALLS_AT_ONCE, |batch| self.answer(batch)).await;
    }

    async fn answer(&self, batch: Vec<(K, Callers<V, E>)>) {
        let ids = batch.iter().map(|(id, _)| id.clone()).collect();
        let found = (self.0.fetch)(ids).await.map_err(Arc::new);
        for (id, callers) in batch {
            for caller in callers {
                // A caller may have given up.
                let _ = caller.send(found.as_ref().map(|found| found.get(&id).cloned()).map_err(Arc::clone));
            }
        }
    }
}

impl<K, V, E> Clone for Batcher<K, V, E> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<K, V, E> fmt::Debug for Batcher<K, V, E> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Batcher").field("ids_per_call", &self.0.ids_per_call).finish_non_exhaustive()
    }
}

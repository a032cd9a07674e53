//! Lookups that are answered from a recent listing.

use std::borrow::Borrow;
use std::collections::HashMap;
use std::fmt;
use std::hash::Hash;
use std::sync::Arc;
use std::time::Duration;

use futures::TryFutureExt;

use crate::refreshed::{Fetched, Refreshed};

/// Answers lookups from one listing an interval, however many callers there are. Clones share the listing.
///
/// A listing that fails is an error for its callers, never an empty or an outdated answer. It is not tried again for
/// a second, and for twice as long after each further failure, up to about half a minute.
pub struct Listing<K, V, E>(Arc<Refreshed<Snapshot<K, V>, E>>);

type Snapshot<K, V> = Arc<HashMap<K, V>>;

impl<K, V, E> Listing<K, V, E>
where
    K: Eq + Hash + Send + Sync + 'static,
    V: Clone + Send + Sync + 'static,
    E: Send + Sync + 'static,
{
    /// `list` must read every page, and fail if any page does. It runs only when a lookup needs it.
    pub fn new<F>(interval: Duration, list: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<HashMap<K, V>, E>> + Send + 'static,
    {
        let fetched = move |all| Fetched { value: Arc::new(all), refresh_after: interval, expires_after: interval };
        Self(Refreshed::new(move || list().map_ok(fetched)))
    }

    /// `None` means that the latest listing lacks the id. Whatever was made since is missing too, so confirm with a
    /// [`Batcher`](crate::Batcher) before acting on an absence.
    pub async fn get<Q>(&self, id: &Q) -> Result<Option<V>, Arc<E>>
    where
        K: Borrow<Q>,
        Q: Eq + Hash + ?Sized,
    {
        Ok(self.all().await?.get(id).cloned())
    }

    /// The whole of the latest listing.
    pub async fn all(&self) -> Result<Arc<HashMap<K, V>>, Arc<E>> {
        self.0.get().await
    }
}

impl<K, V, E> Clone for Listing<K, V, E> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<K, V, E> fmt::Debug for Listing<K, V, E> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Listing").finish_non_exhaustive()
    }
}

//! What the daemon's controllers share: a copy of some objects that a watch keeps current, and starting over.

use std::fmt::Debug;
use std::io::Write;
use std::sync::Arc;
use std::time::Duration;

use careen_core::{Context, Result};
use futures::stream::BoxStream;
use futures::{FutureExt, StreamExt};
use kube::runtime::events::{Event, EventType, Recorder};
use kube::runtime::reflector::{self, Store};
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Client, Resource};
use serde::de::DeserializeOwned;

pub(super) struct Mirror<K: Resource<DynamicType = ()> + 'static> {
    store: Store<K>,
    /// True for each event after which the store is another.
    events: BoxStream<'static, watcher::Result<bool>>,
}

impl<K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + Sync + 'static> Mirror<K> {
    /// Returns once it has them all. `trim` drops what is not needed, since the daemon should stay small.
    pub(super) async fn of(client: &Client, fields: &str, trim: fn(&mut K)) -> Result<Self> {
        let (store, writer) = reflector::store();
        let selection = watcher::Config::default().fields(fields);
        let events = watcher(Api::all(client.clone()), selection).modify(move |object: &mut K| {
            object.meta_mut().managed_fields = None;
            trim(object);
        });
        let is_change = |event| !matches!(event, watcher::Event::Init | watcher::Event::InitApply(_));
        let mut mirror = Self { store, events: events.reflect(writer).map(move |event| event.map(is_change)).boxed() };
        mirror.changed().await.map(|()| mirror)
    }

    /// It may be dropped without losing an event.
    pub(super) async fn changed(&mut self) -> Result<()> {
        while !self.events.next().await.context("the watch has ended")?? {}
        Ok(())
    }

    /// With every event that has arrived, in the order of their names.
    pub(super) fn current(&mut self) -> Result<Vec<Arc<K>>> {
        while self.changed().now_or_never().transpose()?.is_some() {}
        let mut objects = self.store.state();
        objects.sort_by_cached_key(|object| (object.meta().namespace.clone(), object.meta().name.clone()));
        Ok(objects)
    }
}

/// Between a controller's failure and its next start. `last` keeps a lasting failure from filling the log.
pub(super) async fn pause_after(what: &str, outcome: Result<()>, last: &mut String) {
    let problem = outcome.err().map(|failure| failure.to_string()).unwrap_or_default();
    if std::mem::replace(last, problem) != *last {
        let _ = writeln!(std::io::stderr(), "{what}: {last}");
    }
    tokio::time::sleep(Duration::from_millis(fastrand::u64(250..750))).await;
}

/// Shows a problem in `kubectl describe`.
pub(super) async fn warn(
    client: &Client,
    about: &impl Resource<DynamicType = ()>,
    reason: &str,
    note: &str,
) -> Result<()> {
    let note = Some(note[..note.floor_char_boundary(1024)].to_owned());
    let event =
        Event { type_: EventType::Warning, reason: reason.into(), note, action: "Reconcile".into(), secondary: None };
    Ok(Recorder::new(client.clone(), "careen.dev/local".into()).publish(&event, &about.object_ref(&())).await?)
}

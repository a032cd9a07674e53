//! What a pacer counts. No label holds a resource's name.

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

pub(crate) type Labels = [(&'static str, String); 3];

#[derive(Debug)]
pub(crate) struct Metrics {
    calls: Family<Labels, Counter>,
    throttles: Family<Labels, Counter>,
    waits: Family<Labels, Histogram>,
    wait_timeouts: Family<Labels, Counter>,
    waiting: Family<Labels, Gauge>,
}

/// The metrics of one operation in one region.
#[derive(Debug)]
pub(crate) struct Series {
    pub(crate) calls: Counter,
    pub(crate) throttles: Counter,
    pub(crate) waits: Histogram,
    pub(crate) wait_timeouts: Counter,
    waiting: Gauge,
}

impl Metrics {
    pub(crate) fn new() -> Self {
        Self {
            calls: Family::default(),
            throttles: Family::default(),
            waits: Family::new_with_constructor(|| Histogram::new(exponential_buckets(0.01, 4.0, 8))),
            wait_timeouts: Family::default(),
            waiting: Family::default(),
        }
    }

    pub(crate) fn register(&self, registry: &mut Registry) {
        let registry = registry.sub_registry_with_prefix("aws_api");
        registry.register("calls", "Requests sent, retries included", self.calls.clone());
        registry.register("throttles", "Requests that AWS throttled", self.throttles.clone());
        registry.register("wait_seconds", "How long requests waited for their turn", self.waits.clone());
        registry.register("wait_timeouts", "Requests whose turn did not come in time", self.wait_timeouts.clone());
        registry.register("waiting", "Requests that wait for their turn", self.waiting.clone());
    }

    pub(crate) fn series(&self, labels: &Labels) -> Series {
        Series {
            calls: self.calls.get_or_create(labels).clone(),
            throttles: self.throttles.get_or_create(labels).clone(),
            waits: self.waits.get_or_create(labels).clone(),
            wait_timeouts: self.wait_timeouts.get_or_create(labels).clone(),
            waiting: self.waiting.get_or_create(labels).clone(),
        }
    }
}

impl Series {
    /// Counts a request as waiting until the result is dropped, so one that is cancelled leaves the count too.
    pub(crate) fn count_waiting(&self) -> impl Drop {
        struct Waiting(Gauge);
        impl Drop for Waiting {
            fn drop(&mut self) {
                self.0.dec();
            }
        }
        self.waiting.inc();
        Waiting(self.waiting.clone())
    }
}

//! What a controller counts. No label holds a resource's name, so the number of series is fixed.

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

type Labels<const N: usize> = [(&'static str, &'static str); N];

pub(super) struct Metrics {
    pub(super) registry: Registry,
    pub(super) is_leader: Gauge,
    pub(super) reconciles: Family<Labels<2>, Counter>,
    pub(super) durations: Family<Labels<1>, Histogram>,
    pub(super) overdue: Family<Labels<1>, Gauge>,
    pub(super) states: Family<Labels<2>, Gauge>,
}

impl Metrics {
    pub(super) fn new() -> Self {
        let mut all = Self {
            registry: Registry::with_prefix("careen"),
            is_leader: Gauge::default(),
            reconciles: Family::default(),
            durations: Family::new_with_constructor(|| Histogram::new(exponential_buckets(0.01, 4.0, 8))),
            overdue: Family::default(),
            states: Family::default(),
        };
        let registry = &mut all.registry;
        registry.register("leader", "1 while this process is the leader", all.is_leader.clone());
        registry.register("reconciles", "Finished reconciles, by result", all.reconciles.clone());
        registry.register("reconcile_duration_seconds", "How long they took", all.durations.clone());
        registry.register("queue_depth", "Resources that wait for their turn", all.overdue.clone());
        registry.register("resources", "Resources, by their state after the last reconcile", all.states.clone());
        all
    }

    pub(super) fn text(&self) -> String {
        let mut text = String::new();
        // Writing to a string cannot fail.
        let _ = prometheus_client::encoding::text::encode(&mut text, &self.registry);
        text
    }
}

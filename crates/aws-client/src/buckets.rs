//! Token buckets, the queue before each, and the slowdown that they share.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::time::Instant;

use crate::limits::Limit;
use crate::lock;

/// For the service that throttled, in that region.
const OWN_CUT: Cut = Cut { leaves: 0.7, lowest_share: 0.05 };
/// For all others. They have buckets of their own at AWS, but an account that floods one often floods more.
const GENERAL_CUT: Cut = Cut { leaves: 0.9, lowest_share: 0.5 };
/// The share of the full rate that returns each second.
const RECOVERY: f64 = 0.01;
/// Calls that were in flight together are throttled together, and count as one signal.
const BETWEEN_CUTS: Duration = Duration::from_secs(1);
/// How much longer a slowed caller may sleep, so that processes that were throttled together drift apart.
const JITTER: f64 = 0.2;
/// Longer than any wait. It keeps a tiny rate from overflowing a duration.
const LONGEST_SLEEP_SECONDS: f64 = 3600.0;

/// What a throttle does to a rate.
struct Cut {
    leaves: f64,
    lowest_share: f64,
}

/// All calls to one service in one region.
#[derive(Debug, Default)]
pub(crate) struct Lane {
    slowdown: Arc<Slowdown>,
    buckets: HashMap<String, Arc<Bucket>>,
}

impl Lane {
    pub(crate) fn gate(&mut self, mut limits: Vec<Limit>, general: Arc<Slowdown>) -> Gate {
        // Slowest first, so that nobody waits for a slow bucket at the head of a fast one's queue. All callers
        // queue in the same order, so they cannot deadlock.
        limits.sort_by(|a, b| a.rate.total_cmp(&b.rate).then_with(|| a.name.cmp(&b.name)));
        let bucket = |limit: Limit| {
            self.buckets.entry(limit.name.clone()).or_insert_with(|| Arc::new(Bucket::full(limit))).clone()
        };
        Gate { buckets: limits.into_iter().map(bucket).collect(), slowdown: self.slowdown.clone(), general }
    }
}

/// The buckets of one operation.
#[derive(Debug)]
pub(crate) struct Gate {
    buckets: Vec<Arc<Bucket>>,
    slowdown: Arc<Slowdown>,
    general: Arc<Slowdown>,
}

impl Gate {
    fn share(&self, now: Instant) -> f64 {
        self.slowdown.share(now).min(self.general.share(now))
    }

    /// Waits, in order of arrival, and takes a token of each bucket. A caller that gives up has taken none.
    pub(crate) async fn pass(&self) {
        let mut held = Vec::new();
        for bucket in &self.buckets {
            let mut level = bucket.level.lock().await;
            // A throttle may come during a sleep, and make it too short.
            loop {
                let share = self.share(Instant::now());
                let Some(sleep) = level.until_token(&bucket.limit, share, Instant::now()) else { break };
                let jitter = if share < 1.0 { JITTER * fastrand::f64() } else { 0.0 };
                tokio::time::sleep(sleep.mul_f64(1.0 + jitter)).await;
            }
            held.push((bucket, level));
        }
        let now = Instant::now();
        for (bucket, mut level) in held {
            level.refill(&bucket.limit, self.share(now), now);
            level.tokens -= 1.0;
        }
    }

    /// Whether a caller would pass at once.
    pub(crate) fn is_open(&self) -> bool {
        let now = Instant::now();
        let share = self.share(now);
        self.buckets.iter().all(|bucket| {
            bucket.level.try_lock().is_ok_and(|mut level| level.until_token(&bucket.limit, share, now).is_none())
        })
    }

    pub(crate) fn slow_down(&self) {
        self.slowdown.cut(&OWN_CUT, Instant::now());
        self.general.cut(&GENERAL_CUT, Instant::now());
    }
}

#[derive(Debug)]
struct Bucket {
    limit: Limit,
    /// Tokio's lock is fair, so it is also the queue.
    level: tokio::sync::Mutex<Level>,
}

impl Bucket {
    fn full(limit: Limit) -> Self {
        Self { level: Level { tokens: limit.burst.into(), at: Instant::now() }.into(), limit }
    }
}

#[derive(Debug)]
struct Level {
    tokens: f64,
    at: Instant,
}

impl Level {
    fn refill(&mut self, limit: &Limit, share: f64, now: Instant) {
        // AWS's own bucket was lately empty, so it has no room for a burst.
        let capacity = if share < 1.0 { 1.0 } else { limit.burst.into() };
        self.tokens = (self.tokens + (now - self.at).as_secs_f64() * limit.rate * share).min(capacity);
        self.at = now;
    }

    fn until_token(&mut self, limit: &Limit, share: f64, now: Instant) -> Option<Duration> {
        self.refill(limit, share, now);
        let seconds = (1.0 - self.tokens) / (limit.rate * share);
        Some(Duration::from_secs_f64(seconds.clamp(0.0, LONGEST_SLEEP_SECONDS))).filter(|sleep| !sleep.is_zero())
    }
}

/// The time of the last cut, and the share of the full rate that it left.
#[derive(Debug, Default)]
pub(crate) struct Slowdown(Mutex<Option<(Instant, f64)>>);

impl Slowdown {
    fn share(&self, now: Instant) -> f64 {
        recovered(*lock(&self.0), now)
    }

    fn cut(&self, cut: &Cut, now: Instant) {
        let mut last = lock(&self.0);
        if last.is_none_or(|(at, _)| now - at >= BETWEEN_CUTS) {
            *last = Some((now, (recovered(*last, now) * cut.leaves).max(cut.lowest_share)));
        }
    }
}

fn recovered(cut: Option<(Instant, f64)>, now: Instant) -> f64 {
    cut.map_or(1.0, |(at, share)| (share + (now - at).as_secs_f64() * RECOVERY).min(1.0))
}

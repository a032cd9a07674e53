//! Decides whose turn it is. The clock is passed in.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use tokio::time::Instant;

/// A reconcile that takes longer hangs, or the API server is overloaded. It gives up its place once another has been
/// [`QUICK`], which rules out the second: letting more in then would only make all slower, the lease's renewal too.
const SLOW: Duration = Duration::from_secs(3);
const QUICK: Duration = Duration::from_millis(500);
/// For each place.
const MOST_RUNNING: usize = 16;
const FIRST_RETRY: Duration = Duration::from_millis(500);
const LONGEST_RETRY: Duration = Duration::from_secs(120);

/// Changes go first, so that routine looks at many resources cannot keep new work waiting.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Due {
    Changed(Instant),
    At(Instant),
}

impl Due {
    fn time(self) -> Instant {
        let (Self::Changed(time) | Self::At(time)) = self;
        time
    }
}

#[derive(Default)]
pub(super) struct Queue {
    /// Holds no key that is running.
    order: BTreeSet<(Due, String)>,
    due: HashMap<String, Due>,
    running: HashMap<String, Instant>,
    setbacks: HashMap<String, u32>,
    last_quick_end: Option<Instant>,
}

impl Queue {
    /// Makes `key` due now, or as soon as it has stopped running.
    pub(super) fn changed(&mut self, key: &str, now: Instant) {
        self.setbacks.remove(key);
        self.schedule(key, Due::Changed(now));
    }

    /// The next key to work on, if one is due and there is a place for it.
    pub(super) fn start(&mut self, now: Instant, places: usize) -> Option<String> {
        self.next_start(places).filter(|at| *at <= now)?;
        let (_, key) = self.order.pop_first()?;
        self.due.remove(&key);
        self.running.insert(key.clone(), now);
        Some(key)
    }

    /// When [`Self::start`] may next give a key, if nothing else happens.
    pub(super) fn next_start(&self, places: usize) -> Option<Instant> {
        let due = self.order.first().filter(|_| self.running.len() < places * MOST_RUNNING)?.0.time();
        let holds_place = |started: &&Instant| self.last_quick_end.is_none_or(|end| end < **started + SLOW);
        if self.running.values().filter(holds_place).count() < places {
            return Some(due);
        }
        // When all are slow, one more finds out why.
        self.running.values().max().map(|newest| due.max(*newest + SLOW))
    }

    /// Takes note of how long a reconcile took that has just ended.
    pub(super) fn timed(&mut self, took: Duration, now: Instant) {
        if took < QUICK {
            self.last_quick_end = Some(now);
        }
    }

    /// `None` forgets a key that has not changed meanwhile.
    pub(super) fn finished(&mut self, key: &str, again: Option<Instant>) {
        self.setbacks.remove(key);
        self.put_back(key, again);
    }

    /// Tries again, later each time, but after no more than `longest`. `jitter` is between 0 and 1.
    pub(super) fn set_back(&mut self, key: &str, now: Instant, longest: Option<Duration>, jitter: f32) {
        let count = self.setbacks.entry(key.to_owned()).or_default();
        let pause = FIRST_RETRY.saturating_mul(1 << (*count).min(16)).min(longest.unwrap_or(LONGEST_RETRY));
        *count = count.saturating_add(1);
        self.put_back(key, Some(now + pause.mul_f32(0.75 + jitter / 4.0)));
    }

    pub(super) fn overdue(&self, now: Instant) -> usize {
        self.order.iter().filter(|(due, _)| due.time() <= now).count()
    }

    fn put_back(&mut self, key: &str, again: Option<Instant>) {
        self.running.remove(key);
        self.due.remove(key).into_iter().chain(again.map(Due::At)).for_each(|at| self.schedule(key, at));
    }

    fn schedule(&mut self, key: &str, at: Due) {
        let due = self.due.entry(key.to_owned()).or_insert(at);
        self.order.remove(&(*due, key.to_owned()));
        *due = at.min(*due);
        if !self.running.contains_key(key) {
            self.order.insert((*due, key.to_owned()));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_never_runs_twice_at_once_and_a_change_meanwhile_is_not_lost() {
        let (mut queue, now) = (Queue::default(), Instant::now());
        queue.changed("a", now);
        queue.changed("a", now);
        assert_eq!([queue.start(now, 4), queue.start(now, 4)], [Some("a".into()), None]);
        queue.changed("a", now);
        assert_eq!(queue.start(now, 4), None);
        queue.finished("a", Some(now + Duration::from_secs(60)));
        assert_eq!(queue.start(now, 4), Some("a".into()));
        queue.finished("a", None);
        assert_eq!(queue.next_start(4), None);
    }

    #[test]
    fn a_change_goes_before_routine_looks_that_are_overdue() {
        let (mut queue, now) = (Queue::default(), Instant::now());
        ["a", "b"].iter().for_each(|key| queue.finished(key, Some(now)));
        ["c", "b"].iter().zip(1..).for_each(|(key, turn)| queue.changed(key, now + QUICK * turn));
        assert_eq!(std::iter::from_fn(|| queue.start(now + SLOW, 4)).collect::<String>(), "cba");
    }

    #[test]
    fn slow_keys_give_up_their_places_only_once_another_was_quick() {
        let (mut queue, now) = (Queue::default(), Instant::now());
        (0..9).for_each(|key| queue.changed(&key.to_string(), now));
        let start_all = |queue: &mut Queue, at| std::iter::from_fn(|| queue.start(at, 3)).collect::<String>();
        assert_eq!(start_all(&mut queue, now), "012");
        assert_eq!(queue.next_start(3), Some(now + SLOW));
        assert_eq!(start_all(&mut queue, now + SLOW), "3");
        queue.timed(SLOW, now + SLOW * 2);
        queue.finished("3", None);
        assert_eq!(start_all(&mut queue, now + SLOW * 2), "4");
        queue.timed(QUICK / 2, now + SLOW * 2);
        queue.finished("4", None);
        assert_eq!(start_all(&mut queue, now + SLOW * 2), "567");
    }

    #[test]
    fn when_all_are_slow_only_so_many_run() {
        let (mut queue, now) = (Queue::default(), Instant::now());
        (0..20).for_each(|key| queue.changed(&key.to_string(), now));
        assert_eq!((0..20).filter_map(|turn| queue.start(now + SLOW * turn, 1)).count(), MOST_RUNNING);
    }

    #[test]
    fn retries_slow_down_up_to_their_limit_and_a_change_resets_them() {
        let (mut queue, now) = (Queue::default(), Instant::now());
        let pause = |queue: &mut Queue| {
            queue.set_back("a", now, Some(Duration::from_secs(3)), 1.0);
            let at = queue.next_start(1).unwrap();
            queue.start(at, 1).unwrap();
            (at - now).as_secs_f32()
        };
        assert_eq!([(); 5].map(|()| pause(&mut queue)), [0.5, 1.0, 2.0, 3.0, 3.0]);
        queue.changed("a", now);
        assert_eq!(pause(&mut queue), 0.0);
        assert_eq!(pause(&mut queue), 1.0);
    }
}

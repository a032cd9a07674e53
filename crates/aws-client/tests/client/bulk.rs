use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use careen_aws_client::{Batcher, Listing};
use futures::future::join_all;

use crate::support::sleep;

/// Knows the square of each even number, and takes a second to say so.
#[derive(Default)]
struct Service {
    sizes: Mutex<Vec<usize>>,
    is_down: AtomicBool,
}

impl Service {
    async fn find(self: Arc<Self>, ids: Vec<u32>) -> Result<HashMap<u32, u32>, &'static str> {
        self.sizes.lock().unwrap().push(ids.len());
        let is_down = self.is_down.load(Ordering::Relaxed);
        sleep(1.0).await;
        if is_down { Err("down") } else { Ok(ids.into_iter().filter_map(|id| Some((id, square(id)?))).collect()) }
    }

    fn take_sizes(&self) -> Vec<usize> {
        std::mem::take(&mut self.sizes.lock().unwrap())
    }
}

fn square(id: u32) -> Option<u32> {
    id.is_multiple_of(2).then_some(id * id)
}

fn batcher() -> (Arc<Service>, Batcher<u32, u32, &'static str>) {
    let service = Arc::new(Service::default());
    (service.clone(), Batcher::new(200, move |ids| service.clone().find(ids)))
}

fn listing() -> (Arc<Service>, Listing<u32, u32, &'static str>) {
    let service = Arc::new(Service::default());
    (service.clone(), Listing::new(Duration::from_secs(600), move || service.clone().find((0..10).collect())))
}

#[tokio::test(start_paused = true)]
async fn batches_hold_distinct_ids_and_dead_ones_cost_nothing() {
    let (service, batcher) = batcher();
    let answers = join_all((0..5000).map(|caller| batcher.get(caller % 450))).await;
    assert!(answers.into_iter().zip(0..).all(|(answer, caller)| answer == Ok(square(caller % 450))));
    assert_eq!(service.take_sizes(), [200, 200, 50]);
}

#[tokio::test(start_paused = true)]
async fn a_failed_batch_is_an_error_for_each_id_and_is_not_split() {
    let (service, batcher) = batcher();
    service.is_down.store(true, Ordering::Relaxed);
    assert_eq!(join_all((0..100).map(|id| batcher.get(id))).await, vec![Err(Arc::new("down")); 100]);
    assert_eq!(service.take_sizes(), [100]);
    service.is_down.store(false, Ordering::Relaxed);
    assert_eq!(batcher.get(2).await, Ok(Some(4)));
}

#[tokio::test(start_paused = true)]
async fn lookups_during_a_call_join_the_next_and_never_get_its_older_answer() {
    let (service, batcher) = batcher();
    let later = |id: u32| {
        let batcher = batcher.clone();
        async move {
            sleep(0.2 + f64::from(id) * 0.1).await;
            batcher.get(id).await.unwrap()
        }
    };
    let impatient = tokio::time::timeout(Duration::from_millis(50), batcher.get(0));
    let (gave_up, answers) = tokio::join!(impatient, join_all((0..8).map(later)));
    assert!(gave_up.is_err());
    assert_eq!((answers, service.take_sizes()), ((0..8).map(square).collect(), vec![1, 8]));
}

#[tokio::test(start_paused = true)]
async fn one_listing_serves_an_interval_whoever_asks_and_whatever_is_absent() {
    let (service, listing) = listing();
    let ids: Vec<_> = (0..10).cycle().take(1000).collect();
    let answers = join_all(ids.iter().map(|id| listing.get(id))).await;
    assert!(answers.into_iter().zip(ids).all(|(answer, id)| answer == Ok(square(id))));
    for (pause, calls) in [(590.0, 1), (11.0, 1), (1.0, 0)] {
        sleep(pause).await;
        assert_eq!((listing.get(&99).await, service.take_sizes().len()), (Ok(None), calls));
    }
}

#[tokio::test(start_paused = true)]
async fn a_failed_listing_is_neither_empty_nor_stale_and_is_not_repeated_at_once() {
    let (service, listing) = listing();
    listing.all().await.unwrap();
    service.is_down.store(true, Ordering::Relaxed);
    sleep(601.0).await;
    for id in 0..100 {
        assert_eq!(listing.get(&id).await, Err(Arc::new("down")));
    }
    assert_eq!(service.take_sizes().len(), 2);
    service.is_down.store(false, Ordering::Relaxed);
    sleep(1.3).await;
    assert_eq!(listing.get(&2).await, Ok(Some(4)));
}

//! A client that writes all the time, with the user's kubeconfig.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use k8s_openapi::api::core::v1::ConfigMap;
use kube::Api;

use super::Laptop;
use crate::harness::Switch;

pub(super) struct Writer {
    stops: Arc<AtomicBool>,
    /// Gives what was acknowledged, and the longest time between two acknowledgements.
    thread: JoinHandle<(BTreeSet<String>, Duration)>,
}

impl Writer {
    /// It reads the kubeconfig again after a failure, as a program that is restarted would.
    pub(super) fn start(laptop: &Laptop<'_>, prefix: &'static str) -> Self {
        let (stops, lab, kubeconfig) =
            (Arc::<AtomicBool>::default(), laptop.lab.name.clone(), laptop.path("kubeconfig"));
        let is_stopped = stops.clone();
        let write = async move {
            let (mut written, mut longest, mut last, mut number) = (BTreeSet::new(), Duration::ZERO, Instant::now(), 0);
            while let Ok(text) = std::fs::read_to_string(&kubeconfig) {
                let maps = Api::<ConfigMap>::default_namespaced(
                    careen_kube::direct_client_without_retries(&text).await.unwrap(),
                );
                loop {
                    if is_stopped.load(Ordering::Relaxed) {
                        return (written, longest.max(last.elapsed()));
                    }
                    tokio::time::sleep(Duration::from_millis(200)).await;
                    number += 1;
                    let (mut map, options) = (ConfigMap::default(), Default::default());
                    map.metadata.name = Some(format!("{prefix}-{number}"));
                    let Ok(Ok(_)) = tokio::time::timeout(Duration::from_secs(3), maps.create(&options, &map)).await
                    else {
                        break;
                    };
                    written.insert(format!("configmap/{prefix}-{number}"));
                    (longest, last) = (longest.max(last.elapsed()), Instant::now());
                }
            }
            (written, longest)
        };
        let thread = std::thread::spawn(move || {
            Switch::enter(&lab);
            tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(write)
        });
        Self { stops, thread }
    }

    /// Every write that was acknowledged must be there. `--nocapture` shows the figures.
    #[expect(clippy::print_stderr, reason = "how long it waited is a figure, not a condition")]
    pub(super) fn finish(self, laptop: &Laptop<'_>, during: &str) {
        self.stops.store(true, Ordering::Relaxed);
        let (written, longest) = self.thread.join().unwrap();
        eprintln!("{during}: {} writes acknowledged, and at most {longest:.1?} between two", written.len());
        let found = BTreeSet::from_iter(laptop.kubectl("get configmaps -o name").lines().map(String::from));
        assert!(!written.is_empty() && written.is_subset(&found), "lost: {:?}", Vec::from_iter(&written - &found));
    }
}

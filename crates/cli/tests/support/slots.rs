//! A limit on the tests that run clusters at one time, which all test binaries share.

use std::fs::File;
use std::time::Duration;

/// They wait for about half of their time.
const SLOTS_PER_CORE: usize = 2;

pub(crate) struct Slot {
    _lock: File,
}

impl Slot {
    pub(crate) fn take() -> Self {
        let slots = std::thread::available_parallelism().unwrap().get().min(4) * SLOTS_PER_CORE;
        let open = |number| File::create(format!("{}/slot-{number}", env!("CARGO_TARGET_TMPDIR"))).unwrap();
        loop {
            if let Some(lock) = (0..slots).map(open).find(|file| file.try_lock().is_ok()) {
                return Self { _lock: lock };
            }
            std::thread::sleep(Duration::from_millis(200));
        }
    }
}

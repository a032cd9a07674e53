//! A limit on the tests that run clusters at one time, which all test binaries share.

use std::fs::File;
use std::time::Duration;

pub(crate) struct Slot {
    _lock: File,
}

impl Slot {
    pub(crate) fn take() -> Self {
        // One more than the cores fills the time that they wait. With two more, they starve each other.
        let slots = std::thread::available_parallelism().unwrap().get() + 1;
        let open = |number| File::create(format!("{}/slot-{number}", env!("CARGO_TARGET_TMPDIR"))).unwrap();
        // So that a thread which has just left a slot does not take it again before those that wait.
        let queue = File::create(format!("{}/slot-queue", env!("CARGO_TARGET_TMPDIR"))).unwrap();
        queue.lock().unwrap();
        loop {
            if let Some(lock) = (0..slots).map(open).find(|file| file.try_lock().is_ok()) {
                return Self { _lock: lock };
            }
            std::thread::sleep(Duration::from_millis(200));
        }
    }
}
